"""Kernel symbols as their authors wrote them, by LLVM's demangler."""

import re
from contextlib import suppress

import pycxxfilt

# The demangler recurses on the C stack. The longest symbols of ROCm's libraries have a few KB.
MAX_SYMBOL = 16 << 10
MAX_NAME = 1 << 20  # the longest in JAX's ROCm plugin has 216 KB
# The demangler has no limit of its own, so it is only given what cannot grow much beyond this.
_MAX_GROWTH = 16 << 20
_SUBSTITUTION = re.compile(r"S([0-9A-Z]{0,3})_")
_PARAMETER = re.compile(r"T\d*_")
_ENCODING = re.compile(r"Z(?=[NLZS\d])")
_RUST_REFERENCE = re.compile(r"B[0-9A-Za-z]{0,3}_")


def demangle(symbol: str) -> str:
    """The C++ or Rust name behind a symbol. Any other text comes back as it is."""
    if len(symbol) <= MAX_SYMBOL and symbol.startswith(("_Z", "_R")):
        with suppress(ValueError):
            if _is_bounded(mangled := symbol.removesuffix(".kd")):
                return _demangled(mangled)
    return symbol


def without_parameters(name: str) -> str:
    """A demangled name, without the list in brackets that ends it."""
    if name.endswith(")"):
        depth = 0
        for index in reversed(range(1, len(name))):
            depth += {")": 1, "(": -1}.get(name[index], 0)
            if depth == 0:
                return name[:index].rstrip()
    return name


def _demangled(symbol: str) -> str:
    name = pycxxfilt.demangle(symbol)
    if not name or len(name) > MAX_NAME:
        raise ValueError(symbol)
    return name


def _is_bounded(symbol: str) -> bool:
    """Whether it is safe to demangle. Each reference to an earlier part can double the name."""
    if symbol.startswith("_R"):
        return len(symbol) << len(_RUST_REFERENCE.findall(symbol)) <= 16 * _MAX_GROWTH
    if len(symbol) << symbol.count("_") <= _MAX_GROWTH:
        return True
    # A template's parameters repeat its arguments, once more for each function that it lies in.
    levels = len(_ENCODING.findall(symbol)) or 1
    repeats = (len(_PARAMETER.findall(symbol)) // levels + 1) ** levels
    if len(symbol) * repeats > 16 * _MAX_GROWTH:
        return False
    # A substitution is no longer than all that comes before its first use. When the sum of those
    # grows large, measure the real one, with every later substitution pointing at a short part.
    size, longest = len(symbol), dict[str, int]()
    for match in _SUBSTITUTION.finditer(symbol):
        if size + longest.get(match[1], size) > _MAX_GROWTH:
            rest = _SUBSTITUTION.sub(lambda m: f"S{'0' * len(m[1])}_", symbol[match.start() :])
            size = len(_demangled(symbol[: match.start()] + rest))
            longest = {key: min(each, size) for key, each in longest.items()}
        size += longest.setdefault(match[1], size)
    return True
