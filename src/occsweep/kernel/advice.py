"""Why a kernel cannot launch, in words."""

from occsweep.facts import MAX_REGISTER_CLASS, MAX_WG_SIZE, Target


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
        "no_room": f"a {target.unit} has no room for the waves and registers of a whole workgroup",
    }
    return "; ".join(phrases[name] for name in blocked_by.split("+"))
