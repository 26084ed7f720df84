"""`study`: real kernels on other GPUs, and on hardware that does not exist."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from occsweep import facts
from occsweep.facts import Target, TargetLike, Targets, derive_targets
from occsweep.reports.studies import trials
from occsweep.reports.studies.population import Population, Reading, read_populations
from occsweep.sources.tables.formats import TableLike
from occsweep.sources.tables.reader import TableOptions
from occsweep.spaces.axes import AxisLike
from occsweep.spaces.variants import parse_vary
from occsweep.text import counted
from occsweep.threads import thread_count


def study(
    source: TableLike | Sequence[TableLike],
    *,
    target: Targets | None = None,
    vary: Mapping[str, AxisLike] | None = None,
    built_for: TargetLike | None = None,
    padded: bool = False,
    per_kernel: bool = False,
    wg_size: int | None = None,
    dynamic_lds: int | None = None,
    column: Mapping[str, str] | None = None,
    what_if: Mapping[str, Any] | None = None,
    llvm: int | None = None,
    threads: int | None = None,
    note: Callable[[str], object] | None = None,
) -> pa.Table:
    """What real kernels would get on each variant of the hardware: a table with a row for each.

    It uses the register counts that the code uses, and not the compiler's padding for the old
    chip. `gained` and `lost` count the kernels whose resident occupancy differs from what those
    counts give on the GPU that they were built for.

    Parameters
    ----------
    source
        Anything that `inspect` or `annotate` reads, or a list of those.
    target
        The GPUs to try them on; by default their own. If the source has kernels that were built
        for one of these, only the kernels of the first such are studied.
    vary
        An axis for each hardware fact to vary, or for "llvm".
    built_for
        Study only the kernels that were built for this GPU, which is also the target of a source
        that names none.
    padded
        Keep the compiler's padding.
    per_kernel
        Give a row for each kernel and variant.
    wg_size, dynamic_lds
        As in `inspect`.
    column
        As in `annotate`.
    what_if
        As in `sweep`.
    llvm, threads
        As in `evaluate`.
    note
        A function that is told which kernels and counts were used.

    Examples
    --------
    >>> found = occsweep.study("gfx942.hsaco", vary={"vgpr_file": [512, 1024]})
    >>> found.select(["vgpr_file", "kernels", "gained", "lost"]).to_pylist()[1]
    {'vgpr_file': 1024, 'kernels': 6, 'gained': 2, 'lost': 0}
    """
    what_ifs = derive_targets(what_if, llvm)
    wanted = [] if target is None else facts.select(target, llvm, what_ifs)
    origin = None if built_for is None else facts.select(built_for, llvm, what_ifs)[0]
    options = TableOptions(None, column or {}, dynamic_lds, llvm=llvm, what_ifs=what_ifs)
    origins = wanted if origin is None else [origin]
    every = _read(source, Reading(options, wg_size, padded, per_kernel), origins)
    chosen = _first_built_for(every, origins)
    if origin and not chosen:
        raise ValueError(f"no kernel was built for {origin}, only for {_names(every)}")
    chosen = chosen or every
    variation = parse_vary(vary, chosen[0].target)
    if note:
        note(_description(chosen, every, padded))
    groups = trials.groups_of(chosen, wanted)
    if per_kernel:
        return trials.each_kernel(groups, variation)
    return trials.summaries(groups, variation, thread_count(threads))


def _read(source: Any, reading: Reading, origins: list[Target]) -> list[Population]:
    """A source's own targets come first. One that names none is taken to be for an origin."""
    sources = source if isinstance(source, list | tuple) else [source]
    try:
        found = read_populations(sources, reading)
    except ValueError:
        if not origins:
            raise
        real = facts.target(origins[0].base or origins[0], llvm=origins[0].llvm)
        options = reading.options._replace(target=real)
        found = read_populations(sources, reading._replace(options=options))
    if not found:
        raise ValueError("there are no kernels to study")
    return found


def _first_built_for(every: list[Population], targets: list[Target]) -> list[Population]:
    for target in targets:
        if found := [each for each in every if each.target.processor == target.processor]:
            return found
    return []


def _names(pieces: list[Population]) -> str:
    return ", ".join(sorted({each.target.name for each in pieces}))


def _description(chosen: list[Population], every: list[Population], padded: bool) -> str:
    count, total = (sum(each.kernels.rows for each in pieces) for pieces in (chosen, every))
    text = f"{counted(count, 'kernel')} built for {_names(chosen)}"
    if count < total:
        text += f" ({total - count:,} for other GPUs are left out; `built_for=` chooses)"
    if padded:
        return f"{text}, with the registers that they allocate, padding included"
    text += ", with the registers that they use and not the compiler's padding"
    if unpadded := sum(int(each.is_unpadded.sum()) for each in chosen):
        text += f" ({unpadded:,} had some; `padded=True` keeps it)"
    return text
