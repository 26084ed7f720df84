"""One axis, of any name: from what a user writes to its values."""

import re
from collections.abc import Iterable, Mapping, Sized
from itertools import islice
from typing import Any, SupportsFloat

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from occsweep.facts import Target
from occsweep.kernel.columns import INPUTS
from occsweep.kernel.values import check_value
from occsweep.rows.arrays import as_arrow, plain
from occsweep.text import parse_size

# A plain range is never built, and may be of any length. Other axes are, up to this size.
MAX_LISTED = 1 << 20
MAX_VERBATIM = 1 << 24

AxisLike = SupportsFloat | str | Iterable[SupportsFloat | str | range]
Numbers = range | NDArray[np.int32]
_MAX = re.compile(r"\s*max\s*(?:/\s*([1-9][0-9]{0,9})\s*)?", re.IGNORECASE)
_WORD = r"\s*(?:[0-9]+\s*(?:[km](?:i?b)?\s*)?|max[\s/0-9]*)"
_SPELLS_NUMBERS = re.compile(rf"(?=.*[0-9]){_WORD}(?:[:,]{_WORD})*", re.IGNORECASE)
_NAME_OR_OPERATOR = re.compile(r"\b(?!max\b)[a-z_]|[(*+%<>&|^~]|//|\w\s*-", re.IGNORECASE)


class Axis:
    """Whole numbers, given as numbers, ranges and text. In text, `max` depends on the target."""

    def __init__(self, name: str, given: Any) -> None:
        self.name = name
        self._items: list[str | range | list[int]] = []
        self._resolved: dict[int | None, Numbers] = {}
        is_one = _is_one_item(given)
        items = [given] if is_one else list(islice(given, MAX_LISTED + 1))
        if len(items) > MAX_LISTED:
            raise too_long(name)
        for row, item in enumerate(items):
            if isinstance(item, str):
                self._items += [text for text in item.split(",") if text.strip()]
            elif isinstance(item, range):
                self._items += [item] if item else []
            else:
                self._add_number(check_value(name, plain(item), None if is_one else row))
        if not self._items:
            raise ValueError(f"{name}: the axis is empty")
        self._has_max = any("max" in item.lower() for item in self._items if isinstance(item, str))

    def _add_number(self, number: int) -> None:
        if self._items and isinstance(self._items[-1], list):
            self._items[-1].append(number)
        else:
            self._items.append([number])

    def fewest(self, target: Target) -> int:
        """A lower bound on the length of `on(target)`, found without building it."""
        return max(len(piece) if isinstance(piece, range) else 1 for piece in self._pieces(target))

    def on(self, target: Target) -> Numbers:
        """The distinct values, ascending."""
        key = self._limit(target) if self._has_max else None
        if key not in self._resolved:
            self._resolved[key] = _ascending(self.in_order(target))
        return self._resolved[key]

    def in_order(self, target: Target) -> Numbers:
        """The values as they were given."""
        pieces = self._pieces(target)
        if len(pieces) == 1 and isinstance(pieces[0], range):
            return pieces[0]
        if sum(map(len, pieces)) > MAX_LISTED:
            raise too_long(self.name)
        return np.concatenate([np.array(piece, np.int32) for piece in pieces])

    def _pieces(self, target: Target) -> list[range | list[int]]:
        pieces = [self._parse(x, target) if isinstance(x, str) else x for x in self._items]
        for piece in pieces:
            check_value(self.name, piece[0])
            check_value(self.name, piece[-1])
        return pieces

    def _limit(self, target: Target) -> int:
        if self.name not in INPUTS:
            raise ValueError(f"{self.name}: only an input, such as lds, has a max")
        return INPUTS[self.name].limit(target.hardware)

    def _parse(self, text: str, target: Target) -> range:
        def number(word: str) -> int:
            if match := _MAX.fullmatch(word):
                return -(-self._limit(target) // int(match[1] or 1))
            return parse_size(word, self.name)

        numbers = [number(word) for word in text.split(":")]
        if len(numbers) > 3:
            raise ValueError(f"{self.name}: {text!r} is not a value or FROM:TO[:STEP]")
        first = numbers[0]
        last = numbers[1] if len(numbers) > 1 else first
        step = numbers[2] if len(numbers) > 2 else 1
        if first > last:
            where = f" on {target} (max is {self._limit(target)})" if "max" in text.lower() else ""
            raise ValueError(f"{self.name}: the range {text!r} is reversed{where}")
        if step == 0 and first < last:
            raise ValueError(f"{self.name}: the step of {text!r} is 0")
        return range(first, last + 1, step or 1)


def is_formula(text: str) -> bool:
    """Whether an input's text is a formula. One that is neither gets an axis's errors."""
    if ":" in text or _SPELLS_NUMBERS.fullmatch(text):
        return False
    return _NAME_OR_OPERATOR.search(text) is not None


def _is_one_item(given: Any) -> bool:
    if isinstance(given, str | bytes | range | Mapping):
        return True
    return not isinstance(given, Iterable) or getattr(given, "ndim", None) == 0


def _ascending(values: Numbers) -> Numbers:
    """As a range wherever they are evenly spaced, so that equal axes look alike."""
    if isinstance(values, range):
        return values if values.step > 0 else values[::-1]
    distinct = np.unique(values)
    steps = np.unique(np.diff(distinct)).tolist()
    if len(steps) > 1:
        return distinct
    return range(int(distinct[0]), int(distinct[-1]) + 1, steps[0] if steps else 1)


def too_long(name: str) -> ValueError:
    return ValueError(
        f"{name}: this axis may hold at most {MAX_LISTED:,} values; only a single range,"
        " not paired with wg_min, may be longer"
    )


def verbatim(name: str, given: Any, target: Target) -> Any:
    """A search space's axis, whose values keep their order and may be of any one type.

    Text is read as numbers in an input's axis, or where it is the whole axis and spells numbers.
    Numbers come back as a 64-bit NumPy array, and anything else as an Arrow array.
    """
    items = [plain(given)] if _is_one_item(given) and not isinstance(given, range) else given
    items = items if isinstance(items, Sized) else list(islice(items, MAX_VERBATIM + 1))
    if name in INPUTS:
        is_spelled = isinstance(items, list | tuple) and any(isinstance(x, str) for x in items)
    else:
        is_spelled = isinstance(given, str) and _SPELLS_NUMBERS.fullmatch(given) is not None
    if is_spelled:
        items = Axis(name, items).in_order(target)
    if len(items) > MAX_VERBATIM:
        raise ValueError(f"the axis {name!r} has over {MAX_VERBATIM:,} values")
    if is_spelled:
        return np.array(items, np.int64)
    try:
        array = as_arrow(items)
    except (pa.ArrowException, OverflowError) as error:
        raise ValueError(f"the axis {name!r} must hold values of one type: {error}") from None
    is_number = pa.types.is_integer(array.type) or pa.types.is_floating(array.type)
    return array.to_numpy() if is_number and not array.null_count else array


def take(values: range | NDArray[Any], indices: NDArray[np.int64]) -> NDArray[Any]:
    if isinstance(values, range):
        step = values.step if len(values) > 1 else 0  # a lone value may come with any step
        return (values.start + step * indices).astype(np.int32)
    return values[indices]


def spell(values: Numbers) -> str:
    """An ascending axis in the command line's syntax, the same however it was given."""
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
