"""Kernel symbols as their authors wrote them, by LLVM's demangler."""

import pycxxfilt

# The demangler recurses on the C stack. The longest symbols of ROCm's libraries have a few KB.
MAX_SYMBOL = 16 << 10


def demangle(symbol: str) -> str:
    """The C++ or Rust name behind a symbol. Any other text comes back as it is."""
    if len(symbol) > MAX_SYMBOL or not symbol.startswith(("_Z", "_R")):
        return symbol
    try:
        return pycxxfilt.demangle(symbol.removesuffix(".kd")) or symbol
    except ValueError:
        return symbol
