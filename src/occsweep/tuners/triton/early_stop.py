"""A Triton compile that can stop once its LDS is known.

`make_llir` starts with a few cheap passes, the last of which allocates shared memory. Most of a
compile's time comes after that. The passes differ between versions and vendors' builds, so none
is listed here: the installed `make_llir` runs, with a pause after the allocation. A compile that
goes on has run Triton's own passes in Triton's own order, and lands in Triton's cache.

A trial on a copy of the IR would be simpler, but a copy must go through text, and Triton's parser
aborts the process on some layouts that Triton prints.
"""

import hashlib
import json
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import triton
import triton.compiler.code_generator  # Triton imports it late, which each child would repeat
from triton._C import libtriton
from triton.compiler import compiler
from triton.runtime import cache

from occsweep.tuners.triton import versions
from occsweep.tuners.triton.launch import Job

_ALLOCATION = "add_allocate_shared_memory"
_NOTE = "occsweep-lds.txt"


class Usage(NamedTuple):
    wg_size: int
    lds: int
    code: bytes | None = None  # None if the compile was stopped


class _Stop(Exception):
    def __init__(self, usage: Usage) -> None:
        self.usage = usage


class _PauseFailed(Exception):
    """`make_llir` raised, which it might not have done without the pause."""


class Compile:
    """One job's compile, which stops if `is_hopeless` says so of its size and LDS."""

    def __init__(self, job: Job, is_hopeless: Callable[[Usage], bool]) -> None:
        self._job, self._is_hopeless = job, is_hopeless
        self._note_key = _note_key(job) if _has_known_passes(job) else None

    def run(self) -> Usage:
        if self._note_key is None:
            return self._with(triton.compile)
        noted = self._noted()
        if noted and self._is_hopeless(noted):
            return noted
        try:
            return self._with(_rebound(compiler.compile, make_backend=self._pausing_backend))
        except _Stop as stop:
            self._note(stop.usage)
            return stop.usage
        except _PauseFailed:
            pass  # a plain compile has the figures, or else the real error
        return self._with(triton.compile)

    def _with(self, run_compile: Callable[..., Any]) -> Usage:
        source, target, options = self._job
        compiled = run_compile(source, target=target, options=vars(options))
        launch = compiled.metadata
        return Usage(launch.num_warps * launch.warp_size, launch.shared, compiled.asm["hsaco"])

    def _pausing_backend(self, target: Any) -> Any:
        backend = compiler.make_backend(target)
        own_make_llir = backend.make_llir

        def make_llir(module: Any, metadata: dict[str, Any], options: Any) -> Any:
            def pause(queue: _PassQueue) -> None:
                queue.flush(module)
                warps = module.get_int_attr("ttg.total-num-warps") or options.num_warps
                usage = Usage(warps * options.warp_size, int(module.get_int_attr("ttg.shared")))
                if self._is_hopeless(usage):
                    raise _Stop(usage)

            try:
                names = own_make_llir.__globals__.keys() & {"ir", "passes", "amd"}
                watched = {name: _Watched(own_make_llir.__globals__[name], pause) for name in names}
                return _rebound(own_make_llir, **watched)(module, metadata, options)
            except _Stop:
                raise
            except Exception as error:
                raise _PauseFailed from error

        backend.make_llir = make_llir
        return backend

    # Triton would find a kernel that is too large in its cache the next time, so a stopped compile
    # leaves its figures there too.
    def _note(self, usage: Usage) -> None:
        cache.get_cache_manager(self._note_key).put(json.dumps(usage), _NOTE, binary=False)

    def _noted(self) -> Usage | None:
        path = cache.get_cache_manager(self._note_key).get_file(_NOTE)
        if path is None or triton.knobs.compilation.always_compile:
            return None
        with open(path) as file:
            return Usage(*json.load(file))


def _has_known_passes(job: Job) -> bool:
    return (
        versions.required() <= versions.NEWEST
        and getattr(triton.knobs.runtime, "add_stages_inspection_hook", None) is None
        and job.options.arch == job.target.arch  # not so under TRITON_OVERRIDE_ARCH
    )


def _note_key(job: Job) -> str:
    """The job's own entry in Triton's cache."""
    backend = compiler.make_backend(job.target)
    variables = libtriton.get_cache_invalidating_env_vars()
    key = cache.get_cache_key(job.source, backend, job.options, variables)
    return hashlib.sha256(key.encode()).hexdigest()


class _PassQueue:
    """Stands for a pass manager, and can run the passes added so far.

    A pass that is added other than through `_Watched` refuses this type, so none is lost.
    """

    def __init__(self, context: Any) -> None:
        self.manager = libtriton.ir.pass_manager(context)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.manager, name)

    def flush(self, module: Any) -> None:
        if versions.required() == (3, 5):
            self.manager.run(module)
        else:
            self.manager.run(module, "make_llir")
        self.manager = libtriton.ir.pass_manager(module.context)
        self.manager.enable_debug()


class _Watched:
    """One of libtriton's modules, in which adding the allocation pass also calls `pause`."""

    def __init__(self, module: Any, pause: Callable[[_PassQueue], None]) -> None:
        self._module, self._pause = module, pause

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._module, name)
        if name == "pass_manager":
            return _PassQueue
        if isinstance(member, ModuleType):
            return _Watched(member, self._pause)
        if not name.startswith("add_"):
            return member

        def add(to: Any, *args: Any, **kwargs: Any) -> Any:
            result = member(to.manager if isinstance(to, _PassQueue) else to, *args, **kwargs)
            if name == _ALLOCATION:
                self._pause(to)
            return result

        return add


def _rebound(function: Any, **names: Any) -> Any:
    """`function` seeing other values for some globals. A patch would affect every thread."""
    scope = function.__globals__ | names
    return FunctionType(function.__code__, scope, None, function.__defaults__, function.__closure__)
