"""From one file to its kernels. Its content tells its kind."""

import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BytesIO, TextIOWrapper
from typing import IO

from occsweep.facts import Target
from occsweep.sources.compiled import assembly, binaries, kernel_info
from occsweep.sources.compiled import logs as remarks
from occsweep.sources.compiled.choice import Choice, processor_in
from occsweep.sources.compiled.record import Foreign, Found, Report
from occsweep.sources.window import Window

STDIN = "-"
MAX_LINE = 1 << 20
_UTF16_LOG = re.compile(b"|".join(t.encode("utf-16-le") for t in ("Function Name: ", "NumVgprs: ")))


@contextmanager
def opened(path: str | bytes) -> Iterator[IO[bytes]]:
    """A path, stdin or a file's content, as a file that can seek."""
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


def read_file(
    file: IO[bytes], gpu: Target | None, features: str | None, report: Report
) -> Iterable[Found]:
    """The kernels for `gpu`, or all if the file leaves no choice of processor.

    Problems that spoil only a part of the file go to `report`; others are raised.
    """
    choice = Choice(gpu, features)
    if gpu is None:
        return _kernels(file, choice, report)
    found = choice.closest(_kernels(file, choice, report))
    if choice.taken or not choice.others:
        return found
    if len(set(map(processor_in, choice.others))) == 1:
        return _kernels(file, Choice(gpu, takes_all=True), report)
    wanted = ":".join(filter(None, [gpu.processor, features]))
    raise ValueError(f"has no code for {wanted}, only for {', '.join(sorted(choice.others))}")


def _kernels(file: IO[bytes], choice: Choice, report: Report) -> Iterator[Found]:
    window = Window(file)
    head = window.at_most(0, 4096)
    if not head:
        raise Foreign("the file is empty")
    if head.startswith(b"\xff\xfe") and window.find(_UTF16_LOG) is not None:
        raise ValueError("a log in UTF-16; save it as UTF-8")
    is_text = head.count(0) * 100 < len(head)  # a noisy log may hold a stray NUL
    if is_text and window.find(assembly.MARKER) is not None:
        yield from assembly.read_assembly(_lines(file), choice)
        return
    has_remarks = is_text and window.find(remarks.MARKER) is not None
    has_blocks = is_text and window.find(kernel_info.MARKER) is not None
    if not has_remarks and not has_blocks:
        yield from binaries.read_binary(window, choice, report)
        return
    if choice.gpu is None:
        raise ValueError("a build log does not name its target; give `target=`")
    if has_remarks:
        yield from remarks.read_remarks(_lines(file), choice.gpu, report)
    if has_blocks:
        yield from kernel_info.read_kernel_info(_lines(file), choice.gpu)


def _lines(file: IO[bytes]) -> Iterator[str]:
    file.seek(0)
    text = TextIOWrapper(file, encoding="utf-8-sig", errors="replace")
    try:
        yield from iter(lambda: text.readline(MAX_LINE), "")
    finally:
        if not file.closed:
            text.detach()  # or it would close the file, which may be read again
