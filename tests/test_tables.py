import json
import shutil
import subprocess

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import occsweep
import slow
from support import HUGE, RECORDED, ROOT, label, read_csv, shapes

AXES = ("wg_size", "vgprs", "sgprs", "lds")
VALUES = ["occupancy", "workgroups", "resident_occupancy"]
ODD = [
    occsweep.target("gfx1200-dvgpr32"),
    occsweep.what_if(
        "gfx942", "odd", max_waves=3, vgpr_file=777, lds_granule=1000, lds_per_workgroup=30001
    ),
]
SUBJECTS = [
    *shapes(24),
    *(occsweep.target(n, llvm=22) for n in ("gfx600", "gfx950", "gfx1100")),
    *ODD,
]
SUBJECTS += [occsweep.target("gfx1310", llvm=23)]


def test_the_committed_tables_are_fresh():
    for name, table in occsweep.tables().items():
        stored = pq.read_table(ROOT / "tables" / f"{name}.parquet")
        assert stored.equals(table, check_metadata=True), "run `make tables`"
    assert (ROOT / "tables" / "occupancy.parquet").stat().st_size <= 256 << 10
    assert len(pq.read_table(ROOT / "tables" / "occupancy.parquet")["target"].unique()) == 158


def launchable_points(f):
    """By brute force. SGPRs up to the limit, and LDS, never stop a launch where VGPRs do not."""
    pairs = sum(
        slow.workgroups(f, size, vgprs, sgprs, f.lds_per_workgroup) > 0
        for size in range(f.wave_size, 1025, f.wave_size)
        for vgprs in range(f.vgpr_addressable + 1)
        for sgprs in [f.max_sgprs]
    )
    return pairs * f.wave_size * (f.max_sgprs + 1) * (f.lds_per_workgroup + 1)


@pytest.mark.parametrize("target", SUBJECTS, ids=label)
def test_boxes_tile_the_launchable_space(target):
    table = occsweep.tables(target)["occupancy"]
    lows, highs = (
        np.stack([table[f"{a}_{end}"] for a in AXES], 1).astype(np.int64) for end in ("from", "to")
    )
    assert (highs - lows + 1).prod(axis=1).sum() == launchable_points(target.hardware)
    overlaps = ((lows[:, None] <= highs) & (highs[:, None] >= lows)).all(axis=2)
    assert overlaps.sum() == len(table)

    # Every corner, and every corner moved one step outward along each axis.
    corners = np.array(list(np.ndindex(2, 2, 2, 2)))
    inside = np.where(corners[:, None], highs, lows)
    outward = np.eye(4, dtype=int)[:, None, None] * (2 * corners[:, None] - 1)
    points = np.unique(np.concatenate([inside[None], inside + outward]).reshape(-1, 4), axis=0)
    points = points[(points >= [1, 0, 0, 0]).all(axis=1)]
    truth = occsweep.evaluate(target, **dict(zip(AXES, points.T, strict=True)), columns=VALUES)
    holds = np.ones((len(points), len(table)), bool)
    for axis in range(4):
        holds &= (points[:, axis, None] >= lows[:, axis]) & (
            points[:, axis, None] <= highs[:, axis]
        )
    launches = truth["workgroups"].to_numpy() > 0
    assert np.array_equal(holds.sum(axis=1), launches)
    assert (
        table.select(VALUES).take(holds.argmax(axis=1)[launches]).to_pydict()
        == truth.filter(launches).to_pydict()
    )


def test_limits():
    limits = occsweep.tables()["limits"].to_pylist()
    by_level = {(row["target"], row["occupancy"]): row for row in limits}
    for published in read_csv(RECORDED / "vgpr-limits.csv"):
        row = by_level[published["target"], published["occupancy"]]
        assert {key: row[key] for key in published} == published
    for t in shapes(24):
        levels = {slow.by_vgprs(t, count) for count in range(t.vgpr_addressable + 1)}
        assert {n for n in range(1, t.max_waves + 1) if by_level[t.name, n]["reachable"]} == levels


@pytest.mark.parametrize("target", SUBJECTS, ids=label)
def test_lds_limits_are_tight(target):
    rows = occsweep.tables(target)["lds_limits"].to_pylist()
    sizes = range(target.wave_size, 1025, target.wave_size)
    assert len(rows) == sum(slow.by_wg_lds(target, size, size, 0)[1] for size in sizes)
    for row in rows:
        size, most = row["waves_per_workgroup"] * target.wave_size, row["max_lds"]
        at, beyond = (slow.by_wg_lds(target, size, size, lds)[1] for lds in (most, most + 1))
        assert at >= row["occupancy"]
        assert beyond < row["occupancy"] or most == target.lds_per_workgroup


def test_csv_and_json(cli, tmp_path):
    for kind in ("csv", "json"):
        assert (
            cli("tables", "--target", "gfx942,gfx1100", "--format", kind, "-o", tmp_path).status
            == 0
        )
    for name, table in occsweep.tables("gfx942,gfx1100").items():
        assert json.loads((tmp_path / f"{name}.json").read_text()) == table.to_pylist()
        assert pyarrow.csv.read_csv(tmp_path / f"{name}.csv").to_pylist() == table.to_pylist()


DRIVER = """
#include <stdio.h>
#include "first.h"
#include "second.h"
#include "first.h"
int main(void) {
    int in[4];
    while (fread(in, sizeof in, 1, stdin) == 1) {
        const int out[] = {%s};
        fwrite(out, sizeof out, 1, stdout);
    }
    return 0;
}
"""


@pytest.mark.parametrize("compiler", ["cc -std=c99", "c++ -std=c++17 -x c++"])
@pytest.mark.parametrize("llvm", [22, 24])
def test_the_header(cli, tmp_path, compiler, llvm):
    if not shutil.which(compiler.split()[0]):
        pytest.skip("no such compiler")
    chosen = [*shapes(llvm), *ODD * (llvm == 24)]
    occsweep.tables(chosen, format="c", out=tmp_path / "first.h")
    second = "gfx1100-w64"
    assert (
        cli(
            "tables", "--format=c", "--target", second, "--llvm", llvm, "-o", tmp_path / "second.h"
        ).status
        == 0
    )
    assert (tmp_path / "second.h").stat().st_size < 10_000
    chosen.append(occsweep.target(second, llvm=llvm))
    names = [
        f"occsweep_{t.name.replace('-', '_')}_{output}" for t in chosen for output in VALUES[:2]
    ]
    (tmp_path / "main.c").write_text(
        DRIVER % ", ".join(f"{n}(in[0], in[1], in[2], in[3])" for n in names)
    )
    strict = "-O1 -Wall -Wextra -Wconversion -Wshadow -pedantic -Werror"
    sanitized = "-fsanitize=address,undefined -fno-sanitize-recover=all"
    subprocess.run(
        f"{compiler} {strict} {sanitized} main.c -o main".split(), cwd=tmp_path, check=True
    )

    rng = np.random.default_rng(0)
    shares = [
        t.lds_pool // k // g * g
        for t in chosen
        for k in range(1, 82)
        for g in (1, t.hardware.lds_granule)
    ]
    edges = [
        range(0, 1100, 32),
        range(0, 1600, 4),
        [*range(0, 130, 2), 240, 384],
        [0, 30001, *set(shares)],
    ]
    columns = []
    for edge in edges:
        near = np.add.outer([*edge, -HUGE, HUGE - 1], [-1, 0, 1]).ravel()
        anywhere = (rng.random(60_000) ** 2 * max(edge)).astype(int)
        columns.append(
            np.choose(rng.integers(0, 3, 60_000), [rng.choice(near, 60_000), anywhere, 1])
        )
    points = np.stack(columns, 1).astype(np.int32)
    output = subprocess.run(
        tmp_path / "main", input=points.tobytes(), capture_output=True, check=True
    )
    answers = np.frombuffer(output.stdout, np.int32).reshape(len(points), len(chosen), 2)
    valid = (points >= [1, 0, 0, 0]).all(axis=1) & (points[:, 0] <= 1024)
    assert not answers[~valid].any()
    for index, t in enumerate(chosen):
        truth = occsweep.evaluate(
            t, **dict(zip(AXES, points[valid].T, strict=True)), columns=VALUES[:2]
        )
        assert np.array_equal(answers[valid, index], np.stack(truth.columns, 1)), t.name
