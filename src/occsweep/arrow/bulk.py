"""`evaluate`: many rows through the kernel, straight into Arrow buffers."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from occsweep import facts
from occsweep.arrow.inputs import Input, prepare, raise_bad_input, row_count
from occsweep.kernel import Kernel, kernel_for
from occsweep.kernel.columns import INPUTS, LABELS, OUTPUTS, choose_columns, is_relaxed
from occsweep.threads import run_all, thread_count

# Rows per call into the kernel: milliseconds of work, so that Ctrl-C is seen in time.
_CHUNK = 1 << 19

_TYPES = {"int": pa.int32(), "bool": pa.bool_(), "text": pa.dictionary(pa.int8(), pa.string())}


def from_numpy(values: NDArray[Any]) -> pa.Array:
    """Contiguous numbers, without a copy. `pyarrow.array` imports pandas, which takes 0.3 s."""
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])


def _strings(texts: Sequence[str]) -> pa.Array:
    offsets = np.cumsum([0, *map(len, texts)], dtype=np.int32)
    buffers = pa.py_buffer(offsets), pa.py_buffer("".join(texts).encode())
    return pa.StringArray.from_buffers(len(texts), *buffers)


_LABELS = {column: _strings(labels) for column, labels in LABELS.items()}


def evaluate(
    target: facts.TargetLike,
    *,
    wg_size: Any = None,
    wg_min: Any = None,
    vgprs: Any = None,
    agprs: Any = None,
    sgprs: Any = None,
    lds: Any = None,
    waves_per_eu_min: Any = None,
    waves_per_eu_max: Any = None,
    policy: str = "llvm",
    columns: str | Iterable[str] | None = None,
    threads: int | None = None,
    llvm: int | None = None,
) -> pa.Table:
    """The output columns, one row for each row of the inputs.

    An input is a NumPy or Arrow array, a list, a pandas or Polars column, or a scalar for
    every row. A null leaves the input out for its row. `threads` defaults to all cores.
    """
    kernel = kernel_for(facts.target(target, llvm=llvm))
    values = wg_size, wg_min, vgprs, agprs, sgprs, lds, waves_per_eu_min, waves_per_eu_max
    inputs = {k: prepare(k, v) for k, v in zip(INPUTS, values, strict=True) if v is not None}
    chosen = choose_columns(columns, inputs)
    return compute(kernel, inputs, chosen, is_relaxed(policy), thread_count(threads))


@lru_cache(maxsize=64)
def output_schema(columns: tuple[str, ...]) -> pa.Schema:
    return pa.schema(pa.field(k, _TYPES[OUTPUTS[k].kind], OUTPUTS[k].nullable) for k in columns)


def compute(
    kernel: Kernel,
    inputs: Mapping[str, Input],
    columns: Sequence[str],
    relaxed: bool = False,
    threads: int = 1,
) -> pa.Table:
    rows = row_count(inputs)
    schema = output_schema(tuple(columns))
    outputs = {}
    for name in columns:
        bits = _TYPES[OUTPUTS[name].kind].bit_width
        validity = pa.allocate_buffer((rows + 7) // 8) if OUTPUTS[name].nullable else None
        outputs[name] = pa.allocate_buffer((rows * bits + 7) // 8), bits // 8, validity

    def run(start: int) -> None:
        if not kernel.run(inputs, outputs, start, min(start + _CHUNK, rows), relaxed):
            raise_bad_input(inputs)

    run_all(run, range(0, rows, _CHUNK), threads)
    arrays = []
    for name, (data, _, validity) in outputs.items():
        layout = _TYPES[OUTPUTS[name].kind], rows, [validity, data]
        if name in _LABELS:
            arrays.append(pa.DictionaryArray.from_buffers(*layout, _LABELS[name]))
        else:
            arrays.append(pa.Array.from_buffers(*layout))
    return pa.Table.from_arrays(arrays, schema=schema)
