"""A restriction for Kernel Tuner 1.5."""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

from occsweep import facts
from occsweep.facts import TargetLike
from occsweep.tuners.verdict import best_residency_of_one, check_inputs, value_for, wanted

_BLOCK_SIZES = ("block_size_x", "block_size_y", "block_size_z")


def restriction(
    target: TargetLike,
    tune_params: Mapping[str, Sequence[Any]],
    min_occupancy: int = 1,
    *,
    block_size_names: Sequence[str] = _BLOCK_SIZES,
    llvm: int | None = None,
    **inputs: Any,
) -> Callable[..., bool]:
    """A function for `restrictions=`, alone or in a list beside strings.

    `tune_params` must be the dict that Kernel Tuner gets. Each input (`lds`, `vgprs`, ...) is a
    parameter's name, a number or a function of one configuration's dict. `wg_size` defaults to
    the product of the block sizes.
    """
    chip, least, specs = (
        facts.target(target, llvm=llvm),
        wanted(min_occupancy),
        check_inputs(inputs),
    )
    names = list(tune_params)
    for key, spec in specs.items():
        if isinstance(spec, str) and spec not in names:
            raise ValueError(f"{key}: no parameter {spec!r}; there are {', '.join(names)}")
    if block_size_names[0] in names:
        specs.setdefault("wg_size", lambda p: prod(p.get(name, 1) for name in block_size_names))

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
        known = {key: value_for(spec, params) for key, spec in specs.items()}
        return best_residency_of_one(chip, known) >= least

    return fits
