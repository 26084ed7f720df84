"""Which kernels `diff` leaves out."""

import re
from collections.abc import Callable, Iterable
from fnmatch import translate
from functools import cache
from typing import Any

from occsweep.errors import BadType


def matcher(ignore: str | Iterable[str]) -> Callable[[str, str], bool]:
    """A test of whether a kernel's symbol, name or bare name is or matches a pattern."""
    is_one = isinstance(ignore, str) or not isinstance(ignore, Iterable)
    patterns: list[Any] = [ignore] if is_one else list(ignore)
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise BadType(f"ignore: expected patterns as text, not {ignore!r}")
    if not patterns:
        return lambda symbol, name: False
    whole, matches = set(patterns), re.compile("|".join(map(translate, patterns))).match

    @cache
    def is_ignored(symbol: str, name: str) -> bool:
        return any(text in whole or matches(text) for text in {symbol, name, _bare(name)})

    return is_ignored


def _bare(name: str) -> str:
    """A function's name without its result type, template arguments and parameters."""
    start = re.split(r"[<(\[]", name.replace("(anonymous namespace)::", ""), maxsplit=1)[0]
    return start.rpartition(" ")[2]
