"""The files in which profilers describe their GPUs, beside a CSV table."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from occsweep.rows.files import PathLike
from occsweep.sources.files import opened, plain_name
from occsweep.sources.tables.formats import open_table
from occsweep.sources.tables.header import normal
from occsweep.sources.tables.records import Agent, unambiguous

_AGENTS, _SYSTEM = "agent_info.csv", "sysinfo.csv"
# `rocpd convert` names its counters PREFIX_counter_collection_trace.csv.
_DISPATCHES = re.compile(r"(.*)(?:kernel_trace|counter_collection(?:_trace)?)\.")


class Sidecar(NamedTuple):
    name: str
    # By agent ID, in each way that rocprofv3 writes one. sysinfo.csv has one agent, under "".
    agents: Mapping[str, Agent]
    # Whether the files' names show that one run wrote both.
    is_own: bool


def _plain_name(path: Path) -> str:
    return plain_name(path.name)


def sidecar_files(table: PathLike | None) -> list[Path]:
    """Every file that `find_sidecar` may read."""
    try:
        beside = sorted(Path(table).parent.iterdir()) if table else []
    except OSError:  # opening the table tells if that matters
        return []
    named = (p for p in beside if _plain_name(p).endswith(_AGENTS) or _plain_name(p) == _SYSTEM)
    return [path for path in named if path.is_file()]


def find_sidecar(table: Path) -> Sidecar | None:
    """rocprofv3's PREFIX_agent_info.csv, or rocprof-compute's sysinfo.csv."""
    # Tried first, since a folder can hold the files of thousands of processes.
    run = _DISPATCHES.match(table.name)
    if run and (path := table.with_name(run[1] + _AGENTS)).is_file():
        return Sidecar(path.name, _agents(path), is_own=True)
    files = sidecar_files(table)
    prefixes = {p: _plain_name(p).removesuffix(_AGENTS) for p in files if _plain_name(p) != _SYSTEM}
    own = [path for path, prefix in prefixes.items() if table.name.startswith(prefix)]
    if own:
        path = max(own, key=lambda path: len(prefixes[path]))
        return Sidecar(path.name, _agents(path), bool(run and run[1] == prefixes[path]))
    if system := [path for path in files if path not in prefixes]:
        return Sidecar(system[0].name, _system(system[0]), table.name.startswith("pmc_perf"))
    found = [_agents(path) for path in files]
    processors = [{key: agent.processor for key, agent in each.items()} for each in found]
    if any(each != processors[0] for each in processors):
        raise ValueError(f"several *{_AGENTS} beside it disagree; give `target=`")
    agents = unambiguous(item for each in found for item in each.items())
    return Sidecar(files[0].name, agents, is_own=False) if files else None


def _rows(path: Path, known: set[str]) -> list[dict[str, str]]:
    try:
        with opened(path) as file, open_table(file, {name: name for name in known}) as source:
            rows = [row for chunk in source.read(None) for row in chunk.table.to_pylist()]
    except ValueError as error:
        raise ValueError(f"{path.name} beside it: {error}") from None
    return [{normal(key): str(cell).strip() for key, cell in row.items()} for row in rows]


def _system(path: Path) -> dict[str, Agent]:
    agents = unambiguous(
        ("", Agent.of(name, row.get("gpu_model"), row.get("cu_per_gpu") or row.get("numcu")))
        for row in _rows(path, {"gpu_arch", "gpu_soc"})
        if (name := row.get("gpu_arch") or row.get("gpu_soc"))
    )
    if not agents:
        raise ValueError(f"{path.name} beside it does not name one gpu_arch; give `target=`")
    return agents


def _agents(path: Path) -> dict[str, Agent]:
    rows = _rows(path, {"node_id", "agent_type", "name"})
    gpus = [row for row in rows if re.match(r"gfx\d", row.get("name", ""))]
    if not gpus:
        raise ValueError(f"{path.name} beside it names no GPU; give `target=`")
    spelt = []
    for index, row in enumerate(gpus):
        agent = Agent.of(row["name"], row.get("product_name"), row.get("cu_count"))
        nodes = [row[key] for key in ("node_id", "logical_node_id") if key in row]
        spellings = [*nodes, *(f"agent {node}" for node in nodes), f"gpu {index}"]
        spelt += [(spelling, agent) for spelling in spellings]
    return unambiguous(spelt)
