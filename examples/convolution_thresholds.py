"""What each `min_occupancy` would have saved in a finished run of Kernel Tuner, and at what cost.

Run: python examples/convolution_thresholds.py MI250X.json.gz MI250X

The file is cachefiles/convolution_milo/MI250X.json.gz, from the FAIR Benchmark Hub for Auto-Tuning
by Willemsen, van Nieuwpoort and van Werkhoven (github.com/AutoTuningAssociation/benchmark_hub).
"""

import gzip
import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import occsweep

BANKS = 32

Config = Mapping[str, Any]


def wg_size(config: Config) -> int:
    return config["block_size_x"] * config["block_size_y"]


def lds(config: Config) -> int:
    """The input tile and its border, in floats. Padding lines its rows up with the LDS banks."""
    if not config["use_shmem"]:
        return 0
    width = config["block_size_x"] * config["tile_size_x"] + config["filter_width"] - 1
    height = config["block_size_y"] * config["tile_size_y"] + config["filter_height"] - 1
    if config["use_padding"]:
        width += (config["block_size_x"] - width) % BANKS
    return 4 * width * height


def tuning_time(configs: Sequence[Config]) -> float:
    return sum(config["compile_time"] + config["benchmark_time"] for config in configs)


def best_time(configs: Sequence[Config]) -> float:
    """A configuration that failed has the name of its error for a time."""
    times = [config["time"] for config in configs if not isinstance(config["time"], str)]
    return min(times, default=float("inf"))


def main(path: str, target: str) -> None:
    with gzip.open(path) as file:
        configs = list(json.load(file)["cache"].values())
    for least in (1, 2, 4, 8):
        kept = occsweep.prune(target, configs, least, wg_size=wg_size, lds=lds, per_candidate=True)
        saved = 1 - tuning_time(kept) / tuning_time(configs)
        slowdown = best_time(kept) / best_time(configs) - 1
        print(
            f"min_occupancy={least}: keeps {len(kept)} of {len(configs)},"
            f" saves {saved:.0%} of the time, and the best is {slowdown:.0%} slower"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
