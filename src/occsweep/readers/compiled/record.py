"""One kernel as a reader finds it, and how its descriptor and metadata combine."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

from occsweep import facts
from occsweep.facts import MAX_REGISTER_CLASS, MAX_VALUE, MAX_WG_SIZE, Target

SGPR_BLOCK = 8  # the unit of the descriptor's SGPR field


class Foreign(ValueError):
    """A file that is no compiler output. In a folder, that is no error."""


@dataclass(frozen=True, slots=True)
class Found:
    kernel: str
    target: str
    vgprs: int
    agprs: int
    sgprs: int | None
    lds: int
    scratch: int | None
    vgpr_spills: int | None
    sgpr_spills: int | None
    wg_min: int | None = None
    wg_size: int | None = None
    wg_size_source: str = "unknown"  # or "required", "bound" or "launch"
    padded: bool | None = None  # whether the descriptor allocates more than the code uses
    reported_occupancy: int | None = None
    from_triton: bool = False  # and so with LDS that the file does not tell


class Descriptor(NamedTuple):
    """What the GPU allocates for a kernel (AMDGPUUsage, "Kernel Descriptor")."""

    target: Target
    vgprs: int  # the total
    sgprs: int | None  # with extras; None where the field is reserved
    lds: int
    scratch: int


@lru_cache(maxsize=256)
def target_in_mode(name: str, wave32: bool, wgp_mode: bool) -> Target:
    """The descriptor's mode bits mean something only where the processor has those modes."""
    base = facts.target(name.split("+")[0] if ":" not in name else name)  # v3 has gfx900+xnack
    if not facts.has_wgp_mode(base):
        return base
    return facts.target(base, wave_size=32 if wave32 else 64, cu_mode=not wgp_mode)


def vgpr_block(target: Target) -> int:
    """The unit of the descriptor's VGPR field (LLVM's getVGPREncodingGranule)."""
    if target.agprs == "unified":
        return 8
    if target.wave_size == 64:
        return 4
    return 16 if target.vgpr_addressable > MAX_REGISTER_CLASS else 8


def count(value: Any, what: str) -> int:
    """A number from a file, checked."""
    try:
        number = int(value, 0) if isinstance(value, str) else value
    except ValueError:
        number = None
    if type(number) is not int or not 0 <= number <= MAX_VALUE:
        shown = repr(value)[:60] if isinstance(value, int | str) else f"a {type(value).__name__}"
        raise ValueError(f"{what} is {shown}, which is not a count")
    return number


def kernel_entries(metadata: Any) -> dict[str, Mapping[str, Any]]:
    """Each kernel's metadata, by the name of its descriptor's symbol without `.kd`."""
    entries = metadata.get("amdhsa.kernels") if isinstance(metadata, dict) else None
    if not isinstance(entries, list):
        raise ValueError("the AMDGPU metadata has no list of kernels")
    if not all(isinstance(e, dict) and isinstance(e.get(".symbol"), str) for e in entries):
        raise ValueError("a kernel in the AMDGPU metadata has no .symbol")
    return {entry[".symbol"].removesuffix(".kd"): entry for entry in entries}


def _block_of(amount: int, block: int) -> range:
    """All the counts that a descriptor encodes as it does `amount`."""
    top = max(-(-amount // block), 1) * block
    return range(top - block + 1 if top > block else 0, top + 1)


def _within(counts: range, stated: int) -> int:
    return min(max(stated, counts[0]), counts[-1])


def combine(name: str, descriptor: Descriptor, entry: Mapping[str, Any]) -> Found:
    """The descriptor decides, since waves-per-eu pads it and not the metadata.

    It holds only rounded counts, so within its rounding the metadata gives the exact one.
    """

    def stated(key: str, default: Any = None) -> Any:
        return count(entry[key], f"{key} of {name}") if key in entry else default

    target = descriptor.target
    block = _block_of(descriptor.vgprs, vgpr_block(target))
    used = stated(".vgpr_count", descriptor.vgprs)
    total = _within(block, used)
    vgprs, agprs = total, min(stated(".agpr_count", 0), total)
    if agprs and target.agprs == "unified":  # the total includes the AGPRs, which start at a 4
        vgprs = min(total - agprs, (block[-1] - agprs) // 4 * 4, MAX_REGISTER_CLASS)
        agprs = max(agprs, total - MAX_REGISTER_CLASS)

    sgprs = used_sgprs = stated(".sgpr_count", descriptor.sgprs)
    if descriptor.sgprs is not None:
        sgprs = _within(_block_of(descriptor.sgprs, SGPR_BLOCK), sgprs)

    sizes = entry.get(".reqd_workgroup_size", [0])
    if not isinstance(sizes, list) or len(sizes) > 3:
        raise ValueError(f".reqd_workgroup_size of {name} is not three counts")
    what = f".reqd_workgroup_size of {name}"
    required = count(prod(count(size, what) for size in sizes), what)
    return Found(
        kernel=name,
        target=target.name,
        vgprs=vgprs,
        agprs=agprs,
        sgprs=sgprs and min(sgprs, target.max_sgprs),  # rounding must not stop a launch
        lds=count(descriptor.lds, f"the LDS size of {name}"),
        scratch=count(descriptor.scratch, f"the scratch size of {name}"),
        vgpr_spills=stated(".vgpr_spill_count"),
        sgpr_spills=stated(".sgpr_spill_count"),
        wg_min=required or 1,
        wg_size=required or stated(".max_flat_workgroup_size") or MAX_WG_SIZE,
        wg_size_source="required" if required else "bound",
        padded=total > used or (sgprs or 0) > (used_sgprs or 0),
    )
