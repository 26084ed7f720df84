"""Questions about one kernel."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import SupportsFloat

from occsweep import facts
from occsweep.facts import TargetLike
from occsweep.kernel import Occupancy, kernel_for
from occsweep.kernel.columns import is_relaxed
from occsweep.kernel.values import check_value

Value = SupportsFloat | None


def occupancy(
    target: TargetLike,
    *,
    wg_size: Value = None,
    wg_min: Value = None,
    vgprs: Value = None,
    agprs: Value = None,
    sgprs: Value = None,
    lds: Value = None,
    waves_per_eu_min: Value = None,
    waves_per_eu_max: Value = None,
    policy: str = "llvm",
    llvm: int | None = None,
) -> Occupancy:
    """One kernel's occupancy. Every output column is an attribute of the result."""
    try:
        kernel = kernel_for(target, llvm)
    except TypeError:  # the cache's "unhashable type" would not name the cause
        kernel = kernel_for(facts.target(target, llvm=llvm))
    relaxed = policy != "llvm" and is_relaxed(policy)
    return kernel.one(
        wg_size, wg_min, vgprs, agprs, sgprs, lds, waves_per_eu_min, waves_per_eu_max, relaxed
    )


@dataclass(frozen=True)
class Budget:
    """The most of each resource, all at once. `vgprs` is the total; `sgprs` includes extras."""

    vgprs: int
    sgprs: int
    lds: int


def budget(
    target: TargetLike, occupancy: int, wg_size: Value = None, *, llvm: int | None = None
) -> Budget | None:
    """The most resources that keep `resident_occupancy` at `occupancy`; None if out of reach."""
    chip = facts.target(target, llvm=llvm)
    kernel = kernel_for(chip)
    wanted = check_value("occupancy", occupancy)
    if wanted == 0:
        raise ValueError("occupancy: 0 needs no budget; the least is 1")

    def falls_short(vgprs: int = 0, sgprs: int = 0, lds: int = 0) -> bool:
        result = kernel.one(wg_size, None, vgprs, None, sgprs, lds, None, None, False)
        return result.resident_occupancy < wanted

    def most(resource: str) -> int:
        amounts = range(chip.limit(resource) + 1)
        return bisect_left(amounts, True, key=lambda x: falls_short(**{resource: x})) - 1

    # Residency is the least of what each resource allows, so each can be searched alone.
    return None if falls_short() else Budget(most("vgprs"), most("sgprs"), most("lds"))


@dataclass(frozen=True)
class RegisterLimits:
    """The compiler's range of register counts for one occupancy."""

    occupancy: int
    min_vgprs: int
    max_vgprs: int
    min_sgprs: int
    max_sgprs: int


def register_limits(target: TargetLike, *, llvm: int | None = None) -> list[RegisterLimits]:
    """The fewest and most registers for each occupancy, from the highest down."""
    chip = facts.target(target, llvm=llvm)
    kernel = kernel_for(chip)
    return [RegisterLimits(n, *kernel.register_limits(n)) for n in range(chip.max_waves, 0, -1)]


@dataclass(frozen=True)
class WavesPerEu:
    """What the compiler makes of a request. `vgprs` and `sgprs` are its register budgets."""

    min: int
    max: int
    honored: bool
    final_occupancy: int
    met: bool
    vgprs: int
    sgprs: int


def waves_per_eu(
    target: TargetLike,
    request: int | tuple[int] | tuple[int | None, int | None] | None = None,
    *,
    wg_size: Value = None,
    wg_min: Value = None,
    vgprs: Value = None,
    agprs: Value = None,
    sgprs: Value = None,
    lds: Value = None,
    policy: str = "llvm",
    llvm: int | None = None,
) -> WavesPerEu:
    """The effect of `amdgpu-waves-per-eu`. `request` is a minimum, or (minimum, maximum)."""
    bounds = list(request) if isinstance(request, tuple | list) else [request]
    if len(bounds) not in (1, 2):
        raise ValueError(f"request must be a minimum or (minimum, maximum), not {request!r}")
    least, most, *_ = *bounds, None
    kernel = kernel_for(facts.target(target, llvm=llvm))
    result = kernel.one(wg_size, wg_min, vgprs, agprs, sgprs, lds, least, most, is_relaxed(policy))
    _, most_vgprs, _, most_sgprs = kernel.register_limits(result.target_waves_min)
    return WavesPerEu(
        min=result.target_waves_min,
        max=result.target_waves_max,
        honored=result.request_honored,
        final_occupancy=result.final_occupancy,
        met=result.request_met,
        vgprs=most_vgprs,
        sgprs=most_sgprs,
    )
