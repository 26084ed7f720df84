"""A verdict on each configuration of a launch. No verdict depends on another configuration."""

import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from threading import Event, Lock
from typing import Any

from tqdm import tqdm
from triton import OutOfResources
from triton.compiler.errors import CompileTimeAssertionFailure

from occsweep.facts import Target
from occsweep.kernel.advice import why_blocked
from occsweep.kernel.single import occupancy
from occsweep.reports.inspect import inspect
from occsweep.rows.evaluate import evaluate
from occsweep.threads import run_all
from occsweep.tuners.triton.child import in_child
from occsweep.tuners.triton.configs import launch_target
from occsweep.tuners.triton.early_stop import Compile, Usage
from occsweep.tuners.triton.launch import HookFailed, Launch
from occsweep.tuners.triton.table import COLUMNS, Verdict

_QUIET_SECONDS = 1  # a run from a warm cache shows no bar


@dataclass(frozen=True)
class Judge:
    target: Target
    least: int
    max_spills: int | None
    threads: int
    timeout: float | None = None

    def verdicts(self, launch: Launch, configs: Sequence[Any], title: str) -> list[Verdict]:
        found: dict[int, Verdict] = {}
        compiles: dict[int, tuple[Compile, Target]] = {}
        # One at a time, since a pre_hook may change arguments that all configurations share.
        for index, config in enumerate(configs):
            try:
                job = launch.job(config)
            except HookFailed as error:
                found[index] = Verdict(kept=True, reason=str(error))
            else:
                chip = launch_target(self.target, vars(job.options))
                compiles[index] = Compile(job, partial(self._is_hopeless, chip)), chip

        stop, counting = Event(), Lock()
        bar = tqdm(
            desc=title,
            total=len(compiles),
            unit=" configs",
            leave=False,
            delay=_QUIET_SECONDS,
            disable=None,  # on a terminal only
        )

        def judge(index: int) -> None:
            found[index] = self._verdict(*compiles[index], stop)
            with counting:
                bar.update()

        with bar:
            run_all(judge, list(compiles), self.threads, stop)
        return [found[index] for index in range(len(configs))]

    def _is_hopeless(self, chip: Target, usage: Usage) -> bool:
        # The scalar call, since this may run in a fork, where Arrow's threads are missing.
        best = occupancy(chip, wg_size=usage.wg_size, lds=usage.lds)
        return best.resident_occupancy < self.least

    def _verdict(self, work: Compile, chip: Target, stop: Event) -> Verdict:
        try:
            usage = work.run() if self.timeout is None else in_child(work.run, self.timeout, stop)
        except TimeoutError as error:
            return Verdict(kept=True, reason=str(error), timed_out=True)
        except (CompileTimeAssertionFailure, OutOfResources) as error:  # as Autotuner._bench does
            return Verdict(kept=False, reason=_failure(error))
        except Exception as error:  # a compiler fails in many ways
            traceback.clear_frames(error.__traceback__)  # they hold the compile's IR
            return Verdict(kept=True, reason=_failure(error), error=error)
        figures = _figures(usage, chip)
        reason = self._objection(figures, chip)
        return Verdict(kept=reason is None, reason=reason, figures=figures)

    def _objection(self, figures: Mapping[str, Any], chip: Target) -> str | None:
        resident = figures["resident_occupancy"]
        if figures["blocked_by"]:
            return f"cannot launch: {why_blocked(chip, figures['blocked_by'])}"
        if resident < self.least:
            bound = "at most " if figures["unknown"] else ""
            return f"resident occupancy is {bound}{resident}, below {self.least}"
        if self.max_spills is not None and figures["vgpr_spills"] > self.max_spills:
            return f"{figures['vgpr_spills']} VGPRs spill, over {self.max_spills}"
        return None


def _failure(error: BaseException) -> str:
    """Triton's errors quote the source, and have their cause last, or in an error beneath."""
    while error.__cause__:
        error = error.__cause__
    if isinstance(error, CompileTimeAssertionFailure):
        cause = error.error_message or "a static_assert failed"
    else:
        cause = str(error).strip().rpartition("\n")[2] or type(error).__name__
    return f"does not compile: {cause}"


def _figures(usage: Usage, chip: Target) -> dict[str, Any]:
    size, lds, code = usage
    figures: dict[str, Any]
    if code is not None:
        table = inspect(code, target=chip, wg_size=size, dynamic_lds=lds, columns=COLUMNS)
        figures = table.to_pylist()[0]
        return figures
    columns = ["launchable", "resident_occupancy", "blocked_by"]
    figures = evaluate(chip, wg_size=size, lds=lds, columns=columns).to_pylist()[0]
    unknown = "vgprs+sgprs" if figures["launchable"] else None
    return figures | {"target": chip.name, "wg_size": size, "lds": lds, "unknown": unknown}
