"""The output columns for kernels that a source leaves in doubt, with the `unknown` column."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from occsweep.kernel.columns import ColumnChoice, Policy, choose_columns, listed_columns
from occsweep.rows.ranges import Doubts, unknown_column
from occsweep.rows.route import Kernels, resident_occupancy, results
from occsweep.rows.targets import RowTargets

_RESIDENT = "resident_occupancy"


def beside_unknown(columns: ColumnChoice, inputs: Iterable[str] = ()) -> tuple[str, ...]:
    """The outputs that `columns` asks for, but for `unknown`, which comes with any choice."""
    names = listed_columns(columns)
    others = [name for name in names if name != "unknown"]
    return () if names and not others else choose_columns(others, inputs)


def bounded_results(
    kernels: Kernels, doubts: Doubts, columns: Sequence[str], policy: Policy = "llvm"
) -> pa.Table:
    """`columns` and then `unknown`. Either wave size may be the more favourable one."""
    kernels, doubts = in_better_wave_size(kernels, doubts, policy)
    table = results(kernels, list(dict.fromkeys([*columns, _RESIDENT])), policy)
    resident = table[_RESIDENT].to_numpy()
    unknown = unknown_column(kernels, resident, doubts, policy)
    if "wave_size" in doubts.worst and unknown.null_count:
        # Where both sizes give one figure, another doubt may still lower it in the other size.
        other = doubts.worst["wave_size"]
        there = unknown_column(other, resident, _on(other.targets, doubts), policy)
        indices = unknown.indices.fill_null(there.indices)
        unknown = pa.DictionaryArray.from_arrays(indices, unknown.dictionary)
    return table.select(columns).append_column("unknown", unknown)


def in_better_wave_size(
    kernels: Kernels, doubts: Doubts, policy: Policy = "llvm"
) -> tuple[Kernels, Doubts]:
    """Each row whose wave size is open, in the size that has more resident waves."""
    if "wave_size" not in doubts.worst:
        return kernels, doubts
    other = doubts.worst["wave_size"]
    figures = [resident_occupancy(each, policy) for each in (kernels, other)]
    swapped = figures[1] > figures[0]
    if not swapped.any():
        return kernels, doubts
    better = _where(swapped, other.targets, kernels.targets)
    worse = other._replace(targets=_where(swapped, kernels.targets, other.targets))
    worst = {**_on(better, doubts).worst, "wave_size": worse}
    return kernels._replace(targets=better), doubts._replace(worst=worst)


def _on(targets: RowTargets, doubts: Doubts) -> Doubts:
    return doubts._replace(worst={k: v._replace(targets=targets) for k, v in doubts.worst.items()})


def _where(rows: NDArray[np.bool_], first: RowTargets, second: RowTargets) -> RowTargets:
    first_codes, second_codes = (0 if t.codes is None else t.codes for t in (first, second))
    codes = np.where(rows, first_codes, second_codes + len(first.distinct))
    return RowTargets(first.distinct + second.distinct, codes.astype(np.int32))
