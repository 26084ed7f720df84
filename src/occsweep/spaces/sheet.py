"""The formulas of one sweep or search: how they refer to each other, and their values."""

import difflib
from collections.abc import Callable, Collection, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from occsweep.errors import BadType, BadValue
from occsweep.facts import MAX_VALUE, Target
from occsweep.facts.records import BOUNDS
from occsweep.kernel.columns import INPUTS, NONE, OUTPUTS
from occsweep.kernel.values import check_value, lowest
from occsweep.rows.targets import RowTargets
from occsweep.spaces.arithmetic import LIMIT, measured
from occsweep.spaces.evaluation import Evaluation, Value
from occsweep.spaces.syntax import Formula, parse

WHERE = "where"
FACTS = ("wave_size", *BOUNDS, "llvm")
_UNKNOWN = -1  # the fault code of a row that reads a null

# A column's values, and which of them are null.
Fetch = Callable[[str], tuple[NDArray[Any], NDArray[np.bool_] | None]]


class Sheet(NamedTuple):
    """Formulas by the input that they give, and perhaps one for `where`."""

    formulas: Mapping[str, Formula]
    columns: Collection[str]

    def reads(self, key: str) -> list[str]:
        """The columns and facts that a formula reads, directly or through other formulas."""
        found: list[str] = []
        for name in self.formulas[key].names:
            found += self.reads(name) if self.is_formula(name, key) else [name]
        return list(dict.fromkeys(found))

    @property
    def names_read(self) -> set[str]:
        return {name for formula in self.formulas.values() for name in formula.names}

    def is_formula(self, name: str, reader: str) -> bool:
        """In its own formula, an input's name is the column of that name, if there is one."""
        if name == reader and name in self.columns:
            return False
        return name in self.formulas and name != WHERE


def sheet_of(texts: Mapping[str, str], where: str | None, columns: Collection[str]) -> Sheet:
    """Parse the formulas, and check every name in them against `columns` and the facts."""
    if where is not None:
        if not isinstance(where, str):
            raise BadType(f"`where=` must be a formula like 'BM >= BN', not {where!r}")
        texts = {**texts, WHERE: where}
    sheet = Sheet({key: parse(key, text) for key, text in texts.items()}, tuple(columns))
    needs = {}
    for key, formula in sheet.formulas.items():
        needs[key] = [name for name in formula.names if sheet.is_formula(name, key)]
        for name in formula.names:
            if name not in (*needs[key], *columns, *FACTS):
                raise ValueError(f"{key}: the formula {formula} {_unknown_name(name, sheet)}")
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        keys = reversed(error.args[1][1:])
        cycle = ", which needs ".join(f"{key} = {sheet.formulas[key]}" for key in keys)
        raise ValueError(f"the formulas form a cycle: {cycle}, which needs the first") from None
    return sheet


def _unknown_name(name: str, sheet: Sheet) -> str:
    if name in INPUTS:
        return f"reads the input {name}, which is not given"
    if name in OUTPUTS:
        return f"reads the output {name}; to keep rows by their result, use `min_occupancy=`"
    known = {str(each).lower(): each for each in (*FACTS, *sheet.formulas, *sheet.columns)}
    near = difflib.get_close_matches(name.lower(), known, 1)
    columns = ", ".join(map(str, sheet.columns)) or "none"
    advice = f"did you mean {known[near[0]]}?" if near else f"the columns are {columns}"
    return f"has an unknown name: there is no column {name!r}, nor such a fact; {advice}"


class Rows:
    """A sheet's values on some rows. A formula that fails for a row raises `BadValue`."""

    def __init__(self, sheet: Sheet, fetch: Fetch, targets: RowTargets, count: int) -> None:
        self._sheet, self._fetch, self._targets, self._count = sheet, fetch, targets, count
        self._results: dict[str, Value] = {}
        self._read: dict[str, Value] = {}
        self._faults: list[tuple[str, str]] = []  # the formula and problem of each code, from 1

    def passing(self) -> NDArray[np.bool_]:
        """The rows that `where` keeps, which include those for which it is unknown."""
        values, unknown = self._sound(WHERE)
        holds: NDArray[np.bool_] = values != 0
        return holds if unknown is None else holds | unknown

    def input(self, key: str, capped: bool = False) -> NDArray[np.int32]:
        """Valid values, or NONE. With `capped`, one that is too large becomes the largest."""
        values, unknown = self._sound(key)
        if unknown is not None:
            values = np.where(unknown, lowest(key), values)
        if capped:
            values = np.minimum(values, MAX_VALUE)
        if len(values) and (values.min() < lowest(key) or values.max() > MAX_VALUE):
            row = int(np.argmax((values < lowest(key)) | (values > MAX_VALUE)))
            try:
                check_value(key, int(values[row]))
            except BadValue as error:
                raise self._error(key, row, f"is out of range: {error.problem}") from None
        narrow = values.astype(np.int32, order="C")
        if unknown is not None:
            narrow[unknown] = NONE
        return narrow

    def _sound(self, key: str) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
        values, _, faults = self._result(key)
        values = np.broadcast_to(values, self._count)
        if faults is None:
            return values, None
        faults = np.broadcast_to(faults, self._count)
        if (faults > 0).any():
            row = int(np.argmax(faults > 0))
            culprit, problem = self._faults[faults[row] - 1]
            raise self._error(culprit, row, problem)
        return values, faults == _UNKNOWN

    def _error(self, key: str, row: int, problem: str) -> BadValue:
        shown = [
            f"{name}={np.broadcast_to(self._source(name, key).data, self._count)[row]}"
            for name in self._sheet.reads(key)
        ]
        at = f", at {', '.join(shown)}" if shown else ""
        return BadValue(key, row, f"the formula {self._sheet.formulas[key]} {problem}{at}")

    def _result(self, key: str) -> Value:
        def lookup(name: str) -> Value:
            is_formula = self._sheet.is_formula(name, key)
            return self._result(name) if is_formula else self._source(name, key)

        def fault_code(problem: str) -> int:
            self._faults.append((key, problem))
            return len(self._faults)

        if key not in self._results:
            formula = self._sheet.formulas[key]
            for name in formula.names:  # first, so that the stack holds one formula's depth
                lookup(name)
            try:
                self._results[key] = Evaluation(lookup, fault_code).number(formula.tree)
            except ValueError as error:
                raise ValueError(f"{key}: the formula {formula} {error}") from None
        return self._results[key]

    def _source(self, name: str, reader: str) -> Value:
        if name not in self._read:
            if name in self._sheet.columns:
                self._read[name] = _column(name, *self._fetch(name))
            else:
                facts = self._targets.each(lambda target: self._fact(target, name, reader))
                self._read[name] = Value(*measured(np.atleast_1d(facts).astype(np.int32)))
        return self._read[name]

    def _fact(self, target: Target, name: str, reader: str) -> int:
        value: int | None = getattr(target, name)
        if value is None:
            formula = self._sheet.formulas[reader]
            raise ValueError(f"{reader}: the formula {formula} reads {name}, and {target} has none")
        return value


def _column(name: str, values: NDArray[Any], nulls: NDArray[np.bool_] | None) -> Value:
    faults = None if nulls is None else np.where(nulls, _UNKNOWN, 0).astype(np.int16)
    if values.dtype.kind not in "iufb":
        if not all(isinstance(value, str) for value in values):
            raise BadType(f"a formula reads the column {name!r}, which is neither numbers nor text")
        return Value(values.astype(object), 0, faults)
    if not np.can_cast(values.dtype, np.int64):
        is_bad = (values != np.floor(values)) | (abs(values) >= float(LIMIT))
        if is_bad.any():
            row = int(is_bad.argmax())
            raise BadValue(name, row, f"{values[row]} is no whole number, which a formula needs")
    whole = values if values.dtype == np.int32 else values.astype(np.int64, copy=False)
    return Value(*measured(whole), faults)
