#ifndef OCCSWEEP_TARGET_2
#define OCCSWEEP_TARGET_2
typedef struct occsweep_target {
    const char *name; /* as `occsweep targets` prints it */
    int wave_size;
    const char *unit; /* what workgroups are counted on: "CU", or "WGP" in WGP mode */
    int cus_per_unit; /* 1, or 2 in WGP mode */
    int (*occupancy)(int wg_size, int vgprs, int sgprs, int lds);
    int (*workgroups)(int wg_size, int vgprs, int sgprs, int lds);
    int (*max_vgprs)(int wg_size, int workgroups);
    int (*max_sgprs)(int wg_size, int workgroups);
    int (*max_lds)(int wg_size, int workgroups);
} occsweep_target;

/* The compiler's figure, in waves per SIMD. */
static inline int occsweep_occupancy(
    const occsweep_target *target, int wg_size, int vgprs, int sgprs, int lds) {
    return target ? target->occupancy(wg_size, vgprs, sgprs, lds) : 0;
}

/* Whole workgroups per CU (per WGP in WGP mode); 0 if the kernel cannot launch. */
static inline int occsweep_workgroups(
    const occsweep_target *target, int wg_size, int vgprs, int sgprs, int lds) {
    return target ? target->workgroups(wg_size, vgprs, sgprs, lds) : 0;
}

/* The most of each resource with which that many workgroups fit; -1 if they never do. A kernel
 * may use all three amounts at once. */
static inline int occsweep_max_vgprs(const occsweep_target *target, int wg_size, int workgroups) {
    return target ? target->max_vgprs(wg_size, workgroups) : -1;
}
static inline int occsweep_max_sgprs(const occsweep_target *target, int wg_size, int workgroups) {
    return target ? target->max_sgprs(wg_size, workgroups) : -1;
}
static inline int occsweep_max_lds(const occsweep_target *target, int wg_size, int workgroups) {
    return target ? target->max_lds(wg_size, workgroups) : -1;
}

/* The largest multiple of the wave size, up to max_wg_size, with the most resident waves; 0 if
 * none launches. A workgroup takes lds + lds_per_thread * size bytes. A max_wg_size of 0 sets no
 * limit, like the blockSizeLimit of hipOccupancyMaxPotentialBlockSize. */
static inline int occsweep_best_wg_size(
    const occsweep_target *target, int max_wg_size, int vgprs, int sgprs, int lds,
    int lds_per_thread) {
    const int int_max = 2147483647;
    int waves, best_size = 0, most_resident = 0;
    if (!target || lds < 0 || lds_per_thread < 0) return 0;
    if (max_wg_size == 0 || max_wg_size > 1024) max_wg_size = 1024;
    for (waves = max_wg_size / target->wave_size; waves > 0; waves--) {
        int size = waves * target->wave_size, resident;
        if (lds_per_thread > (int_max - lds) / size) continue; /* the sum would overflow */
        resident = waves * target->workgroups(size, vgprs, sgprs, lds + lds_per_thread * size);
        if (resident > most_resident) {
            most_resident = resident;
            best_size = size;
        }
    }
    return best_size;
}
#endif
