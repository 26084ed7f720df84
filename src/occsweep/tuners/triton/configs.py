"""What a configuration says, whether it is a `triton.Config` or a dict, and what it must meet."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from occsweep import facts
from occsweep.errors import BadType
from occsweep.facts import Target
from occsweep.threads import thread_count
from occsweep.tuners.verdict import occupancy_floor

# What a launch uses where neither it nor the configuration says (HIPOptions).
DEFAULT_OPTIONS = {"num_warps": 4, "num_stages": 2}
_MAX_TIMEOUT = 10**8  # three years, which any system's timer can hold


class Demands(NamedTuple):
    """What `shortlist`, `pruned` and `offline` ask of a configuration, and of its compile."""

    min_occupancy: int
    max_spills: int | None
    timeout: float | None
    threads: int

    @classmethod
    def checked(
        cls, min_occupancy: int, max_spills: int | None, timeout: float | None, threads: int | None
    ) -> "Demands":
        if timeout is not None:
            if not timeout > 0:
                raise ValueError(f"`timeout=` must be more than 0 seconds, not {timeout}")
            timeout = min(timeout, _MAX_TIMEOUT)
        return cls(occupancy_floor(min_occupancy), max_spills, timeout, thread_count(threads))


def settings(config: Any) -> dict[str, Any]:
    """The keywords that the configuration adds to a launch."""
    if isinstance(config, Mapping):
        return dict(config)
    if not hasattr(config, "all_kwargs"):
        raise BadType(f"a configuration must be a triton.Config or a dict, not {config!r}")
    return dict(config.all_kwargs())


def launch_target(target: Target, options: Mapping[str, Any]) -> Target:
    """Triton always uses wave32 from gfx10 on, and CU mode only where a configuration asks."""
    if target.base or not facts.has_wgp_mode(target):
        return target
    return facts.target(target, wave_size=32, cu_mode=options.get("wgp_cu_mode") == "cu")
