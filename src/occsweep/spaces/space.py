"""A space in the user's own terms: axes of any name, inputs as axes or formulas, and `where`."""

import keyword
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from occsweep.errors import BadType, BadValue
from occsweep.kernel.columns import INPUTS, OUTPUTS
from occsweep.rows.inputs import Input
from occsweep.rows.route import Kernels
from occsweep.rows.targets import RowTargets
from occsweep.spaces.axes import Axis, is_formula
from occsweep.spaces.sheet import WHERE, Rows, Sheet, sheet_of

MAX_AXES = 64
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")

# An int holds for every row.
Columns = dict[str, int | NDArray[Any]]


class Space(NamedTuple):
    axes: Mapping[str, Axis]  # the named ones, then the inputs that are not formulas
    sheet: Sheet

    @property
    def inputs(self) -> list[str]:
        return [key for key in INPUTS if key in self.axes or key in self.sheet.formulas]


def space_of(
    inputs: Mapping[str, Any],
    axes: Mapping[str, Any] | None,
    where: str | None,
    varied: Collection[str] = (),
) -> Space:
    """`varied` names the facts that have columns of their own."""
    if axes is not None and not isinstance(axes, Mapping):
        raise BadType(f"`axes=` must be a dict like {{'BM': [64, 128]}}, not {axes!r}")
    named = dict(axes or {})
    _check_names(named, [*inputs, *varied])
    texts = {}
    for key, given in inputs.items():
        item = given[0] if isinstance(given, list | tuple) and len(given) == 1 else given
        if isinstance(item, str) and is_formula(item):
            texts[key] = item
    every = named | {key: given for key, given in inputs.items() if key not in texts}
    return Space(
        {name: Axis(name, given) for name, given in every.items()}, sheet_of(texts, where, every)
    )


def _check_names(names: Collection[str], others: list[str]) -> None:
    if len(names) > MAX_AXES:
        raise ValueError(f"there are {len(names)} named axes, over the limit of {MAX_AXES}")
    # DuckDB and Spark do not tell columns apart by letter case.
    taken = {name.lower() for name in (*others, *OUTPUTS, "target", "agprs_kind", WHERE)}
    for name in names:
        if not isinstance(name, str) or not _NAME.fullmatch(name) or keyword.iskeyword(name):
            raise ValueError(f"{name!r} cannot name an axis; use letters, digits and _, as in BM")
        if name.lower() in taken:
            raise ValueError(f"{name!r} cannot name an axis, since another column has that name")
        if name.lower() in INPUTS and name not in INPUTS:
            raise ValueError(f"the axis {name!r} would not be the input; write {name.lower()}")
        taken.add(name.lower())


class Points(NamedTuple):
    """Some rows of a space."""

    columns: Columns
    targets: RowTargets
    length: int

    @property
    def kernels(self) -> Kernels:
        inputs = {k: Input(v, checked=True) for k, v in self.columns.items() if k in INPUTS}
        targets = self.targets
        if targets.codes is None and all(isinstance(each.values, int) for each in inputs.values()):
            targets = targets._replace(codes=np.zeros(self.length, np.int32))  # to give the length
        return Kernels(targets, inputs)

    def where(self, kept: NDArray[np.bool_]) -> "Points":
        if kept.all():
            return self
        rows = np.flatnonzero(kept)
        columns = {k: v if isinstance(v, int) else v.take(rows) for k, v in self.columns.items()}
        return Points(columns, self.targets.take(rows), len(rows))


def completed(points: Points, sheet: Sheet) -> Points:
    """The rows that `where` keeps, with a column for each input that a formula gives.

    A row whose `wg_min` is above its `wg_size` is dropped too.
    """
    try:
        if WHERE in sheet.formulas:
            points = points.where(_formulas(points, sheet).passing())
        values = _formulas(points, sheet)
        computed = {key: values.input(key) for key in sheet.formulas if key != WHERE}
    except BadValue as error:  # whose row number is only that within these rows
        raise BadValue(error.column, None, error.problem) from None
    return _without_reversed(points._replace(columns=points.columns | computed))


def _without_reversed(points: Points) -> Points:
    if "wg_min" not in points.columns or "wg_size" not in points.columns:
        return points
    in_order = np.less_equal(points.columns["wg_min"], points.columns["wg_size"])
    return points.where(np.broadcast_to(in_order, points.length))


def _formulas(points: Points, sheet: Sheet) -> Rows:
    def fetch(name: str) -> tuple[NDArray[Any], None]:
        return np.atleast_1d(points.columns[name]), None

    return Rows(sheet, fetch, points.targets, points.length)
