"""The target of each row of a table."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from occsweep import facts
from occsweep.facts import Target
from occsweep.kernel.values import BadValue
from occsweep.readers.tabular.names import normal
from occsweep.readers.tabular.profilers import find_sidecar


class RowTargets:
    """From the caller, else from a `target` column, else from the profiler's file beside it."""

    def __init__(
        self,
        path: Path,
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
        sidecar = find_sidecar(path)
        if sidecar is None:
            raise ValueError(
                "no target: give --target, add a target column, or keep the profiler's"
                " sysinfo.csv or agent_info.csv beside the table"
            )
        found = sorted(set(sidecar.targets.values()))
        self.origin = f"target {' or '.join(found)} from {sidecar.name}"
        if len(found) == 1:
            self._only = found[0]
        elif "agent_id" in places:
            self._index, self._agents = places["agent_id"], dict(sidecar.targets)
        else:
            raise ValueError(f"{sidecar.name} names {' and '.join(found)}; choose with --target")

    def split(self, table: pa.Table) -> Iterator[tuple[Target, NDArray[np.intp]]]:
        """Each target, with the indices of its rows."""
        if self._given:
            yield self._given, np.arange(len(table))
            return
        names, name_codes = _distinct(table, self._index)
        sizes, size_codes = _distinct(table, self._wave_size)
        codes = name_codes * len(sizes) + size_codes
        order = np.argsort(codes, kind="stable")
        for rows in (
            np.split(order, np.flatnonzero(np.diff(codes[order])) + 1) if len(table) else []
        ):
            try:
                target = self._resolve(names[name_codes[rows[0]]], sizes[size_codes[rows[0]]])
            except ValueError as error:
                if self._index is None:
                    raise
                raise BadValue(
                    self._header[self._index].strip(), int(rows[0]), str(error)
                ) from None
            yield target, rows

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


def _distinct(table: pa.Table, index: int | None) -> tuple[list[str], NDArray[np.int64]]:
    if index is None:
        return [""], np.zeros(len(table), np.int64)
    text = pc.utf8_trim_whitespace(table.column(index).cast(pa.string()).fill_null(""))
    encoded = text.combine_chunks().dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy().astype(np.int64)
