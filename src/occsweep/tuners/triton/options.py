"""The options that `shortlist`, `pruned` and `offline` share."""

from typing import NamedTuple

from occsweep.threads import thread_count
from occsweep.tuners.verdict import wanted

_MAX_TIMEOUT = 10**8  # three years, which any system's timer can hold


class Options(NamedTuple):
    min_occupancy: int
    max_spills: int | None
    timeout: float | None
    threads: int

    @classmethod
    def checked(
        cls, min_occupancy: int, max_spills: int | None, timeout: float | None, threads: int | None
    ) -> "Options":
        if timeout is not None:
            if not timeout > 0:
                raise ValueError(f"`timeout=` must be more than 0 seconds, not {timeout}")
            timeout = min(timeout, _MAX_TIMEOUT)
        return cls(wanted(min_occupancy), max_spills, timeout, thread_count(threads))
