"""`prune` and `why_pruned` for listed candidates, and `prune_space` for the product of axes."""

from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from occsweep import facts
from occsweep.facts import Target, Targets
from occsweep.kernel.columns import INPUTS, ColumnChoice, choose_columns, listed_columns
from occsweep.kernel.values import named_inputs
from occsweep.rows.arrays import from_numpy, plain
from occsweep.rows.route import plain_output_schema
from occsweep.spaces.axes import verbatim
from occsweep.spaces.buffers import spread, taken
from occsweep.spaces.columns import Column, without_views
from occsweep.spaces.conditions import Condition, best_occupancy, conditions_of, resource_limits
from occsweep.spaces.grid import Block
from occsweep.spaces.points import Points
from occsweep.spaces.search import MAX_ROWS, Search, sample
from occsweep.spaces.sheet import Define, Where
from occsweep.spaces.space import Space, check_no_axis_is_a_fact
from occsweep.tuners.candidates import Candidates, open_candidates, with_columns
from occsweep.tuners.real_counts import has_real_counts, verdicts_by_point
from occsweep.tuners.reasons import shortfalls
from occsweep.tuners.verdict import Criteria, Spec

Listed = TypeVar("Listed")


def prune(
    target: Targets,
    candidates: Listed,
    min_occupancy: int = 1,
    *,
    max_spills: int | None = None,
    wg_size: Spec = None,
    wg_min: Spec = None,
    vgprs: Spec = None,
    agprs: Spec = None,
    sgprs: Spec = None,
    lds: Spec = None,
    waves_per_eu_min: Spec = None,
    waves_per_eu_max: Spec = None,
    define: Define = None,
    where: Where = None,
    columns: ColumnChoice = None,
    per_candidate: bool = True,
    llvm: int | None = None,
) -> Listed:
    """The candidates that can launch, unchanged and in the same kind of container.

    Parameters
    ----------
    target
        A name, such as "gfx942" or "MI300X", or a `Target`. With several, as in `targets`, a
        candidate must pass on each.
    candidates
        An Arrow table, a pandas or Polars frame, a dict of arrays, or a list of dicts,
        dataclasses, named tuples or `triton.Config`. In the table of `compile_space`, a point
        must pass with each of its kernels, and one that did not compile is dropped.
    min_occupancy
        Also drop those with a lower `resident_occupancy`.
    max_spills
        Also drop those that spill more VGPRs than this, by their column `vgpr_spills`.
    wg_size, wg_min, vgprs, agprs, sgprs, lds, waves_per_eu_min, waves_per_eu_max
        The inputs of `occupancy`. Each is a column's name, a number, a formula like "BM * BK * 2"
        or a function of one candidate; by default, the column of its own name. What is unknown
        never prunes.
    define
        Formulas of your own, by name, for other formulas to use.
    where
        A formula, or a list of them; also drop the candidates for which one is false.
    columns
        What to add to the survivors: outputs, inputs, and names in `define`. With several
        targets, those that depend on it are named like "workgroups_gfx942". Objects then come
        back as dicts.
    per_candidate
        If false, the functions get whole NumPy columns, and must be written for that.
    llvm
        The release whose rule for waves-per-eu requests applies; by default the newest.

    Examples
    --------
    >>> tiles = [{"tile": (128, 64), "dtype": "fp32"}, {"tile": (256, 128), "dtype": "fp32"}]
    >>> def lds(c):
    ...     return c["tile"][0] * c["tile"][1] * (4 if "fp32" in c["dtype"] else 2)
    >>> occsweep.prune("gfx942", tiles, lds=lds)
    [{'tile': (128, 64), 'dtype': 'fp32'}]
    """
    specs = named_inputs(
        wg_size, wg_min, vgprs, agprs, sgprs, lds, waves_per_eu_min, waves_per_eu_max
    )
    criteria = Criteria(specs, min_occupancy, define, where, per_candidate, max_spills)
    targets = facts.select(target, llvm, by_product=True)
    opened = [open_candidates(candidates, each) for each in targets]
    if has_real_counts(opened[0]):
        verdicts = _verdicts_on_real_counts(targets, opened[0], criteria, columns)
        rows = np.flatnonzero(verdicts["kept"])
        unasked = {"kept", "reason", "resident_occupancy"}.difference(listed_columns(columns))
        added = verdicts.drop_columns(unasked).take(rows)
    else:
        judged = _Judged(targets, opened, criteria)
        for condition in judged.conditions:
            judged.apply(condition)
        judged.check()
        rows, added = judged.rows, None if columns is None else judged.columns(columns)
    kept: Listed = opened[0].keep(rows)
    return kept if columns is None else with_columns(kept, added, targets[0])


def why_pruned(
    target: Targets,
    candidates: object,
    min_occupancy: int = 1,
    *,
    max_spills: int | None = None,
    wg_size: Spec = None,
    wg_min: Spec = None,
    vgprs: Spec = None,
    agprs: Spec = None,
    sgprs: Spec = None,
    lds: Spec = None,
    waves_per_eu_min: Spec = None,
    waves_per_eu_max: Spec = None,
    define: Define = None,
    where: Where = None,
    columns: ColumnChoice = None,
    per_candidate: bool = True,
    llvm: int | None = None,
) -> pa.Table:
    """For each candidate: `kept`, its best `resident_occupancy`, and the `reason` if dropped.

    With several targets, the figure is the lowest, and the reason names the first that fails.

    Parameters
    ----------
    target, candidates, min_occupancy, max_spills, define, where, columns, per_candidate, llvm
        As in `prune`.
    wg_size, wg_min, vgprs, agprs, sgprs, lds, waves_per_eu_min, waves_per_eu_max
        As in `prune`.

    Examples
    --------
    >>> occsweep.why_pruned("gfx942", {"lds": [1024, 70000]})["reason"].to_pylist()
    [None, 'cannot launch: more than 65536 bytes of LDS']
    """
    specs = named_inputs(
        wg_size, wg_min, vgprs, agprs, sgprs, lds, waves_per_eu_min, waves_per_eu_max
    )
    criteria = Criteria(specs, min_occupancy, define, where, per_candidate, max_spills)
    targets = facts.select(target, llvm, by_product=True)
    opened = [open_candidates(candidates, each) for each in targets]
    if has_real_counts(opened[0]):
        return _verdicts_on_real_counts(targets, opened[0], criteria, columns)
    return _verdicts(_Judged(targets, opened, criteria), columns)


def _verdicts(judged: "_Judged", columns: ColumnChoice) -> pa.Table:
    why = np.full(judged.listed.rows, None, object)
    for condition in judged.conditions:
        if condition.formula:
            rows, holds = judged.rows, judged.apply(condition)
            reason = f"fails the condition {condition.formula.text}"
            why[rows[~holds]] = judged.prefix(condition) + reason
    # Those that `where` drops are not judged, and so have nulls.
    places = np.full(judged.listed.rows, -1)
    places[judged.rows] = np.arange(len(judged.rows))
    rows, lowest = judged.rows, np.full(len(judged.rows), facts.MAX_VALUE, np.int32)
    for points in judged.points.values():
        lowest = np.minimum(lowest, best_occupancy(points).data)
    added = pa.table({}) if columns is None else judged.columns(columns)
    for condition in judged.conditions:
        if not condition.formula:
            rows, points = judged.rows, judged.points[condition.space]
            is_short = ~judged.apply(condition)
            prefix = judged.prefix(condition)
            why[rows[is_short]] = [prefix + each for each in shortfalls(points.keep(is_short))]
    judged.check()
    taken = pa.array(places, mask=places < 0)
    found = {
        "kept": np.isin(np.arange(len(why)), judged.rows),
        "resident_occupancy": from_numpy(lowest).take(taken),
        "reason": pa.array(why, pa.string()),
    }
    return pa.table(found | {x: added[x].take(taken) for x in added.column_names if x not in found})


def _verdicts_on_real_counts(
    targets: Sequence[Target], listed: Candidates, criteria: Criteria, columns: ColumnChoice
) -> pa.Table:
    for key in sorted(criteria.specs.keys() & {"wg_size", "wg_min"}):
        raise ValueError(f"`{key}=` cannot change a compiled table; give `compile_space` the size")
    lists = {k: Column(k, listed.matched(k, x)) for k, x in criteria.specs.items() if _is_a_list(x)}

    def judge(target: Target, rows: NDArray[np.intp]) -> pa.Table:
        specs = {key: [column.python[row] for row in rows] for key, column in lists.items()}
        own = criteria._replace(specs={**criteria.specs, **specs})
        some = open_candidates(listed.keep(rows), target)
        return _verdicts(_Judged([target], [some], own), columns)

    return verdicts_by_point(listed, targets, judge)


def prune_space(
    target: Targets,
    axes: Mapping[str, Any],
    min_occupancy: int = 1,
    *,
    wg_size: Spec = None,
    wg_min: Spec = None,
    vgprs: Spec = None,
    agprs: Spec = None,
    sgprs: Spec = None,
    lds: Spec = None,
    waves_per_eu_min: Spec = None,
    waves_per_eu_max: Spec = None,
    define: Define = None,
    where: Where = None,
    columns: ColumnChoice = None,
    per_candidate: bool = True,
    chunk_rows: int = 1 << 17,
    max_rows: int = MAX_ROWS,
    llvm: int | None = None,
) -> Iterator[pa.Table]:
    """The survivors of `prune` on a product of axes, as tables, none of them empty.

    They come in the order of `itertools.product`, and the whole space is never built.

    Parameters
    ----------
    target, min_occupancy, define, where, columns, per_candidate, llvm
        As in `prune`.
    axes
        Each axis by name: a list, a range or an array, or text like "0:max:1k".
    wg_size, wg_min, vgprs, agprs, sgprs, lds, waves_per_eu_min, waves_per_eu_max
        As in `prune`, with the axes as the columns.
    chunk_rows
        The most rows in one table.
    max_rows
        Refuse a space in which more points than this must be tested for one table.

    Examples
    --------
    >>> space = occsweep.prune_space("gfx942", {"lds": "0:max:1k", "wg_size": [256]}, 8)
    >>> max(next(space)["lds"].to_pylist())
    8192
    """
    specs = named_inputs(
        wg_size, wg_min, vgprs, agprs, sgprs, lds, waves_per_eu_min, waves_per_eu_max
    )
    if chunk_rows < 1:
        raise ValueError(f"`chunk_rows=` must be at least 1, not {chunk_rows}")
    if not axes:
        raise ValueError("the space has no axes")
    check_no_axis_is_a_fact(axes.keys() - {"wave_size"}, "make a `what_if` target for each value")
    targets = facts.select(target, llvm, by_product=True)
    values = {name: verbatim(name, axis, _tightest(targets, name)) for name, axis in axes.items()}
    criteria = Criteria(specs, min_occupancy, define, where, per_candidate)
    spaces = [criteria.space(each, values, is_listed=False) for each in targets]
    # Every target reads the same axes and functions, and so shares what those have worked out.
    shared = spaces[0]
    spaces[1:] = [
        replace(x, columns=shared.columns, functions=shared.functions) for x in spaces[1:]
    ]
    conditions = _conditions(spaces)
    for space in spaces:
        own = [each for each in conditions if each.space is space]
        conditions += resource_limits(space, own, space.sheet.inputs)
    names = [] if columns is None else _chosen(spaces[0], columns)
    if clash := {*names} & {*axes}:
        raise ValueError(f"the candidates already have a column {min(clash)!r}; see `columns=`")

    def survivors(block: Block) -> pa.Table:
        arrays = {name: _axis_column(block, name, axis) for name, axis in values.items()}
        arrays |= _added([block.points(space) for space in spaces], names)
        return pa.Table.from_arrays(list(arrays.values()), list(map(str, arrays)))

    return map(survivors, Search(spaces[0], conditions, max_rows).points(chunk_rows))


def _tightest(targets: Sequence[Target], name: str) -> Target:
    """The target that decides an input's `max`, since a point must pass on all."""
    return min(targets, key=lambda x: INPUTS[name].limit(x.hardware) if name in INPUTS else 0)


def _axis_column(block: Block, name: str, axis: Any) -> pa.Array:
    if isinstance(axis, np.ndarray):
        return from_numpy(spread(taken(axis, block.positions(name)), block.shape))
    positions = from_numpy(spread(block.positions(name), block.shape))
    return axis.cast(without_views(axis.type)).take(positions)


def _conditions(spaces: Sequence[Space]) -> list[Condition]:
    """Those of `where` first. One that is the same on every target is listed once."""
    found = [
        condition
        for space in spaces
        for condition in conditions_of(space)
        if space is spaces[0] or condition.reads.facts or condition.reads.outputs
    ]
    return sorted(found, key=lambda each: (each.formula is None, each.calls_functions))


def _chosen(space: Space, columns: ColumnChoice) -> list[str]:
    sheet = space.sheet
    names: list[str] = []
    for name in listed_columns(columns):
        if name in INPUTS and name not in sheet.inputs:
            raise ValueError(f"`columns=` names the input {name}, which is not given")
        is_own = name in sheet.inputs or name in sheet.defined
        names += [name] if is_own else choose_columns([name], sheet.inputs)
    return list(dict.fromkeys(names or choose_columns([], ())))


def _added(on_each_target: Sequence[Points], names: Sequence[str]) -> dict[str, pa.Array]:
    added = {}
    for points in on_each_target:
        space, sheet = points.space, points.space.sheet
        outputs = tuple(name for name in names if name not in (*sheet.inputs, *sheet.defined))
        table = points.outputs(outputs).cast(plain_output_schema(outputs)) if outputs else None
        for name in names:
            if table is not None and name in outputs:
                column = table[name].combine_chunks()
            elif name in INPUTS:
                column = points.column(name, pa.int32())
            else:
                probe = points if space.is_listed or space.functions else sample(space)
                column = points.column(name, kind := probe.type_of(name))
                column = column.cast(pa.string()) if pa.types.is_dictionary(kind) else column
            reads = sheet.reads(name)
            differs = len(on_each_target) > 1 and (name in outputs or reads.facts or reads.outputs)
            added[f"{name}_{space.variants.target}" if differs else name] = column
    return added


class _Judged:
    """Listed candidates, as the conditions drop them. `rows` numbers those that are left."""

    def __init__(
        self, targets: Sequence[Target], opened: Sequence[Candidates], criteria: Criteria
    ) -> None:
        self.targets = targets
        self.listed, self.rows = opened[0], np.arange(opened[0].rows)
        spaces = [_listed_space(*pair, criteria) for pair in zip(targets, opened, strict=True)]
        self.points = {space: Points.listed(space, len(self.rows)) for space in spaces}
        self.conditions = _conditions(spaces)
        self._faulty: list[Condition] = []

    def apply(self, condition: Condition) -> Any:
        """Returns which of the rows that were left it keeps."""
        if not len(self.rows):
            return np.zeros(0, bool)
        holds, faults = condition.test(self.points[condition.space])
        holds = spread(holds, self.rows.shape)
        self._faulty += [] if faults is None else [condition]
        self.points = {space: points.keep(holds) for space, points in self.points.items()}
        self.rows = self.rows[holds]
        return holds

    def check(self) -> None:
        """Raise if a formula fails for a candidate that no condition drops."""
        for condition in self._faulty:
            points = self.points[condition.space]
            points.check(condition.test(points)[1])

    def columns(self, columns: ColumnChoice) -> pa.Table:
        on_each = list(self.points.values())
        return pa.table(_added(on_each, _chosen(on_each[0].space, columns)))

    def prefix(self, condition: Condition) -> str:
        is_own = len(self.targets) > 1 and (condition.reads.facts or condition.reads.outputs)
        return f"on {condition.space.variants.target}, " if is_own else ""


def _listed_space(target: Target, listed: Candidates, criteria: Criteria) -> Space:
    if not listed.rows and not listed.columns:  # there are no columns for formulas to read
        nothing = dict.fromkeys(criteria.define or (), 0)
        criteria = Criteria(dict.fromkeys([*criteria.specs, "lds"], 1), 1, nothing)
    specs = {
        key: listed.matched(key, spec) if _is_a_list(spec) else spec
        for key, spec in criteria.specs.items()
    }
    return criteria._replace(specs=specs).space(target, listed.columns, is_listed=True)


def _is_a_list(spec: Spec) -> bool:
    return isinstance(plain(spec), Sized) and not isinstance(spec, str)
