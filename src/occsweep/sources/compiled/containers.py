"""Offload bundles (ClangOffloadBundler), plain or compressed."""

import hashlib
import re
import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from occsweep.sources.window import Window

PLAIN = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED = b"CCOB"

MAX_DECOMPRESSED = 4 << 30
MAX_ENTRIES = 4096
_MAX_ID = 4096
_IN_MEMORY = 64 << 20  # a larger bundle is decompressed into a temporary file

# After the magic, version and method: the total size (from version 2), the plain size, the hash.
_HEADERS = {1: struct.Struct("<8xI8s"), 2: struct.Struct("<8xII8s"), 3: struct.Struct("<8xQQ8s")}
_CODECS = {0: "gzip", 1: "zstd"}  # Arrow's gzip codec also reads zlib streams
_BUNDLE_START = re.compile(rb"CCOB[\1-\3]\0[\0\1]\0|(?<=\0\0)" + PLAIN)

Entry = tuple[str, Window]


@contextmanager
def bundle(window: Window) -> Iterator[tuple[list[Entry], int]]:
    """The ID and content of each entry of the bundle at the start of `window`, and its size."""
    if window.at_most(0, len(COMPRESSED)) == COMPRESSED:
        with _decompressed(window) as (plain, size):
            yield _plain(plain)[0], size
    else:
        yield _plain(window)


def _plain(window: Window) -> tuple[list[Entry], int]:
    (count,) = struct.unpack("<24xQ", window.exactly(0, 32, "the bundle's header"))
    if count > MAX_ENTRIES:
        raise ValueError(
            f"corrupt: the bundle claims {count:,} entries (the limit is {MAX_ENTRIES})"
        )
    entries, cursor, end = [], 32, 0
    for _ in range(count):
        offset, size, length = struct.unpack("<3Q", window.exactly(cursor, 24, "a bundle entry"))
        if length > _MAX_ID:
            raise ValueError(f"corrupt: a bundle entry's ID claims {length:,} bytes")
        name = window.exactly(cursor + 24, length, "a bundle entry's ID").decode(errors="replace")
        entries.append((name, window.part(offset, size, f"the entry {name}")))
        cursor, end = cursor + 24 + length, max(end, offset + size)
    if sum(content.size for _, content in entries) > end:
        raise ValueError("corrupt: the bundle's entries overlap")
    return entries, max(cursor, end)


@contextmanager
def _decompressed(window: Window) -> Iterator[tuple[Window, int]]:
    """The plain form of the compressed bundle at the start of `window`, and the latter's size."""
    version, method = struct.unpack("<4xHH", window.exactly(0, 8, "the compressed header"))
    if version not in _HEADERS or method not in _CODECS:
        raise ValueError(f"unknown compressed bundle: version {version}, method {method}")
    header = _HEADERS[version]
    *totals, size, digest = header.unpack(window.exactly(0, header.size, "the compressed header"))
    if size > MAX_DECOMPRESSED:
        raise ValueError(
            f"the bundle claims to decompress to {size:,} bytes,"
            f" over the limit of {MAX_DECOMPRESSED >> 30} GiB"
        )
    # Version 1 does not state its length, and runs to the next bundle.
    total = totals[0] if totals else window.find(_BUNDLE_START, header.size) or window.size
    packed = window.part(header.size, total - header.size, "the compressed bundle")
    checksum = hashlib.md5(usedforsecurity=False)
    with tempfile.SpooledTemporaryFile(_IN_MEMORY) as plain:
        for piece in _pieces(packed, _CODECS[method], size):
            checksum.update(piece)
            plain.write(piece)
        if checksum.digest()[:8] != digest:
            raise ValueError("corrupt: the decompressed bundle does not match its hash")
        yield Window(plain), total


def _pieces(packed: Window, codec: str, size: int) -> Iterator[bytes]:
    stream = pa.CompressedInputStream(pa.PythonFile(packed, "r"), codec)
    done = 0
    while done < size:
        try:
            piece = stream.read(min(size - done, 1 << 20))
        except (OSError, pa.ArrowException) as error:
            raise ValueError(f"cut off or corrupt compressed bundle: {error}") from None
        if not piece:
            raise ValueError(f"corrupt: the bundle decompresses to {done:,} bytes, not {size:,}")
        if not done and not piece.startswith(PLAIN):
            raise ValueError("corrupt: the compressed data is not an offload bundle")
        done += len(piece)
        yield piece
