from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import occsweep
import slow
from support import kernels, shapes

ROWS = [
    {"name": "fits", "BM": 64, "warps": 4},
    {"name": "too big", "BM": 512, "warps": 4},
    {"name": "low", "BM": 256, "warps": 1},
    {"name": "unknown", "BM": None, "warps": 4},
    {"name": "wide", "BM": 64, "warps": 32},
]
INPUTS = {"wg_size": lambda c: 64 * c["warps"], "lds": lambda c: 256 * c["BM"]}
TABLE = pa.Table.from_pylist(ROWS)
KINDS = {
    "arrow": (TABLE, pa.Table.to_pylist),
    "batch": (TABLE.to_batches()[0], pa.RecordBatch.to_pylist),
    "pandas": (
        TABLE.to_pandas().set_axis(list("vwxyz")),
        lambda f: pa.Table.from_pandas(f, preserve_index=False).to_pylist(),
    ),
    "polars": (pl.from_arrow(TABLE), pl.DataFrame.to_dicts),
    "lists": (TABLE.to_pydict(), lambda d: pa.table(d).to_pylist()),
    "arrays": (
        {k: np.array(v) for k, v in TABLE.to_pydict().items()},
        lambda d: pa.table(d).to_pylist(),
    ),
    "series": (dict(pl.from_arrow(TABLE).to_dict()), lambda d: pl.DataFrame(d).to_dicts()),
    "dicts": (ROWS, list),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_same_kind_comes_back(kind):
    candidates, as_rows = KINDS[kind]
    for least, rows in ((1, [0, 2, 3]), (2, [0, 3]), (9, [])):
        kept = occsweep.prune("gfx942", candidates, least, **INPUTS)
        assert type(kept) is type(candidates)
        assert as_rows(kept) == [ROWS[row] for row in rows]
    assert len(as_rows(occsweep.prune("gfx942", kept, **INPUTS))) == 0


def test_a_frame_keeps_its_index():
    kept = occsweep.prune("gfx942", pd.DataFrame({"vgprs": [600, 8]}, index=["a", "b"]))
    assert list(kept.index) == ["b"]


@given(st.data(), st.sampled_from(shapes(24)), st.integers(0, 9))
def test_exactly_the_hopeless_are_dropped(data, target, least):
    rows = data.draw(st.lists(kernels(target), max_size=8))
    best = [slow.occupancy(target, **row)["resident_occupancy_max"] for row in rows]
    expected = [row for row, figure in zip(rows, best, strict=True) if figure >= max(least, 1)]
    assert occsweep.prune(target, rows, least) == expected
    why = occsweep.why_pruned(target, rows, least).to_pylist()
    assert [row["resident_occupancy"] for row in why] == best
    assert all(
        row["kept"] == (row["reason"] is None) == (b >= max(least, 1))
        for row, b in zip(why, best, strict=True)
    )


@given(st.data(), st.sampled_from(shapes(24)), st.sampled_from([21, 24]))
def test_what_would_run_is_never_dropped_however_little_is_known(data, target, llvm):
    real = {
        "wg_size": data.draw(st.integers(1, 1024)),
        "vgprs": data.draw(st.integers(0, 256)),
        "agprs": data.draw(st.sampled_from([0, 0, 64])),
        "sgprs": data.draw(st.integers(0, 108)),
        "lds": data.draw(st.integers(0, 9000) | st.integers(0, 66000)),
        "waves_per_eu_min": (waves := data.draw(st.integers(0, 10))),
        "waves_per_eu_max": waves,
    }
    resident = occsweep.occupancy(target, **real).resident_occupancy
    hidden = data.draw(st.sets(st.sampled_from(list(real))))
    known = [{key: None if key in hidden else value for key, value in real.items()}]
    if resident:
        assert occsweep.prune(target, known, resident) == known


def test_reasons():
    why = occsweep.why_pruned("gfx942", ROWS, 2, **INPUTS)
    assert why["reason"].to_pylist() == [
        None,
        "cannot launch: more than 65536 bytes of LDS",
        "resident occupancy is 1, below 2, for its LDS",
        None,
        "cannot launch: more than 1024 threads in a workgroup",
    ]


def test_narrow_columns_do_not_wrap():
    candidates = {"BM": np.array([16, 256, 30000], np.int16)}
    kept = occsweep.prune("gfx942", candidates, lds=lambda c: c["BM"] * c["BM"] * 4)
    assert kept["BM"].tolist() == [16]


def test_with_nothing_known_all_are_kept():
    with pytest.warns(UserWarning, match="nothing to judge"):
        assert occsweep.prune("gfx942", ROWS, 8) == ROWS


def test_inputs_by_name_and_number():
    rows = [{"regs": 128}, {"regs": 136}, {}]
    assert occsweep.prune("gfx942", rows, vgprs="regs", wg_size=1024) == [rows[0], {}]


@pytest.mark.parametrize(
    ("candidates", "inputs", "message"),
    [
        (ROWS, {"lds": "LDS"}, "no column 'LDS'"),
        (ROWS, {"ldz": 4}, "unknown input 'ldz'"),
        (ROWS, {"lds": lambda c: -c["warps"]}, "lds, row 0: -4 is negative"),
        (ROWS, {"lds": [1, 2]}, "2 values for 5 candidates"),
        ({"lds": [1], "vgprs": [1, 2]}, {}, "differ in length"),
        ("table.csv", {}, "candidates must be"),
    ],
)
def test_refusals(candidates, inputs, message):
    with pytest.raises((ValueError, TypeError), match=message):
        occsweep.prune("gfx942", candidates, **inputs)


@pytest.mark.parametrize("chunk_rows", [1, 5, 12, 37, 1000])
def test_a_space_equals_its_list(chunk_rows):
    axes = {
        "BM": [256, 16, 64, None],
        "kind": ["f16", "f32"],
        "warps": range(1, 20, 6),
        "on": [True, False],
        "vgprs": [32.0, 200.0, 90.0],
    }
    inputs = INPUTS | {"lds": lambda c: np.where(c["kind"] == "f32", 512, 256) * c["BM"]}
    listed = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    chunks = list(occsweep.prune_space("gfx942", axes, 2, chunk_rows=chunk_rows, **inputs))
    assert all(0 < len(chunk) <= chunk_rows for chunk in chunks)
    expected = [
        row
        for row in listed
        if slow.workgroups(
            occsweep.target("gfx942"), 64 * row["warps"], int(row["vgprs"]), 0,
            (row["BM"] or 0) * (512 if row["kind"] == "f32" else 256),
        ) * row["warps"] > 4
    ]  # fmt: skip
    assert pa.concat_tables(chunks).to_pylist() == expected


def test_a_vast_space_streams():
    axes = {name: range(1000) for name in "abcde"} | {"lds": [0, 70000]}
    first = next(occsweep.prune_space("gfx942", axes, chunk_rows=10))
    assert first["e"].to_pylist() == [0, 1, 2, 3, 4]
    assert list(occsweep.prune_space("gfx942", {"lds": [], "a": [1]})) == []


def test_nan_is_unknown():
    values = [float("nan"), 70000.0, 8.0]
    for column in (values, np.array(values), pa.array(values), pl.Series(values)):
        for lds in ("x", lambda c: np.where(c["x"] < 100, 0, 70000)):
            assert occsweep.prune("gfx942", {"x": column, "row": [0, 1, 2]}, lds=lds)["row"] == [
                0,
                2,
            ]
