"""One axis: from what a user writes to its distinct values in ascending order."""

import re
from collections.abc import Iterable, Mapping, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from occsweep.facts import MAX_REGISTER_CLASS, MAX_WG_SIZE, Target
from occsweep.kernel.values import check_value
from occsweep.text import parse_size

# A plain range is never built, and may be of any length. Other axes are, up to this size.
MAX_LISTED = 1 << 20

Values = range | NDArray[np.int32]
_MAX = re.compile(r"\s*max\s*(?:/\s*([1-9][0-9]{0,9})\s*)?", re.IGNORECASE)


def limit(target: Target, column: str) -> int:
    """What `max` means: the most of an input with which a kernel still launches."""
    hardware = target.hardware
    return {
        "wg_size": MAX_WG_SIZE,
        "wg_min": MAX_WG_SIZE,
        "vgprs": hardware.vgpr_addressable,
        "agprs": 0 if hardware.agprs == "none" else MAX_REGISTER_CLASS,
        "sgprs": hardware.max_sgprs,
        "lds": hardware.lds_per_workgroup,
    }.get(column, hardware.max_waves)


def pieces(column: str, axis: Any, target: Target) -> list[range]:
    """The checked, ascending ranges of which `axis` is the union."""
    is_listed = isinstance(axis, Sized) and not isinstance(axis, str | range)
    if is_listed and getattr(axis, "ndim", 1) and len(axis) > MAX_LISTED:
        raise too_long(column)
    for method in ("to_pylist", "tolist", "to_list"):
        if hasattr(axis, method):
            axis = getattr(axis, method)()
    single = isinstance(axis, str | bytes | range | Mapping) or not isinstance(axis, Iterable)
    found = []
    for row, item in enumerate([axis] if single else axis):
        if isinstance(item, str):
            found += [_parse(column, text, target) for text in item.split(",") if text.strip()]
        elif isinstance(item, range):
            found += [item if item.step > 0 else item[::-1]] if item else []
        else:
            value = check_value(column, item, None if single else row)
            found.append(range(value, value + 1))
    if not found:
        raise ValueError(f"{column}: the axis is empty")
    for piece in found:
        check_value(column, piece[0])
        check_value(column, piece[-1])
    return found


def _parse(column: str, text: str, target: Target) -> range:
    def number(word: str) -> int:
        if match := _MAX.fullmatch(word):
            return -(-limit(target, column) // int(match[1] or 1))
        return parse_size(word, column)

    numbers = [number(word) for word in text.split(":")]
    if len(numbers) > 3:
        raise ValueError(f"{column}: {text!r} is not a value or FROM:TO[:STEP]")
    first, last, step = (*numbers, 1)[:3] if len(numbers) > 1 else (numbers[0], numbers[0], 1)
    if first > last:
        where = f" on {target} (max is {limit(target, column)})" if "max" in text.lower() else ""
        raise ValueError(f"{column}: the range {text!r} is reversed{where}")
    if step == 0 and first < last:
        raise ValueError(f"{column}: the step of {text!r} is 0")
    return range(first, last + 1, step or 1)


def too_long(column: str) -> ValueError:
    return ValueError(
        f"{column}: this axis may hold at most {MAX_LISTED:,} values; only a single range,"
        " not paired with wg_min, may be longer"
    )


def union(column: str, ranges: list[range]) -> Values:
    if len(ranges) == 1:
        return ranges[0]
    if sum(map(len, ranges)) > MAX_LISTED:
        raise too_long(column)
    return np.array(sorted(set().union(*ranges)), np.int32)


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
