"""From files, folders and bytes to tables of the kernels in them."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from occsweep.facts import Target
from occsweep.rows.files import PathLike
from occsweep.sources import files
from occsweep.sources.compiled import containers, triton_cache
from occsweep.sources.compiled.record import Foreign, Found, Report, count
from occsweep.sources.compiled.walk import Seen, walk
from occsweep.sources.symbols import demangle
from occsweep.sources.window import Window
from occsweep.text import describe, printable

Source = PathLike | bytes
Row = dict[str, Any]
KERNEL_INPUTS = ("wg_size", "wg_min", "vgprs", "agprs", "sgprs", "lds")
# What users see of each kernel.
SCHEMA = pa.schema({
    **dict.fromkeys(("file", "kernel", "target"), pa.string()),
    **dict.fromkeys(KERNEL_INPUTS, pa.int32()),
    "wg_size_source": pa.string(),
    "padded": pa.bool_(),
    **dict.fromkeys(("scratch", "vgpr_spills", "sgpr_spills", "reported_occupancy"), pa.int32()),
    **dict.fromkeys(("reported_llvm", "used_vgprs", "used_sgprs", "max_wg_size"), pa.int32()),
    "static_lds": pa.int32(),
    **dict.fromkeys(("features", "name"), pa.string()),
})  # fmt: skip
# And what else the reports need. `Found` describes each.
FULL_SCHEMA = pa.schema([
    *SCHEMA,
    *((name, pa.int32()) for name in ("min_wg_size", "reported_wg_size", "most_sgprs")),
    *((name, pa.bool_()) for name in ("has_dynamic_lds", "before_llvm_20")),
])  # fmt: skip
AS_FOUND = [name for name in FULL_SCHEMA.names if name in Found.__slots__]
# A file with one of these in its name is GPU code, so it is an error if none is found.
_GPU_SUFFIXES = {".hsaco", ".co", ".hipfb", ".amdgcn", ".kpack", ".aks2"}
_COMPRESSED_SUFFIXES = {".gz", ".zst", ".xz", ".bz2"}


@dataclass(frozen=True)
class Reader:
    target: Target | None  # for files that do not name theirs, or that name several
    features: str | None
    target_named: Callable[[str], Target]
    wg_size: int | None
    dynamic_lds: int | None
    # Gets each kernel of a log, and adds what its printed occupancy tells.
    from_log: Callable[[Found], Found]
    inputs: list[str] = field(default_factory=list)  # fills with the paths that were read

    def tables(self, source: Source, problems: list[Exception]) -> Iterator[pa.Table]:
        rows = self._rows(source if isinstance(source, bytes) else os.fspath(source), problems)
        while batch := list(islice(rows, 1_000)):
            yield pa.Table.from_pylist(batch, FULL_SCHEMA)

    def _rows(self, source: str | bytes, problems: list[Exception]) -> Iterator[Row]:
        if isinstance(source, str) and source != files.STDIN and os.path.isdir(source):
            paths = walk(source, problems.append)
            code = (path for path in paths if triton_cache.code_for(Path(path)) == Path(path))
            rows = self._among(code, Seen(), problems)
        elif isinstance(source, str) and source.endswith(".json"):
            rows = self._file(str(triton_cache.code_for(Path(source))), None, problems)
        else:
            rows = self._file(source, None, problems)
        empty = True
        for row in rows:
            empty = False
            yield row
        if empty and not problems:
            problems.append(ValueError(printable(f"{_shown(source)}: holds no AMDGPU kernels")))

    def _among(self, paths: Iterable[str], seen: Seen, problems: list[Exception]) -> Iterator[Row]:
        """The files of a folder or a thin archive, of which many may hold no GPU code."""
        for path in paths:
            if not os.path.isfile(path):
                problems.append(FileNotFoundError(2, "a thin archive's member is missing", path))
            elif seen.is_new(path):
                yield from self._file(path, seen, problems)

    def _file(
        self, path: str | bytes, seen: Seen | None, problems: list[Exception]
    ) -> Iterator[Row]:
        """`seen` is None for a file that the user named."""
        said = set()

        def report(error: Exception) -> None:
            message = describe(error)
            if message not in said:
                said.add(message)
                named = isinstance(error, OSError) and error.filename
                in_file = ValueError(printable(f"{_shown(path)}: {message}"))
                problems.append(error if named else in_file)

        try:
            with files.opened(path) as file:
                members = containers.thin_members(Window(file), path)
                if members is None:
                    yield from self._kernels(file, path, report)
            yield from self._among(members or [], seen or Seen(), problems)
        except Foreign as error:
            if seen and not _is_named_as_gpu_code(_shown(path)):
                return
            report(error)
        except (ValueError, OSError) as error:
            report(error)
        if path == files.STDIN:
            self.inputs.append("/dev/stdin")
        elif isinstance(path, str) and os.path.isfile(path):
            self.inputs.extend([path, *triton_cache.records_of(Path(path))])

    def _kernels(self, file: IO[bytes], path: str | bytes, report: Report) -> Iterator[Row]:
        found = files.read_file(file, self.target, self.features, report)
        if self.target:  # all at once, since one kernel can show that a log is for another target
            found = [self.from_log(each) if each.reported_occupancy else each for each in found]
        shown, launch = _shown(path), None
        for index, each in enumerate(found):
            if index == 0 and isinstance(path, str):
                launch = triton_cache.launch_of(Path(path))
            try:
                yield {"file": shown} | self._row(each, launch)
            except ValueError as error:
                report(error)

    def _row(self, found: Found, launch: triton_cache.Launch | None) -> Row:
        row = {name: getattr(found, name) for name in AS_FOUND}
        row["target"] = self.target_named(found.target).name
        row["name"] = demangle(found.kernel)
        row["static_lds"] = found.lds
        size, extra = launch or (None, None)
        size = self.wg_size or size
        extra = extra if self.dynamic_lds is None else self.dynamic_lds
        if extra is not None:
            row["lds"] = count(found.lds + extra, f"the LDS size of {found.kernel}")
            row["has_dynamic_lds"] = False
        if size:
            return row | {"wg_min": size, "wg_size": size, "wg_size_source": "launch"}
        return row | {"wg_min": found.min_wg_size, "wg_size": found.max_wg_size}


def _is_named_as_gpu_code(name: str) -> bool:
    path = Path(name.lower())
    if path.suffix in _COMPRESSED_SUFFIXES:
        path = path.with_suffix("")
    return path.suffix in _GPU_SUFFIXES


def _shown(source: str | bytes) -> str:
    if isinstance(source, bytes):
        return "<bytes>"
    # A name need not be UTF-8, but an Arrow string must be.
    return "<stdin>" if source == files.STDIN else os.fsencode(source).decode(errors="replace")
