"""Generic processors, whose code runs on several real ones."""

import re

# The processors that run each generic build (AMDGPUUsage, "AMDGPU Generic Processors").
_MEMBERS = {
    "gfx9-generic": r"gfx90[02469c]",
    "gfx9-4-generic": r"gfx942|gfx950",
    "gfx10-1-generic": r"gfx101\d",
    "gfx10-3-generic": r"gfx103\d",
    "gfx11-generic": r"gfx11[05]\d",
    "gfx11-7-generic": r"gfx117\d",
    "gfx12-generic": r"gfx120\d",
    "gfx12-5-generic": r"gfx125\d",
    "gfx13-generic": r"gfx13\d\d",
}


def is_generic_for(generic: str, processor: str) -> bool:
    return generic in _MEMBERS and re.fullmatch(_MEMBERS[generic], processor) is not None
