// clang-22 -O2 -nogpulib -nogpuinc --offload-arch=gfx942 --cuda-device-only \
//     --no-gpu-bundle-output -DNEW=0 kernels.hip -o old.hsaco
// and the same with -DNEW=1 for new.hsaco.
#define KERNEL __attribute__((global, amdgpu_flat_work_group_size(1, 256))) void
#define LANE __builtin_amdgcn_workitem_id_x()

// Keeps N values live through a loop.
template <int N> __attribute__((device)) void mix(float *data) {
    float sums[N];
#pragma unroll
    for (int i = 0; i < N; i++) sums[i] = data[LANE + 256 * i];
    for (int step = 0; step < int(data[0]); step++)
#pragma unroll
        for (int i = 0; i < N; i++) sums[i] = sums[i] * sums[(i + 1) % N] + 1;
#pragma unroll
    for (int i = 0; i < N; i++) data[LANE + 256 * i] = sums[i];
}

KERNEL copy(float *data) { data[LANE] = data[LANE + 256]; }

__attribute__((amdgpu_waves_per_eu(2))) KERNEL attention(float *data) { mix<NEW ? 160 : 8>(data); }

KERNEL reduce(float *data) { mix<NEW ? 8 : 40>(data); }

KERNEL stage(float *data) {
    __attribute__((shared)) volatile float tile[NEW ? 4096 : 2048];
    tile[LANE] = data[LANE];
    data[LANE] = tile[255 - LANE];
}

#if NEW
KERNEL clear(float *data) { data[LANE] = 0; }
#endif
