# The stages for residency, which always uses the hardware's facts.

cdef enum:  # the bits of blocked_by
    BLOCKED_WG_SIZE = 1
    BLOCKED_VGPRS = 2
    BLOCKED_AGPRS = 4
    BLOCKED_SGPRS = 8
    BLOCKED_LDS = 16
    NO_ROOM = 32  # nothing is too large alone, but a CU cannot hold one whole workgroup


cdef inline void room(
    const Model* m, const Rows* r, Block* b, bint padded, bint figures_apply
) noexcept nogil:
    """The waves that the registers admit and the workgroups that LDS does, whatever the size."""
    cdef Facts f = m.hardware
    cdef const int* total = r.total
    cdef const int* sgprs = r.given[SGPRS]
    cdef const int* lds = r.given[LDS]
    cdef int i
    cdef int count = r.count
    if padded:
        total, sgprs = b.held_vgprs, b.held_sgprs
    if figures_apply:
        for i in range(count):
            b.held_waves[i] = imin(b.out[OCCUPANCY_VGPRS][i], b.out[OCCUPANCY_SGPRS][i])
            b.held_by_lds[i] = b.by_lds[i]
    else:
        sgpr_figures(&f, count, sgprs, b.held_waves)
        for i in range(count):
            b.held_waves[i] = imin(b.held_waves[i], waves_by_vgprs(&f, total[i]))
            b.held_by_lds[i] = groups_by_lds(&f, lds[i])
    for i in range(count):
        b.excess[i] = (
            pick(total[i] > f.vgpr_addressable, BLOCKED_VGPRS, 0)
            | pick(sgprs[i] > f.sgpr_launchable, BLOCKED_SGPRS, 0)
            | pick(lds[i] > f.lds_addressable, BLOCKED_LDS, 0)
        )
    if r.total != r.given[VGPRS]:
        check_agprs(&f, r, b)
    for i in range(count):
        b.held_waves[i] = pick(b.excess[i], 0, b.held_waves[i])


cdef inline void residency(const Model* m, const Rows* r, Block* b) noexcept nogil:
    """Needs `best_sizes` first if any size is unknown."""
    cdef Facts f = m.hardware
    cdef const int* given = r.given[WG_SIZE]
    cdef const int* sizes = r.hi
    cdef int i, n, groups
    cdef int count = r.count
    if r.any_size_unknown:
        for i in range(count):
            n = pick(given[i] == NONE, b.out[BEST_WG_SIZE][i], given[i])
            b.launch_sizes[i] = pick(n == NONE, MAX_WG_SIZE, n)
        sizes = b.launch_sizes
    for i in range(count):
        n = group_waves(&f, sizes[i])
        groups = whole_groups(&f, b.held_waves[i], n, b.held_by_lds[i]) * (sizes[i] <= MAX_WG_SIZE)
        b.out[WORKGROUPS][i] = groups
        b.out[RESIDENT_OCCUPANCY][i] = per_simd(&f, groups * n)
        b.out[LAUNCHABLE][i] = groups > 0


cdef inline void residents(const Model* m, const Rows* r, Block* b) noexcept nogil:
    cdef Facts f = m.hardware
    cdef const int* sizes = r.hi
    cdef int units = m.chip_units
    cdef int i, groups
    if r.any_size_unknown:
        sizes = b.launch_sizes
    for i in range(r.count):
        groups = b.out[WORKGROUPS][i]
        b.out[RESIDENT_WAVES][i] = groups * group_waves(&f, sizes[i])
        b.out[CHIP_WORKGROUPS][i] = or_none(groups * units, units)


cdef inline void check_agprs(const Facts* f, const Rows* r, Block* b) noexcept nogil:
    cdef const int* vgprs = r.given[VGPRS]
    cdef const int* agprs = r.given[AGPRS]
    cdef bint has_agprs = f.agprs != AGPRS_NONE
    cdef int most = MAX_REGISTER_CLASS if has_agprs else 0
    cdef bint too_many
    cdef int i
    for i in range(r.count):
        b.excess[i] |= pick(agprs[i] > most, BLOCKED_AGPRS, 0)
        too_many = has_agprs & (agprs[i] > 0) & (vgprs[i] > MAX_REGISTER_CLASS)
        b.excess[i] |= pick(too_many, BLOCKED_VGPRS, 0)


cdef inline void blockers(const Rows* r, Block* b) noexcept nogil:
    cdef const int* hi = r.hi
    cdef int i, excess
    for i in range(r.count):
        excess = b.excess[i] | pick(hi[i] > MAX_WG_SIZE, BLOCKED_WG_SIZE, 0)
        b.out[BLOCKED_BY][i] = or_none(pick(excess, excess, NO_ROOM), b.out[WORKGROUPS][i] == 0)


cdef inline void spares(const Model* m, const Rows* r, Block* b) noexcept nogil:
    cdef Facts f = m.hardware
    cdef const int* vgprs = r.given[VGPRS]
    cdef const int* total = r.total
    cdef const int* lds = r.given[LDS]
    cdef int i, groups, spare
    for i in range(r.count):
        groups = b.out[WORKGROUPS][i]
        spare = vgpr_room(&f, imax(b.out[RESIDENT_OCCUPANCY][i], 1)) - imax(total[i], 0)
        b.out[SPARE_VGPRS][i] = or_none(spare, (groups > 0) & (vgprs[i] != NONE))
        b.out[SPARE_LDS][i] = or_none(lds_room(&f, imax(groups, 1)) - imax(lds[i], 0), groups)


# The best size. A candidate is scored as its resident waves << 8 | its own waves, so that the
# highest score is the largest size with the most resident waves.

cdef inline int size_score(const Facts* f, int waves, int n, int by_lds) noexcept nogil:
    return n * whole_groups(f, waves, n, by_lds) << 8 | n


cdef inline int best_size_index(const Facts* f, int waves, int n, int by_lds) noexcept nogil:
    return ((waves * (f.wave_slots + 1) + by_lds) * waves_in(f, MAX_WG_SIZE)) + n - 1


cdef inline int best_size_count(const Facts* f) noexcept nogil:
    return best_size_index(f, f.max_waves + 1, 1, 0)


cdef void fill_best_sizes(Model* m) noexcept nogil:
    """For what registers and LDS admit, the best score of any size of up to n waves."""
    cdef Facts f = m.hardware
    cdef uint16_t* row
    cdef int waves, by_lds, n, best
    for waves in range(f.max_waves + 1):
        for by_lds in range(f.wave_slots + 1):
            row, best = m.best_sizes + best_size_index(&f, waves, 1, by_lds), 0
            for n in range(waves_in(&f, MAX_WG_SIZE)):
                best = imax(best, size_score(&f, waves, n + 1, by_lds))
                row[n] = best


cdef inline void best_sizes(const Model* m, const Rows* r, Block* b) noexcept nogil:
    cdef Facts f = m.hardware
    cdef const uint16_t* scores = m.best_sizes
    cdef const int* given = r.given[WG_SIZE]
    cdef const int* lo = r.lo
    cdef const int* hi = r.hi
    cdef int* in_range = b.out[RESIDENT_OCCUPANCY_MAX]  # until the end, a score
    cdef int i, n, n_lo, n_hi, score
    cdef int count = r.count
    cdef int n_top = waves_in(&f, MAX_WG_SIZE)
    cdef int unsettled = 0
    for i in range(count):
        n_hi = imin(waves_in(&f, hi[i]), n_top)
        b.looked_up[i] = best_size_index(&f, b.held_waves[i], n_hi, b.held_by_lds[i])
    for i in range(count):
        b.looked_up[i] = scores[b.looked_up[i]]
    # That settles a range too, if the best size lies in it or if it has one count of waves.
    for i in range(count):
        n_lo, n_hi = waves_in(&f, lo[i]), imin(waves_in(&f, hi[i]), n_top)
        score = size_score(&f, b.held_waves[i], n_hi, b.held_by_lds[i]) * (n_lo <= n_top)
        in_range[i] = pick((b.looked_up[i] & 0xFF) >= n_lo, b.looked_up[i], score)
        unsettled |= ((b.looked_up[i] & 0xFF) < n_lo) & (n_lo < n_hi)
    for n in range(2, n_top if unsettled else 0):
        for i in range(count):
            score = size_score(&f, b.held_waves[i], n, b.held_by_lds[i])
            score = pick((n >= waves_in(&f, lo[i])) & (n <= waves_in(&f, hi[i])), score, 0)
            in_range[i] = imax(in_range[i], score)
    for i in range(count):
        # Below a given size any smaller one is advice, but an unknown one lies in the range.
        score = pick(given[i] == NONE, in_range[i], b.looked_up[i])
        b.out[BEST_WG_SIZE][i] = or_none(imin((score & 0xFF) << f.wave_shift, hi[i]), score >> 8)
        in_range[i] = per_simd(&f, in_range[i] >> 8)
