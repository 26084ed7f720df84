# What the compiler makes of an amdgpu-waves-per-eu request.
#
# It enforces the maximum, requested or not, by padding the register counts.

cdef enum:  # the fields of an entry of Model.paddings, by their shift
    PADDED_WAVES = 0  # the figure that those two counts leave
    PADDED_SGPRS = 6
    PADDED_VGPRS = 17


cdef void fill_paddings(Model* m) noexcept nogil:
    """For each maximum, the counts that the compiler pads up to."""
    cdef const Facts* f = &m.compiler
    cdef int most, vgprs, sgprs, waves
    for most in range(1, f.max_waves + 1):
        vgprs, sgprs = fewest_vgprs(f, most), imax(fewest_sgprs(f, most), f.sgpr_fixed)
        waves = imin(waves_by_vgprs(f, vgprs), waves_by_sgprs(f, sgprs))
        m.paddings[most] = waves << PADDED_WAVES | sgprs << PADDED_SGPRS | vgprs << PADDED_VGPRS


cdef inline void aims(const Model* m, const Rows* r, Block* b, bint relaxed) noexcept nogil:
    """The range of waves that the compiler aims for."""
    cdef Facts f = m.compiler
    cdef const int* minimums = r.given[WAVES_PER_EU_MIN]
    cdef const int* maximums = r.given[WAVES_PER_EU_MAX]
    cdef const int* hi = r.hi
    cdef int lowest_top = f.max_waves if f.pads_only_on_request else 0
    cdef int slack = MAX_LEVELS if relaxed else 0  # by which a minimum may lie outside the default
    cdef int i, least, most, bottom, top, excess
    for i in range(r.count):
        least = clamp(minimums[i], 0, MAX_LEVELS)
        most = pick(maximums[i] == NONE, f.max_waves, maximums[i])
        # The default range.
        top = imax(b.out[OCCUPANCY_WG_LDS][i], lowest_top)
        bottom = imin(per_simd(&f, group_waves(&f, hi[i])), top)
        # Above 0 if the compiler ignores the request. It always ignores a maximum of 0.
        excess = imax(imax(least, 1) - most, most - f.max_waves)
        excess = imax(excess, imax(bottom - least, least - top) - slack)
        top = pick(excess > 0, top, imin(most, top))
        least = pick(excess > 0, 0, least)
        b.out[TARGET_WAVES_MIN][i] = imin(pick(least, least, bottom), top)
        b.out[TARGET_WAVES_MAX][i] = top
        b.out[REQUEST_HONORED][i] = imin(excess, imax(minimums[i], maximums[i])) <= 0


cdef inline void pad(const Model* m, const Rows* r, Block* b) noexcept nogil:
    """The final occupancy, and the counts that residency uses. Needs `aims` first."""
    cdef const int* minimums = r.given[WAVES_PER_EU_MIN]
    cdef const int* maximums = r.given[WAVES_PER_EU_MAX]
    cdef const int* total = r.total
    cdef const int* sgprs = r.given[SGPRS]
    cdef int i, padding, asked, final
    cdef int count = r.count
    for i in range(count):
        b.looked_up[i] = m.paddings[b.out[TARGET_WAVES_MAX][i]]
    for i in range(count):
        final = imin(b.out[OCCUPANCY][i], b.looked_up[i] & ((1 << PADDED_SGPRS) - 1))
        b.out[FINAL_OCCUPANCY][i] = final
        b.out[REQUEST_MET][i] = final >= minimums[i]
    for i in range(count):
        padding, asked = b.looked_up[i], imax(minimums[i], maximums[i]) > 0
        b.held_vgprs[i] = imax(total[i], or_none(padding >> PADDED_VGPRS, asked))
        padding &= (1 << PADDED_VGPRS) - 1
        b.held_sgprs[i] = imax(sgprs[i], or_none(padding >> PADDED_SGPRS, asked))
