"""Every way to spell a target, or several."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, cast

from occsweep.errors import BadType
from occsweep.facts.modes import build
from occsweep.facts.records import Target
from occsweep.facts.releases import check_release, processors, read_rows

TargetLike = str | Target
Targets = TargetLike | Iterable[TargetLike]

_SUFFIX = r"-(?:w(\d{1,3})|(cu)|dvgpr(\d+)|(notrap))"
_MODE = re.compile(f"{_SUFFIX}$")
# [offload kind-]arch-vendor-os-[environment]-processor, as in AMDGPUUsage and bundle entry IDs.
_TRIPLE = re.compile(r"(?:[a-z0-9]+-)?amdg(?:cn|pu)[\w.]*-\w*-(\w*)-(?:(?!gfx)\w*-)?(.+)")
_FEATURES = re.compile(r"(?::(?:xnack|sramecc)[+-])+")
# What drivers and profilers add to a product's name: brands, board, memory, stepping and so on.
_DECORATION = re.compile(
    r"\b(?:amd|instinct|radeon|pro|ai|graphics|tm)\b"
    r"|\b(?:vf|mxgpu|oam|hf|pcie|lp|dual slot|a[01]|\d+ ?gb)\b"
    r"|\bw/ .*|\brx|[^a-z0-9]"
)


@cache
def spellings() -> dict[str, str]:
    """Processors, aliases and products, each with its processor."""
    known = {"gfx940": "gfx942", "gfx941": "gfx942"}
    for processor, row in processors().items():
        known |= dict.fromkeys([processor, *row["aliases"]], processor)
    return known | {row["product"]: row["processor"] for row in read_rows("products.csv")}


@cache
def _by_key() -> dict[str, str]:
    return {_key(spelling): processor for spelling, processor in spellings().items()}


def _key(spelling: str) -> str:
    lower = spelling.lower()
    return lower if lower.startswith("gfx") else _DECORATION.sub("", lower.replace("_", " "))


def _unknown(name: str, text: str) -> ValueError:
    import difflib  # slow to import, and only errors need it

    known = {_key(spelling): spelling for spelling in spellings()}
    near = [known[key] for key in difflib.get_close_matches(_key(text), known)]
    advice = f"did you mean {', '.join(near)}?" if near else "`occsweep targets` lists them"
    return ValueError(f"unknown target {name!r}; {advice}")


def _parse(name: str) -> tuple[str, dict[str, Any]]:
    """The processor that `name` spells, and the modes that it states."""
    text = _FEATURES.sub("", name.strip().lower())
    modes: dict[str, Any] = {}
    if triple := _TRIPLE.fullmatch(text):
        system, text = triple.groups()
        if system != "amdhsa":
            modes["trap_handler"] = False
    while suffix := _MODE.search(text):
        wave_size, cu_mode, block, _ = suffix.groups()
        value: int
        if wave_size or block:
            key = "wave_size" if wave_size else "dynamic_vgpr_block_size"
            value = int(wave_size or block)
        else:
            key, value = ("cu_mode", True) if cu_mode else ("trap_handler", False)
        if modes.setdefault(key, value) != value:
            raise ValueError(f"target {name!r} gives {key} twice")
        text = text[: suffix.start()]
    if _key(text) not in _by_key():
        raise _unknown(name, text)
    return _by_key()[_key(text)], modes


def compute_units(name: str) -> int | None:
    """The compute units of a product, for each device that the system sees; None if not known."""
    key = _key(re.sub(f"(?:{_SUFFIX})+$", "", name.strip().lower()))
    counts = {_key(row["product"]): row["compute_units"] for row in read_rows("products.csv")}
    return int(counts[key]) if counts.get(key) else None


def spells_a_processor(name: str) -> bool:
    try:
        _parse(name)
    except ValueError:
        return False
    return True


def target(
    name: TargetLike,
    *,
    wave_size: int | None = None,
    cu_mode: bool | None = None,
    dynamic_vgpr_block_size: int | None = None,
    trap_handler: bool | None = None,
    llvm: int | None = None,
) -> Target:
    """One target, with its hardware facts.

    Parameters
    ----------
    name
        A processor, a target ID, a product, or a `Target` to change.
    wave_size, cu_mode, dynamic_vgpr_block_size, trap_handler
        Its modes, where the name does not state them.
    llvm
        The release whose facts to give; by default the newest.

    Examples
    --------
    >>> chip = occsweep.target("RX 7900 XTX", wave_size=64)
    >>> chip.name, chip.vgpr_file
    ('gfx1100-w64', 768)
    """
    given = {
        "wave_size": wave_size,
        "cu_mode": cu_mode,
        "dynamic_vgpr_block_size": dynamic_vgpr_block_size,
        "trap_handler": trap_handler,
    }
    given = {key: value for key, value in given.items() if value is not None}
    if isinstance(name, Target):
        given |= {} if llvm is None else {"llvm": llvm}
        changes = [key for key, value in given.items() if getattr(name, key) != value]
        if not changes:
            return name
        if name.base:
            raise ValueError(
                f"the what-if target {name} has {changes[0]} = {getattr(name, changes[0])};"
                " derive another to change that"
            )
        processor, modes = _parse(name.name)
        return build(processor, check_release(given.pop("llvm", name.llvm)), **modes | given)
    if not isinstance(name, str):
        raise BadType(f"a target is a name or a Target, not {name!r}")
    processor, modes = _parse(name)
    for key, value in given.items():
        if modes.setdefault(key, value) != value:
            raise ValueError(f"target {name!r} contradicts {key}={value!r}")
    return build(processor, check_release(llvm), **modes)


def targets(names: Targets = "all", *, llvm: int | None = None) -> list[Target]:
    """Several targets, in order and each once.

    Parameters
    ----------
    names
        A name, a comma list, a glob like "gfx11*", a list of those, or "all": every processor
        of the release, in each wave size and in WGP and CU mode.
    llvm
        The release whose facts to give; by default the newest.

    Examples
    --------
    >>> [each.name for each in occsweep.targets("gfx1100*")]
    ['gfx1100', 'gfx1100-cu', 'gfx1100-w64', 'gfx1100-w64-cu']
    """
    return select(names, llvm)


def _every_target(llvm: int | None) -> list[Target]:
    llvm = check_release(llvm)
    return [
        build(processor, llvm, wave_size, cu_mode)
        for processor, row in processors().items()
        if row["first_llvm"] <= llvm
        for wave_size in row["wave_sizes"]
        for cu_mode in ((False, True) if row["has_wgp_mode"] else (False,))
    ]


def select(
    names: Targets, llvm: int | None = None, what_ifs: Iterable[Target] = ()
) -> list[Target]:
    """Targets from names, comma lists, globs and `all`, in order and each once.

    The names of `what_ifs` are known too.
    """
    extra = {each.name: each for each in what_ifs}
    chosen: dict[str, Target] = {}
    is_one = isinstance(names, str) or not isinstance(names, Iterable)
    for item in cast(Iterable[TargetLike], [names] if is_one else names):
        words = [w for w in item.split(",") if w.strip()] if isinstance(item, str) else [item]
        for word in words:
            for found in _expand(word, llvm, extra):
                if chosen.setdefault(found.name, found) != found:
                    raise ValueError(f"two different targets are both named {found.name}")
    if not chosen:
        raise ValueError("no target given")
    return list(chosen.values())


def _expand(word: TargetLike, llvm: int | None, extra: dict[str, Target]) -> list[Target]:
    if isinstance(word, str):
        pattern = word.strip().lower()
        if pattern in extra:
            return [extra[pattern]]
        if pattern == "all" or any(char in pattern for char in "*?["):
            every = [*_every_target(llvm), *extra.values()]
            found = [each for each in every if pattern == "all" or fnmatchcase(each.name, pattern)]
            if not found:
                raise ValueError(f"no target of LLVM {check_release(llvm)} matches {word!r}")
            return found
    return [target(word, llvm=llvm)]
