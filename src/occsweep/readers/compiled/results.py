"""From the kernels that were found to their table of results."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import pyarrow as pa

from occsweep.arrow.bulk import output_schema
from occsweep.facts import Target
from occsweep.kernel.columns import LABELS
from occsweep.kernel.single import occupancy
from occsweep.readers.compiled.record import Found

_INPUTS = ("wg_size", "wg_min", "vgprs", "agprs", "sgprs", "lds")
_DETAILS = ("scratch", "vgpr_spills", "sgpr_spills", "reported_occupancy")
_FIELDS = [each.name for each in fields(Found)]


def schema_for(columns: tuple[str, ...]) -> pa.Schema:
    return pa.schema({
        **dict.fromkeys(("file", "kernel", "target"), pa.string()),
        **dict.fromkeys(_INPUTS, pa.int32()),
        "wg_size_source": pa.string(),
        "padded": pa.bool_(),
        **dict.fromkeys(_DETAILS, pa.int32()),
        **{f.name: pa.string() if f.name in LABELS else f.type for f in output_schema(columns)},
    })  # fmt: skip


def row_for(found: Found, target: Target, columns: Sequence[str]) -> dict[str, Any]:
    row: dict[str, Any] = {key: getattr(found, key) for key in _FIELDS} | {"target": target.name}
    inputs = {key: row[key] for key in _INPUTS}
    result = occupancy(target, **inputs)
    overrides: dict[str, Any] = {}
    reported = found.reported_occupancy
    if reported and reported < result.occupancy:
        # Remarks hide what holds this kernel down: padded registers, or its size. So take their
        # figure, pad as the compiler would for it, and give no hints from the unpadded counts.
        result = occupancy(target, **inputs, waves_per_eu_max=reported, policy="relaxed")
        overrides = dict.fromkeys(key for key in columns if "next_" in key or key == "limited_by")
        overrides |= {"occupancy": reported, "occupancy_min": min(result.occupancy_min, reported)}
    if found.wg_size is None:
        overrides |= _at_the_best_size(target, inputs, reported, result.resident_occupancy_max)
    return row | {key: overrides.get(key, getattr(result, key)) for key in columns}


def _at_the_best_size(
    target: Target, inputs: Mapping[str, Any], reported: int | None, best: int
) -> dict[str, Any]:
    """With no size known, judging by 1024 threads would call many kernels unlaunchable."""
    return dict.fromkeys(("workgroups", "spare_vgprs", "spare_lds")) | {
        "resident_occupancy": min(best, reported or best),
        "launchable": best > 0,
        "blocked_by": occupancy(target, **{**inputs, "wg_size": 1}).blocked_by,
    }
