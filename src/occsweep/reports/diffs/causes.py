"""Why a kernel's residency changed between two builds."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from occsweep.facts import MAX_WG_SIZE
from occsweep.kernel import kernel_for
from occsweep.kernel.columns import NONE
from occsweep.rows.arrays import Counts, Flags
from occsweep.rows.ranges import KernelTable, resident, search_sizes, with_counts
from occsweep.rows.route import Kernels

_LABELS = {"wg_size": "workgroup size", "vgprs": "VGPRs", "sgprs": "SGPRs", "lds": "LDS"}
# The usual sizes come first, so that an example names one of them.
_USUAL_SIZES = (256, 128, 64, 512)


class Loss(NamedTuple):
    wg_size: int
    old: int
    new: int

    def __str__(self) -> str:
        return f"{self.old} -> {self.new} waves with {self.wg_size} threads"


def losses_by_size(old: KernelTable, new: KernelTable) -> dict[int, Loss]:
    """The rows that lose waves at some size that both builds allow, each with such a size."""
    sizes = (each.counts("wg_size") for each in (old, new))
    most = np.minimum(*(np.where(size == NONE, MAX_WG_SIZE, size) for size in sizes))
    least = np.maximum(*(each.counts("wg_min") for each in (old, new)))

    def waves(rows: Any, sizes: Counts) -> list[Counts]:
        return [resident(each.kernels.take(rows), size=sizes) for each in (old, new)]

    largest = np.where(least < most, most, NONE)
    found = search_sizes(least, largest, lambda *at: np.greater(*waves(*at)), _USUAL_SIZES)
    rows = np.flatnonzero(found != NONE)
    figures = (each.tolist() for each in (found[rows], *waves(rows, found[rows])))
    return dict(zip(rows.tolist(), map(Loss, *figures), strict=True))


def _inputs(build: KernelTable, by_use: Flags) -> dict[str, Counts]:
    """Each kernel's inputs, with `vgprs` as a total. In the rows `by_use`, without padding."""
    targets, counts = build.kernels.targets, build.counts
    total, agprs = counts("vgprs").copy(), counts("agprs")
    for row in np.flatnonzero((agprs > 0) & ~by_use).tolist():
        model = kernel_for(targets.at(row))
        total[row] = model.total_vgprs(int(total[row]), int(agprs[row]))
    launch = build.input("wg_size")
    return {
        "wg_size": np.where(build.forbidden, counts("wg_size"), launch),
        "vgprs": np.where(by_use, counts("used_vgprs"), total),
        "sgprs": np.where(by_use, counts("used_sgprs"), counts("sgprs")),
        "lds": counts("lds"),
    }


def causes(old: KernelTable, new: KernelTable) -> list[list[str]]:
    """For each row, the changes of inputs that account for the change of its residency."""
    is_known = np.logical_and(*(each.counts("used_vgprs") != NONE for each in (old, new)))
    before, after = _inputs(old, is_known), _inputs(new, is_known)
    waves_before, waves_after = resident(old.kernels), resident(new.kernels)
    rose, moved = waves_after > waves_before, waves_after != waves_before
    high = np.maximum(waves_before, waves_after)
    good = {key: np.where(rose, after[key], before[key]) for key in _LABELS}
    bad = {key: np.where(rose, before[key], after[key]) for key in _LABELS}

    def waves(inputs: Mapping[str, Counts]) -> Counts:
        return np.minimum(resident(with_counts(Kernels(new.kernels.targets, {}), **inputs)), high)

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
            is_shown &= old.counts(key) != new.counts(key)
        for row in np.flatnonzero(is_shown).tolist():
            found[row].append(f"{label} {_shown(before[key][row])} -> {_shown(after[key][row])}")
    for row in np.flatnonzero(unpadded > np.minimum(waves_before, waves_after)).tolist():
        if old.forbidden[row] != new.forbidden[row]:
            sizes = (each.columns["max_wg_size"][row].as_py() or NONE for each in (old, new))
            found[row].append("compiled for {} -> {} threads".format(*map(_shown, sizes)))
        else:
            found[row].append("less padding" if rose[row] else "more padding")
    return found


def _shown(value: int) -> str:
    return "unknown" if value == NONE else str(value)
