"""What profilers do to their tables: where they keep the target, and how they skew counts."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from occsweep.readers.tabular.names import normal
from occsweep.readers.tabular.sources import open_table

_AGENTS = "agent_info.csv"


class Sidecar(NamedTuple):
    name: str
    # The target of each agent ID, in each way that rocprofv3 writes one.
    targets: Mapping[str, str]


def _rows(path: Path, known: set[str]) -> list[dict[str, str]]:
    try:
        with open_table(str(path), known) as source:
            rows = [row for chunk in source.chunks for row in chunk.table.to_pylist()]
    except ValueError as error:
        raise ValueError(f"{path.name} beside it: {error}") from None
    return [{normal(key): str(cell).strip() for key, cell in row.items()} for row in rows]


def find_sidecar(table: Path) -> Sidecar | None:
    """rocprofv3's PREFIX_agent_info.csv, or rocprof-compute's sysinfo.csv."""
    files = sorted(p for p in table.parent.iterdir() if p.name.endswith(_AGENTS) and p.is_file())
    own = [path for path in files if table.name.startswith(path.name.removesuffix(_AGENTS))]
    files = [max(own, key=lambda path: len(path.name))] if own else files
    system = table.with_name("sysinfo.csv")
    if system.is_file() and not own:
        names = [
            row.get("gpu_arch") or row.get("gpu_soc")
            for row in _rows(system, {"gpu_arch", "gpu_soc"})
        ]
        if len(set(names)) != 1 or not names[0]:
            raise ValueError("sysinfo.csv beside it does not name one gpu_arch; give `target=`")
        return Sidecar(system.name, {"": names[0]})
    found = [_agents(path) for path in files]
    if any(each != found[0] for each in found):
        raise ValueError(f"several *{_AGENTS} beside it disagree; give `target=`")
    return Sidecar(files[0].name, found[0]) if found else None


def _agents(path: Path) -> dict[str, str]:
    rows = _rows(path, {"node_id", "agent_type", "name"})
    gpus = [row for row in rows if re.match(r"gfx\d", row.get("name", ""))]
    if not gpus:
        raise ValueError(f"{path.name} beside it names no GPU; give `target=`")
    options: dict[str, set[str]] = {}
    for index, row in enumerate(gpus):
        nodes = [row[key] for key in ("node_id", "logical_node_id") if key in row]
        for spelling in [*nodes, *(f"agent {node}" for node in nodes), f"gpu {index}"]:
            options.setdefault(spelling, set()).add(row["name"])
    return {spelling: names.pop() for spelling, names in options.items() if len(names) == 1}


def usable_sgprs(sgprs: NDArray[np.int32], most: Any) -> NDArray[np.int32]:
    """Profilers round SGPRs up to 8s, past the limit, and show 128 where the field is reserved."""
    rounded = (sgprs % 8 == 0) & (sgprs <= 128)
    return np.where(rounded, np.minimum(sgprs, most), sgprs).astype(np.int32)


def has_halved_vgprs(header: Sequence[str], vgprs: NDArray[np.int32]) -> bool:
    """Whether this is a rocprof v1 table from before `arch_vgpr`, with counts in units of 4.

    That version multiplies the descriptor's field by 4 on every GPU (`vgpr_block_size`), but on
    gfx90a the field counts 8s. A count that is no multiple of 8 shows that it happened.
    """
    return {"vgpr", "wgr", "fbar"} <= set(map(normal, header)) and bool((vgprs % 8 == 4).any())
