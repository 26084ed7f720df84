"""Which kernel of an old build became which of a new one."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class Kernel(NamedTuple):
    row: int  # in its build
    symbol: str
    name: str
    target: str
    features: str | None
    file: str
    wg_size: int | None
    figures: tuple[int | None, ...]  # its inputs, scratch and spills
    config: tuple[str, ...]  # digests of a Triton kernel's options, tile sizes and arguments


Group = list[Kernel]
Clue = Callable[[Kernel], Hashable]


@dataclass
class Pairing:
    pairs: list[tuple[int, int]] = field(default_factory=list)
    # The rest, as the old and the new rows that may have become each other. Either may be empty.
    loose: list[tuple[list[int], list[int]]] = field(default_factory=list)


# Each of these tells kernels apart only if both builds have the same values of it, equally often.
# Otherwise the change may have given one kernel the value that another had.
_WEAK_CLUES: tuple[Clue, ...] = (
    lambda kernel: kernel.config[:1],
    lambda kernel: kernel.config[1:2],
    lambda kernel: kernel.config[2:],
    lambda kernel: kernel.wg_size,
)


def pair(old: Iterable[Kernel], new: Iterable[Kernel]) -> Pairing:
    found = Pairing()
    for olds, news in _split(old, new, lambda kernel: (kernel.symbol, kernel.target)):
        # Logs state no features, and nor do the first release's tables.
        if any(each.features for each in olds) and any(each.features for each in news):
            for alike in _split(olds, news, lambda kernel: kernel.features):
                _pair_namesakes(*alike, found)
        else:
            _pair_namesakes(olds, news, found)
    return found


def _split(old: Iterable[Kernel], new: Iterable[Kernel], clue: Clue) -> list[tuple[Group, Group]]:
    groups: dict[Hashable, tuple[Group, Group]] = defaultdict(lambda: ([], []))
    for side, kernels in enumerate((old, new)):
        for kernel in kernels:
            groups[clue(kernel)][side].append(kernel)
    return list(groups.values())


def _pair_namesakes(old: Group, new: Group, found: Pairing) -> None:
    if len(old) == len(new) == 1:
        found.pairs.append((old[0].row, new[0].row))
    elif not old or not new:
        _leave(old, new, found)
    else:
        by_config = _split(old, new, lambda kernel: kernel.config)
        if any(olds and news and olds[0].config for olds, news in by_config):
            _pair_each(by_config, _pair_by_figures, found)
        else:
            _pair_by_figures(old, new, found)


def _pair_by_figures(old: Group, new: Group, found: Pairing) -> None:
    """Identical kernels first, since the names of files may shift; then those of the same file."""
    place = _place_among(old, new)
    count = len(old)
    places = [set(map(place, side)) for side in (old, new)]
    old, new = _take_equal(old, new, lambda kernel: (kernel.figures, place(kernel)), found)
    old, new = _take_equal(old, new, lambda kernel: kernel.figures, found)
    if places[0] & places[1] and len(places[0] | places[1]) > 1:
        _pair_each(_split(old, new, place), _pair_by_weak_clues, found)
    elif len(old) < count and {k.wg_size for k in old}.isdisjoint(k.wg_size for k in new):
        _leave(old, new, found)  # others are untouched, so these are likely other configurations
    else:
        _pair_by_weak_clues(old, new, found)


def _pair_by_weak_clues(old: Group, new: Group, found: Pairing) -> None:
    groups = [(old, new)]
    for clue in _WEAK_CLUES:
        groups = [part for group in groups for part in _split_evenly(*group, clue)]
    for olds, news in groups:
        alike = [len({kernel.figures for kernel in side}) == 1 for side in (olds, news)]
        # Among copies of one kernel, every pairing is the same one.
        if all(alike) or (any(alike) and len(olds) == len(news)):
            olds, news = _take_equal(olds, news, lambda _: None, found)
        _leave(olds, news, found)


def _split_evenly(old: Group, new: Group, clue: Clue) -> list[tuple[Group, Group]]:
    if len(old) > 1 and Counter(map(clue, old)) == Counter(map(clue, new)):
        return _split(old, new, clue)
    return [(old, new)]


def _pair_each(
    groups: Sequence[tuple[Group, Group]],
    pair_within: Callable[[Group, Group, Pairing], None],
    found: Pairing,
) -> None:
    """What is left over in one group may have become what is left over in another."""
    within = Pairing(found.pairs)
    for old, new in groups:
        if old and new:
            pair_within(old, new, within)
        else:
            _leave(old, new, within)
    spare: tuple[list[int], list[int]] = [], []
    for olds, news in within.loose:
        if len(olds) == len(news):
            found.loose.append((olds, news))
        else:
            spare[0].extend(olds)
            spare[1].extend(news)
    if any(spare):
        found.loose.append(spare)


def _take_equal(old: Group, new: Group, clue: Clue, found: Pairing) -> tuple[Group, Group]:
    """Pair kernels that agree in `clue`, and return the others."""
    rest: tuple[Group, Group] = [], []
    for olds, news in _split(old, new, clue):
        found.pairs.extend((a.row, b.row) for a, b in zip(olds, news, strict=False))
        rest[0].extend(olds[len(news) :])
        rest[1].extend(news[len(olds) :])
    return rest


def _leave(old: Group, new: Group, found: Pairing) -> None:
    if old or new:
        found.loose.append(([each.row for each in old], [each.row for each in new]))


def _place_among(old: Group, new: Group) -> Clue:
    """The shortest end of its path that tells a file from the others of its build."""
    sides = [{k.file: tuple(k.file.replace("\\", "/").split("/")) for k in s} for s in (old, new)]
    depth = 1
    for side in sides:
        paths = set(side.values())
        while len({path[-depth:] for path in paths}) < len(paths):
            depth += 1
    places = {file: path[-depth:] for side in sides for file, path in side.items()}
    return lambda kernel: places[kernel.file]
