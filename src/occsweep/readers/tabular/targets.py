"""The target of each row of a table."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from occsweep import facts
from occsweep.errors import BadValue
from occsweep.facts import Target
from occsweep.readers.tabular.names import normal
from occsweep.readers.tabular.profilers import find_sidecar
from occsweep.rows.targets import RowTargets, encode, resolve_targets


class TargetFinder:
    """From the caller, else from a `target` column, else from the profiler's file beside it."""

    def __init__(
        self,
        path: Path | None,
        header: Sequence[str],
        column: list[int] | None,
        given: Target | None,
        llvm: int | None,
        what_ifs: Sequence[Target],
    ) -> None:
        self._header, self._given, self._llvm = header, given, llvm
        self._what_ifs = {each.name: each for each in what_ifs}
        self._index = column[0] if column else None
        self._agents: dict[str, str] | None = None
        self._only = ""
        places = {normal(name): index for index, name in enumerate(header)}
        self._wave_size = places.get("wave_size")
        if given:
            self.origin = f"target {given}" + (", not the table's own column" if column else "")
            return
        if column:
            self.origin = f"target from the column {header[column[0]].strip()}"
            return
        sidecar = find_sidecar(path) if path else None
        if sidecar is None:
            raise ValueError(
                "no target: give `target=`, add a target column, or keep the profiler's"
                " sysinfo.csv or agent_info.csv beside the table"
            )
        found = sorted(set(sidecar.targets.values()))
        self.origin = f"target {' or '.join(found)} from {sidecar.name}"
        if len(found) == 1:
            self._only = found[0]
        elif "agent_id" in places:
            self._index, self._agents = places["agent_id"], dict(sidecar.targets)
        else:
            raise ValueError(f"{sidecar.name} names {' and '.join(found)}; choose with `target=`")

    def of(self, table: pa.Table) -> RowTargets:
        if self._given:
            return RowTargets((self._given,))
        names, codes = _distinct(table, self._index)
        sizes, size_codes = _distinct(table, self._wave_size)
        pairs = [(name, size) for name in names for size in sizes]
        try:
            return resolve_targets(
                pairs, codes * len(sizes) + size_codes, lambda pair: self._resolve(*pair)
            )
        except BadValue as error:
            if self._index is None:
                raise ValueError(error.problem) from None
            raise BadValue(self._header[self._index].strip(), error.row, error.problem) from None

    def _resolve(self, cell: str, wave_size: str) -> Target:
        name = self._only or cell
        if self._agents is not None:
            if cell.lower() not in self._agents:
                raise ValueError(f"the agent {cell!r} is no single GPU in agent_info.csv")
            name = self._agents[cell.lower()]
        if not name:
            raise ValueError("the cell is empty, and every row needs a target")
        if name.lower() in self._what_ifs:
            return self._what_ifs[name.lower()]
        target = facts.target(name, llvm=self._llvm)
        # A profiler names only the processor, and has the wave size in a column.
        if wave_size in ("64", "64.0") and facts.has_wgp_mode(target):
            return facts.target(target, wave_size=64)
        return target


def _distinct(table: pa.Table, index: int | None) -> tuple[list[str], NDArray[np.int32]]:
    if index is None:
        return [""], np.zeros(len(table), np.int32)
    values, codes = encode(table.column(index))
    return ["" if value is None else str(value).strip() for value in values], codes
