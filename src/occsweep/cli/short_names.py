"""Kernels' names cut to fit a terminal, keeping what tells them apart."""

import re
from collections import Counter
from collections.abc import Sequence

from occsweep.sources.symbols import without_parameters

_NAMESPACE = re.compile(r"(?:\(anonymous namespace\)|\b\w+)::")


def short_names(names: Sequence[str | None], width: int) -> list[str | None]:
    """Different names that come out alike get #2, #3 and so on."""
    short: dict[str | None, str | None] = {None: None}
    taken: Counter[str] = Counter()
    for name in dict.fromkeys(filter(None, names)):
        text = _shortened(name, width)
        taken[text] += 1
        short[name] = text if taken[text] == 1 else f"{text} #{taken[text]}"
    return [short[name] for name in names]


def _shortened(name: str, width: int) -> str:
    text = without_parameters(name.removeprefix("void "))
    if len(text) > width:
        text = _NAMESPACE.sub("", text)
    return text if len(text) <= width else text[: width - 3] + "..."
