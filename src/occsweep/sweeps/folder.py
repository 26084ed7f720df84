"""A sweep's folder: whose it is, what it already holds, and whether it is finished."""

import json
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import FileInfo, FileSelector, FileSystem, FileType, LocalFileSystem

METADATA_KEY = "occsweep"
# Both are empty, since Polars refuses a folder with any other file that is not Parquet.
INCOMPLETE, SUCCESS = "_INCOMPLETE", "_SUCCESS"

_TARGET = re.compile(r"target=[a-z0-9_-]+")
_PART = re.compile(r"part-\d+\.parquet")
_DRAFT = re.compile(r"\.part-\d+\.[0-9a-f]{16}\.tmp")


def draft_of(path: str) -> str:
    """A name of its own for each attempt at a part, which no reader's pattern matches."""
    folder, name = path.rsplit("/", 1)
    return f"{folder}/.{name.removesuffix('.parquet')}.{secrets.token_hex(8)}.tmp"


class Stored(NamedTuple):
    sweep: str
    rows: int
    size: int


@dataclass
class Contents:
    markers: set[str] = field(default_factory=set)
    folders: set[str] = field(default_factory=set)
    parts: dict[str, Stored] = field(default_factory=dict)
    debris: list[str] = field(default_factory=list)  # drafts, and parts that were cut short


class Folder:
    def __init__(self, out: str | os.PathLike[str]) -> None:
        name = os.fspath(out)
        if not name:
            raise ValueError("the output folder's name is empty")
        self.storage: FileSystem
        if "://" in name:
            self.storage, root = FileSystem.from_uri(name)
            # Never the URI itself, which may hold a secret key.
            self.name = f"{name.split('://')[0]}://{root}"
        else:
            self.storage, root, self.name = LocalFileSystem(), os.path.abspath(name), name
        self.root: str = root.rstrip("/") or "/"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder and, if it is local, keep other runs out of it."""
        kind = self.storage.get_file_info(self.root).type
        if kind == FileType.File:
            raise NotADirectoryError(f"{self.name} is a file; a sweep needs a folder")
        if kind == FileType.NotFound:
            self.storage.create_dir(self.root)
        if not isinstance(self.storage, LocalFileSystem):
            yield
            return
        import fcntl  # POSIX only

        # The system drops this lock when the process dies, so it is never stale.
        handle = os.open(self.root, os.O_RDONLY)
        try:
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise BlockingIOError(f"another sweep is now writing to {self.name}") from None
            yield
        finally:
            os.close(handle)

    def survey(self) -> Contents:
        """What the folder holds. Raises if any of it is not from a sweep."""
        found = Contents()
        for entry in self._list(self.root):
            if entry.base_name in (INCOMPLETE, SUCCESS) and entry.size == 0:
                found.markers.add(entry.base_name)
            elif entry.type == FileType.Directory and _TARGET.fullmatch(entry.base_name):
                found.folders.add(entry.base_name)
            else:
                raise self._foreign(entry.base_name)
        for folder in sorted(found.folders):
            for entry in self._list(f"{self.root}/{folder}"):
                self._identify(entry, f"{folder}/{entry.base_name}", found)
        return found

    def _identify(self, entry: FileInfo, path: str, found: Contents) -> None:
        if entry.is_file and _DRAFT.fullmatch(entry.base_name):
            found.debris.append(path)
            return
        if not (entry.is_file and _PART.fullmatch(entry.base_name)):
            raise self._foreign(path)
        try:
            footer = pq.read_metadata(entry.path, filesystem=self.storage)
        except pa.ArrowInvalid:  # no footer, as after a power cut
            if not found.markers:
                raise self._foreign(path) from None
            found.debris.append(path)
            return
        try:
            sweep = json.loads((footer.metadata or {})[METADATA_KEY.encode()])["sweep"]
        except (KeyError, TypeError, ValueError):
            raise self._foreign(path) from None
        found.parts[path] = Stored(sweep, footer.num_rows, entry.size)

    def claim(self, identity: str, paths: set[str], overwrite: bool) -> set[str]:
        """Make the folder ready for the sweep `identity`. Returns those of `paths` it lacks."""
        found = self.survey()
        ours = {path for path, part in found.parts.items() if part.sweep == identity}
        if ours - paths:
            raise self._foreign(min(ours - paths))
        if len(ours) < len(found.parts) and not overwrite:
            raise FileExistsError(
                f"{self.name} holds a different sweep; choose another folder,"
                " or replace it with `overwrite=True`"
            )
        if overwrite and SUCCESS in found.markers:
            ours = set()
        if ours == paths and not found.debris and found.markers == {SUCCESS}:
            return set()

        self.storage.open_output_stream(f"{self.root}/{INCOMPLETE}").close()
        for path in [*found.markers & {SUCCESS}, *found.debris, *found.parts.keys() - ours]:
            self.storage.delete_file(f"{self.root}/{path}")
        wanted = {path.split("/")[0] for path in paths}
        for folder in found.folders - wanted:
            self.storage.delete_dir(f"{self.root}/{folder}")
        for folder in wanted - found.folders:
            self.storage.create_dir(f"{self.root}/{folder}")
        return paths - ours

    def finish(self, identity: str, paths: set[str]) -> list[Stored]:
        """Check that every part is there, and mark the sweep as finished."""
        found = self.survey()
        if found.parts.keys() != paths or any(p.sweep != identity for p in found.parts.values()):
            raise OSError(
                f"{self.name} does not hold exactly the parts that were written: something else"
                " changed it, or the workers do not share it"
            )
        for path in found.debris:
            self.storage.delete_file(f"{self.root}/{path}")
        if INCOMPLETE in found.markers:
            self.storage.move(f"{self.root}/{INCOMPLETE}", f"{self.root}/{SUCCESS}")
        return list(found.parts.values())

    def _list(self, path: str) -> list[FileInfo]:
        return list(self.storage.get_file_info(FileSelector(path)))

    def _foreign(self, path: str) -> FileExistsError:
        return FileExistsError(
            f"{self.name} holds {path!r}, which no sweep wrote there; choose an empty or new folder"
        )
