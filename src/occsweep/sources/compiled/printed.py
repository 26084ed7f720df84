"""What the occupancy in a log tells about a kernel whose padding and sizes the log leaves out."""

from functools import lru_cache

from occsweep import facts
from occsweep.facts import MAX_WG_SIZE, Target
from occsweep.kernel import Occupancy, kernel_for
from occsweep.kernel.single import occupancy
from occsweep.sources.compiled.record import Compiled, WrongTarget


def reconcile_with_log(found: Compiled, target: Target, is_saved: bool) -> Compiled:
    """The kernel as it must have been compiled for its log to print what it did."""
    chip, launch_size = (
        facts.target(target.base or target.name, llvm=target.llvm),
        found.launch_size,
    )
    printed = found.reported_occupancy or 0
    found = found._replace(reported_llvm=None)
    if found.reported_vgprs is not None:  # a saved table has the padding for another launch
        counts = {"vgprs": found.reported_vgprs, "agprs": found.reported_agprs}
        found = found._replace(**counts, sgprs=found.used_sgprs, padded=None)  # type: ignore[arg-type]
    before_llvm_20 = found.before_llvm_20 or chip.largest_size_only
    if found.padded is None and _is_held_by_its_size(found, chip, before_llvm_20):
        found = found._replace(padded=False)
    for release in _releases(chip):
        compiled = _padded(found, release) if found.padded is None else found
        figures = _figures(compiled, release).values()
        if min(figures) <= printed <= max(figures):
            break
    else:
        if is_saved:  # the first release saved only the sum of static and dynamic LDS
            return found
        raise WrongTarget(
            chip,
            f"no LLVM release gives {found.kernel or 'a kernel'} an occupancy of {printed}"
            f" with {found.used_vgprs} VGPRs, {found.used_sgprs} SGPRs and LDS {found.static_lds}",
        )
    ours = _figures(compiled, chip)
    if printed > max(ours.values()):
        return compiled._replace(reported_llvm=release.llvm)
    sizes = [size for size, figure in ours.items() if figure == printed]
    if sizes and launch_size is None and occupancy_of(compiled, chip).occupancy != printed:
        size = max(
            reversed(sizes), key=lambda size: occupancy_of(compiled, chip, size).resident_occupancy
        )
        # The figure is the highest of any size that is allowed, but only from LLVM 20 on.
        allowed = None if before_llvm_20 else size
        return compiled._replace(reported_wg_size=size, best_allowed_size=allowed)
    return compiled


@lru_cache(maxsize=16)
def _releases(chip: Target) -> list[Target]:
    """The processor in the chosen release, then in each that has it, from the newest down."""
    found = [chip]
    for release in facts.RELEASES:
        try:
            found.append(facts.target(chip, llvm=release))
        except ValueError:
            break
    return found


@lru_cache(maxsize=4096)
def _by_size(chip: Target, lds: int) -> dict[int, int]:
    sizes = range(chip.wave_size, MAX_WG_SIZE + 1, chip.wave_size)
    return {size: occupancy(chip, wg_size=size, lds=lds).occupancy for size in sizes}


def occupancy_of(found: Compiled, chip: Target, size: int | None = None) -> Occupancy:
    counts = {"vgprs": found.vgprs, "agprs": found.agprs, "sgprs": found.sgprs}
    return occupancy(chip, wg_size=size, lds=found.static_lds, **counts)  # type: ignore[arg-type]


def _by_registers(found: Compiled, chip: Target) -> int:
    result = occupancy_of(found, chip)
    return min(result.occupancy_vgprs, result.occupancy_sgprs)


def _figures(found: Compiled, chip: Target) -> dict[int, int]:
    """What this release prints for each workgroup size."""
    registers = _by_registers(found, chip)
    return {
        size: min(figure, registers) for size, figure in _by_size(chip, found.static_lds).items()
    }


def _is_held_by_its_size(found: Compiled, chip: Target, before_llvm_20: bool) -> bool:
    """Whether the log is from a release that pads only on request, and needs none to explain it."""
    if before_llvm_20:
        releases = [each for each in _releases(chip) if each.llvm < 20]
    else:
        releases = [chip] if chip.pads_only_on_request else []
    return any(
        figure == found.reported_occupancy and size >= (found.launch_size or 1)
        for release in releases
        for size, figure in _figures(found, release).items()
    )


def _padded(found: Compiled, chip: Target) -> Compiled:
    """A figure below what the registers allow is one that the compiler padded them to."""
    printed = found.reported_occupancy or 0
    vgprs, _, sgprs, _ = kernel_for(chip).register_limits(min(printed, chip.max_waves))
    if printed < _by_registers(found, chip):
        return found.padded_to(chip, vgprs, sgprs)
    # It may be padded to the level that it has anyway. That can cost a wave, which LLVM 22 and
    # earlier do not print: on gfx8 and gfx9, the SGPRs for 9 waves allow only 8.
    return found._replace(padded=False, most_sgprs=max(sgprs, found.sgprs or 0))
