"""Timing and printing that the benchmarks share."""

import time
from collections.abc import Callable


def best_times(rounds: int, **jobs: Callable[[], object]) -> dict[str, float]:
    """Each job's best time. Jobs take turns, so that a busy spell hits them all alike, and run
    twice a turn, so that each also runs with its memory already mapped."""
    best = dict.fromkeys(jobs, float("inf"))
    for _ in range(rounds):
        for name, job in jobs.items():
            for _ in range(2):
                start = time.perf_counter()
                job()
                best[name] = min(best[name], time.perf_counter() - start)
    return best


def heading(title: str) -> None:
    print(f"\n{title}")


def rate(
    name: str, rows: int, seconds: float, baseline: float | None = None, note: str = ""
) -> None:
    """`baseline` is the baseline's time for as many rows."""
    ratio = "baseline" if baseline is None else f"{baseline / seconds:.2f}x"
    print(
        f"  {name:<52}{rows / seconds / 1e6:>9.1f} M rows/s {ratio:>9}  {note}".rstrip(), flush=True
    )
