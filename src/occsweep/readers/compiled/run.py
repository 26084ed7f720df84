"""`inspect`: one row for each kernel in each code object."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from occsweep import facts
from occsweep.arrow.files import PathLike
from occsweep.facts import Target, TargetLike
from occsweep.facts.releases import check_release
from occsweep.kernel.columns import choose_columns
from occsweep.kernel.values import check_value
from occsweep.readers.compiled import files, triton_cache
from occsweep.readers.compiled.record import Foreign, Found
from occsweep.readers.compiled.results import row_for, schema_for
from occsweep.text import describe, printable

_named = cache(facts.target)


def inspect(
    *paths: PathLike | Iterable[PathLike],
    target: TargetLike | None = None,
    wg_size: int | None = None,
    dynamic_lds: int | None = None,
    columns: str | Iterable[str] | None = None,
    llvm: int | None = None,
    on_error: Callable[[Exception], object] | None = None,
) -> pa.Table:
    """The kernels in code objects, bundles, libraries, assembly, build logs and Triton caches.

    Folders are walked, and "-" is stdin. `target` serves files that do not name theirs, and a
    what-if target also stands in for its base. `wg_size` and `dynamic_lds` describe the launch.
    A bad file raises, unless `on_error` is given: that gets the error, and reading goes on.
    """
    names = [
        os.fspath(p)
        for item in paths
        for p in ([item] if isinstance(item, str | os.PathLike) else item)
    ]
    if not names:
        raise ValueError("no path given")
    given = None if target is None else facts.target(target, llvm=llvm)
    reader = _Reader(
        target=given,
        llvm=given.llvm if given else check_release(llvm),
        wg_size=None if wg_size is None else check_value("wg_size", wg_size),
        dynamic_lds=None if dynamic_lds is None else check_value("dynamic_lds", dynamic_lds),
        columns=choose_columns(columns, ()),
    )
    schema = schema_for(reader.columns)
    tables = [schema.empty_table()]
    for name in names:
        problems: list[Exception] = []
        rows = reader.rows(name, problems)
        while batch := list(islice(rows, 10_000)):
            tables.append(pa.Table.from_pylist(batch, schema))
        for problem in problems:
            if on_error is None:
                raise problem
            on_error(problem)
    return pa.concat_tables(tables).combine_chunks()


@dataclass(frozen=True)
class _Reader:
    target: Target | None
    llvm: int
    wg_size: int | None
    dynamic_lds: int | None
    columns: tuple[str, ...]

    def rows(self, name: str, problems: list[Exception]) -> Iterator[dict[str, Any]]:
        walking = name != files.STDIN and os.path.isdir(name)
        if name.endswith(".json") and not walking:
            name = str(triton_cache.code_for(Path(name)))
        empty = True
        for path in files.walk(name, problems.append) if walking else [name]:
            for row in self._file(path, walking, problems):
                empty = False
                yield row
        if empty and not problems:
            problems.append(ValueError(f"{printable(name)}: holds no AMDGPU kernels"))

    def _file(
        self, path: str, walking: bool, problems: list[Exception]
    ) -> Iterator[dict[str, Any]]:
        # A name need not be UTF-8, but an Arrow string must be.
        shown = "<stdin>" if path == files.STDIN else os.fsencode(path).decode(errors="replace")
        said = set()

        def report(error: Exception) -> None:
            message = describe(error)
            if message not in said:
                said.add(message)
                named = isinstance(error, OSError) and error.filename
                problems.append(error if named else ValueError(printable(f"{shown}: {message}")))

        try:
            launch = cache(lambda: triton_cache.launch_of(Path(path)))
            for found in files.read_file(path, self.target, report):
                try:
                    found = self._launched(found, launch(), shown)
                    yield row_for(found, self._target_of(found), self.columns) | {"file": shown}
                except ValueError as error:
                    report(error)
        except (Foreign, files.NeedsTarget) as error:
            if not walking or path.endswith((".hsaco", ".hipfb")):
                report(error)
            elif isinstance(error, files.NeedsTarget):
                warnings.warn(printable(f"skipped {shown}: {error}"), stacklevel=1)
        except (ValueError, OSError) as error:
            report(error)

    def _target_of(self, found: Found) -> Target:
        if self.target and self.target.base == found.target:
            return self.target
        return _named(found.target, llvm=self.llvm)

    def _launched(self, found: Found, launch: triton_cache.Launch | None, file: str) -> Found:
        size, extra = launch or (None, None)
        size = self.wg_size or size
        extra = extra if self.dynamic_lds is None else self.dynamic_lds
        if extra is None and found.from_triton:
            message = (
                f"{file}: the LDS of {found.kernel} is not counted, so its occupancy may be lower:"
                " keep Triton's .json beside the file, or give --dynamic-lds"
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
