"""Output files that appear only when they are whole, and spoil nothing of the user's."""

import os
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from occsweep.rows.writers import write_csv, write_json, write_parquet

PathLike = str | os.PathLike[str]
SUFFIXES = (".parquet", ".csv", ".tsv", ".json")
# The markers in a sweep's folder.
INCOMPLETE, SUCCESS = "_INCOMPLETE", "_SUCCESS"


def _real(path: PathLike) -> Path:
    """Where an output really goes. A shell leaves the ~ in `--out=~/x` to us."""
    return Path(os.path.realpath(os.path.expanduser(path)))


def _check_outside_sweeps(path: PathLike, folders: Iterable[Path]) -> None:
    for folder in folders:
        is_finished = os.path.exists(folder / SUCCESS) and any(folder.glob("target=*"))
        if is_finished or os.path.exists(folder / INCOMPLETE):
            raise FileExistsError(
                f"{path}: {folder} holds a sweep, which other files would spoil; write elsewhere"
            )


def check_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse, before any work is done, an output that cannot or must not be written."""
    if Path(path).suffix.lower() not in SUFFIXES:
        raise ValueError(f"{path}: the suffix picks the format; use {', '.join(SUFFIXES)}")
    final = _real(path)
    if final.exists() and any(os.path.exists(each) and final.samefile(each) for each in inputs):
        raise ValueError(f"{path} is also an input, and inputs are never overwritten")
    _check_outside_sweeps(path, final.parents)


def check_folder(path: PathLike) -> None:
    """Refuse a folder in which loose files cannot or must not be written."""
    folder = _real(path)
    if folder.is_file():
        raise NotADirectoryError(f"{path} is a file, and a folder is needed here")
    if any(folder.glob("target=*")):
        raise FileExistsError(f"{path} holds a sweep, which other files would spoil")
    _check_outside_sweeps(path, [folder, *folder.parents])


@contextmanager
def whole_file(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only if the block ends without an error.

    A link is followed, and a file that is replaced keeps its mode.
    """
    given, final = Path(os.path.expanduser(path)), _real(path)
    if given.is_dir():
        raise IsADirectoryError(f"{path} is a folder, and a file name is needed here")
    if given.exists() and not given.is_file():  # a pipe or a device, which must stay one
        with given.open("wb") as stream:
            yield stream
        return
    _check_outside_sweeps(path, final.parents)
    final.parent.mkdir(parents=True, exist_ok=True)
    draft = final.with_name(f".{final.name[:50]}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("xb") as file:
            if final.exists():
                _copy_access(final.stat(), draft)
            yield file
        draft.replace(final)
    finally:
        draft.unlink(missing_ok=True)


def _copy_access(old: os.stat_result, draft: Path) -> None:
    if hasattr(os, "chown"):
        with suppress(OSError):  # any member may set the group, but only root the owner
            os.chown(draft, -1, old.st_gid)
            os.chown(draft, old.st_uid, -1)
    if draft.stat().st_mode != old.st_mode:  # some file systems have one mode, and refuse chmod
        draft.chmod(stat.S_IMODE(old.st_mode))


def write_file(path: PathLike, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    """Stream `tables` to `path`, in the format that its suffix names."""
    check_output(path)
    suffix = Path(path).suffix.lower()
    with whole_file(path) as file:
        if suffix == ".parquet":
            write_parquet(file, schema, tables)
        elif suffix == ".json":
            write_json(file, schema, tables)
        else:
            write_csv(file, schema, tables, "\t" if suffix == ".tsv" else ",")


def write_table(path: PathLike, table: pa.Table, inputs: Iterable[PathLike] = ()) -> None:
    """`inputs` are the files that the table was read from."""
    check_output(path, inputs)
    write_file(path, table.schema, [table])
