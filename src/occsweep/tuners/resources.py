"""The inputs of some candidates, from their columns, formulas and functions."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from occsweep.errors import BadValue
from occsweep.facts import Target
from occsweep.kernel.columns import INPUTS, NONE
from occsweep.rows.inputs import Input, checked, prepare
from occsweep.rows.targets import RowTargets
from occsweep.spaces.sheet import WHERE, Rows, Sheet, sheet_of
from occsweep.tuners import functions
from occsweep.tuners.candidates import Candidates
from occsweep.tuners.verdict import Spec, best_residency


class Judged(NamedTuple):
    """The candidates that `where` keeps."""

    rows: NDArray[np.intp] | None  # their numbers; None if there is no `where`
    inputs: dict[str, Input]
    best: NDArray[np.int32]  # each one's best resident occupancy

    def numbers(self, among_these: NDArray[np.intp]) -> NDArray[np.intp]:
        return among_these if self.rows is None else self.rows[among_these]


class Resources:
    """How to get each input: from `specs`, or else from the column of its name."""

    def __init__(
        self,
        target: Target,
        names: list[str],
        specs: Mapping[str, Spec],
        where: str | None,
        per_candidate: bool,
    ) -> None:
        self.target, self.per_candidate = target, per_candidate
        texts = {k: v for k, v in specs.items() if isinstance(v, str) and v not in names}
        every: dict[str, Spec] = {key: key for key in INPUTS if key in names} | {**specs}
        self.specs = {key: spec for key, spec in every.items() if key not in texts}
        self.sheet: Sheet = sheet_of(texts, where, list(dict.fromkeys([*names, *self.specs])))
        if not self.specs and not self.sheet.formulas:
            warnings.warn(
                "nothing to judge the candidates by: no column is named like an input, and none of"
                " `wg_size=`, `vgprs=`, `lds=`... is given",
                stacklevel=3,
            )

    def judge(self, candidates: Candidates) -> Judged:
        rows, values = None, _Values(self, candidates)
        if WHERE in self.sheet.formulas:
            rows = np.flatnonzero(values.formulas.passing())
            values = _Values(self, candidates, rows)
        with _renumbered(rows):
            inputs = values.inputs() if values.count else {}
            return Judged(rows, inputs, best_residency(self.target, inputs, values.count))


@contextmanager
def _renumbered(rows: NDArray[np.intp] | None) -> Iterator[None]:
    try:
        yield
    except BadValue as error:
        if rows is None or error.row is None:
            raise
        raise BadValue(error.column, int(rows[error.row]), error.problem) from None


class _Values:
    """The inputs of all the candidates, or of just `rows`, each worked out when first needed."""

    def __init__(
        self, resources: Resources, candidates: Candidates, rows: NDArray[np.intp] | None = None
    ) -> None:
        self._resources, self._all_rows, self._rows = resources, candidates.rows, rows
        self._candidates = candidates if rows is None else candidates.subset(rows)
        self.count = self._candidates.rows
        caller = functions.OneAtATime if resources.per_candidate else functions.WholeColumns
        self._caller = caller(self._candidates)
        self._given: dict[str, Input] = {}

    @property
    def formulas(self) -> Rows:
        targets = RowTargets((self._resources.target,))
        return Rows(self._resources.sheet, self._fetch, targets, self.count)

    def inputs(self) -> dict[str, Input]:
        found, formulas = {key: self._input(key) for key in self._resources.specs}, self.formulas
        for key in self._resources.sheet.formulas:
            if key != WHERE:  # one that is too large for an input still cannot launch
                found[key] = Input(formulas.input(key, capped=True), checked=True)
        return found

    def _fetch(self, name: str) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
        spec = self._resources.specs.get(name, name)
        if isinstance(spec, str):
            return functions.filled(spec, self._candidates.column(spec))
        values = np.atleast_1d(checked(name, self._input(name)))
        return values, values == NONE

    def _input(self, key: str) -> Input:
        if key not in self._given:
            spec = self._resources.specs[key]
            if isinstance(spec, str):
                found = prepare(key, functions.known_values(self._candidates.column(spec)))
            elif callable(spec):
                found = prepare(key, self._caller.call(spec))
            else:
                found = self._listed(key, spec)
            self._given[key] = found
        return self._given[key]

    def _listed(self, key: str, spec: Spec) -> Input:
        """A number, or a value for each candidate."""
        found = prepare(key, spec)
        if not isinstance(found.values, int) and len(found.values) != self._all_rows:
            count = len(found.values)
            raise ValueError(f"{key} has {count} values for {self._all_rows} candidates")
        return found if self._rows is None else found.take(self._rows)
