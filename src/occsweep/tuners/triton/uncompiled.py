"""`early_config_prune`: what can be told from a configuration without compiling it."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow.compute as pc

from occsweep import facts
from occsweep.facts import MAX_WG_SIZE, TargetLike
from occsweep.rows.evaluate import evaluate
from occsweep.tuners.triton.configs import DEFAULT_OPTIONS, launch_target, settings
from occsweep.tuners.triton.versions import caps_waves_per_eu
from occsweep.tuners.verdict import Spec, value_for, wanted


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
        A number, or a function of a dict of the configuration and the kernel's arguments.
        It must never exceed the real LDS, which can be half of what a tile formula says.
    llvm
        The release whose rule for waves-per-eu requests applies; by default the newest.

    Examples
    --------
    >>> prune = early_config_prune("MI300X")
    >>> prune([{"BM": 64, "num_warps": 8}, {"BM": 64, "num_warps": 32}], {})
    [{'BM': 64, 'num_warps': 8}]
    """
    chip, least = facts.target(target, llvm=llvm), wanted(min_occupancy)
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
        floors = [value_for(lds, each) or 0 for each in options]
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


def _best(configs: Sequence[Any], merits: Sequence[tuple[int, bool, int]]) -> list[Any]:
    top = max(merits)
    best = [config for config, merit in zip(configs, merits, strict=True) if merit == top]
    message = f"no configuration passes, so the best {len(best)} of {len(configs)} are kept"
    warnings.warn(message, stacklevel=3)
    return best
