"""docs/model.md again, slowly: integer division, and brute force for every inverse query."""

from functools import cache


def cdiv(a, b):
    return -(-a // b)


def up(x, granule):
    return cdiv(x, granule) * granule


def clamp(x, top):
    return min(max(x, 1), top)


def by_vgprs(f, total):
    if total is None:
        return f.max_waves
    return clamp(f.vgpr_file // up(max(total, 1), f.vgpr_granule), f.max_waves)


def by_sgprs(f, sgprs):
    if sgprs is None or not f.sgpr_file:
        return f.max_waves
    if f.sgpr_steps:
        return 10 - sum(sgprs > step for step in f.sgpr_steps)
    taken = up(sgprs, f.sgpr_granule) + f.sgpr_reserve
    return clamp(f.sgpr_file // max(taken, 1), f.max_waves)


def groups(f, size, lds):
    slots, n = f.max_waves * f.simds, cdiv(size, f.wave_size)
    by_slots = slots if n == 1 else min(slots // n, f.barriers)
    return min(by_slots, f.lds_pool // max(up(lds, f.lds_granule), 1))


def by_wg_lds(f, lo, hi, lds):
    if up(lds, f.lds_granule) > f.lds_pool:
        return 1, 1
    slots, n_lo, n_hi = f.max_waves * f.simds, cdiv(lo, f.wave_size), cdiv(hi, f.wave_size)
    g_lo, g_hi = groups(f, lo, lds), groups(f, hi, lds)
    high, low = n_lo * g_lo, n_hi * g_hi
    if f.largest_size_only:
        return (clamp(cdiv(low, f.simds), f.max_waves),) * 2
    if low >= high:
        low, high = high, low
    else:
        if g_hi:
            low -= g_hi * min(max(low - cdiv(slots, g_hi + 1) * g_hi, 0) // g_hi, n_hi - n_lo)
        high += g_lo * min((slots - high) // g_lo, n_hi - n_lo)
    return clamp(low // f.simds, f.max_waves), clamp(cdiv(high, f.simds), f.max_waves)


def workgroups(f, size, total, sgprs, lds):
    if size > 1024 or lds > f.lds_per_workgroup or (total or 0) > f.vgpr_addressable:
        return 0
    if (sgprs or 0) > f.sgpr_addressable + f.sgpr_extra:
        return 0
    waves = min(by_vgprs(f, total), by_sgprs(f, sgprs))
    return min(waves * f.simds // cdiv(size, f.wave_size), groups(f, size, lds))


def largest(candidates, works):
    return next((x for x in sorted(candidates, reverse=True) if works(x)), None)


@cache
def lds_candidates(f):
    """The top of every run of LDS sizes that admit equally many workgroups."""
    tops = {f.lds_pool // x: x for x in range(f.lds_granule, f.lds_pool + 1, f.lds_granule)}
    return {0, f.lds_per_workgroup, *(x for x in tops.values() if x < f.lds_per_workgroup)}


def occupancy(t, wg_size=None, wg_min=None, vgprs=None, agprs=None, sgprs=None, lds=None):
    hi, lo, lds = wg_size or 1024, wg_min or wg_size or 1, lds or 0
    total = vgprs
    if agprs and t.agprs != "none":
        total = up(vgprs or 0, 4) + agprs if t.agprs == "unified" else max(vgprs or 0, agprs)
    least, most = by_wg_lds(t, lo, hi, lds)
    each = {"wg_lds": most, "vgprs": by_vgprs(t, total), "sgprs": by_sgprs(t, sgprs)}
    waves = min(each.values())
    given = {"wg_lds": 0, "vgprs": total, "sgprs": sgprs}
    limits = [key for key in each if each[key] == waves and given[key] is not None]
    result = {f"occupancy_{key}": figure for key, figure in each.items()}
    result |= {
        "occupancy": waves,
        "occupancy_min": min(least, waves),
        "occupancy_wg_lds_min": least,
    }
    result["limited_by"] = "+".join(limits)
    limits = limits if waves < t.max_waves else []
    result |= hints(t, limits, waves, lo, hi, lds) | llvm_hints(t, limits, waves, lo, hi, lds)

    refused = agprs and (t.agprs == "none" or max(vgprs or 0, agprs) > 256)

    def held(size, total=total, lds=lds):
        return 0 if refused else workgroups(t.hardware, size, total, sgprs, lds)

    sizes = {*range(t.wave_size, min(hi, 1024), t.wave_size), min(hi, 1024)}
    choices = sizes if wg_size else {size for size in sizes if size >= lo}
    best = max(choices, key=lambda size: (held(size) * cdiv(size, t.wave_size), size))
    launched = wg_size or best
    count = held(launched)
    result |= {
        "workgroups": count,
        "resident_waves": count * cdiv(launched, t.wave_size),
        "chip_workgroups": t.compute_units and count * cdiv(t.compute_units, 1 + t.wgp_mode),
        "launchable": count > 0,
        "resident_occupancy": cdiv(count * cdiv(launched, t.wave_size), t.simds),
        "best_wg_size": best if held(best) else None,
        "resident_occupancy_max": max(
            cdiv(held(size) * cdiv(size, t.wave_size), t.simds)
            for size in {lo, *sizes}
            if size >= lo
        ),
        "spare_vgprs": None,
        "spare_lds": None,
    }
    if count:
        most_lds = largest(lds_candidates(t.hardware), lambda x: held(launched, lds=x) >= count)
        result["spare_lds"] = most_lds - lds
    if count and vgprs is not None:
        counts = range(t.hardware.vgpr_addressable + 1)
        result["spare_vgprs"] = largest(counts, lambda x: held(launched, total=x) >= count) - total
    return result


def hints(t, limits, waves, lo, hi, lds):
    found = dict.fromkeys(["next_vgprs", "next_sgprs", "next_lds", "next_wg_size"])
    if "vgprs" in limits:
        counts = range(t.vgpr_addressable + 1)
        found["next_vgprs"] = largest(counts, lambda x: by_vgprs(t, x) > waves)
    if "sgprs" in limits and t.sgpr_steps:
        del found["next_sgprs"]  # these releases' budgets disagree with their own figures
    elif "sgprs" in limits:
        counts = range(t.sgpr_addressable + 1)
        found["next_sgprs"] = largest(counts, lambda x: by_sgprs(t, x) > waves)
    if "wg_lds" in limits:
        smaller = [x for x in lds_candidates(t) if x < lds]
        found["next_lds"] = largest(smaller, lambda x: by_wg_lds(t, lo, hi, x)[1] > waves)
        sizes = range(1, min(hi, 1025))
        found["next_wg_size"] = largest(sizes, lambda x: by_wg_lds(t, x, x, lds)[1] > waves)
    return found


def bisected(low, high, works):
    """LLVM's search: None unless `low` works, and always probing the upper middle."""
    if not works(low):
        return None
    while low < high:
        probe = cdiv(low + high, 2)
        low, high = (probe, high) if works(probe) else (low, probe - 1)
    return low


def llvm_hints(t, limits, waves, lo, hi, lds):
    found = dict.fromkeys(["llvm_next_lds", "llvm_next_wg_size"])
    if "wg_lds" in limits:
        found["llvm_next_lds"] = bisected(0, lds, lambda x: by_wg_lds(t, lo, hi, x)[1] > waves)
        size = bisected(1, hi, lambda x: by_wg_lds(t, x, x, lds)[1] > waves)
        found["llvm_next_wg_size"] = None if size == hi else size
    return found
