"""Exact AMD GPU occupancy, for one kernel or hundreds of millions of configurations."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from occsweep.errors import BadType, BadValue, MissingExtra
from occsweep.facts import Target, target, targets, what_if
from occsweep.kernel import Occupancy
from occsweep.kernel.single import (
    Budget,
    RegisterLimits,
    WavesPerEu,
    budget,
    occupancy,
    register_limits,
    waves_per_eu,
)
from occsweep.version import __version__

# These need pyarrow, whose import takes longer than all the rest.
_ON_FIRST_USE = {
    "evaluate": "rows.evaluate",
    "c_header": "lookup.c_header",
    "tables": "lookup.tables",
    "inspect": "reports.inspect",
    "annotate": "reports.annotate",
    "diff": "reports.diffs.diff",
    "profile": "reports.profile",
    "study": "reports.studies.study",
    "read_definition": "sweeps.definition",
    "stream": "sweeps.stream",
    "sweep": "sweeps.run",
    "SweepResult": "sweeps.run",
    "compile_space": "tuners.compiling",
    "prune": "tuners.prune",
    "prune_space": "tuners.prune",
    "why_pruned": "tuners.prune",
    "plot_kernel": "pictures.curves",
    "plot_heatmap": "pictures.heatmap",
    "plot_study": "pictures.findings",
}

if TYPE_CHECKING:
    from occsweep.lookup.c_header import c_header
    from occsweep.lookup.tables import tables
    from occsweep.pictures.curves import plot_kernel
    from occsweep.pictures.findings import plot_study
    from occsweep.pictures.heatmap import plot_heatmap
    from occsweep.reports.annotate import annotate
    from occsweep.reports.diffs.diff import diff
    from occsweep.reports.inspect import inspect
    from occsweep.reports.profile import profile
    from occsweep.reports.studies.study import study
    from occsweep.rows.evaluate import evaluate
    from occsweep.sweeps.definition import read_definition
    from occsweep.sweeps.run import SweepResult, sweep
    from occsweep.sweeps.stream import stream
    from occsweep.tuners.compiling import compile_space
    from occsweep.tuners.prune import prune, prune_space, why_pruned
else:
    # Hidden from type checkers, which would otherwise accept any misspelt name.
    def __getattr__(name: str) -> Any:
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module 'occsweep' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"occsweep.{_ON_FIRST_USE[name]}"), name)
        return globals()[name]


__all__ = [
    "BadType",
    "BadValue",
    "Budget",
    "MissingExtra",
    "Occupancy",
    "RegisterLimits",
    "SweepResult",
    "Target",
    "WavesPerEu",
    "__version__",
    "annotate",
    "budget",
    "c_header",
    "compile_space",
    "diff",
    "evaluate",
    "inspect",
    "occupancy",
    "plot_heatmap",
    "plot_kernel",
    "plot_study",
    "profile",
    "prune",
    "prune_space",
    "read_definition",
    "register_limits",
    "stream",
    "study",
    "sweep",
    "tables",
    "target",
    "targets",
    "waves_per_eu",
    "what_if",
    "why_pruned",
]


def __dir__() -> list[str]:
    return __all__
