"""What it takes to recognise a sweep that an earlier release stored. It is never added to."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from occsweep import facts
from occsweep.sweeps.plan import Plan, TargetGroup
from occsweep.sweeps.recipe import identity
from occsweep.sweeps.stamps import Stored
from occsweep.version import __version__

# Format 1 listed these two facts even at their defaults.
_ALWAYS_LISTED = {"sgpr_steps": (), "flat_vgpr_limits": False}
_NOT_YET_IN_ALL = ("resident_waves", "chip_workgroups")


def identities(plan: Plan) -> dict[str, set[str]]:
    """Each identity that the plan's definition has had, with the names that its targets had."""
    groups = [(_as_in_0_2(plan, group), _names_in_0_2(group)) for group in plan.groups]
    oldest = [
        (_as_in_format_1(described, group.rows), names)
        for (described, names), group in zip(groups, plan.groups, strict=True)
    ]
    found = {identity(x): {name for _, names in x for name in names} for x in (groups, oldest)}
    return found | {plan.identity: {name for group in plan.groups for name in group.names}}


def _as_in_0_2(plan: Plan, group: TargetGroup) -> dict[str, Any]:
    described = dict(group.recipe.essentials)
    described.pop("wave_size_keeps_bytes", None)
    if "all" in plan.listed_columns and not {*plan.listed_columns} & {*_NOT_YET_IN_ALL}:
        described["columns"] = [x for x in described["columns"] if x not in _NOT_YET_IN_ALL]
        described.pop("compute_units", None)
    return described


def _names_in_0_2(group: TargetGroup) -> list[str]:
    """Products of one processor were one target, under its name."""
    return [facts.target(x.name).name if x.product else x.name for x in group.targets]


def _as_in_format_1(described: Mapping[str, Any], rows: int) -> dict[str, Any]:
    listed = {key: _ALWAYS_LISTED | described[key] for key in ("facts", "hardware")}
    parts = max(min(1 << ((rows - 1) >> 21).bit_length(), 64), -(-rows // (1 << 24)))
    return {**described, **listed, "format_version": 1, "parts": parts}


def is_whole(parts: Sequence[tuple[str, Stored]], targets: Mapping[str, set[str]]) -> bool:
    """Whether these, each with its target's name, are all the parts of one earlier sweep.

    `targets` is what `identities` gave.
    """
    stamps = [part.stamp for _, part in parts if part.stamp]
    if not parts or len(stamps) < len(parts) or len({each["sweep"] for each in stamps}) > 1:
        return False
    contents: dict[str, set[str]] = {}
    for (name, part), stamp in zip(parts, stamps, strict=True):
        contents.setdefault(name, set()).add(stamp.get("content", part.path))
    return (
        all(stamp.get("occsweep_version") != __version__ for stamp in stamps)
        and contents.keys() == targets.get(stamps[0]["sweep"])
        and all(len(contents[n]) == s["parts"] for (n, _), s in zip(parts, stamps, strict=True))
    )


def warn_if_outdated(plan: Plan, stamp: Mapping[str, Any], name: str) -> None:
    """For a stored sweep whose rows today's release would not give."""
    if stamp["format_version"] == 1 and "wg_size" not in stamp["axes"]:
        change = (
            "With no wg_size axis, its residency is for workgroups of 1024 threads, and today's is"
            " for the most favourable size"
        )
    elif "wave_size" in plan.variation and stamp["sweep"] != plan.identity:
        change = "It varied wave_size without changing the VGPRs per lane, as real hardware does"
    else:
        return
    warnings.warn(
        f"{name} holds this sweep as an earlier release wrote it, and is left as it is. {change};"
        " `overwrite=True` writes today's rows",
        stacklevel=1,
    )
