"""The most resident occupancy that a candidate can have, given what is known of it."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from occsweep.arrow.bulk import compute
from occsweep.arrow.inputs import Input, checked, prepare
from occsweep.facts import MAX_VALUE, Target
from occsweep.kernel import kernel_for
from occsweep.kernel.columns import INPUTS, NONE, REQUEST_INPUTS
from occsweep.kernel.single import occupancy
from occsweep.kernel.values import check_value


def check_inputs(specs: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := specs.keys() - set(INPUTS):
        raise TypeError(f"unknown input {min(unknown)!r}; the inputs are {', '.join(INPUTS)}")
    return dict(specs)


def wanted(min_occupancy: int) -> int:
    """What cannot launch is always dropped."""
    return max(check_value("min_occupancy", min_occupancy), 1)


class Columns(Mapping[str, NDArray[Any]]):
    """The candidates as users' functions see them: read-only NumPy arrays, by name."""

    def __init__(self, names: list[str], fetch: Callable[[str], Any], rows: int) -> None:
        self._names, self._fetch, self.rows = names, fetch, rows
        self._arrays: dict[str, tuple[NDArray[Any], NDArray[np.bool_] | None]] = {}
        self._touched: set[str] = set()

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._names:
            raise KeyError(f"no column {name!r}; there are {', '.join(map(str, self._names))}")
        if name not in self._arrays:
            self._arrays[name] = _for_functions(_nan_as_null(self._fetch(name)))
        self._touched.add(name)
        return self._arrays[name][0]

    def input(self, key: str, spec: Any) -> Input:
        """The input `key` from a column's name, a function of the columns, or values."""
        if isinstance(spec, str):
            if spec not in self._names:
                raise ValueError(
                    f"{key}: no column {spec!r}; there are {', '.join(map(str, self))}"
                )
            spec = _nan_as_null(self._fetch(spec))
        elif callable(spec):
            spec = self._call(spec)
        prepared = prepare(key, spec)
        if not isinstance(prepared.values, int) and len(prepared.values) != self.rows:
            raise ValueError(f"{key} has {len(prepared.values)} values for {self.rows} candidates")
        return prepared

    def _call(self, function: Callable[["Columns"], Any]) -> Any:
        self._touched.clear()
        result = function(self)
        if result is None:
            return None
        values = np.broadcast_to(np.asarray(result), (self.rows,))
        # What is computed from an unknown is unknown.
        unknown = [nulls for name in self._touched if (nulls := self._arrays[name][1]) is not None]
        if np.ma.is_masked(result):
            unknown.append(np.ma.getmaskarray(result))
        if values.dtype.kind == "f":
            unknown.append(np.isnan(values))
        if values.dtype.kind in "iuf" and values.size and not values.max().item() <= MAX_VALUE:
            values = np.minimum(values.astype(np.float64), MAX_VALUE)  # it still cannot launch
        return np.ma.array(values, mask=np.any(unknown, axis=0)) if unknown else values


def _nan_as_null(column: Any) -> Any:
    """Among candidates, NaN is the usual way to say "not known"."""
    column = column.to_arrow() if hasattr(column, "to_arrow") else column
    if isinstance(column, pa.Array | pa.ChunkedArray) and pa.types.is_floating(column.type):
        column = column.to_numpy(zero_copy_only=False)
    if isinstance(column, np.ndarray) and column.dtype.kind == "f" and np.isnan(column).any():
        return np.ma.masked_where(np.isnan(column), column)
    if isinstance(column, list | tuple):
        return [None if value != value else value for value in column]
    return column


def _for_functions(column: Any) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
    """A column's values, 64 bits wide so that products do not wrap, and where it is null."""
    nulls = None
    if not isinstance(column, np.ndarray) or column.dtype == object or np.ma.isMaskedArray(column):
        column = as_arrow(column)
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if column.null_count:
            nulls = column.is_null().to_numpy(zero_copy_only=False)
            # Any real value will do as a stand-in: those rows' results are discarded.
            known = pc.drop_null(column)
            column = column.fill_null(known[0]) if len(known) else pa.repeat(1, len(column))
        column = column.to_numpy(zero_copy_only=False)
    wide = {"i": np.int64, "u": np.int64, "f": np.float64}.get(column.dtype.kind, column.dtype)
    values = column.astype(wide, copy=False).view()
    values.flags.writeable = False
    return values, nulls


def as_arrow(column: Any) -> Any:
    if hasattr(column, "to_arrow"):
        return column.to_arrow()
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    return pa.array(column, from_pandas=True)


def gather(columns: Columns, specs: Mapping[str, Any]) -> dict[str, Input]:
    """Each input that `specs` gives, or else that a column of its name holds."""
    specs = {key: key for key in INPUTS if key in columns} | dict(specs)
    inputs = {key: columns.input(key, spec) for key, spec in specs.items() if spec is not None}
    if not inputs:
        warnings.warn(
            "nothing to judge the candidates by: no column is named like an input, and none of"
            " wg_size=, vgprs=, lds=... is given",
            stacklevel=3,
        )
    return inputs


def best_residency(target: Target, inputs: Mapping[str, Input], rows: int) -> NDArray[np.int32]:
    """Where the size is unknown or a range, that of the most favourable size."""
    sizes = inputs.get("wg_size", Input(NONE, True))
    single: Any = not sizes.checked or np.asarray(sizes.values) != NONE
    if "wg_min" in inputs:
        bottom = checked("wg_min", inputs["wg_min"])
        single = single & ((bottom == NONE) | (bottom == sizes.values))
    column = "resident_occupancy"
    if not np.all(single):
        column = "resident_occupancy_max"
        # Whether a request is honored depends on the size, so it cannot count against these rows.
        inputs = dict(inputs)
        for key in inputs.keys() & set(REQUEST_INPUTS):
            kept = np.where(single, checked(key, inputs[key]), NONE)
            inputs[key] = Input(np.ascontiguousarray(np.broadcast_to(kept, rows), np.int32), True)
    figures = compute(kernel_for(target), inputs, [column])[column].to_numpy()
    return np.broadcast_to(figures, rows)


def value_for(spec: Any, params: Mapping[str, Any]) -> Any:
    """An input for one configuration, from a parameter's name, a function or a number."""
    value = params[spec] if isinstance(spec, str) else spec(params) if callable(spec) else spec
    return min(value, MAX_VALUE) if isinstance(value, Real) else value


def best_residency_of_one(target: Target, known: Mapping[str, Any]) -> int:
    """`best_residency` for one configuration of Python values."""
    size = known.get("wg_size")
    if size is not None and known.get("wg_min") in (None, size):
        return occupancy(target, **known).resident_occupancy
    plain = {key: value for key, value in known.items() if key not in REQUEST_INPUTS}
    return occupancy(target, **plain).resident_occupancy_max
