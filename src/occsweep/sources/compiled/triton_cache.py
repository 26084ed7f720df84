"""Triton's cache: NAME.json beside NAME.hsaco and NAME.amdgcn tells how NAME is launched."""

import json
from pathlib import Path
from typing import NamedTuple

from occsweep.sources.compiled.record import count

_MAX_JSON = 16 << 20
_CODE = (".hsaco", ".amdgcn")


class Launch(NamedTuple):
    wg_size: int
    dynamic_lds: int


def launch_of(path: Path) -> Launch | None:
    """The launch that the JSON beside a kernel states. All of Triton's LDS is dynamic."""
    record = path.with_suffix(".json")
    if not record.is_file() or record.stat().st_size > _MAX_JSON:
        return None
    try:
        fields = json.loads(record.read_bytes())
    except (ValueError, RecursionError) as error:
        if path.suffix in _CODE:
            raise ValueError(f"{record.name} beside it is cut off or corrupt: {error}") from None
        return None
    if not isinstance(fields, dict) or not {"shared", "num_warps"} <= fields.keys():
        return None
    target = fields.get("target")
    lanes = fields.get("warp_size", target.get("warp_size") if isinstance(target, dict) else None)
    waves = count(fields["num_warps"], f"num_warps in {record.name}")
    size = count(waves * count(lanes, f"warp_size in {record.name}"), "the workgroup size")
    if not size:
        raise ValueError(f"{record.name} gives a workgroup size of 0")
    return Launch(size, count(fields["shared"], f"shared in {record.name}"))


def records_of(path: Path) -> list[str]:
    """The JSON that is an input along with this file, if there is any."""
    try:
        is_input = launch_of(path) is not None
    except (ValueError, OSError):
        is_input = True
    return [str(path.with_suffix(".json"))] if is_input else []


def code_for(path: Path) -> Path:
    """The one file to read for a cache entry, given any of its three. Otherwise `path` itself."""
    if path.suffix in (*_CODE, ".json") and path.with_suffix(".json").is_file():
        return next((p for p in map(path.with_suffix, _CODE) if p.is_file()), path)
    return path
