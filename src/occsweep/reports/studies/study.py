"""`study`: real kernels on other GPUs, and on hardware that does not exist."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from occsweep import facts
from occsweep.facts import Target, TargetLike, Targets, derive_targets
from occsweep.reports.studies import trials
from occsweep.reports.studies.trials import pieces_of, target_of
from occsweep.rows.files import PathLike, check_output, write_table
from occsweep.rows.ranges import KernelTable
from occsweep.sources.compiled.table import is_compiled
from occsweep.sources.opener import Sources, read_kernels
from occsweep.sources.options import Options, VgprCounts
from occsweep.spaces.axes import AxisLike
from occsweep.spaces.variants import parse_vary
from occsweep.text import counted
from occsweep.threads import thread_count


def study(
    source: Sources,
    *,
    target: Targets | None = None,
    vary: Mapping[str, AxisLike] | None = None,
    built_for: TargetLike | None = None,
    padded: bool = False,
    per_kernel: bool = False,
    out: PathLike | None = None,
    wg_size: int | None = None,
    dynamic_lds: int | None = None,
    wave_size: int | None = None,
    vgpr_counts: VgprCounts | None = None,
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
        Anything that `inspect`, `annotate` or `profile` reads, or a list of those.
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
    out
        A .parquet, .csv, .tsv or .json file to write the result to as well.
    wg_size, dynamic_lds
        As in `inspect`, or for a table as in `annotate`.
    wave_size, vgpr_counts, column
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
    origins = wanted if origin is None else [origin]
    # A source that names no target is taken to be for the first origin, or for its real base.
    first = origins[0] if origins else None
    options = Options.of(
        default_target=first and facts.target(first.base or first, llvm=first.llvm),
        wg_size=wg_size,
        dynamic_lds=dynamic_lds,
        wave_size=wave_size,
        vgpr_counts=vgpr_counts,
        column=column,
        llvm=llvm,
        what_ifs=[*what_ifs, *wanted, *origins],
    )
    every = [table for table in read_kernels(source, options) if len(table)]
    if not every:
        raise ValueError("there are no kernels to study")
    if out is not None:
        check_output(out, options.inputs)
    chosen = _first_built_for(every, origins)
    if origin and not chosen:
        raise ValueError(f"no kernel was built for {origin}, only for {_names(every)}")
    chosen = chosen or every
    pieces = [piece for table in chosen for piece in pieces_of(table, padded, per_kernel)]
    variation = parse_vary(vary, target_of(pieces[0]))
    if note:
        note(_description(chosen, every, padded))
    groups = trials.groups_of(pieces, wanted)
    if per_kernel:
        findings = trials.each_kernel(groups, variation)
    else:
        findings = trials.summaries(groups, variation, thread_count(threads))
    if out is not None:
        write_table(out, findings)
    return findings


def _first_built_for(every: list[KernelTable], targets: list[Target]) -> list[KernelTable]:
    for target in targets:
        found = []
        for table in every:
            is_for = table.kernels.targets.each(lambda own: own.processor) == target.processor
            if np.any(is_for):
                found.append(table if np.all(is_for) else table.take(np.flatnonzero(is_for)))
        if found:
            return found
    return []


def _names(tables: list[KernelTable]) -> str:
    used = (np.unique(table.kernels.targets.each(str)).tolist() for table in tables)
    return ", ".join(sorted({name for names in used for name in names}))


def _description(chosen: list[KernelTable], every: list[KernelTable], padded: bool) -> str:
    count, total = (sum(map(len, tables)) for tables in (chosen, every))
    text = f"{counted(count, 'kernel')} built for {_names(chosen)}"
    if count < total:
        text += f" ({total - count:,} for other GPUs are left out; `built_for=` chooses)"
    if padded:
        return f"{text}, with the registers that they allocate, padding included"
    text += ", with the registers that they use and not the compiler's padding"
    compiled = filter(is_compiled, chosen)
    if unpadded := sum(int((table.counts("padded") > 0).sum()) for table in compiled):
        text += f" ({unpadded:,} had some; `padded=True` keeps it)"
    return text
