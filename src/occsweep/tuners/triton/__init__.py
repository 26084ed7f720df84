"""Pruning Triton's autotuner. Importing this does not import Triton."""

from occsweep.tuners.triton.decorator import pruned
from occsweep.tuners.triton.listing import Shortlist, shortlist
from occsweep.tuners.triton.no_gpu import Launches, offline
from occsweep.tuners.triton.process_wide import stop_early
from occsweep.tuners.triton.uncompiled import early_config_prune

__all__ = [
    "Launches",
    "Shortlist",
    "early_config_prune",
    "offline",
    "pruned",
    "shortlist",
    "stop_early",
]
