"""The `unknown` column: where a source leaves an input open, is a figure only an upper bound?"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from occsweep.facts import MAX_WG_SIZE
from occsweep.kernel.columns import NONE, Policy, sets_of
from occsweep.rows.arrays import from_ascii
from occsweep.rows.inputs import Input, checked
from occsweep.rows.route import Kernels, resident_occupancy

# What a source can leave open, in the order in which `unknown` names them.
DOUBTFUL = ("wg_size", "vgprs", "sgprs", "lds", "wave_size")
_LABELS = from_ascii(sets_of(*DOUBTFUL))
# Every number of waves, in either wave size. The first three are most often the worst, and a row
# leaves the search as soon as one lowers it.
_SIZES = tuple(dict.fromkeys([576, 32, MAX_WG_SIZE, *range(MAX_WG_SIZE, 0, -32)]))


class Doubts(NamedTuple):
    """What a source leaves open about kernels that hold the most favourable values."""

    # For "vgprs", "sgprs", "lds" or "wave_size": the same rows with that at its least favourable.
    worst: Mapping[str, Kernels]
    # For each row, the largest size that it may be launched with, or NONE if its size is settled.
    largest_size: NDArray[np.int32] | None = None

    @property
    def any(self) -> bool:
        return bool(self.worst) or self.largest_size is not None


def unknown_column(
    kernels: Kernels, resident: NDArray[Any], doubts: Doubts, policy: Policy = "llvm"
) -> pa.DictionaryArray:
    """Null where `resident` is exact; otherwise the inputs that could lower it, joined by `+`."""
    bits = np.zeros(len(resident), np.int8)
    for name, worst in doubts.worst.items():
        bits[resident_occupancy(worst, policy) < resident] |= 1 << DOUBTFUL.index(name)
    if doubts.largest_size is not None:
        lower = _any_size_is_lower(kernels, resident, doubts.largest_size, policy)
        # A size may also lower a figure only together with another doubt.
        for worst in doubts.worst.values():
            still_exact = np.where(lower | (bits != 0), NONE, doubts.largest_size)
            lower |= _any_size_is_lower(worst, resident, still_exact, policy)
        bits[lower] |= 1 << DOUBTFUL.index("wg_size")
    validity = pa.py_buffer(np.packbits(bits, bitorder="little"))
    buffers = [validity, pa.py_buffer(bits)]
    kind = pa.dictionary(pa.int8(), pa.string())
    return pa.DictionaryArray.from_buffers(kind, len(bits), buffers, _LABELS)


def any_unknown(columns: Iterable[pa.DictionaryArray]) -> str | None:
    """Every input that some row of these `unknown` columns names."""
    bits = 0
    for column in columns:
        bits |= int(np.bitwise_or.reduce(column.indices.drop_null().to_numpy()))
    return sets_of(*DOUBTFUL)[bits] if bits else None


def _any_size_is_lower(
    kernels: Kernels, resident: NDArray[Any], largest: NDArray[np.int32], policy: Policy
) -> NDArray[np.bool_]:
    lower = np.zeros(len(resident), bool)
    given = kernels.inputs.get("wg_min", Input(NONE, checked=True))
    smallest = np.broadcast_to(np.maximum(checked("wg_min", given), 1), len(resident))
    rows = np.flatnonzero((largest != NONE) & (resident > 0))
    for size in _SIZES:
        if not len(rows):
            break
        sizes = Input(np.clip(size, smallest[rows], largest[rows]).astype(np.int32), checked=True)
        launched = kernels.take(rows).with_inputs({"wg_size": sizes, "wg_min": sizes})
        lower[rows] = resident_occupancy(launched, policy) < resident[rows]
        rows = rows[~lower[rows]]
    return lower
