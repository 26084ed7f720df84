"""Compile a Triton 3.9 kernel as a launch would, but for a named GPU and with none present."""

from collections.abc import Mapping
from typing import Any

from occsweep import facts
from occsweep.extras import need


class Compiler:
    """Follows JITFunction.run, since what a launch specialises on changes registers and LDS."""

    def __init__(self, kernel: Any, args: Mapping[str, Any], processor: str) -> None:
        self._triton = need("triton", "triton")
        if not self._triton.__version__.startswith("3.9."):
            raise ImportError(f"compiling needs Triton 3.9, and this is {self._triton.__version__}")
        from triton.backends.compiler import GPUTarget
        from triton.compiler import make_backend
        from triton.runtime.jit import JITFunction, MockTensor, create_function_from_signature

        if "generic" in processor:
            raise ValueError(f"Triton cannot compile for {processor}; name a real processor")
        self.configs: list[Any] = []
        self._heuristics: dict[str, Any] = {}
        while not isinstance(kernel, JITFunction):
            if not hasattr(kernel, "fn"):
                raise TypeError(f"{kernel!r} is not a @triton.jit kernel")
            self.configs = getattr(kernel, "configs", self.configs)
            self._heuristics |= getattr(kernel, "values", {})
            kernel = kernel.fn
        self._kernel = kernel
        # A MockTensor is 16-byte aligned and under 2 GiB, as most tensors are.
        self._args = {
            name: MockTensor(self._triton.language.str_to_ty(value[1:], None))
            if isinstance(value, str) and value.startswith("*")
            else value
            for name, value in args.items()
        }
        self._target = GPUTarget("hip", processor, facts.target(processor).wave_size)
        self._backend = make_backend(self._target)
        self._bind = create_function_from_signature(kernel.signature, kernel.params, self._backend)

    def prepare(self, config: Any) -> tuple[Any, Any]:
        """The source and options for one configuration. Raises if the arguments do not fit."""
        knobs = self._triton.knobs
        kwargs = self._args | config.all_kwargs()
        for name, heuristic in self._heuristics.items():
            kwargs[name] = heuristic(dict(kwargs))
        kwargs["debug"] = kwargs.get("debug", self._kernel.debug) or knobs.runtime.debug
        bound = self._bind(**kwargs)
        options, *source = self._kernel._pack_args(self._backend, kwargs, *bound)
        return self._triton.compiler.ASTSource(self._kernel, *source), options

    def compile(self, prepared: tuple[Any, Any]) -> Any:
        source, options = prepared
        return self._triton.compile(source, target=self._target, options=vars(options))

    def is_refusal(self, error: Exception) -> bool:
        """Whether the autotuner would skip the configuration for this error (Autotuner._bench)."""
        assertion = self._triton.compiler.errors.CompileTimeAssertionFailure
        return isinstance(error, (assertion, self._triton.OutOfResources))
