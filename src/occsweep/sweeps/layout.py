"""How a grid's rows are ordered and cut into slabs, so that few of the slabs are distinct.

A slab is a row group. It has one value of each slow dimension, a block of values of the cut
dimension, and every value of the fast ones. Two slabs whose values lie on the same steps have the
same stepwise outputs.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, pairwise, starmap
from math import prod
from typing import NamedTuple

from occsweep.spaces.variants import VARIANT

# Smaller slabs make files larger and slower to read. A slab takes some 60 bytes a row in memory.
MIN_SLAB_ROWS = 1 << 15
MAX_SLAB_ROWS = 1 << 19
MAX_PART_ROWS = 1 << 24

# Costs, in the time that one row takes to compute and encode.
_TO_LAY_OUT_A_SLAB = 2_500
_TO_CALL_THE_ENCODER = 20_000
_PART_WORTH_A_THREAD = 800_000
_COLUMNS_IN_A_ROW = 20  # so many plain columns cost as much as one row

_MOST_CHOICES = 5  # of dimensions to try as slow ones, in every combination

# Where a column can change along each dimension, by the name of its first axis: the positions at
# which a step starts, but for the first. Along one that is not listed it can change anywhere.
StepStarts = Mapping[str, Sequence[int]]


class Dimension(NamedTuple):
    """Axes that move together."""

    names: tuple[str, ...]
    length: int


@dataclass(frozen=True)
class Layout:
    dimensions: Sequence[Dimension]  # slowest first
    cut: int  # the index of the cut dimension
    block: int
    steps: StepStarts  # of the stepwise outputs
    finer: Sequence[StepStarts]  # of each other output

    @cached_property
    def shape(self) -> list[int]:
        return [each.length for each in self.dimensions]

    @cached_property
    def stride(self) -> int:
        """The rows for each value of the cut dimension."""
        return prod(self.shape[self.cut + 1 :])

    @cached_property
    def blocks(self) -> int:
        return -(-self.shape[self.cut] // self.block)

    @property
    def slabs(self) -> int:
        return prod(self.shape[: self.cut]) * self.blocks

    def positions(self, block: int) -> range:
        """Where a block lies in the cut dimension."""
        return range(block * self.block, min((block + 1) * self.block, self.shape[self.cut]))

    def first_row(self, slab: int) -> int:
        outer, block = divmod(slab, self.blocks)
        return (outer * self.shape[self.cut] + block * self.block) * self.stride

    def patterns(self, blocks: Sequence[int], steps: StepStarts) -> Sequence[Hashable]:
        """Equal for two blocks whose values lie on the same steps, place by place."""
        starts = steps.get(self.dimensions[self.cut].names[0])
        if starts is None or self.blocks == 1:
            return blocks
        return [steps_within(self.positions(block), starts) for block in blocks]

    def _distinct_slabs(self, steps: StepStarts) -> int:
        patterns, starts = self.blocks, steps.get(self.dimensions[self.cut].names[0])
        if self.blocks > 1 and starts is not None:
            # A pattern can be new only at either end, where a step starts, or just after that.
            near = {start // self.block + after for start in [0, *starts] for after in (0, 1)}
            last = self.blocks - 1
            patterns = len({*self.patterns([min(block, last) for block in near | {last}], steps)})
        return patterns * prod(_distinct(each, steps) for each in self.dimensions[: self.cut])

    @cached_property
    def cost(self) -> int:
        distinct = self._distinct_slabs(self.steps)
        finer = [self._distinct_slabs(each) for each in self.finer]
        # The finer columns are computed too, and most have nulls, which are slow to encode.
        other_cells = (self.shape[self.cut] + 4 * sum(finer) * self.block) * self.stride
        return (
            distinct * self.block * self.stride
            + other_cells // _COLUMNS_IN_A_ROW
            + min(distinct + sum(finer), self.slabs) * _TO_CALL_THE_ENCODER
            + self.slabs * _TO_LAY_OUT_A_SLAB
        )

    @property
    def parts(self) -> list[range]:
        """The slabs of each part. They must not depend on the machine, or a sweep could not resume
        on another."""
        most = MAX_PART_ROWS // (self.block * self.stride)
        # Up to 64 parts are kept small, and their number even, to share well among threads.
        small = min(1 << (self.cost // _PART_WORTH_A_THREAD).bit_length(), 64)
        count = min(max(small, -(-self.slabs // most)), self.slabs)
        # Where it can, each part has as many steps as another, and so as much to encode.
        starts = [0, *self.steps.get(self.dimensions[0].names[0], ())]
        if self.cut and count <= len(starts):
            each = self.slabs // self.shape[0]
            firsts = [starts[len(starts) * n // count] * each for n in range(count)]
            parts = list(starmap(range, pairwise([*firsts, self.slabs])))
            if max(map(len, parts)) <= most:
                return parts
        return [range(self.slabs * n // count, self.slabs * (n + 1) // count) for n in range(count)]


def steps_within(span: range, starts: Sequence[int]) -> tuple[int, int, tuple[int, ...]]:
    """The step on which a span starts, its length, and where in it the later steps start."""
    first, last = bisect_right(starts, span.start), bisect_left(starts, span.stop)
    later = tuple(each - span.start for each in starts[first:last]) if first < last else ()
    return first, len(span), later


def lay_out(grid: Sequence[Dimension], steps: StepStarts, finer: Sequence[StepStarts]) -> Layout:
    """The cheapest layout. The most redundant of its slow dimensions is the slowest."""
    layouts = (Layout(*shape, steps, finer) for shape in _candidates(grid, steps))
    return min(layouts, key=lambda layout: layout.cost)


def _distinct(dimension: Dimension, steps: StepStarts) -> int:
    starts = steps.get(dimension.names[0])
    return dimension.length if starts is None else len(starts) + 1


def _candidates(
    grid: Sequence[Dimension], steps: StepStarts
) -> Iterator[tuple[list[Dimension], int, int]]:
    """Each way to order the grid, with a dimension to cut and the length of its blocks."""
    rows = prod(each.length for each in grid)

    def slowest(dimensions: Sequence[Dimension]) -> list[Dimension]:
        # The fast axes keep the order that they came in, which compresses best.
        return [*dimensions, *(each for each in grid if each not in dimensions)]

    def fits(count: int) -> bool:
        return min(MIN_SLAB_ROWS, rows) <= count <= MAX_SLAB_ROWS

    # Variants are always the slowest, so that each one's kernel is built once.
    variants = [each for each in grid if VARIANT in each.names]
    others = [each for each in grid if VARIANT not in each.names]
    ranked = variants + sorted(others, key=lambda each: _distinct(each, steps) / each.length)
    # Slabs of whole axes, under any choice of the redundant ones.
    redundant = [x for x in ranked[len(variants) :] if _distinct(x, steps) < x.length]
    redundant = redundant[:_MOST_CHOICES]
    subsets = (c for n in range(len(redundant) + 1) for c in combinations(redundant, n))
    choices = [(*variants, *subset) for subset in subsets]
    choices += [tuple(ranked[:n]) for n in range(len(ranked))]
    for slow in choices:
        if len(slow) < len(ranked) and fits(rows // prod(each.length for each in slow)):
            ordered = slowest(slow)
            yield ordered, len(slow), ordered[len(slow)].length
    # Slabs that cut an axis. Powers of two tend to line up with its steps.
    for cut, dimension in enumerate(ranked):
        stride = prod(each.length for each in ranked[cut + 1 :])
        powers = [1 << power for power in range(1, (dimension.length - 1).bit_length())]
        if blocks := [block for block in powers if fits(block * stride)]:
            ordered = slowest(ranked[: cut + 1])
            yield from ((ordered, cut, block) for block in blocks)
