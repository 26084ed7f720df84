"""One axis: from what a user writes to its distinct values in ascending order."""

import re
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from occsweep.arrow.inputs import plain
from occsweep.facts import Target
from occsweep.kernel.values import check_value
from occsweep.text import parse_size

# A plain range is never built, and may be of any length. Other axes are, up to this size.
MAX_LISTED = 1 << 20

Values = range | NDArray[np.int32]
_MAX = re.compile(r"\s*max\s*(?:/\s*([1-9][0-9]{0,9})\s*)?", re.IGNORECASE)


class Axis:
    """An input's values as given: numbers, ranges and text, where `max` depends on the target."""

    def __init__(self, column: str, given: Any) -> None:
        self.column = column
        self._texts: list[str] = []
        self._ranges: list[range] = []
        self._resolved: dict[int | None, Values] = {}
        is_one = isinstance(given, str | bytes | range | Mapping) or not isinstance(given, Iterable)
        is_one = is_one or getattr(given, "ndim", None) == 0
        items = [given] if is_one else list(islice(given, MAX_LISTED + 1))
        if len(items) > MAX_LISTED:
            raise too_long(column)
        numbers = set()
        for row, item in enumerate(items):
            if isinstance(item, str):
                self._texts += [text for text in item.split(",") if text.strip()]
            elif isinstance(item, range):
                self._ranges += [item if item.step > 0 else item[::-1]] if item else []
            else:
                numbers.add(check_value(column, plain(item), None if is_one else row))
        if not (numbers or self._texts or self._ranges):
            raise ValueError(f"{column}: the axis is empty")
        self._numbers = np.fromiter(numbers, np.int32)
        self._has_max = any("max" in text.lower() for text in self._texts)

    def fewest(self, target: Target) -> int:
        """A lower bound on its length, found without building it."""
        return max([len(self._numbers), *map(len, self._pieces(target))])

    def on(self, target: Target) -> Values:
        key = target.limit(self.column) if self._has_max else None
        if key not in self._resolved:
            self._resolved[key] = self._union(self._pieces(target))
        return self._resolved[key]

    def _pieces(self, target: Target) -> list[range]:
        pieces = [*self._ranges, *(self._parse(text, target) for text in self._texts)]
        for piece in pieces:
            check_value(self.column, piece[0])
            check_value(self.column, piece[-1])
        return pieces

    def _parse(self, text: str, target: Target) -> range:
        column, limit = self.column, target.limit(self.column)

        def number(word: str) -> int:
            match = _MAX.fullmatch(word)
            return -(-limit // int(match[1] or 1)) if match else parse_size(word, column)

        numbers = [number(word) for word in text.split(":")]
        if len(numbers) > 3:
            raise ValueError(f"{column}: {text!r} is not a value or FROM:TO[:STEP]")
        first, last, step = (*numbers, 1)[:3] if len(numbers) > 1 else (numbers[0], numbers[0], 1)
        if first > last:
            where = f" on {target} (max is {limit})" if "max" in text.lower() else ""
            raise ValueError(f"{column}: the range {text!r} is reversed{where}")
        if step == 0 and first < last:
            raise ValueError(f"{column}: the step of {text!r} is 0")
        return range(first, last + 1, step or 1)

    def _union(self, pieces: list[range]) -> Values:
        if len(pieces) == 1 and not len(self._numbers):
            return pieces[0]
        if len(self._numbers) + sum(map(len, pieces)) > MAX_LISTED:
            raise too_long(self.column)
        listed = [take(piece, np.arange(len(piece))) for piece in pieces]
        values = np.unique(np.concatenate([self._numbers, *listed]))
        steps = np.unique(np.diff(values)).tolist()
        return range(int(values[0]), int(values[-1]) + 1, *steps) if len(steps) <= 1 else values


def too_long(column: str) -> ValueError:
    return ValueError(
        f"{column}: this axis may hold at most {MAX_LISTED:,} values; only a single range,"
        " not paired with wg_min, may be longer"
    )


def take(values: Values, indices: NDArray[np.int64]) -> NDArray[np.int32]:
    if isinstance(values, range):
        step = values.step if len(values) > 1 else 0  # a lone value may come with any step
        return (values.start + step * indices).astype(np.int32)
    return values[indices]


def spell(values: Values) -> str:
    """The axis in the command line's syntax, the same however it was given."""
    runs = [values] if isinstance(values, range) else _runs(values.tolist())
    return ",".join(
        f"{run[0]}:{run[-1]}:{run.step}" if len(run) > 2 else ",".join(map(str, run))
        for run in runs
    )


def _runs(values: list[int]) -> list[range]:
    runs: list[range] = []
    for value in values:
        if runs and (len(runs[-1]) == 1 or value == runs[-1][-1] + runs[-1].step):
            runs[-1] = range(runs[-1][0], value + 1, value - runs[-1][-1])
        else:
            runs.append(range(value, value + 1))
    return runs
