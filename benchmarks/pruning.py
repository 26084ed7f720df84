"""`prune_space` against a Python loop."""

from itertools import product
from math import prod

import occsweep
from timing import best_times, heading, rate


def main() -> None:
    axes = {
        "BM": range(8, 408, 8),
        "BN": range(8, 408, 8),
        "BK": range(8, 168, 8),
        "stages": range(1, 6),
        "warps": [1, 2, 4, 8, 16],
        "vgprs": range(32, 288, 32),
    }
    points = prod(map(len, axes.values()))
    counts = set()

    def loop() -> None:
        kept = 0
        for m, n, k, stages, warps, vgprs in product(*axes.values()):
            lds = 2 * (m + n) * k * stages
            result = occsweep.occupancy("gfx942", wg_size=64 * warps, vgprs=vgprs, lds=lds)
            kept += result.resident_occupancy >= 2
        counts.add(kept)

    def ours() -> None:
        chunks = occsweep.prune_space(
            "gfx942",
            axes,
            min_occupancy=2,
            wg_size=lambda c: 64 * c["warps"],
            lds=lambda c: 2 * (c["BM"] + c["BN"]) * c["BK"] * c["stages"],
        )
        counts.add(sum(map(len, chunks)))

    baseline, seconds = best_times(3, loop=loop, ours=ours).values()
    (kept,) = counts
    heading(f"Pruning {points:,} points, of which {kept:,} survive")
    rate("a Python loop over occupancy()", points, baseline)
    rate("prune_space, one thread", points, seconds, baseline)
