"""Pruning Triton's autotuner. Importing this does not import Triton."""

from occsweep.tuners.triton.decorator import pruned
from occsweep.tuners.triton.listing import Shortlist, shortlist
from occsweep.tuners.triton.uncompiled import early_config_prune

__all__ = ["Shortlist", "early_config_prune", "pruned", "shortlist"]
