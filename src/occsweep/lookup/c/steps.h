/* AMD GPU occupancy, written by `occsweep tables --format c`. C99 or C++; needs no other header,
 * allocates nothing and keeps no state.
 *
 * For a GPU that is known only at run time:
 *
 *   const occsweep_target *t = occsweep_find(properties.gcnArchName);
 *   occsweep_occupancy(t, wg_size, vgprs, sgprs, lds)
 *   occsweep_workgroups(t, wg_size, vgprs, sgprs, lds)
 *   occsweep_best_wg_size(t, max_wg_size, vgprs, sgprs, lds, lds_per_thread)
 *
 * For one that is known when compiling:
 *
 *   occsweep_<target>_occupancy(wg_size, vgprs, sgprs, lds)
 *   occsweep_<target>_workgroups(wg_size, vgprs, sgprs, lds)
 *
 * vgprs is the total with AGPRs, sgprs includes VCC, flat scratch and XNACK, and lds is in bytes.
 * Each returns 0 for a null target, a negative input or a wg_size outside 1..1024. */

#ifndef OCCSWEEP_STEP_1
#define OCCSWEEP_STEP_1
/* The index of the first of `count` ascending ends that is at least x; the last is INT_MAX. */
static inline int occsweep_step(const int *ends, int count, int x) {
    int first = 0;
    while (count > 1) {
        int half = count / 2;
        first += ends[first + half - 1] < x ? half : 0;
        count -= half;
    }
    return first;
}
static inline int occsweep_least(int a, int b) { return a < b ? a : b; }
#endif
