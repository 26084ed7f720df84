"""`diff`: the kernels that got worse or better between two builds, and those that came or went."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import translate
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from occsweep.errors import BadType
from occsweep.facts import TargetLike
from occsweep.reports.diffs.pairing import Kernel, pair
from occsweep.reports.diffs.verdicts import Change, paired, unpaired
from occsweep.reports.inspect import figures
from occsweep.rows.ranges import KernelTable
from occsweep.sources.compiled.choice import Choice
from occsweep.sources.compiled.table import KERNEL_INPUTS, with_default_size
from occsweep.sources.opener import Sources, read_compiled
from occsweep.sources.options import Options
from occsweep.sources.tables.cells import unescaped

_FIGURES = (*KERNEL_INPUTS, "scratch", "vgpr_spills", "sgpr_spills")
_OF_EACH_SIDE = (
    *("resident_occupancy", "vgprs", "lds", "scratch", "vgpr_spills"),
    *("sgpr_spills", "agprs", "sgprs", "wg_size", "unknown", "file"),
)


def diff(
    old: Sources,
    new: Sources,
    *,
    ignore: str | Iterable[str] = (),
    target: TargetLike | None = None,
    wg_size: int | None = None,
    dynamic_lds: int | None = None,
    llvm: int | None = None,
    on_error: Callable[[Exception], object] | None = None,
) -> pa.Table:
    """One row for each kernel that changed between two builds, worst first.

    `change` is "worse", "better", "added" or "removed". `regressed` is null, or names the figures
    that got worse, joined by `+`.

    Parameters
    ----------
    old, new
        Anything that `inspect` reads, such as a table that it saved, or a list of those.
    ignore
        Patterns like "debug_*", for the symbols or names of kernels to leave out.
    target
        The one GPU whose kernels to compare. Logs need it.
    wg_size, dynamic_lds, llvm, on_error
        As in `inspect`, for both builds.

    Examples
    --------
    >>> changes = occsweep.diff("diff/old.hsaco", "diff/new.hsaco")
    >>> changes.select(["name", "change", "cause", "advice"]).to_pylist()[1]
    {'name': 'stage(float*)', 'change': 'worse', 'cause': 'LDS 8192 -> 16384',
     'advice': 'LDS <= 8192'}
    """
    options = Options.of(
        target, wg_size=wg_size, dynamic_lds=dynamic_lds, llvm=llvm, on_error=on_error
    )
    found = compare(old, new, ignore, options)
    for message in found.warnings:
        warnings.warn(message, stacklevel=2)
    return found.table


class Comparison(NamedTuple):
    table: pa.Table  # what `diff` returns
    unchanged: int  # these two count kernels of the new build
    ignored: int
    warnings: list[str]


def compare(
    old: Sources, new: Sources, ignore: str | Iterable[str], options: Options
) -> Comparison:
    is_ignored = matcher(ignore)
    before, after = _build(old, "old", options), _build(new, "new", options)
    olds, news = _kernels(before), _kernels(after)
    notes = list(_mismatches(olds, news))
    olds, news = ([k for k in side if not is_ignored(k.symbol, k.name)] for side in (olds, news))
    pairing = pair(olds, news)
    rows = np.array(pairing.pairs, np.int64).reshape(-1, 2).T
    # A size that only one build states is the best guess for the other.
    sizes = before.counts("wg_size")[rows[0]], after.counts("wg_size")[rows[1]]
    before, after = map(with_default_size, (before, after), rows, sizes[::-1])
    changes = [*paired(before, after, rows, notes.append), *unpaired(before, after, pairing.loose)]
    changes.sort(key=lambda change: change.rank, reverse=True)
    return Comparison(
        table=_table(changes, before, after),
        unchanged=len(news) - sum(change.new is not None for change in changes),
        ignored=len(after) - len(news),
        warnings=notes,
    )


def _build(source: Sources, side: str, options: Options) -> KernelTable:
    """With a target, only the kernels that run on it."""
    build = read_compiled(source, options)
    if not len(build):
        raise ValueError(f"the {side} build has no kernels")
    if not (gpu := options.target):
        return build
    choice = Choice(gpu)
    processors, features = (build.columns[name].to_pylist() for name in ("built_for", "features"))
    ids = [f"{each}:{own or ''}" for each, own in zip(processors, features, strict=True)]
    runs = {each: choice.takes(each) for each in set(ids)}
    if not choice.taken:
        others = ", ".join(sorted(choice.others))
        raise ValueError(f"the {side} build has no kernels for {gpu}, only for {others}")
    return build.take(np.flatnonzero([runs[each] for each in ids]))


def _kernels(build: KernelTable) -> list[Kernel]:
    def each(*names: str) -> Iterator[list[Any]]:
        return (build.columns[name].to_pylist() for name in names)

    # A CSV cannot tell "'=a" from "=a", and may have spaces after its separators.
    symbols = unescaped(pc.utf8_trim(build.columns["kernel"], " ")).to_pylist()
    inputs = zip(*(build.counts(name).tolist() for name in _FIGURES), strict=True)
    configs = (tuple(text.split("-")) if text else () for text in next(each("triton_config")))
    labels = each("name", "target", "features", "file", "wg_size")
    return list(map(Kernel, range(len(build)), symbols, *labels, inputs, configs))


def _mismatches(old: Sequence[Kernel], new: Sequence[Kernel]) -> Iterator[str]:
    """Warnings for kernels that cannot be compared. It is an error if none can be."""
    builds = [{(each.target, each.features) for each in side} for side in (old, new)]

    def is_in(other: set[tuple[str, str | None]], target: str, features: str | None) -> bool:
        return any(t == target and (f == features or not f or not features) for t, f in other)

    def listed(targets: Iterable[tuple[str, str | None]]) -> str:
        return ", ".join(sorted(":".join(filter(None, each)) for each in targets))

    gone = [each for each in builds[0] if not is_in(builds[1], *each)]
    if len(gone) == len(builds[0]):
        raise ValueError(
            f"the builds share no target: the old is for {listed(builds[0])},"
            f" and the new for {listed(builds[1])}"
        )
    if gone:
        yield f"the new build has no kernels for {listed(gone)}"
    if {each.symbol for each in old}.isdisjoint(each.symbol for each in new):
        yield "the builds share no kernel's name, so nothing was compared"


def _table(changes: Sequence[Change], before: KernelTable, after: KernelTable) -> pa.Table:
    old, new = (
        figures(build, ["resident_occupancy"]).take(pa.array(rows, pa.int64()))
        for build, rows in ((before, [c.old for c in changes]), (after, [c.new for c in changes]))
    )

    def either(key: str) -> pa.ChunkedArray:
        return pc.coalesce(new[key], old[key])

    def texts(values: Iterable[str | None]) -> pa.Array:
        return pa.array([value or None for value in values], pa.string())

    columns = {key: either(key) for key in ("kernel", "name", "target", "features")}
    columns["change"] = texts(each.change for each in changes)
    columns["regressed"] = texts("+".join(each.regressed) for each in changes)
    columns["cause"] = texts(", ".join(each.causes) for each in changes)
    columns["advice"] = texts(each.advice for each in changes)
    for key in _OF_EACH_SIDE:
        columns |= {f"old_{key}": old[key], f"new_{key}": new[key]}
    return pa.table(columns)


def matcher(ignore: str | Iterable[str]) -> Callable[[str, str], bool]:
    """A test of whether a kernel's symbol, name or bare name is or matches a pattern."""
    is_one = isinstance(ignore, str) or not isinstance(ignore, Iterable)
    patterns: list[Any] = [ignore] if is_one else list(ignore)
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise BadType(f"ignore: expected patterns as text, not {ignore!r}")
    if not patterns:
        return lambda symbol, name: False
    whole, matches = set(patterns), re.compile("|".join(map(translate, patterns))).match

    @cache
    def is_ignored(symbol: str, name: str) -> bool:
        return any(text in whole or matches(text) for text in {symbol, name, _bare(name)})

    return is_ignored


def _bare(name: str) -> str:
    """A function's name without its result type, template arguments and parameters."""
    start = re.split(r"[<(\[]", name.replace("(anonymous namespace)::", ""), maxsplit=1)[0]
    return start.rpartition(" ")[2]
