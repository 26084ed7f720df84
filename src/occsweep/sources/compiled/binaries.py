"""GPU code in any binary file, found by one search whatever the host's format."""

import re
from collections.abc import Generator, Iterator

from occsweep.sources import archives
from occsweep.sources.compiled import containers, elf
from occsweep.sources.compiled.choice import Choice
from occsweep.sources.compiled.record import Compiled, Foreign, Report
from occsweep.sources.window import Window

_STEP = 1 << 20
_LONGEST_MATCH = 1024
# Each pattern starts with fixed bytes, which are quick to find, and goes on far enough to tell the
# real thing from a program that only holds its magic number.
_STARTS = [
    ("code object", rb"\x7fELF\x02\x01\x01.{11}\xe0\0"),
    ("bundle", containers.PLAIN + rb"..\0{6}.{16}[^\0]\0{7}[a-z0-9]+-\w+-"),
    ("bundle", rb"CCOB.\0(?:\x01\0.{12,32}\x28\xb5\x2f\xfd|\0\0.{12,32}\x78[\x01\x5e\x9c\xda])"),
    # A section of an object that was bundled for -fgpu-rdc.
    ("bitcode", containers.PLAIN + rb"[a-z0-9]+-amdg[\w.:+-]{1,200}\0"),
    # An LLVM OffloadBinary, as in .llvm.offloading, whose first image is of the kind IMG_Bitcode.
    ("bitcode", rb"\x10\xff\x10\xad.\0\0\0.{24}\x02\0.{0,900}?\0amdg"),
]
_PATTERNS = [(kind, re.compile(pattern, re.DOTALL)) for kind, pattern in _STARTS]
_BITCODE_OR_SPIRV = (b"BC\xc0\xde", b"\x03\x02\x23\x07")
_NOT_COMPILED = "is not yet machine code, so has no register counts"
_SPLIT = (
    "its GPU code was split off into .kpack archives, which cannot be read;"
    " inspect a build from before the split"
)


def read_binary(window: Window, choice: Choice, report: Report) -> Iterator[Compiled]:
    """Raises `Foreign` if nothing in the file looks like GPU code."""
    head = window.at_most(0, 4096)
    if not head:
        raise Foreign("the file is empty")
    if head.startswith(b"KPAK\1\0\0\0"):
        raise ValueError(
            "a kpack archive, which cannot be read; inspect the code objects that went into it"
        )
    if not head.startswith(archives.AR):
        yield from _host(window, head, choice, report)
        return
    any_code = False
    for _, member in archives.ar_members(window):
        try:
            yield from _host(member, member.at_most(0, 4096), choice, report)
        except Foreign:
            continue
        except ValueError as error:
            report(error)
        any_code = True
    if not any_code:
        raise Foreign("an archive with no AMDGPU code")


def _host(window: Window, head: bytes, choice: Choice, report: Report) -> Iterator[Compiled]:
    parsed = elf.Elf(window) if elf.is_readable(head) else None
    if parsed and parsed.is_device:
        yield from parsed.kernels(choice)
        return
    # A split library may keep stray pages of its code. The second name is for a Windows DLL.
    if (parsed and parsed.named(".rocm_kpack_ref")) or (head[:2] == b"MZ" and b".kpackrf" in head):
        raise ValueError(_SPLIT)
    fatbins = parsed.named(".hip_fatbin") if parsed else []
    if any(section.type == elf.NOBITS for section in fatbins):
        raise ValueError(
            "its .hip_fatbin has no bytes: the GPU code was split off into .kpack archives,"
            " or the file holds only debug information"
        )
    kinds = yield from _search(window, head, choice, report)
    if kinds == {"bitcode"}:
        raise ValueError(f"its GPU code {_NOT_COMPILED}; inspect the linked program")
    if not kinds and any(section.size for section in fatbins):
        raise ValueError("corrupt: its .hip_fatbin section holds no offload bundle")
    if not kinds:
        raise Foreign(
            "holds no AMDGPU kernels"
            if parsed
            else "not a code object, a file that holds some, AMDGPU assembly or metadata,"
            " a build log in UTF-8, or a table that inspect saved"
        )


def _search(
    window: Window, head: bytes, choice: Choice, report: Report
) -> Generator[Compiled, None, set[str]]:
    """The kernels, and at the end the kinds of thing that were met. What is read is skipped."""
    kinds = set()
    done = start = 0
    while start < window.size:
        data = window.at_most(start, _STEP + _LONGEST_MATCH)
        hits = [(m.start(), kind) for kind, pattern in _PATTERNS for m in pattern.finditer(data)]
        if start == 0 and head.startswith((containers.PLAIN, containers.COMPRESSED)):
            hits.append((0, "bundle"))  # even with a corrupt header
        for offset, kind in sorted((start + at, kind) for at, kind in hits if at < _STEP):
            if offset < done:
                continue
            kinds.add(kind)
            rest = window.part(offset, window.size - offset, kind)
            if kind == "bundle":
                done = offset + (yield from _bundle(rest, choice, report))
            elif kind == "code object":
                parsed = elf.Elf(rest)
                done = offset + parsed.size
                try:
                    yield from parsed.kernels(choice)
                except ValueError as error:
                    report(ValueError(f"the code object at byte {offset:,}: {error}"))
        start = max(start + _STEP, done)
    return kinds


def _bundle(window: Window, choice: Choice, report: Report) -> Generator[Compiled, None, int]:
    """The kernels of the bundle at the start of `window`, and at the end its size."""
    with containers.bundle(window) as (entries, size):
        for name, content in entries:
            magic = content.at_most(0, 4)
            try:
                if "amdg" not in name and magic != elf.MAGIC:
                    continue
                if magic in _BITCODE_OR_SPIRV:
                    if choice.takes(name):
                        raise ValueError(f"it {_NOT_COMPILED}")
                elif (parsed := elf.Elf(content)).is_device:
                    yield from parsed.kernels(choice)
                elif "amdg" in name:
                    raise ValueError("not an AMDGPU code object")
            except ValueError as error:
                report(ValueError(f"{name}: {error}"))
    return size
