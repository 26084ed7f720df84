"""`early_config_prune`: what can be told from a configuration without compiling it."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from occsweep import facts
from occsweep.facts import MAX_WG_SIZE, Target, TargetLike
from occsweep.kernel.columns import INPUTS
from occsweep.rows.evaluate import evaluate
from occsweep.spaces.points import Points
from occsweep.tuners.triton.configs import DEFAULT_OPTIONS, launch_target, settings
from occsweep.tuners.triton.versions import caps_waves_per_eu
from occsweep.tuners.verdict import Criteria, Spec, occupancy_floor


def early_config_prune(
    target: TargetLike, min_occupancy: int = 1, *, lds: Spec = None, llvm: int | None = None
) -> Callable[..., list[Any]]:
    """A function for `prune_configs_by={"early_config_prune": ...}`, which compiles nothing.

    It judges by `num_warps`, `waves_per_eu` and `wgp_cu_mode`. If nothing passes it keeps the
    best, with a warning, since Triton raises on an empty list.

    Parameters
    ----------
    target
        A name, such as "gfx942" or "MI300X", or a `Target`.
    min_occupancy
        Also drop configurations with a lower `resident_occupancy`.
    lds
        A number, a formula over the configuration and the kernel's arguments, or a function
        of a dict of those.
        It must never exceed the real LDS, which can be half of what a tile formula says.
    llvm
        The release whose rule for waves-per-eu requests applies; by default the newest.

    Examples
    --------
    >>> prune = early_config_prune("MI300X")
    >>> prune([{"BM": 64, "num_warps": 8}, {"BM": 64, "num_warps": 32}], {})
    [{'BM': 64, 'num_warps': 8}]
    """
    chip, least = facts.target(target, llvm=llvm), occupancy_floor(min_occupancy)
    capped = caps_waves_per_eu()

    def prune(
        configs: Sequence[Any], named_args: Mapping[str, Any] | None, /, **kwargs: Any
    ) -> list[Any]:
        if not configs:
            return []
        launch = {**DEFAULT_OPTIONS, **(named_args or {}), **kwargs}
        options = [launch | settings(config) for config in configs]
        on = [launch_target(chip, each) for each in options]
        sizes = [each["num_warps"] * t.wave_size for each, t in zip(options, on, strict=True)]
        floors = _least_lds(lds, options, on)
        waves = [each.get("waves_per_eu") if capped else None for each in options]
        # Triton compiles for 1..size, and launches with exactly that size.
        known: dict[str, Any] = {"wg_min": 1, "wg_size": sizes, "lds": floors}
        plain = evaluate(on, **known)["resident_occupancy"]
        asked = evaluate(on, **known, waves_per_eu_min=waves, waves_per_eu_max=waves)
        residents = pc.if_else(
            asked["request_honored"], asked["resident_occupancy"], plain
        ).to_pylist()
        if max(residents) >= least:
            return [c for c, resident in zip(configs, residents, strict=True) if resident >= least]
        merits = [
            (resident, size <= MAX_WG_SIZE, 0 if resident else -floor)
            for resident, size, floor in zip(residents, sizes, floors, strict=True)
        ]
        return _best(configs, merits)

    return prune


def _least_lds(lds: Spec, options: list[dict[str, Any]], on: Sequence[Target]) -> list[int]:
    """For each configuration, on its own target. What is not known counts as 0."""
    found = [0] * len(options)
    for target in set(on) if lds is not None else ():
        rows = [row for row, each in enumerate(on) if each == target]
        columns: dict[str, list[Any]]
        spec: Spec
        if callable(lds):  # it gets a plain dict, in which an argument may well be None
            columns, spec = {"lds": [lds(options[row]) for row in rows]}, "lds"
        else:
            names = {name for row in rows for name in options[row]} - {*INPUTS, "wave_size"}
            columns, spec = {x: [options[row].get(x) for row in rows] for x in names}, lds
        space = Criteria({"lds": spec}, 1).space(target, columns, is_listed=True)
        values = Points.listed(space, len(rows)).column("lds", pa.int32()).to_pylist()
        for row, value in zip(rows, values, strict=True):
            found[row] = value or 0
    return found


def _best(configs: Sequence[Any], merits: Sequence[tuple[int, bool, int]]) -> list[Any]:
    top = max(merits)
    best = [config for config, merit in zip(configs, merits, strict=True) if merit == top]
    message = f"no configuration passes, so the best {len(best)} of {len(configs)} are kept"
    warnings.warn(message, stacklevel=3)
    return best
