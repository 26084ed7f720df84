"""`diff` of two saved tables, against a pandas merge of them that only finds changed figures."""

import tempfile
from pathlib import Path

import numpy as np
import pandas
import pyarrow as pa
import pyarrow.parquet as pq

import occsweep
from timing import best_times, heading

SIZES = (10_000, 100_000)
FIGURES = ["resident_occupancy", "scratch", "vgpr_spills", "sgpr_spills"]


def builds(kernels: int, symbols: int, share_changed: float) -> list[pa.Table]:
    """Two tables as `inspect` saves them. The second is in another order."""
    random = np.random.default_rng(0)
    size = 64 << random.integers(0, 3, kernels)
    inputs = {"wg_size": size, "wg_min": size, "agprs": size * 0, "sgprs": size * 0 + 32}
    inputs["lds"] = 1024 * random.integers(0, 17, kernels)
    old = random.integers(8, 129, kernels)
    new = old + random.integers(1, 129, kernels) * (random.random(kernels) < share_changed)
    names = [f"kernel_{index % symbols}" for index in range(kernels)]
    tables = []
    for build, vgprs in (("old", old), ("new", new)):
        columns = inputs | {"vgprs": vgprs}
        waves = occsweep.evaluate("gfx942", columns="resident_occupancy", **columns)[0]
        columns |= dict.fromkeys(FIGURES, size * 0) | {"resident_occupancy": waves}
        columns |= {"kernel": names, "name": names, "target": ["gfx942"] * kernels}
        columns |= {"used_vgprs": vgprs, "used_sgprs": inputs["sgprs"]}
        columns["file"] = [f"{build}/{index}/k.hsaco" for index in range(kernels)]
        columns["wg_size_source"] = ["required"] * kernels
        tables.append(pa.table(columns))
    return [tables[0], tables[1].take(random.permutation(kernels))]


def merged(old: Path, new: Path) -> int:
    """It knows which kernel is which from the files' names, and gives no cause or advice."""
    frames = [pandas.read_parquet(path) for path in (old, new)]
    for frame in frames:
        frame["file"] = frame["file"].str.slice(len("old/"))
    both = frames[0].merge(frames[1], how="outer", on=["kernel", "target", "file"])
    differs = [both[f"{name}_x"] != both[f"{name}_y"] for name in FIGURES]
    return len(both[np.any(differs, axis=0)])


def compare(kernels: int, symbols: int, share_changed: float) -> None:
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "old.parquet"), Path(folder, "new.parquet")
        for table, path in zip(builds(kernels, symbols, share_changed), paths, strict=True):
            pq.write_table(table, path)
        rows = []
        baseline, seconds = best_times(
            1, pandas=lambda: merged(*paths), diff=lambda: rows.append(len(occsweep.diff(*paths)))
        ).values()
        assert symbols < kernels or rows[0] == merged(*paths)
    print(
        f"  {kernels:>7,} kernels, {rows[0]:>7,} rows: {seconds:6.2f} s,"
        f" {seconds / kernels * 1e6:4.0f} us a kernel; pandas {baseline:5.2f} s;"
        f" {seconds / baseline:.1f} times the time",
        flush=True,
    )


def main() -> None:
    for title, is_repeated, share_changed in [
        ("distinct symbols, 1% changed", False, 0.01),
        ("distinct symbols, all changed", False, 1),
        ("one symbol, all changed", True, 1),
    ]:
        heading(f"Comparing two Parquet tables: {title}")
        for kernels in SIZES:
            compare(kernels, 1 if is_repeated else kernels, share_changed)
