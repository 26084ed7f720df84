from collections.abc import Iterable, Mapping
from typing import Any, Never, Self, final

from occsweep.facts import Facts

__all__ = ["Kernel", "Occupancy", "set_simd", "simd"]

def set_simd(enabled: bool) -> str: ...
def simd() -> str: ...

@final
class Occupancy:
    occupancy: int
    occupancy_min: int
    occupancy_wg_lds: int
    occupancy_vgprs: int
    occupancy_sgprs: int
    limited_by: str
    next_vgprs: int | None
    next_sgprs: int | None
    next_lds: int | None
    next_wg_size: int | None
    workgroups: int
    resident_occupancy: int
    launchable: bool
    occupancy_wg_lds_min: int
    llvm_next_lds: int | None
    llvm_next_wg_size: int | None
    best_wg_size: int | None
    spare_vgprs: int | None
    spare_lds: int | None
    resident_occupancy_max: int
    blocked_by: str | None
    target_waves_min: int
    target_waves_max: int
    request_honored: bool
    final_occupancy: int
    request_met: bool
    def __init__(self, *args: Never, **kwargs: Never) -> None: ...
    def as_dict(self, columns: str | Iterable[str] | None = "all") -> dict[str, Any]: ...

@final
class Kernel:
    def __new__(cls, compiler: Facts, hardware: Facts) -> Self: ...
    def run(
        self,
        inputs: Mapping[str, tuple[Any, bool]],
        outputs: Mapping[str, tuple[Any, int, Any]],
        start: int,
        stop: int,
        relaxed: bool,
    ) -> bool: ...
    def one(
        self,
        wg_size: object,
        wg_min: object,
        vgprs: object,
        agprs: object,
        sgprs: object,
        lds: object,
        waves_per_eu_min: object,
        waves_per_eu_max: object,
        relaxed: bool,
    ) -> Occupancy: ...
    def total_vgprs(self, vgprs: int, agprs: int) -> int: ...
    def steps(self, column: str) -> list[int]: ...
    def register_limits(self, waves: int) -> tuple[int, int, int, int]: ...
