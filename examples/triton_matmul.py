"""Shortlist a Triton matmul's configurations for an MI300X, on a machine with no GPU.

Needs Triton. Run: python examples/triton_matmul.py [TARGET]
"""

import sys
from itertools import product

import triton
import triton.language as tl

from occsweep.tuners.triton import shortlist

CONFIGS = [
    triton.Config({"BM": m, "BN": n, "BK": k, "waves_per_eu": waves}, num_warps=warps, num_stages=2)
    for (m, n), k, warps, waves in product(
        [(64, 64), (128, 128), (256, 128)], [32, 128], [4, 8, 32], [0, 1]
    )
]
SIZE = 4096
ARGS = {"a": "*fp16", "b": "*fp16", "c": "*fp16", "N": SIZE, "K": SIZE}


@triton.jit
def matmul(a, b, c, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """c = a @ b, for row-major matrices whose sides are multiples of the tiles."""
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    columns = tl.program_id(1) * BN + tl.arange(0, BN)
    depth = tl.arange(0, BK)
    total = tl.zeros((BM, BN), tl.float32)
    for step in range(0, K, BK):
        left = tl.load(a + rows[:, None] * K + (step + depth)[None, :])
        right = tl.load(b + (step + depth)[:, None] * N + columns[None, :])
        total = tl.dot(left, right, total)
    tl.store(c + rows[:, None] * N + columns[None, :], total.to(tl.float16))


def source(**tiles: int) -> triton.compiler.ASTSource:
    """For `triton.compile`: the matmul as a launch with ARGS would specialise it."""
    types = {name: value if isinstance(value, str) else "i32" for name, value in ARGS.items()}
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(len(ARGS))}
    for index in range(3):
        aligned[index,].append(["tt.pointer_range", 32])
    return triton.compiler.ASTSource(
        matmul, types | dict.fromkeys(tiles, "constexpr"), tiles, aligned
    )


def main(target: str = "MI300X") -> None:
    table, configs = shortlist(target, matmul, ARGS, CONFIGS)
    print(f"{len(configs)} of {len(CONFIGS)} configurations can launch")
    for row in table.to_pylist():
        name = "{BM}x{BN}x{BK}, {num_warps} warps, waves_per_eu={waves_per_eu}".format(**row)
        verdict = row["reason"] or f"kept, resident occupancy {row['resident_occupancy']}"
        print(f"  {name}: {verdict}")


if __name__ == "__main__":
    main(*sys.argv[1:])
