"""The names by which the header and the explorer find their targets."""

from collections.abc import Sequence

from occsweep.facts import Target
from occsweep.facts.names import spellings


def stem(target: Target) -> str:
    """A target's name without the suffixes for its modes. A what-if's name is all stem."""
    return target.name if target.base else target.processor


def stems_by_spelling(chosen: Sequence[Target]) -> dict[str, str]:
    """Each processor, alias, product and what-if that leads to some of `chosen`."""
    stems = {stem(each): stem(each) for each in chosen}
    return stems | {text: name for text, name in spellings().items() if name in stems}
