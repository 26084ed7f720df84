"""The real kernels of a study, from compiler output or from a table."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from occsweep.facts import MAX_WG_SIZE, Target
from occsweep.kernel.columns import NONE
from occsweep.rows.arrays import from_counts
from occsweep.rows.ranges import KernelTable, with_counts
from occsweep.sources.compiled.table import is_compiled
from occsweep.sources.tables.cells import named_numbers
from occsweep.sources.tables.header import is_saved_profile


def target_of(piece: KernelTable) -> Target:
    return piece.kernels.targets.distinct[0]


def pieces_of(table: KernelTable, padded: bool, per_kernel: bool) -> Iterator[KernelTable]:
    """The kernels to study, in pieces that each have one target."""
    rows, names = np.arange(len(table)), table.columns.column_names
    if is_compiled(table):
        table = portable(table, padded)
    elif is_saved_profile(names) and "calls" in names and not per_kernel:  # as its dispatches would
        rows = rows.repeat(np.maximum(named_numbers("calls", "calls", table.columns["calls"]), 1))
    if not per_kernel:
        table = replace(table, columns=pa.table({}))
    codes = table.kernels.targets.codes
    for code in [0] if codes is None else np.unique(codes):
        piece = table.take(rows if codes is None else rows[codes[rows] == code])
        if not np.any(piece.input("agprs") > 0):  # the kernel is faster without them
            inputs = {key: each for key, each in piece.kernels.inputs.items() if key != "agprs"}
            piece = replace(piece, kernels=piece.kernels._replace(inputs=inputs))
        yield piece


def portable(build: KernelTable, padded: bool) -> KernelTable:
    """Compiled kernels, without what holds only for their own GPU. `padded` keeps the padding."""
    counts = {key: build.input(key) for key in ("wg_size", "vgprs", "agprs", "sgprs", "lds")}
    most = dict(build.most)
    if not padded:
        is_padded, used = build.counts("padded") > 0, build.counts("used_vgprs")
        for key in most.keys() & {"vgprs", "sgprs"}:  # only the padding was in doubt
            most[key] = np.where(used == NONE, most[key], NONE)
        is_unified = build.kernels.targets.each(lambda target: target.agprs == "unified")
        # The used count is a total, and padding goes to the architectural VGPRs.
        used = used - np.where(is_unified, counts["agprs"], 0)
        counts["vgprs"] = np.where(is_padded, np.clip(used, 0, counts["vgprs"]), counts["vgprs"])
        counts["sgprs"] = np.where(is_padded, build.counts("used_sgprs"), counts["sgprs"])
    if "wg_size" in most:  # the most favourable size is not the same on other hardware
        counts["wg_size"] = np.where(most["wg_size"] == MAX_WG_SIZE, NONE, counts["wg_size"])
    labels = build.columns.select(["file", "kernel", "name"])
    for key, values in counts.items():
        labels = labels.append_column(key, from_counts(values))
    return KernelTable(labels, with_counts(build.kernels, **counts), most)
