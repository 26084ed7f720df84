"""A restriction for Kernel Tuner 1.5."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from math import prod
from typing import Any

from occsweep import facts
from occsweep.facts import TargetLike
from occsweep.kernel.values import named_inputs
from occsweep.rows.inputs import prepare
from occsweep.tuners.verdict import Spec, best_residency, value_for, wanted

_BLOCK_SIZES = ("block_size_x", "block_size_y", "block_size_z")


def restriction(
    target: TargetLike,
    tune_params: Mapping[str, Sequence[Any]],
    min_occupancy: int = 1,
    *,
    wg_size: Spec = None,
    wg_min: Spec = None,
    vgprs: Spec = None,
    agprs: Spec = None,
    sgprs: Spec = None,
    lds: Spec = None,
    waves_per_eu_min: Spec = None,
    waves_per_eu_max: Spec = None,
    block_size_names: Sequence[str] = _BLOCK_SIZES,
    llvm: int | None = None,
) -> Callable[..., bool]:
    """A function for Kernel Tuner's `restrictions=`, alone or in a list beside strings.

    Parameters
    ----------
    target, min_occupancy, llvm
        As in `occsweep.prune`.
    tune_params
        The dict that Kernel Tuner gets.
    wg_size, wg_min, vgprs, agprs, sgprs, lds, waves_per_eu_min, waves_per_eu_max
        Each is a parameter's name, a number or a function of one configuration's dict.
    block_size_names
        The parameters whose product is the default `wg_size`.

    Examples
    --------
    >>> from occsweep.tuners.kernel_tuner import restriction
    >>> fits = restriction("MI300X", {"block_size_x": [256, 1024]}, vgprs=200)
    >>> fits(256), fits(1024)
    (True, False)
    """
    chip, least = facts.target(target, llvm=llvm), wanted(min_occupancy)
    specs = named_inputs(
        wg_size, wg_min, vgprs, agprs, sgprs, lds, waves_per_eu_min, waves_per_eu_max
    )
    names = list(tune_params)
    for key, spec in specs.items():
        if isinstance(spec, str) and spec not in names:
            raise ValueError(f"{key}: no parameter {spec!r}; there are {', '.join(names)}")
    if block_size_names[0] in names:
        specs.setdefault("wg_size", lambda p: prod(p.get(name, 1) for name in block_size_names))

    # Kernel Tuner asks about one configuration at a time, and most share their resources.
    @lru_cache(maxsize=1 << 16, typed=True)
    def passes(*known: Any) -> bool:
        inputs = {key: prepare(key, value) for key, value in zip(specs, known, strict=True)}
        return bool(best_residency(chip, inputs, 1)[0] >= least)

    # Kernel Tuner reads this function's source and takes any anonymous function in it for the
    # restriction. It passes a configuration as values (its solver), as keywords
    # (check_restriction) or as one dict (check_restrictions).
    def fits(*values: Any, **params: Any) -> bool:
        if len(values) == 1 and isinstance(values[0], Mapping):
            params = dict(values[0])
        elif len(values) == len(names):
            params = dict(zip(names, values, strict=True))
        elif values:
            raise ValueError("the restriction was made for other tune_params than are being tuned")
        return passes(*(value_for(spec, params) for spec in specs.values()))

    return fits
