"""What a threshold would have saved in a finished run of Kernel Tuner, and at what cost.

For `min_occupancy`: python examples/convolution_thresholds.py MI250X.json.gz MI250X
For `max_spills`, add the command that compiles the kernel, as docs/pruning.md shows.

The files are in cachefiles/convolution_milo of the FAIR Benchmark Hub for Auto-Tuning, by
Willemsen, van Nieuwpoort and van Werkhoven (github.com/AutoTuningAssociation/benchmark_hub).
"""

import gzip
import json
import random
import sys
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

import occsweep

BANKS = 32
SAMPLE, FASTEST = 300, 20
# A different number for each configuration, by which a condition picks some of them.
NUMBER = """(((block_size_x // 16 * 17 + block_size_y) * 5 + tile_size_x) * 5 + tile_size_y) * 8
    + read_only * 4 + use_padding * 2 + use_shmem"""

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


def replay_occupancy(configs: Sequence[Config], target: str) -> None:
    for least in (1, 2, 4, 8):
        kept = occsweep.prune(target, configs, least, wg_size=wg_size, lds=lds, per_candidate=True)
        saved = 1 - tuning_time(kept) / tuning_time(configs)
        slowdown = best_time(kept) / best_time(configs) - 1
        print(
            f"min_occupancy={least}: keeps {len(kept)} of {len(configs)},"
            f" saves {saved:.0%} of the time, and the best is {slowdown:.0%} slower"
        )


def replay_spills(
    configs: Sequence[Config], target: str, axes: Mapping[str, Any], command: Sequence[str]
) -> None:
    configs = occsweep.prune(
        target, configs, wg_size=wg_size, define={"number": NUMBER}, columns="number"
    )
    groups = {
        "random": random.Random(0).sample(configs, min(SAMPLE, len(configs))),
        "fastest": sorted(configs, key=lambda config: best_time([config]))[:FASTEST],
    }
    numbers = {config["number"] for group in groups.values() for config in group}
    table = occsweep.compile_space(
        target,
        axes,
        command=command,
        wg_size="block_size_x * block_size_y",
        kernel="convolution_kernel",
        where=f"{NUMBER} in {tuple(numbers)}",
    )
    values = itemgetter(*axes)
    survivors = set(map(values, occsweep.prune(target, table, max_spills=0).to_pylist()))
    for name, group in groups.items():
        kept = [config for config in group if values(config) in survivors]
        saved = 1 - tuning_time(kept) / tuning_time(group)
        slowdown = best_time(kept) / best_time(group) - 1
        print(
            f"max_spills=0: keeps {len(kept)} of the {len(group)} {name},"
            f" saves {saved:.0%} of the time, and the best is {slowdown:.0%} slower"
        )


def main(path: str, target: str, *command: str) -> None:
    with gzip.open(path) as file:
        run = json.load(file)
    configs = list(run["cache"].values())
    if command:
        replay_spills(configs, target, run["tune_params"], command)
    else:
        replay_occupancy(configs, target)


if __name__ == "__main__":
    main(*sys.argv[1:])
