"""The errors that say what is wrong with the caller's input.

Anything else that is wrong with an argument or a file is a plain `ValueError` or `OSError`.
A message names a keyword in backticks, as in `target=`, which the command turns into its flag.
"""

from importlib import import_module
from types import ModuleType


class BadValue(ValueError):
    """A value that no kernel can have. `row` counts from 0, and is None for a scalar."""

    def __init__(self, column: str, row: int | None, problem: str) -> None:
        super().__init__(column, row, problem)
        self.column, self.row, self.problem = column, row, problem

    def __str__(self) -> str:
        return f"{place(self.column, self.row)}: {self.problem}"


class BadType(TypeError):
    """An argument of the wrong kind, such as text where a number is needed."""


class MissingExtra(ModuleNotFoundError):
    """An optional dependency is not installed. The message says how to install it."""


def place(column: str, row: int | None) -> str:
    return column if row is None else f"{column}, row {row}"


def need(module: str, extra: str) -> ModuleType:
    """Import `module`, or say which extra provides it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"this needs {error.name}, from occsweep's {extra!r} extra:"
            f' run `pip install ".[{extra}]"` in a clone of occsweep',
            name=error.name,
        ) from None
