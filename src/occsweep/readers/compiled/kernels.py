"""From files, folders and bytes to tables of the kernels in them."""

import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from occsweep.facts import Target
from occsweep.readers.compiled import files, triton_cache
from occsweep.readers.compiled.record import Foreign, Found
from occsweep.rows.files import PathLike
from occsweep.text import describe, printable

Source = PathLike | bytes
KERNEL_INPUTS = ("wg_size", "wg_min", "vgprs", "agprs", "sgprs", "lds")
SCHEMA = pa.schema({
    **dict.fromkeys(("file", "kernel", "target"), pa.string()),
    **dict.fromkeys(KERNEL_INPUTS, pa.int32()),
    "wg_size_source": pa.string(),
    "padded": pa.bool_(),
    **dict.fromkeys(("scratch", "vgpr_spills", "sgpr_spills", "reported_occupancy"), pa.int32()),
})  # fmt: skip


@dataclass(frozen=True)
class Reader:
    target: Target | None  # for files that do not name theirs
    target_named: Callable[[str], Target]
    wg_size: int | None
    dynamic_lds: int | None

    def tables(self, source: Source, problems: list[Exception]) -> Iterator[pa.Table]:
        rows = self._rows(source if isinstance(source, bytes) else os.fspath(source), problems)
        while batch := list(islice(rows, 10_000)):
            yield pa.Table.from_pylist(batch, SCHEMA)

    def _rows(self, source: str | bytes, problems: list[Exception]) -> Iterator[dict[str, Any]]:
        paths: Iterator[str | bytes] = iter([source])
        walking = False
        if isinstance(source, str) and source != files.STDIN:
            walking = os.path.isdir(source)
            if walking:
                paths = files.walk(source, problems.append)
            elif source.endswith(".json"):
                paths = iter([str(triton_cache.code_for(Path(source)))])
        empty = True
        for path in paths:
            for row in self._file(path, walking, problems):
                empty = False
                yield row
        if empty and not problems:
            problems.append(ValueError(printable(f"{_shown(source)}: holds no AMDGPU kernels")))

    def _file(
        self, path: str | bytes, walking: bool, problems: list[Exception]
    ) -> Iterator[dict[str, Any]]:
        shown = _shown(path)
        said = set()

        def report(error: Exception) -> None:
            message = describe(error)
            if message not in said:
                said.add(message)
                named = isinstance(error, OSError) and error.filename
                problems.append(error if named else ValueError(printable(f"{shown}: {message}")))

        @cache
        def launch() -> triton_cache.Launch | None:
            return None if isinstance(path, bytes) else triton_cache.launch_of(Path(path))

        try:
            for found in files.read_file(path, self.target, report):
                try:
                    found = self._launched(found, launch(), shown)
                    row = {name: getattr(found, name) for name in SCHEMA.names[1:]}
                    yield row | {"file": shown, "target": self.target_named(found.target).name}
                except ValueError as error:
                    report(error)
        except (Foreign, files.NeedsTarget) as error:
            if not walking or shown.endswith((".hsaco", ".hipfb")):
                report(error)
            elif isinstance(error, files.NeedsTarget):
                warnings.warn(printable(f"skipped {shown}: {error}"), stacklevel=1)
        except (ValueError, OSError) as error:
            report(error)

    def _launched(self, found: Found, launch: triton_cache.Launch | None, file: str) -> Found:
        size, extra = launch or (None, None)
        size = self.wg_size or size
        extra = extra if self.dynamic_lds is None else self.dynamic_lds
        if extra is None and found.from_triton:
            message = (
                f"{file}: the LDS of {found.kernel} is not counted, so its occupancy may be lower:"
                " keep Triton's .json beside the file, or give `dynamic_lds=`"
            )
            warnings.warn(printable(message), stacklevel=1)
        if size is None:
            return replace(found, lds=found.lds + extra) if extra else found
        if found.wg_min and found.wg_size and not found.wg_min <= size <= found.wg_size:
            allowed = (
                f"{'at most' if found.wg_size_source == 'bound' else 'exactly'} {found.wg_size}"
            )
            message = f"{file}: {found.kernel} was compiled for {allowed} threads, not {size}"
            warnings.warn(printable(message), stacklevel=1)
        lds = found.lds + (extra or 0)
        return replace(found, wg_min=size, wg_size=size, wg_size_source="launch", lds=lds)


def _shown(source: str | bytes) -> str:
    if isinstance(source, bytes):
        return "<bytes>"
    # A name need not be UTF-8, but an Arrow string must be.
    return "<stdin>" if source == files.STDIN else os.fsencode(source).decode(errors="replace")
