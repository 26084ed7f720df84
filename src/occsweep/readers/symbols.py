"""Kernel symbols as their authors wrote them, by LLVM's demangler."""

import pyarrow as pa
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


def demangled(symbols: pa.ChunkedArray) -> pa.ChunkedArray:
    """`demangle` for a column of text, called once for each distinct symbol of a chunk."""
    chunks = []
    for chunk in symbols.chunks:
        encoded = chunk.cast(pa.string()).dictionary_encode()
        names = pa.array(map(demangle, encoded.dictionary.to_pylist()), pa.string())
        chunks.append(names.take(encoded.indices))
    return pa.chunked_array(chunks, pa.string())
