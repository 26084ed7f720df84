// The little of HIP that simple kernels need, so that a plain clang compiles them without ROCm:
// clang -nogpuinc -nogpulib -Iexamples/include --cuda-device-only ...
#define __global__ __attribute__((global))
#define __constant__ __attribute__((constant))
#define __shared__ __attribute__((shared))
#define __ldg(address) (*(address))
#define min(a, b) ((a) < (b) ? (a) : (b))
#define __syncthreads()                                                                    \
    (__builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup"), __builtin_amdgcn_s_barrier(), \
     __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup"))
struct Index { unsigned x, y; };
#define threadIdx Index{__builtin_amdgcn_workitem_id_x(), __builtin_amdgcn_workitem_id_y()}
#define blockIdx Index{__builtin_amdgcn_workgroup_id_x(), __builtin_amdgcn_workgroup_id_y()}
#define blockDim Index{__builtin_amdgcn_workgroup_size_x(), __builtin_amdgcn_workgroup_size_y()}
