"""What `target=` does to files that name their own: it picks the builds for that GPU."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from occsweep import facts
from occsweep.facts import Target
from occsweep.facts.generics import is_generic_for
from occsweep.sources.compiled.record import Found

_PROCESSOR = re.compile(r"gfx[\w-]+|amdgcnspirv")
_FEATURE = re.compile(r":((?:sramecc|xnack)[+-])|\+(sram-?ecc|xnack)")  # the latter in version 3


def processor_in(target_id: str) -> str:
    match = _PROCESSOR.search(target_id)
    return match[0] if match else target_id


@lru_cache(maxsize=256)
def features_in(target_id: str) -> str | None:
    """The xnack and sramecc settings of a target ID, in its canonical order."""
    settings = [new or old.replace("-", "") + "+" for new, old in _FEATURE.findall(target_id)]
    return ":".join(sorted(settings)) or None


def _runs_on(built_for: str, processor: str) -> bool:
    if built_for == processor or is_generic_for(built_for, processor):
        return True
    try:
        return facts.target(built_for).processor == processor  # gfx940 counts as gfx942
    except ValueError:
        return False


@lru_cache(maxsize=256)
def target_in_mode(target_id: str, wave32: bool, wgp_mode: bool, gpu: Target | None) -> Target:
    """The target of a kernel with these mode bits in its descriptor, when the user has `gpu`."""
    name = target_id if ":" in target_id else target_id.split("+")[0]
    built_for = processor_in(name)
    if gpu and not _runs_on(built_for, gpu.processor):
        gpu = None
    base = facts.target(name.replace(built_for, gpu.processor) if gpu else name)
    if not facts.has_wgp_mode(base):
        return base
    cu_mode = not wgp_mode
    if cu_mode and base.generation == 13:  # clang 23 leaves the bit at 0 in both modes
        cu_mode = gpu is not None and gpu.cu_mode
    return facts.target(base, wave_size=32 if wave32 else 64, cu_mode=cu_mode)


@dataclass
class Choice:
    """The choice among the builds in one file."""

    gpu: Target | None
    features: str | None = None
    takes_all: bool = False
    # The target IDs, without their triples, that were taken and that were passed over.
    taken: set[str] = field(default_factory=set)
    others: set[str] = field(default_factory=set)

    def takes(self, target_id: str) -> bool:
        if self.gpu is None or self.takes_all:
            return True
        built_for, features = processor_in(target_id), features_in(target_id)
        # A build that does not state a setting runs with either.
        settings = set(f"{features}:{self.features}".split(":"))
        conflict = any({f"{name}+", f"{name}-"} <= settings for name in ("sramecc", "xnack"))
        runs = _runs_on(built_for, self.gpu.processor) and not conflict
        (self.taken if runs else self.others).add(":".join(filter(None, [built_for, features])))
        return runs

    def closest(self, found: Iterable[Found]) -> list[Found]:
        """Like the runtime, prefer a kernel built for the GPU itself to a generic one."""
        kernels = list(found)
        processor = self.gpu.processor if self.gpu else None
        exact = {each.kernel for each in kernels if each.built_for == processor}
        return [each for each in kernels if each.built_for == processor or each.kernel not in exact]
