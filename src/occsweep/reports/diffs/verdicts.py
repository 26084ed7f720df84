"""Whether kernels got worse or better and why, both where they are paired and where not."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from occsweep.facts import MAX_WG_SIZE
from occsweep.kernel import kernel_for
from occsweep.kernel.columns import NONE
from occsweep.reports.inspect import advice_for
from occsweep.rows.arrays import Counts, Flags
from occsweep.rows.ranges import KernelTable, search_sizes, waves_per_simd, with_counts
from occsweep.rows.route import Kernels
from occsweep.sources.compiled.table import KERNEL_INPUTS, with_default_size

_INPUT_LABELS = {"wg_size": "workgroup size", "vgprs": "VGPRs", "sgprs": "SGPRs", "lds": "LDS"}
# The usual sizes come first, so that an example names one of them.
_USUAL_SIZES = (256, 128, 64, 512)


def resident(kernels: Kernels, size: Counts | None = None) -> Counts:
    return np.ceil(waves_per_simd(kernels, size=size)).astype(np.int32)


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
    good = {key: np.where(rose, after[key], before[key]) for key in _INPUT_LABELS}
    bad = {key: np.where(rose, before[key], after[key]) for key in _INPUT_LABELS}

    def waves(inputs: Mapping[str, Counts]) -> Counts:
        return np.minimum(resident(with_counts(Kernels(new.kernels.targets, {}), **inputs)), high)

    unpadded = waves(bad)
    # An input is to blame if changing only it loses a wave, or undoing only it gains one.
    blamed = {
        key: (waves(good | {key: bad[key]}) < high) | (waves(bad | {key: good[key]}) > unpadded)
        for key in _INPUT_LABELS
    }
    unexplained = (unpadded < high) & ~np.any(list(blamed.values()), axis=0)
    found: list[list[str]] = [[] for _ in high]
    for key, label in _INPUT_LABELS.items():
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


_LABELS = {"vgpr_spills": "VGPR spills", "sgpr_spills": "SGPR spills", "scratch": "scratch"}
# The first part of a rank.
_BETTER, _REMOVED, _ADDED, _WORSE = range(4)


class Costs(NamedTuple):
    """What a kernel is judged by. More is worse, and None is not known."""

    occupancy: int  # the resident figure, negated
    vgpr_spills: int | None
    sgpr_spills: int | None
    scratch: int | None


class Change(NamedTuple):
    change: str
    old: int | None  # its row in each build
    new: int | None
    rank: tuple[float, ...]  # the highest is shown first
    regressed: Sequence[str]  # fields of `Costs`
    causes: Sequence[str]
    advice: str | None = None


def _costs(build: KernelTable) -> list[Costs]:
    others = (build.columns[key].to_pylist() for key in _LABELS)
    return list(map(Costs, (-resident(build.kernels)).tolist(), *others))


def _growth(old: Costs, new: Costs) -> list[int]:
    return [0 if a is None or b is None else b - a for a, b in zip(old, new, strict=True)]


def regressions(old: Costs, new: Costs) -> list[str]:
    return [name for name, more in zip(Costs._fields, _growth(old, new), strict=True) if more > 0]


def _rank(old: Costs, new: Costs) -> tuple[float, ...]:
    """Regressions go by the share of waves lost, and then by the growth of each cost."""
    grown = _growth(old, new)
    if max(grown) <= 0:
        return _BETTER, *(-more for more in grown)
    losses = [max(more, 0) for more in grown]
    return _WORSE, losses[0] / max(-old.occupancy, 1), *losses


def paired(
    before: KernelTable, after: KernelTable, rows: NDArray[Any], warn: Callable[[str], object]
) -> Iterator[Change]:
    """The changes among pairs. `rows[0]` has the old row of each pair, and `rows[1]` the new."""
    forbidden = before.forbidden[rows[0]], after.forbidden[rows[1]]
    if stuck := np.count_nonzero(forbidden[0] & forbidden[1]):
        warn(
            f"neither build allows the size in `wg_size=` for {stuck:,} of the kernels,"
            " so their occupancy was not compared"
        )
    differs = forbidden[0] != forbidden[1]
    for key in (*KERNEL_INPUTS, *_LABELS, "reported_wg_size", "best_allowed_size"):
        differs |= before.counts(key)[rows[0]] != after.counts(key)[rows[1]]
    rows = rows[:, differs]
    old, new = before.take(rows[0]), after.take(rows[1])
    # Where upper bounds hide a loss, the kernel is judged at a size that shows it.
    if hidden := _hidden_losses(old, new, warn):
        at, sizes = np.array(list(hidden)), np.array([loss.wg_size for loss in hidden.values()])
        old, new = with_default_size(old, at, sizes), with_default_size(new, at, sizes)

    goals = resident(old.kernels)
    lost = np.flatnonzero(resident(new.kernels) < goals)
    ways_back = advice_for(new.take(lost), goals[lost])
    advice = {at: way.text for at, way in zip(lost.tolist(), ways_back, strict=True)}
    pairs = zip(rows.T.tolist(), _costs(old), _costs(new), causes(old, new), strict=True)
    for index, ((old_row, new_row), was, now, why) in enumerate(pairs):
        if not any(grown := _growth(was, now)):
            continue
        if index in hidden:
            why.append(str(hidden[index]))
        others = zip(_LABELS.values(), was[1:], now[1:], grown[1:], strict=True)
        why += [f"{label} {a} -> {b}" for label, a, b, more in others if more]
        worse = regressions(was, now)
        change = "worse" if worse else "better"
        yield Change(change, old_row, new_row, _rank(was, now), worse, why, advice.get(index))


def _hidden_losses(
    old: KernelTable, new: KernelTable, warn: Callable[[str], object]
) -> dict[int, Loss]:
    """The rows of unknown size whose figure did not fall, and which lose waves at some size.

    A kernel that states a bound is taken to be launched with it, so that is only a warning.
    """
    has_fallen = resident(new.kernels) < resident(old.kernels)
    has_bound = new.counts("wg_size") != NONE
    hidden = {row: loss for row, loss in losses_by_size(old, new).items() if not has_fallen[row]}
    if bounded := [row for row in hidden if has_bound[row]]:
        warn(
            f"{len(bounded):,} of the kernels would lose waves only with fewer threads than their"
            f" bound, among them {new.columns['name'][bounded[0]]} ({hidden[bounded[0]]});"
            " `wg_size=` gives the real size"
        )
    return {row: loss for row, loss in hidden.items() if not has_bound[row]}


def unpaired(
    before: KernelTable, after: KernelTable, loose: Sequence[tuple[list[int], list[int]]]
) -> Iterator[Change]:
    """The changes among `Pairing.loose`."""
    if not loose:
        return
    old, new = _costs(before), _costs(after)
    for olds, news in loose:
        gone = _without(olds, old, Counter(new[row] for row in news))
        come = _without(news, new, Counter(old[row] for row in olds))
        why, worse = [], {}
        if gone and come:
            why = [f"cannot pair {len(olds):,} old with {len(news):,} new of this name"]
            worse = worse_by_rank([old[row] for row in gone], [new[row] for row in come])
        for index, row in enumerate(come):
            rivals = worse.get(index, [])
            named = {name for rival in rivals for name in regressions(rival, new[row])}
            regressed = [name for name in Costs._fields if name in named]
            ranks = (_rank(rival, new[row]) for rival in rivals)
            rank = max(ranks, default=(_ADDED, new[row].occupancy))
            yield Change("added", None, row, rank, regressed, why)
        for row in gone:
            yield Change("removed", row, None, (_REMOVED, old[row].occupancy), [], why)


def _without(rows: Sequence[int], costs: Sequence[Costs], others: Counter[Costs]) -> list[int]:
    """The rows that are left when one is dropped for each of `others` that has the same costs."""
    left, kept = others.copy(), []
    for row in rows:
        if left[costs[row]]:
            left[costs[row]] -= 1
        else:
            kept.append(row)
    return kept


def worse_by_rank(old: Sequence[Costs], new: Sequence[Costs]) -> dict[int, list[Costs]]:
    """For kernels that cannot be paired: each new one that is worse than an old one of its rank.

    If every pairing holds a regression then so does every ranking, and the result is not empty.
    Where the counts differ, either the best or the worst may be the ones that came or went, so
    ranks are counted from both ends.
    """
    attempts = []
    for first in range(len(Costs._fields)):
        olds, news = _ranked(old, first), _ranked(new, first)
        worse: dict[int, list[Costs]] = {}
        for step in (1, -1):
            for a, b in zip(olds[::step], news[::step], strict=False):
                if regressions(old[a], new[b]):
                    worse.setdefault(b, []).append(old[a])
        if not worse:
            return {}
        attempts.append(worse)
    return attempts[0]


def _ranked(costs: Sequence[Costs], first: int) -> list[int]:
    keys = [[each[first] or 0, *(cost or 0 for cost in each)] for each in costs]
    return sorted(range(len(costs)), key=keys.__getitem__)
