"""What a part says of itself: which sweep it is from, and a checksum of all its bytes."""

import json
import zlib
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import FileSystem

METADATA_KEY = "occsweep"
# Parquet has checksums for pages, but none for their headers or the footer. This is the CRC-32 of
# the whole file, taken while its own eight digits are zeros.
CHECKSUM_KEY = "occsweep_crc32"
_ZEROS = "00000000"
_BEFORE_DIGITS = CHECKSUM_KEY.encode() + b"\x18\x08"  # in Thrift: the next field, a string of 8
# Each checksum and write lets go of the GIL, and waits for other threads to give it back.
_BYTES_AT_ONCE = 1 << 18


def metadata(stamp: str) -> dict[str, str]:
    return {METADATA_KEY: stamp, CHECKSUM_KEY: _ZEROS}


class SealedFile:
    """A file being written, whose tail holds `metadata` and gets the checksum filled in."""

    def __init__(self, sink: pa.NativeFile) -> None:
        self._sink, self._crc, self._pending = sink, 0, bytearray()

    def write(self, data: bytes) -> None:
        self._pending += data
        if len(self._pending) >= _BYTES_AT_ONCE:
            self._flush()

    def _flush(self) -> None:
        self._crc = zlib.crc32(self._pending, self._crc)
        self._sink.write(self._pending)
        self._pending = bytearray()

    def finish(self, tail: bytes) -> None:
        self._flush()
        digits = tail.rindex(_BEFORE_DIGITS) + len(_BEFORE_DIGITS)
        checksum = b"%08x" % zlib.crc32(tail, self._crc)
        self._sink.write(tail[:digits] + checksum + tail[digits + len(checksum) :])


def _is_intact(file: bytes, digits: int) -> bool:
    view, end = memoryview(file), digits + len(_ZEROS)
    crc = zlib.crc32(view[end:], zlib.crc32(_ZEROS.encode(), zlib.crc32(view[:digits])))
    return file[digits:end] == b"%08x" % crc


class Stored(NamedTuple):
    """A file with a part's name."""

    path: str
    size: int
    rows: int = 0
    stamp: dict[str, Any] | None = None  # None if it is damaged or someone else's
    is_foreign: bool = False  # it is sound Parquet, and no sweep wrote it


def examine(storage: FileSystem, path: str) -> Stored:
    with storage.open_input_stream(path, compression=None) as stream:
        file = stream.read()
    damaged = Stored(path, len(file))
    seal = file.rfind(_BEFORE_DIGITS)
    if seal >= 0 and not _is_intact(file, seal + len(_BEFORE_DIGITS)):
        return damaged
    try:
        footer = pq.read_metadata(pa.BufferReader(file))
    except (pa.ArrowException, OSError):
        return damaged
    try:
        stamp = json.loads((footer.metadata or {})[METADATA_KEY.encode()])
        is_ours = isinstance(stamp["sweep"], str) and isinstance(stamp["parts"], int)
    except (KeyError, TypeError, ValueError):
        is_ours = False
    if not is_ours:
        # One damaged byte can hide both of our keys from a reader, but not remove the text.
        return damaged if b'"occsweep_version"' in file else damaged._replace(is_foreign=True)
    if seal < 0 and "content" in stamp:  # only parts from before there was a checksum lack this
        return damaged
    return Stored(path, len(file), footer.num_rows, stamp)
