# The arithmetic of docs/model.md, on plain integers. Each function is branch-free once
# inlined, so that loops over them vectorise.

cdef enum:
    NONE = -1  # an input that is left out, or a null output
    MAX_WG_SIZE = 1024
    MAX_REGISTER_CLASS = 256
    MAX_STEPS = 5
    STEPS_TOP = 10  # the waves at the first of Facts.sgpr_steps
    # Above any register file, and low enough for quotient() to stay exact.
    MANY_REGISTERS = 1 << 20
    AGPRS_NONE = 0
    AGPRS_SEPARATE = 1
    AGPRS_UNIFIED = 2

cdef struct Facts:
    int wave_shift  # log2 of the wave size
    int max_waves
    int simds
    int wave_slots  # max_waves * simds
    int barriers
    int agprs
    int vgpr_granule
    int vgpr_granules  # in the file
    int vgpr_addressable
    bint flat_vgpr_limits
    int sgpr_file  # 0 where SGPRs never limit
    int sgpr_granule
    int sgpr_reserve
    int sgpr_addressable
    int sgpr_launchable
    int sgpr_fixed
    bint has_sgpr_steps
    int sgpr_steps[MAX_STEPS]
    int lds_pool
    int lds_granule
    int lds_granules  # in the pool
    int lds_addressable


cdef inline int quotient(int a, int b) noexcept nogil:
    # Integer division does not vectorise. This is exact while a + b < 2**24, which the bounds
    # on the facts (facts/records.py) and the clamps below ensure.
    return <int>(<float>a / <float>b)


cdef inline int cdiv(int a, int b) noexcept nogil:
    return quotient(a + b - 1, b)


cdef inline int clamp(int x, int lowest, int highest) noexcept nogil:
    return imin(imax(x, lowest), highest)


# Registers

cdef inline int total_vgprs(const Facts* f, int vgprs, int agprs) noexcept nogil:
    cdef int v = clamp(vgprs, 0, MANY_REGISTERS)
    cdef int a = imin(agprs, MANY_REGISTERS)
    cdef int total = ((v + 3) & ~3) + a if f.agprs == AGPRS_UNIFIED else imax(v, a)
    return total if (a > 0) & (f.agprs != AGPRS_NONE) else vgprs


cdef inline int waves_by_vgprs(const Facts* f, int total) noexcept nogil:
    # NONE counts as one granule, of which every file holds max_waves.
    cdef int granules = cdiv(clamp(total, 1, MANY_REGISTERS), f.vgpr_granule)
    return clamp(quotient(f.vgpr_granules, granules), 1, f.max_waves)


cdef inline int waves_by_sgpr_file(const Facts* f, int sgprs) noexcept nogil:
    cdef int taken = cdiv(clamp(sgprs, 1, MANY_REGISTERS), f.sgpr_granule) * f.sgpr_granule
    return clamp(quotient(f.sgpr_file, taken + f.sgpr_reserve), 1, f.max_waves)


cdef inline int waves_by_sgpr_steps(const Facts* f, int sgprs) noexcept nogil:
    cdef int waves = STEPS_TOP
    cdef int step
    for step in range(MAX_STEPS):
        waves -= sgprs > f.sgpr_steps[step]
    return f.max_waves if sgprs == NONE else waves


cdef inline int waves_by_sgprs(const Facts* f, int sgprs) noexcept nogil:
    if f.has_sgpr_steps:
        return waves_by_sgpr_steps(f, sgprs)
    return waves_by_sgpr_file(f, sgprs) if f.sgpr_file else f.max_waves


cdef inline int vgpr_room(const Facts* f, int waves) noexcept nogil:
    return imin(quotient(f.vgpr_granules, waves) * f.vgpr_granule, f.vgpr_addressable)


cdef inline int most_vgprs(const Facts* f, int waves) noexcept nogil:
    return f.vgpr_addressable if f.flat_vgpr_limits else vgpr_room(f, waves)


cdef inline int fewest_vgprs(const Facts* f, int waves) noexcept nogil:
    cdef int reached = waves_by_vgprs(f, vgpr_room(f, waves))
    if f.flat_vgpr_limits or reached == f.max_waves:
        return 0
    return vgpr_room(f, reached + 1) + 1


cdef inline int sgpr_room(const Facts* f, int waves) noexcept nogil:
    cdef int share = imax(quotient(f.sgpr_file, waves) - f.sgpr_reserve, 0)
    return quotient(share, f.sgpr_granule) * f.sgpr_granule


cdef inline int most_sgprs(const Facts* f, int waves) noexcept nogil:
    cdef int room = imin(sgpr_room(f, waves), f.sgpr_addressable)
    return room if f.sgpr_file else f.sgpr_addressable


cdef inline int fewest_sgprs(const Facts* f, int waves) noexcept nogil:
    if not f.sgpr_file or waves >= f.max_waves:
        return 0
    return imin(sgpr_room(f, waves + 1) + 1, f.sgpr_addressable)


# Workgroups and LDS

cdef inline int waves_in(const Facts* f, int size) noexcept nogil:
    return <int>((<unsigned>size - 1) >> f.wave_shift) + 1


cdef inline int group_waves(const Facts* f, int size) noexcept nogil:
    # All workgroups with more waves than there are slots behave alike.
    return imin(waves_in(f, size), f.wave_slots + 1)


cdef inline int groups_by_lds(const Facts* f, int lds) noexcept nogil:
    # More than wave_slots workgroups never run, so that is the highest count told apart.
    cdef int granules = cdiv(clamp(lds, 1, f.lds_pool + 1), f.lds_granule)
    # All ones without LDS. A condition here would put the divisions behind a branch.
    cdef int unlimited = ((lds - 1) >> 31) & 0xFF
    return imin(quotient(f.lds_granules, granules) | unlimited, f.wave_slots)


cdef inline int lds_room(const Facts* f, int groups) noexcept nogil:
    return imin(quotient(f.lds_granules, groups) * f.lds_granule, f.lds_addressable)


cdef inline int whole_groups(const Facts* f, int waves, int n, int by_lds) noexcept nogil:
    """Workgroups of n waves per CU, where each SIMD can hold `waves`."""
    cdef int barriers = pick(n == 1, f.wave_slots, f.barriers)
    return imin(quotient(waves * f.simds, n), imin(barriers, by_lds))


cdef inline int per_simd(const Facts* f, int waves) noexcept nogil:
    return cdiv(waves, f.simds)


cdef struct Span:
    int least
    int most


cdef inline Span waves_by_groups(const Facts* f, int n_lo, int n_hi, int by_lds) noexcept nogil:
    """LLVM's getOccupancyWithWorkGroupSizes, for workgroups of n_lo to n_hi waves."""
    cdef int g_lo = whole_groups(f, f.max_waves, n_lo, by_lds)
    cdef int g_hi = whole_groups(f, f.max_waves, n_hi, by_lds)
    cdef int high = n_lo * g_lo
    cdef int low = n_hi * g_hi
    cdef int floor
    if low >= high:
        low, high = high, low
    else:
        if g_hi:
            floor = cdiv(f.wave_slots, g_hi + 1) * g_hi
            low -= g_hi * imin(quotient(imax(low - floor, 0), g_hi), n_hi - n_lo)
        high += g_lo * imin(quotient(f.wave_slots - high, g_lo), n_hi - n_lo)
    return Span(imax(quotient(low, f.simds), 1), imax(per_simd(f, high), 1))


# amdgpu-waves-per-eu

cdef inline bint is_honored(
    const Facts* f, Span request, Span default, bint relaxed
) noexcept nogil:
    if request.least > request.most or request.most > f.max_waves:
        return False
    return relaxed or default.least <= request.least <= default.most


cdef inline Span granted(Span request, Span default) noexcept nogil:
    cdef int most = imin(request.most, default.most)
    return Span(imin(request.least if request.least else default.least, most), most)
