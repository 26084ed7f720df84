// Kernels with no required size, whose register counts the assembly gives only as formulas.
__attribute__((noinline)) float twice(float x) { __asm volatile("" ::: "v70", "s60"); return x * 2; }
extern float elsewhere(float);

__kernel void calls_out(__global float *out) { out[0] = elsewhere(out[1]); }
__kernel void calls_in(__global float *out) { out[0] = twice(out[1]); }
