# The workgroup/LDS figure and its exact hints, worked out once for each distinct case.
#
# A case is (waves in the smallest workgroup, waves in the largest, workgroups that LDS admits).
# Cases of a single size come first, so that their part of the table stays in the L1 cache.

cdef enum:
    MAX_LEVELS = 34  # 0 to one above the highest max_waves in facts/records.py

    # The bytes of a table entry, by their shift. A hint of 0 means that there is none.
    CASE_MOST = 0
    CASE_LEAST = 8
    CASE_NEXT_GROUPS = 16  # the fewest workgroups admitted by LDS that gain a wave
    CASE_NEXT_WAVES = 24  # the most waves in a workgroup that gain a wave

cdef struct Model:
    Facts compiler
    Facts hardware
    bint same_facts
    int chip_units  # the device's CUs, or its WGPs in WGP mode; 0 if not known
    const uint32_t* cases


cdef inline int case_index(const Facts* f, int n_lo, int n_hi, int by_lds) noexcept nogil:
    cdef int side = f.wave_slots + 1
    return (imax(n_hi - n_lo, 0) * side + n_hi - 1) * side + by_lds


cdef inline int part(uint32_t entry, int shift) noexcept nogil:
    return (entry >> shift) & 0xFF


cdef inline int most_waves(const Model* m, int n_lo, int n_hi, int by_lds) noexcept nogil:
    return part(m.cases[case_index(&m.compiler, n_lo, n_hi, by_lds)], CASE_MOST)


cdef void fill_cases(const Facts* f, uint32_t* cases) noexcept nogil:
    cdef int n_lo, n_hi, by_lds
    cdef uint32_t* row
    cdef Span span
    for n_hi in range(1, f.wave_slots + 2):
        for n_lo in range(1, n_hi + 1):
            row = cases + case_index(f, n_lo, n_hi, 0)
            for by_lds in range(f.wave_slots + 1):
                span = waves_by_groups(f, n_lo, n_hi, by_lds)
                row[by_lds] = span.most << CASE_MOST | span.least << CASE_LEAST
            add_lds_hints(f, row)
    for by_lds in range(f.wave_slots + 1):
        add_size_hints(f, cases, by_lds)


cdef void add_lds_hints(const Facts* f, uint32_t* row) noexcept nogil:
    # The figure is not monotonic in LDS for a range of sizes, so this searches its envelope:
    # going from little LDS to much, nearest[goal] is the last value seen that reaches goal.
    cdef uint32_t nearest[MAX_LEVELS]
    cdef int by_lds, goal
    memset(nearest, 0, sizeof(nearest))
    for by_lds in range(f.wave_slots, -1, -1):
        row[by_lds] |= nearest[part(row[by_lds], CASE_MOST) + 1] << CASE_NEXT_GROUPS
        # Granules and the addressable limit make some counts impossible.
        if by_lds and groups_by_lds(f, lds_room(f, by_lds)) == by_lds:
            for goal in range(part(row[by_lds], CASE_MOST) + 1):
                nearest[goal] = by_lds


cdef void add_size_hints(const Facts* f, uint32_t* cases, int by_lds) noexcept nogil:
    # The same over sizes. A range's figure is at least that of its top, so no size with as
    # many waves as the top can be a hint.
    cdef uint32_t nearest[MAX_LEVELS]
    cdef int n_lo, n_hi, goal
    cdef uint32_t* entry
    memset(nearest, 0, sizeof(nearest))
    for n_hi in range(1, f.wave_slots + 2):
        for n_lo in range(1, n_hi + 1):
            entry = cases + case_index(f, n_lo, n_hi, by_lds)
            entry[0] |= nearest[part(entry[0], CASE_MOST) + 1] << CASE_NEXT_WAVES
        if n_hi <= waves_in(f, MAX_WG_SIZE):
            for goal in range(part(cases[case_index(f, n_hi, n_hi, by_lds)], CASE_MOST) + 1):
                nearest[goal] = n_hi


# llvm-calc-occupancy's own searches. They can miss, and must miss exactly as it does.

cdef inline int llvm_search_lds(
    const Model* m, int n_lo, int n_hi, int lds, int goal
) noexcept nogil:
    cdef int fits = 0
    cdef int top = lds
    cdef int probe
    if lds <= 0 or most_waves(m, n_lo, n_hi, m.compiler.wave_slots) < goal:
        return NONE
    while fits < top:
        probe = top - (top - fits) // 2
        if most_waves(m, n_lo, n_hi, groups_by_lds(&m.compiler, probe)) >= goal:
            fits = probe
        else:
            top = probe - 1
    return fits


cdef inline int llvm_search_size(const Model* m, int size, int by_lds, int goal) noexcept nogil:
    cdef int fits = 1
    cdef int top = size
    cdef int probe, n
    if most_waves(m, 1, 1, by_lds) < goal:
        return NONE
    while fits < top:
        probe = top - (top - fits) // 2
        n = group_waves(&m.compiler, probe)
        if most_waves(m, n, n, by_lds) >= goal:
            fits = probe
        else:
            top = probe - 1
    return fits if fits < size else NONE
