"""Why a kernel's residency changed between two builds."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from occsweep.facts import MAX_WG_SIZE
from occsweep.kernel import kernel_for
from occsweep.kernel.columns import NONE
from occsweep.rows.route import Kernels, resident_occupancy
from occsweep.sources.compiled.table import Build, Numbers, as_input, numbers

_LABELS = {"wg_size": "workgroup size", "vgprs": "VGPRs", "sgprs": "SGPRs", "lds": "LDS"}
# The usual sizes come first, so that an example names one of them.
_SIZES = tuple(dict.fromkeys([256, 128, 64, 512, *range(MAX_WG_SIZE, 0, -32)]))


class Loss(NamedTuple):
    wg_size: int
    old: int
    new: int

    def __str__(self) -> str:
        return f"{self.old} -> {self.new} waves with {self.wg_size} threads"


def rows_of(build: Build, rows: NDArray[Any]) -> Build:
    return Build.on(build.table.take(rows), build.launched.targets.take(rows))


def resident(kernels: Kernels, **changed: NDArray[Any]) -> Numbers:
    inputs = {key: as_input(values) for key, values in changed.items()}
    if "wg_size" in inputs:
        inputs["wg_min"] = inputs["wg_size"]
    return resident_occupancy(kernels.with_inputs(inputs))


def losses_by_size(old: Build, new: Build) -> dict[int, Loss]:
    """The rows that lose waves at some size that both builds allow, each with such a size."""
    sizes = (numbers(each.table["wg_size"]) for each in (old, new))
    most = np.minimum(*(np.where(size == NONE, MAX_WG_SIZE, size) for size in sizes))
    least = np.maximum(*(numbers(each.table["wg_min"]) for each in (old, new)))
    rows = np.flatnonzero(least < most)
    found: dict[int, Loss] = {}
    for size in _SIZES:
        tried = np.minimum(size, most[rows])
        before, after = (resident(each.launched.take(rows), wg_size=tried) for each in (old, new))
        lost = after < before
        figures = (each[lost].tolist() for each in (tried, before, after))
        found.update(zip(rows[lost].tolist(), map(Loss, *figures), strict=True))
        rows = rows[~lost]
    return found


def _inputs(build: Build, by_use: NDArray[np.bool_]) -> dict[str, Numbers]:
    """Each kernel's inputs, with `vgprs` as a total. In the rows `by_use`, without padding."""
    table, targets = build.table, build.launched.targets
    total, agprs = numbers(table["vgprs"]).copy(), numbers(table["agprs"])
    for row in np.flatnonzero((agprs > 0) & ~by_use).tolist():
        model = kernel_for(targets.at(row))
        total[row] = model.total_vgprs(int(total[row]), int(agprs[row]))
    launch = build.launched.inputs["wg_size"].values
    return {
        "wg_size": np.where(build.forbidden, numbers(table["wg_size"]), launch),
        "vgprs": np.where(by_use, numbers(table["used_vgprs"]), total),
        "sgprs": np.where(by_use, numbers(table["used_sgprs"]), numbers(table["sgprs"])),
        "lds": numbers(table["lds"]),
    }


def causes(old: Build, new: Build) -> list[list[str]]:
    """For each row, the changes of inputs that account for the change of its residency."""
    is_known = np.logical_and(*(numbers(each.table["used_vgprs"]) != NONE for each in (old, new)))
    before, after = _inputs(old, is_known), _inputs(new, is_known)
    waves_before, waves_after = resident(old.launched), resident(new.launched)
    rose, moved = waves_after > waves_before, waves_after != waves_before
    high = np.maximum(waves_before, waves_after)
    good = {key: np.where(rose, after[key], before[key]) for key in _LABELS}
    bad = {key: np.where(rose, before[key], after[key]) for key in _LABELS}

    def waves(inputs: Mapping[str, Numbers]) -> Numbers:
        return np.minimum(resident(Kernels(new.launched.targets, {}), **inputs), high)

    unpadded = waves(bad)
    # An input is to blame if changing only it loses a wave, or undoing only it gains one.
    blamed = {
        key: (waves(good | {key: bad[key]}) < high) | (waves(bad | {key: good[key]}) > unpadded)
        for key in _LABELS
    }
    unexplained = (unpadded < high) & ~np.any(list(blamed.values()), axis=0)
    found: list[list[str]] = [[] for _ in high]
    for key, label in _LABELS.items():
        is_shown = moved & (blamed[key] | unexplained) & (before[key] != after[key])
        if key == "wg_size":  # an open size is our choice, which follows the other inputs
            is_shown &= numbers(old.table[key]) != numbers(new.table[key])
        for row in np.flatnonzero(is_shown).tolist():
            found[row].append(f"{label} {_shown(before[key][row])} -> {_shown(after[key][row])}")
    for row in np.flatnonzero(unpadded > np.minimum(waves_before, waves_after)).tolist():
        if old.forbidden[row] != new.forbidden[row]:
            sizes = (each.table["max_wg_size"][row].as_py() or NONE for each in (old, new))
            found[row].append("compiled for {} -> {} threads".format(*map(_shown, sizes)))
        else:
            found[row].append("less padding" if rose[row] else "more padding")
    return found


def _shown(value: int) -> str:
    return "unknown" if value == NONE else str(value)
