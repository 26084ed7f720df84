// C = A B, for square matrices whose side is a multiple of the tile. A workgroup of 16 x 16 threads
// works out BM x BN values, and steps through the matrices BK at a time.
#include <hip/hip_runtime.h>

#ifndef BK
#define BK 16
#endif

__global__ __attribute__((amdgpu_flat_work_group_size(1, 256)))
void gemm(const float *a, const float *b, float *c, int n) {
    __shared__ float a_tile[BM][BK], b_tile[BK][BN];
    const int x = threadIdx.x % 16, y = threadIdx.x / 16;
    const int top = blockIdx.y * BM, left = blockIdx.x * BN;
    float sums[BM / 16][BN / 16] = {};
    for (int start = 0; start < n; start += BK) {
        for (int i = threadIdx.x; i < BM * BK; i += 256)
            a_tile[i / BK][i % BK] = a[(top + i / BK) * n + start + i % BK];
        for (int i = threadIdx.x; i < BK * BN; i += 256)
            b_tile[i / BN][i % BN] = b[(start + i / BN) * n + left + i % BN];
        __syncthreads();
#pragma nounroll
        for (int k = 0; k < BK; k++)
#pragma unroll
            for (int i = 0; i < BM / 16; i++)
#pragma unroll
                for (int j = 0; j < BN / 16; j++)
                    sums[i][j] += a_tile[16 * i + y][k] * b_tile[k][16 * j + x];
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < BM / 16; i++)
#pragma unroll
        for (int j = 0; j < BN / 16; j++)
            c[(top + 16 * i + y) * n + left + 16 * j + x] = sums[i][j];
}
