"""A result in words: why a kernel cannot launch, and what would gain it a wave."""

from collections.abc import Mapping
from typing import Any

from occsweep.facts import MAX_REGISTER_CLASS, MAX_WG_SIZE, Target
from occsweep.kernel import kernel_for
from occsweep.kernel.single import budget, occupancy

_HINTS = {
    "next_vgprs": "VGPRs",
    "next_sgprs": "SGPRs",
    "next_lds": "LDS",
    "next_wg_size": "workgroup size",
}


def why_blocked(target: Target, blocked_by: str) -> str:
    """The column `blocked_by` as a phrase, with the hardware's limits."""
    hardware = target.hardware
    has_agprs = hardware.agprs != "none"
    vgprs = f"more than {hardware.vgpr_addressable} VGPRs"
    if has_agprs and hardware.vgpr_addressable > MAX_REGISTER_CLASS:
        vgprs += f" in all, or than {MAX_REGISTER_CLASS} beside AGPRs"
    phrases = {
        "wg_size": f"more than {MAX_WG_SIZE} threads in a workgroup",
        "vgprs": vgprs,
        "agprs": f"more than {MAX_REGISTER_CLASS} AGPRs" if has_agprs else f"{target} has no AGPRs",
        "sgprs": f"more than {hardware.max_sgprs} SGPRs",
        "lds": f"more than {hardware.lds_per_workgroup} bytes of LDS",
        "no_room": "a CU has no room for the waves and registers of one whole workgroup",
    }
    return "; ".join(phrases[name] for name in blocked_by.split("+"))


def next_step(row: Mapping[str, Any]) -> str | None:
    """What lifts the compiler's figure by one wave; None if nothing does."""
    hints = {key: f"{name} <= {row[key]}" for key, name in _HINTS.items() if row[key] is not None}
    either = [hints.pop(key) for key in ("next_lds", "next_wg_size") if key in hints]
    if "wg_lds" in row["limited_by"] and not either:
        return None
    choice = " or ".join(either)
    needed = [*hints.values(), f"({choice})" if hints and len(either) > 1 else choice]
    return " and ".join(filter(None, needed))


def next_workgroup(target: Target, row: Mapping[str, Any]) -> str | None:
    """What raises residency, where whole workgroups keep it below the compiler's figure."""
    inputs = {key: row[key] for key in ("vgprs", "agprs", "sgprs", "lds")}
    options = []
    most = budget(target, row["resident_occupancy"] + 1, row["wg_size"])
    if most:
        total = kernel_for(target).total_vgprs(row["vgprs"], row["agprs"])
        uses = (
            ("VGPRs", total, most.vgprs),
            ("SGPRs", row["sgprs"], most.sgprs),
            ("LDS", row["lds"], most.lds),
        )
        options.append(
            " and ".join(f"{name} <= {top}" for name, used, top in uses if (used or 0) > top)
        )
    best = occupancy(target, wg_size=row["wg_size"], **inputs).best_wg_size
    if occupancy(target, wg_size=best, **inputs).resident_occupancy > row["resident_occupancy"]:
        options.append(f"workgroup size {best}")
    return ", or ".join(filter(None, options))
