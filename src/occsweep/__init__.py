"""Exact AMD GPU occupancy, for one kernel or hundreds of millions of configurations."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from occsweep.facts import Target, target, targets, what_if
from occsweep.kernel import Occupancy
from occsweep.kernel.single import budget, occupancy, register_limits, waves_per_eu
from occsweep.version import __version__

if TYPE_CHECKING:
    from occsweep.arrow.bulk import evaluate
    from occsweep.lookup.header import c_header
    from occsweep.lookup.tables import tables
    from occsweep.pictures.curves import plot_kernel
    from occsweep.pictures.heatmap import plot_heatmap
    from occsweep.readers.compiled.run import inspect
    from occsweep.readers.tabular.run import annotate
    from occsweep.sweeps.definition import read_definition
    from occsweep.sweeps.run import sweep
    from occsweep.tuners.candidates import prune, why_pruned
    from occsweep.tuners.spaces import prune_space

# These need pyarrow, whose import takes longer than all the rest.
_ON_FIRST_USE = {
    "evaluate": "arrow.bulk",
    "c_header": "lookup.header",
    "tables": "lookup.tables",
    "inspect": "readers.compiled.run",
    "annotate": "readers.tabular.run",
    "read_definition": "sweeps.definition",
    "sweep": "sweeps.run",
    "prune": "tuners.candidates",
    "why_pruned": "tuners.candidates",
    "prune_space": "tuners.spaces",
    "plot_kernel": "pictures.curves",
    "plot_heatmap": "pictures.heatmap",
}

__all__ = [
    "Occupancy",
    "Target",
    "__version__",
    "annotate",
    "budget",
    "c_header",
    "evaluate",
    "inspect",
    "occupancy",
    "plot_heatmap",
    "plot_kernel",
    "prune",
    "prune_space",
    "read_definition",
    "register_limits",
    "sweep",
    "tables",
    "target",
    "targets",
    "waves_per_eu",
    "what_if",
    "why_pruned",
]


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'occsweep' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"occsweep.{_ON_FIRST_USE[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
