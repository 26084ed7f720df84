"""The error of the estimates in sweep/gemm.toml and sweep/attention.toml, against real compiles.

It measures no speed, and takes minutes, so `make bench` leaves it out.
Run: python benchmarks/triton_tiles.py [POINTS FOR EACH TARGET]
"""

import random
import sys
import tempfile
from pathlib import Path
from statistics import median, quantiles
from typing import Any

import pyarrow.parquet as pq

import occsweep
from occsweep.tuners.triton import shortlist

ROOT = Path(__file__).parents[1]
FP8 = {"MI300X": "*fp8e4b8", "MI355X": "*fp8e4nv"}  # the other targets have none
Row = dict[str, Any]


def estimates(name: str, target: str, count: int) -> list[Row]:
    """Random points of the definition, with those that it says cannot launch."""
    definition = occsweep.read_definition(ROOT / "sweep" / f"{name}.toml")
    with tempfile.TemporaryDirectory() as folder:
        occsweep.sweep(**definition | {"target": target, "launchable": False}, out=f"{folder}/out")
        rows = pq.read_table(f"{folder}/out").to_pylist()
    rows = [row for row in rows if row["bytes"] > 1 or target in FP8]
    rows.sort(key=lambda row: [row[axis] for axis in definition["axes"]])
    return random.Random(f"{name} {target}").sample(rows, count)


def compiled(name: str, target: str, point: Row) -> Row:
    from examples.triton_attention import attention
    from examples.triton_matmul import ARGS, matmul

    tensor = {1: FP8.get(target), 2: "*fp16", 4: "*fp32"}[point["bytes"]]
    if name == "gemm":
        kernel, args = matmul, ARGS | dict.fromkeys("ab", tensor)
    else:
        kernel = attention
        args = dict.fromkeys("qkv", tensor) | {"out": "*fp16", "N": 4096, "scale": 0.1}
    config = {key: point[key] for key in ("BM", "BN", "BK", "D") if key in point}
    config |= {"num_warps": point["warps"], "num_stages": point["stages"]}
    return shortlist(target, kernel, args, [config]).table.to_pylist()[0]


def report(name: str, count: int) -> None:
    targets = occsweep.read_definition(ROOT / "sweep" / f"{name}.toml")["target"]
    pairs = [(p, compiled(name, t, p)) for t in targets for p in estimates(name, t, count)]
    both = [(guess, real) for guess, real in pairs if guess["launchable"] and real["launchable"]]
    lds = sum(abs(guess["lds"] - real["lds"]) <= real["lds"] / 20 for guess, real in pairs)
    launch = sum(guess["launchable"] == real["launchable"] for guess, real in pairs)
    vgprs = [abs(guess["vgprs"] / real["used_vgprs"] - 1) for guess, real in both]
    workgroups = sum(guess["workgroups"] == real["workgroups"] for guess, real in both)
    print(
        f"{name}: right on whether {launch} of {len(pairs)} launch; LDS within 5% for {lds};"
        f" VGPRs off by a median of {median(vgprs):.0%}, and by over"
        f" {quantiles(vgprs, n=10)[-1]:.0%} for a tenth; workgroups right for {workgroups} of the"
        f" {len(both)} that launch"
    )


if __name__ == "__main__":
    sys.path.append(str(ROOT))
    for each in ("gemm", "attention"):
        report(each, int(sys.argv[1]) if sys.argv[1:] else 25)
