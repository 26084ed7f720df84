"""`inspect`: one row for each kernel in each code object."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from occsweep import facts
from occsweep.facts import Target, TargetLike
from occsweep.facts.releases import check_release
from occsweep.kernel.columns import NONE, ColumnChoice, choose_columns
from occsweep.kernel.values import check_value
from occsweep.readers.compiled.kernels import KERNEL_INPUTS, SCHEMA, Reader, Source
from occsweep.rows.inputs import Input, prepare
from occsweep.rows.route import Kernels, plain_output_schema, results
from occsweep.rows.targets import encode, resolve_targets


def inspect(
    *paths: Source | Iterable[Source],
    target: TargetLike | None = None,
    wg_size: int | None = None,
    dynamic_lds: int | None = None,
    columns: ColumnChoice = None,
    llvm: int | None = None,
    on_error: Callable[[Exception], object] | None = None,
) -> pa.Table:
    """The kernels in code objects, bundles, libraries, assembly, build logs and Triton caches.

    Parameters
    ----------
    paths
        Files, folders to walk, "-" for stdin, or a file's content as bytes.
    target
        The target of files that do not name theirs. A what-if target also stands in for its base.
    wg_size, dynamic_lds
        The real launch: its threads per workgroup, and the LDS bytes that it adds.
    columns, llvm
        As in `evaluate`.
    on_error
        A function that gets the error of a bad file, after which reading goes on. By default
        the error is raised.

    Examples
    --------
    >>> kernels = occsweep.inspect("gfx942.hsaco")
    >>> kernels.select(["kernel", "resident_occupancy"]).to_pylist()[0]
    {'kernel': 'copy', 'resident_occupancy': 8}
    """
    sources = [
        source
        for item in paths
        for source in ([item] if isinstance(item, str | bytes | os.PathLike) else item)
    ]
    if not sources:
        raise ValueError("no path given")
    given = None if target is None else facts.target(target, llvm=llvm)
    release = given.llvm if given else check_release(llvm)

    @cache
    def target_named(name: str) -> Target:
        if given and name in (given.base, given.name):
            return given
        return facts.target(name, llvm=release)

    reader = Reader(
        target=given,
        target_named=target_named,
        wg_size=None if wg_size is None else check_value("wg_size", wg_size),
        dynamic_lds=None if dynamic_lds is None else check_value("dynamic_lds", dynamic_lds),
    )
    chosen = choose_columns(columns, ())
    tables = [SCHEMA.empty_table()]
    for source in sources:
        problems: list[Exception] = []
        tables += reader.tables(source, problems)
        for problem in problems:
            if on_error is None:
                raise problem
            on_error(problem)
    found = pa.concat_tables(tables).combine_chunks()
    kernels = Kernels(
        resolve_targets(*encode(found["target"]), target_named),
        {key: prepare(key, found[key]) for key in KERNEL_INPUTS},
    )
    outputs = _as_reported(kernels, found["reported_occupancy"], chosen)
    return pa.Table.from_arrays([*found.columns, *outputs.columns], schema=schema_for(chosen))


def schema_for(columns: tuple[str, ...]) -> pa.Schema:
    return pa.schema([*SCHEMA, *plain_output_schema(columns)])


def _as_reported(kernels: Kernels, reported: pa.ChunkedArray, columns: Sequence[str]) -> pa.Table:
    """The results, held down to what a log printed.

    Remarks hide what holds such a kernel down: padded registers, or its size. So take their
    figure, pad as the compiler would for it, and give no hints from the unpadded counts.
    """
    printed = reported.fill_null(0).to_numpy()
    is_lower = (printed > 0) & (printed < results(kernels, ["occupancy"])["occupancy"].to_numpy())
    cap = Input(np.where(is_lower, printed, NONE).astype(np.int32), checked=True)
    table = results(kernels.with_inputs({"waves_per_eu_max": cap}), columns, "relaxed")
    table = table.cast(plain_output_schema(tuple(columns)))
    for index, name in enumerate(columns):
        if "next_" in name or name == "limited_by":
            instead = None
        elif name in ("occupancy", "occupancy_min", "resident_occupancy"):
            instead = pc.min_element_wise(table[name], reported)
        else:
            continue
        table = table.set_column(index, name, pc.if_else(is_lower, instead, table[name]))
    return table
