"""`annotate` from Parquet to Parquet, against pyarrow's own read and write.

Also the CSV and JSON writers of every command, against Polars.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq

import occsweep
from occsweep.rows.output_files import write_table
from timing import best_times, heading, rate

ROWS = 4_000_000
TEXT_ROWS = 1_000_000
TARGETS = ["gfx942", "gfx950", "gfx1100", "gfx90a"]


def candidates() -> pa.Table:
    random = np.random.default_rng(0)
    return pa.table(
        {
            "id": np.arange(ROWS),
            "target": pa.array(TARGETS).take(random.integers(len(TARGETS), size=ROWS)),
            "wg_size": 64 * random.integers(1, 17, ROWS),
            "vgprs": random.integers(1, 257, ROWS),
            "sgprs": random.integers(1, 103, ROWS),
            "lds": 256 * random.integers(0, 257, ROWS),
        }
    )


def compare(title: str, table: pa.Table) -> None:
    with tempfile.TemporaryDirectory() as folder:
        source, ours, theirs = (Path(folder, f"{name}.parquet") for name in ("in", "a", "b"))
        pq.write_table(table, source)
        result = occsweep.annotate(source)

        def pyarrow_alone() -> None:
            pq.read_table(source)
            pq.write_table(result, theirs, compression="zstd")

        baseline, seconds = best_times(
            3, pyarrow=pyarrow_alone, annotate=lambda: occsweep.annotate(source, out=ours)
        ).values()
        assert pq.read_table(ours).equals(pq.read_table(theirs))
        sizes = [f"{path.stat().st_size / 1e6:.0f} MB" for path in (theirs, ours)]
    heading(f"Annotating {ROWS:,} rows of {len(TARGETS)} mixed targets, {title}")
    rate("pyarrow reads the input and writes the result", ROWS, baseline, note=sizes[0])
    note = f"{sizes[1]}, {seconds / baseline:.2f} times the time"
    rate("annotate, Parquet to Parquet", ROWS, seconds, baseline, note)


def writers(table: pa.Table) -> None:
    result = occsweep.annotate(table)
    frame = polars.DataFrame(result)
    heading(f"Writing {len(result):,} annotated rows of {result.num_columns} columns as text")
    for name, read in (("csv", polars.read_csv), ("json", polars.read_json)):
        with tempfile.TemporaryDirectory() as folder:
            ours, theirs = Path(folder, f"a.{name}"), Path(folder, f"b.{name}")
            baseline, seconds = best_times(
                1,
                polars=partial(getattr(frame, f"write_{name}"), theirs),
                ours=partial(write_table, ours, result),
            ).values()
            write_table(ours, result.slice(0, 1000))
            getattr(frame[:1000], f"write_{name}")(theirs)
            assert read(ours, infer_schema_length=None).equals(
                read(theirs, infer_schema_length=None)
            )
        rate(f"Polars writes {name.upper()}, on every core", len(result), baseline)
        rate(f"occsweep writes {name.upper()}, on two", len(result), seconds, baseline)


def main() -> None:
    table = candidates()
    compare("with every input", table)
    compare("with no size or SGPRs", table.drop_columns(["wg_size", "sgprs"]))
    writers(table.slice(0, TEXT_ROWS))
