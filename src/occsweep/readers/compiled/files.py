"""From paths to kernels: walk folders, and tell each file's kind by its content."""

import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import IO

from occsweep.facts import Target
from occsweep.readers.compiled import assembly, containers, elf, remarks, triton_cache
from occsweep.readers.compiled.record import Foreign, Found
from occsweep.readers.compiled.window import Window

STDIN = "-"
MAX_LINE = 1 << 20
_BITCODE_OR_SPIRV = (b"BC\xc0\xde", b"\x03\x02\x23\x07")

Report = Callable[[Exception], object]


class NeedsTarget(ValueError):
    """A build log, which does not name its target."""


def walk(folder: str, report: Report) -> Iterator[str]:
    """Each regular file once, however many links lead to it, and one for each Triton kernel."""
    seen = set()
    for parent, folders, names in os.walk(folder, onerror=report):
        folders.sort()
        for path in sorted(
            (Path(parent, name) for name in names), key=lambda p: (p.is_symlink(), p)
        ):
            if path.is_file() and triton_cache.code_for(path) == path:
                status = path.stat()
                if (status.st_dev, status.st_ino) not in seen:
                    seen.add((status.st_dev, status.st_ino))
                    yield str(path)


@contextmanager
def _seekable(path: str | bytes) -> Iterator[IO[bytes]]:
    if isinstance(path, bytes):
        yield BytesIO(path)
        return
    with open(sys.stdin.fileno() if path == STDIN else path, "rb", closefd=path != STDIN) as file:
        if file.seekable():
            yield file
        else:
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(file, copy)
                yield copy


def read_file(path: str | bytes, target: Target | None, report: Report) -> Iterator[Found]:
    """Problems that spoil only a part of the file go to `report`; others are raised."""
    with _seekable(path) as file:
        window = Window(file)
        head = window.at_most(0, 4096)
        is_text = head.count(0) * 100 < len(head)  # a noisy log may hold a stray NUL
        if head.startswith((containers.PLAIN, containers.COMPRESSED)):
            yield from _bundles(window, report)
        elif head.startswith(elf.MAGIC):
            yield from _elf(window, report)
        elif head.startswith(containers.ARCHIVE):
            yield from _archive(window, report)
        elif is_text and window.find(assembly.MARKER) is not None:
            yield from assembly.read_assembly(_lines(file), target)
        elif is_text and window.find(remarks.MARKER) is not None:
            if target is None:
                raise NeedsTarget("a build log does not name its target; give `target=`")
            yield from remarks.read_remarks(_lines(file), target, report)
        else:
            raise Foreign(
                "not a code object, offload bundle, AMDGPU assembly or log of resource remarks"
                if head
                else "the file is empty"
            )


def _lines(file: IO[bytes]) -> Iterator[str]:
    file.seek(0)
    text = TextIOWrapper(file, encoding="utf-8-sig", errors="replace")
    return iter(lambda: text.readline(MAX_LINE), "")


def _elf(window: Window, report: Report) -> Iterator[Found]:
    parsed = elf.Elf(window)
    if parsed.is_device:
        yield from parsed.kernels()
        return
    sections = parsed.contents(".hip_fatbin")
    if not sections:
        raise Foreign("an ELF file with no AMDGPU code: it has no .hip_fatbin section")
    for section in sections:
        yield from _bundles(section, report)


def _archive(window: Window, report: Report) -> Iterator[Found]:
    for member in containers.archive_members(window):
        if member.at_most(0, len(elf.MAGIC)) == elf.MAGIC:
            try:
                yield from _elf(member, report)
            except Foreign:
                continue


def _bundles(window: Window, report: Report) -> Iterator[Found]:
    for name, content in containers.bundle_entries(window):
        magic = content.at_most(0, 4)
        try:
            if magic in _BITCODE_OR_SPIRV:
                warnings.warn(f"skipped {name}, which is not yet machine code", stacklevel=1)
            elif "amdg" in name or magic == elf.MAGIC:
                parsed = elf.Elf(content)
                if parsed.is_device:
                    yield from parsed.kernels()
                elif "amdg" in name:
                    raise ValueError("not an AMDGPU code object")
        except ValueError as error:
            report(ValueError(f"{name}: {error}"))
