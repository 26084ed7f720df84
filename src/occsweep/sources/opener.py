"""The one way in: any source, with the caller's options, as tables of kernels.

- `read_compiled` gives one table of all the compiled kernels, for `inspect`, `diff` and `plot`.
- `read_kernels` takes tables and profiles too, for `study`.
- `open_stream` gives one source's rows as they come, for `annotate`.
- `profiles.launches.read_launches` groups a profile by kernel and launch shape.

The readers of tables are imported where they are needed, since they double a command's start-up.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

import pyarrow as pa

from occsweep.errors import BadType
from occsweep.rows.ranges import KernelTable
from occsweep.sources import archives, files
from occsweep.sources.compiled import assembly, binaries, logs, metadata, triton_cache
from occsweep.sources.compiled.choice import Choice, chosen
from occsweep.sources.compiled.record import Compiled, Foreign, Report, WrongTarget
from occsweep.sources.compiled.table import KERNEL_INPUTS, SCHEMA, as_launched, compiled_table
from occsweep.sources.files import STDIN, TABLE_KINDS, File, Source, errors_with_path, opened
from occsweep.sources.options import Options
from occsweep.sources.tables.records import Chunk, OtherContent

Sources = Source | Iterable["Sources"]
# A file with one of these in its name is GPU code, so it is an error if none is found.
_GPU_SUFFIXES = (".hsaco", ".co", ".hipfb", ".amdgcn", ".kpack", ".aks2", ".ukdb")


def read_compiled(sources: Sources, options: Options) -> KernelTable:
    options.refuse_table_options()
    reader = _Reader(options, takes_tables=False)
    for source in _listed(sources):
        reader.read(source)
    return compiled_table(reader.kernels, options)


def read_kernels(sources: Sources, options: Options) -> list[KernelTable]:
    """The pieces of each table, and then all the compiled kernels."""
    reader = _Reader(options, takes_tables=True)
    for source in _listed(sources):
        reader.read(source)
    if not reader.kernels:
        return reader.tables
    if not reader.tables:
        options.refuse_table_options()
    return [*reader.tables, compiled_table(reader.kernels, options)]


class KernelStream(NamedTuple):
    schema: pa.Schema  # of the source's own columns
    used: Mapping[str, list[int]]  # for each input, the columns that it comes from
    tables: Iterator[KernelTable]


@contextmanager
def open_stream(source: Source, options: Options) -> Iterator[KernelStream]:
    """A table keeps its rows and columns, and `options.target` is the target of them all."""
    from occsweep.sources import saved
    from occsweep.sources.tables.formats import open_table
    from occsweep.sources.tables.reader import TableReader
    from occsweep.sources.tables.sidecars import sidecar_files

    def of_saved(chunk: Chunk) -> KernelTable:
        reader = _Reader(options, takes_tables=False)
        reader.add_saved(saved.saved_kernels(chunk, options))
        found = replace(compiled_table(reader.kernels, options), columns=chunk.table)
        return found.on(lambda own: options.target or own)

    def named(tables: Iterator[KernelTable]) -> Iterator[KernelTable]:
        with errors_with_path(file.name):
            yield from tables

    _count_as_input(source, options)
    with ExitStack() as stack:
        with errors_with_path(files.shown(source)):
            file = stack.enter_context(opened(source))
            if file.kind not in TABLE_KINDS:
                options.refuse_table_options()
                code = _Reader(options, takes_tables=False)
                code.read(file)
                found = compiled_table(code.kernels, options)
                tables = iter([replace(found, columns=found.columns.select(SCHEMA.names))])
                stream = KernelStream(SCHEMA, _used(SCHEMA.names), tables)
            else:
                table = stack.enter_context(open_table(file, options.column))
                if not options.column and saved.is_saved_build(table.schema.names):
                    options.refuse_table_options()
                    tables = map(of_saved, table.read(None))
                    stream = KernelStream(table.schema, _used(table.schema.names), named(tables))
                else:
                    rows = TableReader(file, table, options)
                    options.inputs.extend(sidecar_files(file.path))
                    rows.describe()
                    rows.warn_of_near_misses()
                    stream = KernelStream(table.schema, rows.used, named(rows.tables()))
        yield stream


def _used(header: list[str]) -> dict[str, list[int]]:
    return {name: [at] for at, name in enumerate(header) if name in ("target", *KERNEL_INPUTS)}


def _listed(sources: Sources) -> list[Source]:
    def each(item: object) -> Iterator[Source]:
        if files.is_one_source(item):
            yield item  # type: ignore[misc]
        elif isinstance(item, Iterable) and not isinstance(item, Mapping):
            yield from (source for inner in item for source in each(inner))
        else:
            raise BadType(f"expected a path, bytes or a table, not {type(item).__name__}")

    if not (found := list(each(sources))):
        raise ValueError("no path given")
    return found


def _count_as_input(source: Source, options: Options) -> None:
    if isinstance(source, str | os.PathLike):
        options.inputs.append("/dev/stdin" if source == STDIN else os.fspath(source))


class _Reader:
    """Gathers kernels. A problem spoils only its own file, or only its own part of one."""

    def __init__(self, options: Options, takes_tables: bool) -> None:
        self._options, self._takes_tables = options, takes_tables
        self.kernels: list[Compiled] = []
        self.tables: list[KernelTable] = []
        self._problems: dict[str, Exception] = {}
        self._seen = files.Seen()

    def read(self, source: Source | File) -> None:
        """A source that the caller named, which must hold kernels."""
        self._seen, before = files.Seen(), (len(self.kernels), len(self.tables))
        with ExitStack() as stack:
            name = source.name if isinstance(source, File) else files.shown(source)
            if name.endswith(".json") and isinstance(source, str | os.PathLike):
                source = triton_cache.code_for(os.fspath(source))
            try:
                if not isinstance(source, File):
                    _count_as_input(source, self._options)
                    source = stack.enter_context(opened(source))
                if not (source.kind in TABLE_KINDS and self._read_table(source)):
                    self._read_code(source)
                if before == (len(self.kernels), len(self.tables)) and not self._problems:
                    self._read_profiles(source)
            except (ValueError, OSError, pa.ArrowException) as error:
                self._report(name, error)
        problems, self._problems = self._problems.values(), {}
        for problem in problems:
            if self._options.on_error is None:
                raise problem
            self._options.on_error(problem)

    def _report(self, name: str, error: Exception) -> None:
        error = files.with_path(name, error)
        self._problems.setdefault(str(error), error)

    def _read_profiles(self, file: File) -> None:
        """A folder without code may be a profiler's."""
        if self._takes_tables and file.kind == "folder":
            from occsweep.sources.profiles.launches import NoProfile, launches_in

            with suppress(NoProfile):
                self.tables.append(launches_in(file, self._options))
                return
        if not (self._takes_tables and file.kind in TABLE_KINDS):
            raise ValueError("holds no AMDGPU kernels")

    def _read_table(self, file: File) -> bool:
        from occsweep.sources import saved
        from occsweep.sources.tables.formats import open_table
        from occsweep.sources.tables.reader import TableReader
        from occsweep.sources.tables.sidecars import sidecar_files

        options = self._options
        with (
            suppress(*[] if self._takes_tables else [OtherContent]),
            open_table(file, options.column) as table,
        ):
            if saved.is_saved_build(table.schema.names):
                rows = [
                    k for chunk in table.read(None) for k in saved.saved_kernels(chunk, options)
                ]
                for name, group in groupby(rows, lambda each: each.file):
                    try:
                        self.add_saved(chosen(partial(saved.for_choice, list(group)), options))
                    except ValueError as error:
                        self._report(file.name, ValueError(f"{name}: {error}"))
                return True
            if self._takes_tables:
                reader = TableReader(file, table, options)
                reader.warn_of_near_misses()
                options.inputs.extend(sidecar_files(file.path))
                self.tables += reader.tables()
                return True
        if file.kind != "text":
            raise ValueError("it is a table, but not one that inspect saved")
        return False

    def add_saved(self, kernels: Iterable[Compiled]) -> None:
        options = self._options
        bases = {each.name: each.base for each in (options.target, *options.what_ifs) if each}
        for each in kernels:
            name = each.target
            if base := bases.get(name):  # its log is from a real compiler
                each = each._replace(target=base)
            try:
                each = as_launched(each, options)
            except WrongTarget:  # the first release saved only the sum of static and dynamic LDS
                plain = as_launched(each._replace(reported_occupancy=None), options)
                each = plain._replace(reported_occupancy=each.reported_occupancy)
            self.kernels.append(each._replace(target=name) if base else each)

    def _read_code(self, file: File) -> None:
        report, options = partial(self._report, file.name), self._options
        if file.kind == "folder":
            paths = files.walk(file.content, report)
            self._read_members(
                file, (path for path in paths if triton_cache.code_for(path) == path)
            )
        elif file.window.at_most(0, len(archives.THIN_AR)) == archives.THIN_AR:
            if file.path is None or file.depth:
                raise ValueError("a thin archive only names its members, so give its path")
            self._read_members(file, archives.thin_members(file.window, file.path))
        elif found := list(chosen(partial(_kernels_in, file, report), options)):
            launch = triton_cache.launch_of(file.path, options.inputs) if file.path else {}
            # All at once, since one kernel can show that a log is for another target.
            self.kernels += [
                as_launched(k._replace(file=file.name, **launch), options) for k in found
            ]

    def _read_members(self, folder: File, paths: Iterable[str]) -> None:
        """The files of a folder or a thin archive, of which many may hold no GPU code."""
        for path in paths:
            name = folder.name_of(path)
            try:
                if not os.path.isfile(path):
                    raise FileNotFoundError(2, "a thin archive's member is missing", path)
                # A temporary file may get the identity of an earlier one.
                if folder.depth or self._seen.is_new(path):
                    with opened(path, folder) as file:
                        name = file.name
                        self._read_code(file)
            except Foreign as error:
                if not files.plain_name(name.lower()).endswith(_GPU_SUFFIXES):
                    continue
                self._report(name, error)
            except (ValueError, OSError) as error:
                self._report(name, error)
            self._options.inputs.append(path)


def _kernels_in(file: File, report: Report, choice: Choice) -> Iterable[Compiled]:
    """Problems that spoil only a part of the file go to `report`; others are raised."""
    readers: dict[str, Callable[[], Iterable[Compiled]]] = {
        "assembly": lambda: assembly.read_assembly(file.window.lines(), choice),
        "metadata": lambda: metadata.read_metadata(file.window.lines(), choice),
        "log": lambda: logs.read_log(file.window, choice.unnamed("a build log"), report),
    }
    if file.kind in readers:
        return readers[file.kind]()
    return binaries.read_binary(file.window, choice, report)
