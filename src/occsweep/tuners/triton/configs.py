"""What a configuration says, whether it is a `triton.Config` or a plain dict."""

from collections.abc import Mapping
from typing import Any

from occsweep import facts
from occsweep.errors import BadType
from occsweep.facts import Target

# What a launch uses where neither it nor the configuration says (HIPOptions).
DEFAULT_OPTIONS = {"num_warps": 4, "num_stages": 2}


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
