"""`evaluate`: many rows through the kernel, straight into Arrow buffers."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from occsweep import facts
from occsweep.arrow.inputs import Input, prepare, raise_bad_input, row_count
from occsweep.kernel import Kernel, kernel_for
from occsweep.kernel.columns import INPUTS, LABELS, OUTPUTS, choose_columns, is_relaxed
from occsweep.threads import run_all, thread_count

# Rows per call into the kernel: milliseconds of work, so that Ctrl-C is seen in time.
_CHUNK = 1 << 19

_TYPES = {"int": pa.int32(), "bool": pa.bool_(), "text": pa.dictionary(pa.int8(), pa.string())}


def _strings(texts: Sequence[str]) -> pa.Array:
    # pyarrow.array() would import pandas where that is installed, which takes 0.3 s.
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


def output_schema(columns: Iterable[str]) -> pa.Schema:
    return pa.schema(pa.field(k, _TYPES[OUTPUTS[k].kind], OUTPUTS[k].nullable) for k in columns)


def compute(
    kernel: Kernel,
    inputs: Mapping[str, Input],
    columns: Sequence[str],
    relaxed: bool = False,
    threads: int = 1,
) -> pa.Table:
    rows = row_count(inputs)
    schema = output_schema(columns)
    outputs = {}
    for field in schema:
        bits = field.type.bit_width
        validity = pa.allocate_buffer((rows + 7) // 8) if field.nullable else None
        outputs[field.name] = pa.allocate_buffer((rows * bits + 7) // 8), bits // 8, validity

    def run(start: int) -> None:
        if not kernel.run(inputs, outputs, start, min(start + _CHUNK, rows), relaxed):
            raise_bad_input(inputs)

    run_all(run, range(0, rows, _CHUNK), threads)
    arrays = []
    for field, (data, _, validity) in zip(schema, outputs.values(), strict=True):
        if field.name in _LABELS:
            labels = _LABELS[field.name]
            arrays.append(pa.DictionaryArray.from_buffers(field.type, rows, [validity, data], labels))
        else:
            arrays.append(pa.Array.from_buffers(field.type, rows, [validity, data]))
    return pa.Table.from_arrays(arrays, schema=schema)
