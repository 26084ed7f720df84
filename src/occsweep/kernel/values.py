"""What makes an input value valid, and the errors that say why one is not."""

from numbers import Number
from typing import Any

from occsweep.facts import MAX_VALUE, MAX_WG_SIZE


class BadValue(ValueError):
    """An input that no kernel can have. `row` counts from 0, and is None for a scalar."""

    def __init__(self, column: str, row: int | None, problem: str) -> None:
        super().__init__(column, row, problem)
        self.column, self.row, self.problem = column, row, problem

    def __str__(self) -> str:
        return f"{_place(self.column, self.row)}: {self.problem}"


def _place(column: str, row: int | None) -> str:
    return column if row is None else f"{column}, row {row}"


def lowest(column: str) -> int:
    return 1 if column in ("wg_size", "wg_min") else 0


def check_value(column: str, value: Any, row: int | None = None) -> int:
    """`value` as an int, if it is a valid input."""
    if isinstance(value, bool | complex) or not isinstance(value, Number):
        raise TypeError(f"{_place(column, row)}: {value!r} is not a number")
    number: Any = value
    if number != number:
        problem = "is not a whole number; use None to leave a value out"
    elif number < 0:
        problem = "is negative"
    # Comparing an int keeps a narrow float from rounding the limit.
    elif number == float("inf") or int(number) > MAX_VALUE:
        problem = f"is above {MAX_VALUE}"
    elif number != int(number):
        problem = "is not a whole number"
    elif number < lowest(column):
        problem = "is no workgroup size; the least is 1"
    else:
        return int(number)
    raise BadValue(column, row, f"{value} {problem}")


def reversed_range(wg_min: int, wg_size: int | None, row: int | None = None) -> BadValue:
    top = f"{MAX_WG_SIZE}, the top when wg_size is left out" if wg_size is None else wg_size
    return BadValue("wg_min", row, f"{wg_min} is above wg_size ({top}), so the range is reversed")
