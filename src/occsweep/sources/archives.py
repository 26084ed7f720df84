"""Compressed files and archives, unpacked into a temporary folder within limits."""

import lzma
import os
import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import IO, Any

import pyarrow as pa

from occsweep.sources.window import Window

MAX_DEPTH = 8
# All that one file unpacks to, at every depth together. Deflate cannot exceed 1,032 times.
BASE_BYTES, MAX_RATIO, MAX_BYTES = 1 << 30, 2000, 64 << 30
AR, THIN_AR = b"!<arch>\n", b"!<thin>\n"

CODECS = ("gzip", "zstd", "xz", "bz2")
_MAGIC = {
    "gzip": rb"\x1f\x8b\x08",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # the second starts a skippable frame
    "xz": rb"\xfd7zXZ\0",
    "bz2": rb"BZh[1-9]1AY&SY",
    "zip": rb"PK\x03\x04(?!.{26}module\.fb)",  # IREE's .vmfb only looks like one
    "tar": rb".{257}ustar[\0 ]",
    "deb": AR + b"debian-binary",
    "sevenzip": rb"7z\xbc\xaf\x27\x1c",
    "rar": rb"Rar!\x1a\x07",
    "rpm": rb"\xed\xab\xee\xdb",
    "lz4": rb"\x04\x22\x4d\x18",
}
_PACKING = re.compile(b"|".join(b"(?P<%s>%s)" % (k.encode(), v) for k, v in _MAGIC.items()), re.S)
_NOT_IN_NAMES = re.compile(r'[<>:"|?*\0-\x1f]')
# What the libraries raise for damage, for a password, and for a method that they lack.
_DAMAGE = (
    *(OSError, EOFError, RuntimeError, struct.error, pa.ArrowException),
    *(lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error),
)


@dataclass
class Room:
    """The bytes that one file may unpack to."""

    limit: int
    used: int = 0

    @classmethod
    def of(cls, size: int) -> "Room":
        return cls(min(BASE_BYTES + MAX_RATIO * size, MAX_BYTES))


def packing_of(head: bytes) -> str | None:
    match = _PACKING.match(head)
    return match.lastgroup if match else None


def unpack(packing: str, file: IO[bytes], folder: str, room: Room) -> list[str]:
    """Write each regular file below `folder`, and give their paths."""
    paths = []
    try:
        for name, stream in _members(packing, file):
            paths.append(_new_path(folder, name))
            with open(paths[-1], "xb") as copy:
                while piece := stream.read(1 << 20):
                    room.used += len(piece)
                    if room.used > room.limit:
                        raise ValueError(
                            f"it unpacks to over the limit of {room.limit:,} bytes;"
                            " unpack it yourself if it is sound"
                        )
                    copy.write(piece)
    except _DAMAGE as error:
        raise ValueError(f"cannot unpack this {packing} file: {error}") from None
    return paths


def _new_path(folder: str, name: str) -> str:
    """Inside `folder` whatever the name is, and apart from an earlier member of that name."""
    parts = (_NOT_IN_NAMES.sub("_", part)[-200:] for part in re.split(r"[/\\]", name))
    path = os.path.join(folder, *([part for part in parts if part.strip(". ")] or ["_"]))
    os.makedirs(os.path.dirname(path), exist_ok=True)
    names = (f"{path}~{number}" if number else path for number in count())
    return next(each for each in names if not os.path.exists(each))


def _members(packing: str, file: IO[bytes]) -> Iterator[tuple[str, Any]]:
    """Links are left out, since what they lead to is in the archive or not part of it."""
    file.seek(0)
    if packing == "xz":
        with lzma.open(file) as stream:
            yield "content", stream
    elif packing in CODECS:
        yield "content", pa.CompressedInputStream(pa.PythonFile(Window(file), "r"), packing)
    elif packing == "zip":
        with zipfile.ZipFile(file) as zipped:
            for info in (each for each in zipped.infolist() if not each.is_dir()):
                with zipped.open(info) as member:
                    yield info.filename, member
    elif packing == "tar":
        with tarfile.open(fileobj=file, mode="r:") as tar:
            yield from ((each.name, tar.extractfile(each)) for each in tar if each.isfile())
            if Window(file).at_most(tar.offset, 512) != bytes(512):  # where tarfile just stops
                raise EOFError("it is cut off or corrupt")
    elif packing == "deb":
        yield from ((os.fsdecode(name), part) for name, part in ar_members(Window(file)))
    else:
        raise ValueError(f"{packing.replace('seven', '7-')} files cannot be read; unpack it first")


def ar_members(window: Window, thin: bool = False) -> Iterator[tuple[bytes, Window]]:
    """The name field and content of each member of a System V `ar` archive."""
    offset = len(AR)
    while offset < window.size:
        name, size, end = struct.unpack("16s32x10s2s", window.exactly(offset, 60, "an ar header"))
        if end != b"`\n" or not size.strip().isdigit():
            raise ValueError(f"corrupt archive header at byte {offset:,}")
        # A thin archive holds only its tables of symbols and of names.
        stored = int(size) if not thin or name.strip() in (b"/", b"//", b"/SYM64/") else 0
        yield name.strip(), window.part(offset + 60, stored, "an archive member")
        offset += 60 + stored + stored % 2


def thin_members(window: Window, path: str) -> list[str]:
    """The paths of the files that make up a thin archive."""
    folder = os.path.dirname(os.path.realpath(path) if os.path.islink(path) else path)
    names, paths = b"", []
    for name, content in ar_members(window, thin=True):
        if name == b"//":
            names = content.read()
        elif name not in (b"/", b"/SYM64/"):
            if long_name := re.match(rb"/(\d+)", name):
                name = names[int(long_name[1]) : names.find(b"\n", int(long_name[1]))]
            paths.append(os.path.join(folder, os.fsdecode(name.removesuffix(b"/"))))
    return paths
