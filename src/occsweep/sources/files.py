"""A path, folder, pipe, bytes or table, opened and unpacked. Its content tells its kind."""

import os
import re
import shutil
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, Literal, NamedTuple, Protocol, get_args

import pyarrow as pa

from occsweep.errors import BadType
from occsweep.rows.files import PathLike
from occsweep.sources import archives
from occsweep.sources.compiled import assembly, logs
from occsweep.sources.tables.header import is_header
from occsweep.sources.window import Window
from occsweep.text import describe, printable


class _ArrowStream(Protocol):
    """Arrow, pandas and Polars tables all have this."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Source = PathLike | bytes | _ArrowStream
TableKind = Literal["text", "parquet", "sqlite", "profile_json", "json_rows", "json", "memory"]
Kind = Literal["folder", "binary", "assembly", "metadata", "log", TableKind]
TABLE_KINDS = get_args(TableKind)
STDIN = "-"

_COMPRESSED_SUFFIX = re.compile(r"\.(?:gz|zst|xz|bz2)$")
_PROFILE_JSON = re.compile(rb'\s*\{\s*"rocprofiler-sdk-tool"')
_JSON_ROWS = re.compile(rb'(?:\xef\xbb\xbf)?\s*\[\s*(?:\{\s*"|\]\s*$)')
_JSON = re.compile(rb'\s*\{\s*"')


class File(NamedTuple):
    name: str  # as it is shown: a member of an archive is ARCHIVE/MEMBER
    kind: Kind
    content: Any  # the path of the unpacked file or folder, bytes, or an Arrow table
    window: Window
    path: str | None  # where it lies among its neighbours, if it has any
    depth: int = 0  # how many times it was unpacked
    room: archives.Room | None = None

    def name_of(self, path: str) -> str:
        """The name of a file in this folder."""
        return self.name + shown(path[len(self.content) :]) if self.depth else shown(path)


def shown(source: Source) -> str:
    if not isinstance(source, str | os.PathLike):
        return "<bytes>" if isinstance(source, bytes) else "<table>"
    # A name need not be UTF-8, but an Arrow string must be.
    return "<stdin>" if source == STDIN else os.fsencode(source).decode(errors="replace")


def plain_name(name: str) -> str:
    """A file's name without the suffix of its compression."""
    return _COMPRESSED_SUFFIX.sub("", name)


def is_one_source(source: object) -> bool:
    is_table = hasattr(source, "__arrow_c_stream__") or hasattr(source, "iloc")
    return is_table or isinstance(source, str | bytes | os.PathLike)


def with_path(name: str, error: Exception) -> Exception:
    """The error with the file's name before it."""
    is_named = isinstance(error, OSError) and error.filename
    starts = tuple(printable(name).rstrip(os.sep) + end for end in (": ", os.sep))
    if is_named or name == "<table>" or str(error).startswith(starts):
        return error
    return ValueError(printable(f"{name}: {describe(error)}"))


@contextmanager
def errors_with_path(name: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, BadType, OSError, pa.ArrowException) as error:
        raise with_path(name, error) from None


@contextmanager
def opened(source: Source, folder: File | None = None) -> Iterator[File]:
    """A file of the caller's or of `folder`. What is unpacked lasts until the block ends."""
    if not is_one_source(source):
        raise BadType(f"expected a path, bytes, or a table in memory, not {type(source).__name__}")
    name, depth, room = shown(source), 0, None
    if not isinstance(source, str | bytes | os.PathLike):
        yield File(name, "memory", pa.table(source), Window(BytesIO()), None)
        return
    content = source if isinstance(source, bytes) else os.fspath(source)
    path = content if isinstance(content, str) and source != STDIN else None
    if folder and path:
        name, depth, room = folder.name_of(path), folder.depth, folder.room
    with ExitStack() as stack:

        def scratch() -> str:
            return stack.enter_context(TemporaryDirectory(prefix="occsweep-"))

        while not (isinstance(content, str) and source != STDIN and os.path.isdir(content)):
            file: IO[bytes]
            if isinstance(content, bytes):
                file = BytesIO(content)
            elif (
                source == STDIN or not (file := stack.enter_context(open(content, "rb"))).seekable()
            ):
                with open(content := os.path.join(scratch(), "piped"), "wb") as copy:
                    shutil.copyfileobj(sys.stdin.buffer if source == STDIN else file, copy)
                source, path = content, None
                continue
            window = Window(file)
            head = window.at_most(0, 4096)
            if not (packing := archives.packing_of(head)):
                yield File(name, _kind(name, window, head), content, window, path, depth, room)
                return
            if (depth := depth + 1) > archives.MAX_DEPTH:
                raise ValueError(f"archives are nested more than {archives.MAX_DEPTH} deep")
            room, content = room or archives.Room.of(window.size), scratch()
            members = archives.unpack(packing, file, content, room)
            if packing in archives.CODECS:
                content = members[0]
            elif len(members) == 1:
                name += shown(members[0][len(content) :])
                content = path = members[0]
        yield File(name, "folder", content, Window(BytesIO()), content, depth, room)


def _kind(name: str, window: Window, head: bytes) -> Kind:
    plain = plain_name(name.lower())
    if head.startswith(b"PAR1"):
        return "parquet"
    if head.startswith(b"SQLite format 3\0"):
        if plain.endswith((".kdb", ".ukdb")) or b"kern_db" in head:
            raise ValueError(
                "this is MIOpen's kernel database, whose code cannot be read;"
                " inspect the code objects that went into it"
            )
        return "sqlite"
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        if window.has(logs.IN_UTF16):
            raise ValueError("a log in UTF-16; save it as UTF-8")
        return "text"
    if head.count(0) * 100 >= len(head):  # a noisy log may hold a stray NUL
        return "binary"
    if _PROFILE_JSON.match(head):
        return "profile_json"
    if _JSON_ROWS.match(head):
        return "json_rows"
    # A table's cells may quote a compiler.
    if not plain.endswith((".csv", ".tsv")) and not is_header(head.splitlines()[0]):
        if window.has(assembly.MARKER):
            return "assembly"
        if window.has(assembly.METADATA):
            return "metadata"
        if any(map(window.has, logs.MARKERS)):
            return "assembly" if window.has(assembly.MACROS) else "log"
    return "json" if _JSON.match(head) else "text"


class Seen:
    """Files and folders by identity, however many links lead to each."""

    def __init__(self) -> None:
        self._identities: set[tuple[int, int]] = set()

    def is_new(self, path: str) -> bool:
        status = os.stat(path)
        before = len(self._identities)
        self._identities.add((status.st_dev, status.st_ino))
        return len(self._identities) > before


def walk(folder: str, report: Callable[[Exception], object]) -> Iterator[str]:
    """Each regular file, in order. Links come last, so that a file is met by its own name first."""
    seen, root = Seen(), Path(folder).resolve()
    ahead, links = [folder], deque[str]()
    while ahead or links:
        path = ahead.pop() if ahead else links.popleft()
        try:
            if os.path.isfile(path):
                yield path
            elif os.path.islink(path) and not os.path.exists(path):
                raise FileNotFoundError(2, f"a link to {os.readlink(path)}, which is missing", path)
            elif os.path.islink(path) and Path(path).resolve() in root.parents:
                continue  # it leads out of the folder, and round to it again
            elif seen.is_new(path) and os.path.isdir(path):
                entries = sorted(os.scandir(path), key=lambda each: (each.is_dir(), each.name))
                paths = [(each.path.removeprefix(f".{os.sep}"), each) for each in entries]
                links += [inside for inside, each in paths if each.is_symlink()]
                ahead += [inside for inside, each in reversed(paths) if not each.is_symlink()]
        except OSError as error:
            report(error)
