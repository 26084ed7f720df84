"""From the range that a table allows for each input, to kernels and their doubts."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from occsweep import facts
from occsweep.facts import MAX_VALUE, MAX_WG_SIZE
from occsweep.kernel.columns import INPUTS, NONE
from occsweep.rows.inputs import Input, raise_bad_input
from occsweep.rows.ranges import Doubts
from occsweep.rows.route import Kernels
from occsweep.rows.targets import RowTargets
from occsweep.sources.tables.gpus import changed
from occsweep.sources.tables.skews import Counts, Range, Rows


def with_doubts(
    targets: RowTargets, values: Mapping[str, Counts], ranges: Mapping[str, Range], open_waves: Rows
) -> tuple[Kernels, Doubts]:
    """`ranges` takes the place of `values` for its inputs. An empty cell is open without limit."""
    least = {**values, **{key: each.least for key, each in ranges.items()}}
    kernels = Kernels(targets, {key: Input(each, checked=True) for key, each in least.items()})
    is_sizeless = values["wg_size"] == NONE
    if "wg_min" in values and np.any(
        values["wg_min"] > np.where(is_sizeless, MAX_WG_SIZE, values["wg_size"])
    ):
        raise_bad_input(kernels.inputs)

    worst = {}
    for key, each in ranges.items():
        if each.least.min() == NONE or not np.array_equal(each.least, each.most):
            worst[key] = _at_most(kernels, key, each)
    if open_waves.any():
        wide = changed(targets, open_waves, partial(facts.target, wave_size=64))
        worst["wave_size"] = kernels._replace(targets=wide)
    largest = None
    if is_sizeless.any():
        largest = np.where(is_sizeless, MAX_WG_SIZE, NONE).astype(np.int32)
    return kernels, Doubts(worst, largest)


def _at_most(kernels: Kernels, key: str, allowed: Range) -> Kernels:
    limit = kernels.targets.each(lambda target: INPUTS[key].limit(target.hardware))
    most = np.where(allowed.least == NONE, MAX_VALUE, allowed.most)
    inputs = {key: np.maximum(allowed.least, np.minimum(most, limit))}
    if key == "vgprs":  # the limit is on the total
        inputs["agprs"] = np.where(most == MAX_VALUE, NONE, kernels.inputs["agprs"].values)
    return kernels.with_inputs(
        {name: Input(each.astype(np.int32), checked=True) for name, each in inputs.items()}
    )
