 *
 * C99 or C++; needs no other header, allocates nothing and keeps no state.
 *
 * For a GPU that is known only at run time:
 *
 *   const occsweep_target *t = occsweep_find(properties.gcnArchName);
 *   occsweep_occupancy(t, wg_size, vgprs, sgprs, lds)
 *   occsweep_workgroups(t, wg_size, vgprs, sgprs, lds)
 *   occsweep_best_wg_size(t, max_wg_size, vgprs, sgprs, lds, lds_per_thread)
 *   occsweep_max_vgprs(t, wg_size, workgroups), and _max_sgprs and _max_lds
 *
 * For one that is known when compiling; constexpr in C++17, on the host and in HIP device code:
 *
 *   occsweep_<target>_occupancy(wg_size, vgprs, sgprs, lds)
 *   occsweep_<target>_workgroups(wg_size, vgprs, sgprs, lds)
 *   occsweep_<target>_max_vgprs(wg_size, workgroups), and _max_sgprs and _max_lds
 *
 * Workgroups are counted per CU, but per WGP (2 CUs) in WGP mode, which is the default on RDNA.
 * vgprs is the total with AGPRs, sgprs includes VCC, flat scratch and XNACK, and lds is in bytes.
 * For a null target, a negative input or a wg_size outside 1..1024, the _max_ calls return -1, as
 * they do if that many workgroups never fit. The others return 0. */

#ifndef OCCSWEEP_STEP_2
#define OCCSWEEP_STEP_2
#if defined(__cpp_constexpr) && __cpp_constexpr >= 201304
#define OCCSWEEP_CALL static inline constexpr
#define OCCSWEEP_TABLE static constexpr
#else
#define OCCSWEEP_CALL static inline
#define OCCSWEEP_TABLE static const
#endif

/* A step function has `count` ascending `ends`, the last of them INT_MAX, and a value for each.
 * This is the lesser of `cap` and its value at x. */
OCCSWEEP_CALL int occsweep_capped(
    const int *ends, const unsigned char *values, int count, int x, int cap) {
    int first = 0;
    while (count > 1) {
        int half = count / 2;
        first += ends[first + half - 1] < x ? half : 0;
        count -= half;
    }
    return values[first] < cap ? values[first] : cap;
}

/* The largest x at which a step function is at least `wanted`; -1 if there is none. */
OCCSWEEP_CALL int occsweep_last_reaching(
    const int *ends, const unsigned char *values, int count, int wanted) {
    while (count > 0 && values[count - 1] < wanted) count--;
    return count > 0 ? ends[count - 1] : -1;
}
#endif
