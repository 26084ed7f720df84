"""The two builds that `diff` compares, read in the same way whether compiled or saved."""

import os
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fnmatch import translate
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from occsweep import facts
from occsweep.errors import BadType
from occsweep.facts import Target, TargetLike
from occsweep.kernel.columns import NONE
from occsweep.kernel.values import check_value
from occsweep.reports.diffs.pairing import Kernel
from occsweep.rows.targets import encode, resolve_targets
from occsweep.sources.compiled.choice import Choice, features_in, target_in_mode
from occsweep.sources.compiled.table import Build, numbers, read_build
from occsweep.sources.files import STDIN
from occsweep.sources.opener import KERNEL_INPUTS, Source
from occsweep.sources.saved import is_table, read_saved, unescaped
from occsweep.sources.tables.formats import TableLike
from occsweep.sources.triton_config import config_of

BuildLike = TableLike | Iterable[Source]
_FIGURES = (*KERNEL_INPUTS, "scratch", "vgpr_spills", "sgpr_spills")


@dataclass(frozen=True)
class Options:
    """Those of `inspect`."""

    target: TargetLike | None = None
    wg_size: int | None = None
    dynamic_lds: int | None = None
    llvm: int | None = None
    on_error: Callable[[Exception], object] | None = None


def read_side(source: BuildLike, side: str, options: Options) -> tuple[Build, list[Kernel]]:
    """A build, and its kernels as `pair` takes them. `side` is "old" or "new"."""
    source = _held(source)
    gpu = None if options.target is None else facts.target(options.target, llvm=options.llvm)
    if is_saved := is_table(source):
        saved = read_saved(source, gpu.llvm if gpu else options.llvm, what_if=gpu)  # type: ignore[arg-type]
        if saved is None:
            raise ValueError(f"the {side} build is a table, but not one that inspect saved")
        build = _launched(saved, options)
    elif isinstance(source, os.PathLike | Iterable) and not isinstance(source, dict):
        build = read_build(source, **vars(options))
    else:
        raise BadType(f"{side}: expected a path, bytes or a table, not {type(source).__name__}")
    if not len(build.table):
        raise ValueError(f"the {side} build has no kernels")
    if gpu:
        features = features_in(options.target.lower()) if isinstance(options.target, str) else None
        build = _only_for(gpu, features, build, side)
    return build, _kernels(build, is_saved)


def _held(source: BuildLike) -> BuildLike:
    """A pipe's content, since it can be read only once and may hold a table."""
    if isinstance(source, str) and source == STDIN:
        return sys.stdin.buffer.read()
    if isinstance(source, str | os.PathLike) and Path(source).is_fifo():
        return Path(source).read_bytes()
    return source


def _with_columns(table: pa.Table, **changed: pa.Array) -> pa.Table:
    columns = dict(zip(table.column_names, table.columns, strict=True))
    return pa.table(columns | changed).cast(table.schema)


def _at_sizes(table: pa.Table, sizes: NDArray[Any]) -> pa.Table:
    """The kernels launched with these sizes, or as before where the size is NONE."""
    launch = {
        "wg_min": sizes,
        "wg_size": sizes,
        "wg_size_source": "launch",
        "reported_wg_size": None,
    }
    kept = sizes == NONE
    return _with_columns(table, **{k: pc.if_else(kept, table[k], v) for k, v in launch.items()})


def with_size(build: Build, rows: NDArray[Any], sizes: NDArray[Any]) -> Build:
    """The build with `sizes` as the launch of those of `rows` that state no size."""
    given = np.full(len(build.table), NONE)
    given[rows] = np.where(numbers(build.table["wg_size"])[rows] == NONE, sizes, NONE)
    if (given == NONE).all():
        return build
    return Build.on(_at_sizes(build.table, given), build.launched.targets, build.files)


def _launched(saved: Build, options: Options) -> Build:
    """A saved build with the launch that the user gives, as the other build will have it."""
    table, rows = saved.table, len(saved.table)
    if options.wg_size is not None:
        table = _at_sizes(table, np.full(rows, check_value("wg_size", options.wg_size)))
    if options.dynamic_lds is not None:
        lds = pc.add(table["static_lds"], check_value("dynamic_lds", options.dynamic_lds))
        table = _with_columns(table, lds=lds, has_dynamic_lds=pa.repeat(False, rows))
    return saved if table is saved.table else Build.on(table, saved.launched.targets, saved.files)


def _only_for(gpu: Target, features: str | None, build: Build, side: str) -> Build:
    choice = Choice(gpu, features)
    targets = {each.name: each for each in build.launched.targets.distinct}

    @cache
    def name_on_gpu(name: str, built_with: str | None) -> str | None:
        built = targets[name]
        if not choice.takes(f"{built.processor}:{built_with or ''}"):
            return None
        if built.processor != gpu.processor:  # generic code
            name = target_in_mode(
                built.processor, built.wave_size == 32, not built.cu_mode, gpu
            ).name
        return gpu.name if name == gpu.base else name

    def target_named(name: str) -> Target:
        return gpu if name == gpu.name else facts.target(name, llvm=gpu.llvm)

    names = map(name_on_gpu, *(build.table[key].to_pylist() for key in ("target", "features")))
    table = _with_columns(build.table, target=pa.array(names, pa.string()))
    table = table.filter(table["target"].is_valid())
    if not len(table):
        others = ", ".join(sorted(choice.others))
        raise ValueError(f"the {side} build has no kernels for {gpu}, only for {others}")
    return Build.on(table, resolve_targets(*encode(table["target"]), target_named), build.files)


def _kernels(build: Build, is_saved: bool) -> list[Kernel]:
    table = build.table
    files, figures = table["file"].to_pylist(), (table[key].to_pylist() for key in _FIGURES)
    # A CSV cannot tell "'=a" from "=a", and may have spaces after its separators.
    symbols = unescaped(pc.utf8_trim(table["kernel"], " "))
    # The files that a saved table names may be gone, or be others by now.
    configs = {} if is_saved else {file: config_of(Path(file)) for file in set(files)}
    return list(
        map(
            Kernel,
            range(len(table)),
            symbols.to_pylist(),
            table["name"].to_pylist(),
            table["target"].to_pylist(),
            table["features"].to_pylist(),
            files,
            table["wg_size"].to_pylist(),
            zip(*figures, strict=True),
            map(configs.get, files),
        )
    )


def matcher(ignore: str | Iterable[str]) -> Callable[[str, str], bool]:
    """A test of whether a kernel's symbol, name or bare name is or matches a pattern."""
    is_one = isinstance(ignore, str) or not isinstance(ignore, Iterable)
    patterns: list[Any] = [ignore] if is_one else list(ignore)
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise BadType(f"ignore: expected patterns as text, not {ignore!r}")
    if not patterns:
        return lambda symbol, name: False
    whole, matches = set(patterns), re.compile("|".join(map(translate, patterns))).match

    @cache
    def is_ignored(symbol: str, name: str) -> bool:
        return any(text in whole or matches(text) for text in {symbol, name, _bare(name)})

    return is_ignored


def _bare(name: str) -> str:
    """A function's name without its result type, template arguments and parameters."""
    start = re.split(r"[<(\[]", name.replace("(anonymous namespace)::", ""), maxsplit=1)[0]
    return start.rpartition(" ")[2]
