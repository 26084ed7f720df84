"""The target of each row of a table."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from occsweep.errors import BadValue
from occsweep.facts import Target
from occsweep.rows.targets import RowTargets, encode, resolve_targets
from occsweep.sources.options import Options
from occsweep.sources.tables.header import normal
from occsweep.sources.tables.records import Agent
from occsweep.sources.tables.sidecars import Sidecar, find_sidecar


class TargetFinder:
    """From the caller, else from a `target` column, else from the profiler's file beside it.

    A profile's own GPU decides its skews even where the caller asks about another.
    """

    def __init__(
        self,
        path: Path | None,
        header: Sequence[str],
        column: int | None,
        options: Options,
        is_profile: bool,
    ) -> None:
        given = options.target
        self._header, self._given, self._options = header, given, options
        # The column that tells a row's GPU, if they can differ.
        self.column = column if is_profile or not given else None
        self.agents: Mapping[str, Agent] = {}
        self._only = ""
        if given:
            own = "" if column is None else ", not the table's own column"
            self.origin = f"target {given}{own}"
            if path and is_profile and column is None:
                with suppress(ValueError, OSError):  # giving a target is the cure for a bad sidecar
                    if (sidecar := find_sidecar(path)) and sidecar.is_own:
                        self._use(sidecar)
        elif column is not None:
            self.origin = f"target from the column {header[column].strip()}"
        elif sidecar := self._sidecar(path):
            self.origin = f"target {self._use(sidecar)} from {sidecar.name}"
        elif options.default_target:
            self._given, self.origin = options.default_target, f"target {options.default_target}"
        else:
            raise ValueError(
                "no target: give `target=`, add a target column, or keep the profiler's"
                " sysinfo.csv or agent_info.csv beside the table"
            )

    def _sidecar(self, path: Path | None) -> Sidecar | None:
        with suppress(*[ValueError] if self._options.default_target else []):
            return find_sidecar(path) if path else None
        return None

    def _use(self, sidecar: Sidecar) -> str:
        found = sorted({agent.processor for agent in sidecar.agents.values()})
        names = [normal(name) for name in self._header]
        if len(found) == 1:
            self._only = found[0]
        elif "agent_id" in names:
            self.column = names.index("agent_id")
        else:
            raise ValueError(f"{sidecar.name} names {' and '.join(found)}; choose with `target=`")
        self.agents = sidecar.agents
        return " or ".join(found)

    def possible_gpus(self) -> list[Target] | None:
        """The GPUs that rows can be from; None if only the rows tell."""
        if self.column is None:
            return [self._gpu("")]
        if self.agents:
            with suppress(ValueError):  # which matters only if a row is from that agent
                return [self._gpu(key) for key in self.agents]
        return None

    def gpus(self, cells: pa.ChunkedArray | None) -> RowTargets:
        """The GPU that each row is from, given the cells of `column`."""
        if cells is None or self.column is None:
            return RowTargets((self._gpu(""),))
        values, codes = encode(cells)
        names = ["" if value is None else str(value).strip() for value in values]
        try:
            return resolve_targets(names, codes, self._gpu)
        except BadValue as error:
            raise BadValue(self._header[self.column].strip(), error.row, error.problem) from None

    def asked(self, gpus: RowTargets) -> RowTargets:
        """The targets to give figures for."""
        return RowTargets((self._given,)) if self._given else gpus

    def _gpu(self, cell: str) -> Target:
        try:
            return self._named(self._only or cell)
        except ValueError:
            if self._given:
                return self._given
            raise

    def _named(self, name: str) -> Target:
        if self.agents and not self._only:
            if name.lower() not in self.agents:
                raise ValueError(f"the agent {name!r} is no single GPU in agent_info.csv")
            name = self.agents[name.lower()].processor
        if not name:
            raise ValueError("the cell is empty, and every row needs a target")
        return self._options.target_named(name)
