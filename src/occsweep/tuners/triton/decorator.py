"""`@pruned()`: judge an autotuner's configurations during its own launch."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import Any, TypeVar

from occsweep import facts
from occsweep.errors import BadType
from occsweep.facts import TargetLike
from occsweep.facts.releases import check_release
from occsweep.threads import thread_count
from occsweep.tuners.triton import versions
from occsweep.tuners.triton.table import Verdict
from occsweep.tuners.verdict import wanted

Kernel = TypeVar("Kernel")


def pruned(
    target: TargetLike | None = None,
    min_occupancy: int = 1,
    *,
    max_spills: int | None = None,
    threads: int | None = None,
    llvm: int | None = None,
) -> Callable[[Kernel], Kernel]:
    """A decorator to go above `@triton.autotune`, which then skips what cannot launch.

    Each time the autotuner tunes, its configurations are compiled in parallel into Triton's cache,
    and a compile stops as soon as its LDS rules it out. The kernel's own `prune_configs_by` comes
    first. On a GPU that is not AMD's, nothing changes.

    Parameters
    ----------
    target
        By default, the active GPU's.
    min_occupancy, max_spills, threads, llvm
        As in `shortlist`.

    Examples
    --------
    >>> import triton
    >>> from examples.triton_matmul import CONFIGS, matmul
    >>> tuned = pruned()(triton.autotune(CONFIGS, key=["N"])(matmul))
    >>> isinstance(tuned, triton.runtime.Autotuner)
    True
    """
    if hasattr(target, "fn"):
        raise BadType("write @pruned(), with the parentheses")
    named = None if target is None else facts.target(target, llvm=llvm)
    least, workers = wanted(min_occupancy), thread_count(threads)
    check_release(llvm)

    def survivors(tuner: Any, configs: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        versions.required()
        import triton

        from occsweep.tuners.triton.judge import Judge
        from occsweep.tuners.triton.launch import Launch, launch_args, layers_of

        if triton.knobs.runtime.interpret:
            return configs
        gpu = triton.runtime.driver.active.get_current_target()
        if gpu.backend != "hip":
            return configs
        chip = named or facts.target(gpu.arch, llvm=llvm)
        layers = layers_of(tuner)
        launch = Launch(layers, launch_args(tuner, kwargs), chip.processor)
        judge = Judge(chip, least, max_spills, workers)
        return _never_empty(configs, judge.verdicts(launch, configs, layers.function.__name__))

    def decorate(kernel: Kernel) -> Kernel:
        tuner = _autotuner_in(kernel)
        own_pruning = tuner.prune_configs

        def prune_configs(kwargs: Mapping[str, Any]) -> Any:
            configs = own_pruning(kwargs)
            if len(configs) < 2:
                return configs
            try:
                return survivors(tuner, configs, kwargs)
            except Exception as error:  # the launch must go on as it would without us
                warnings.warn(f"@pruned() keeps every configuration, after {error!r}", stacklevel=2)
                return configs

        tuner.prune_configs = prune_configs
        return kernel

    return decorate


def _autotuner_in(kernel: Any) -> Any:
    while not hasattr(kernel, "prune_configs"):
        if not hasattr(kernel, "fn"):
            raise BadType("@pruned() goes above @triton.autotune")
        kernel = kernel.fn
    return kernel


def _never_empty(configs: Sequence[Any], verdicts: Sequence[Verdict]) -> Sequence[Any]:
    """The autotuner needs a configuration. If none can launch, it raises its own error."""
    if kept := list(compress(configs, [verdict.kept for verdict in verdicts])):
        return kept
    launchable = [verdict.figures.get("launchable") for verdict in verdicts]
    instead = list(compress(configs, launchable)) or configs
    warnings.warn(
        f"no configuration passes, so {len(instead)} of {len(configs)} are tuned anyway."
        f" The first says: {verdicts[0].reason}",
        stacklevel=4,
    )
    return instead
