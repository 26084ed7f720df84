"""Optional dependencies."""

from importlib import import_module
from types import ModuleType

from occsweep.errors import MissingExtra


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
