"""A stand-in for Triton's GPU driver, so that its real launch path runs with no GPU."""

from itertools import count
from types import SimpleNamespace

import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import MockTensor

# From AMD's table of GPU specifications.
LDS_LIMITS = {"gfx942": 64 << 10, "gfx950": 160 << 10, "gfx1100": 64 << 10}
_DEVICES = count()


class StandIn:
    """Names a target, refuses what the GPU would, and records each launch in `launched`."""

    def __init__(self, arch, backend="hip"):
        self.target = GPUTarget(backend, arch, 64 if arch.startswith("gfx9") else 32)
        self.device = next(_DEVICES)  # Triton remembers kernels and limits by device
        self.launched = []
        self.utils = SimpleNamespace(
            get_device_properties=lambda device: {"max_shared_mem": LDS_LIMITS[arch]},
            # No module to unload, a function, registers, spills, and the most threads.
            load_binary=lambda *args: (None, 0, 0, 0, 1024),
        )

    def get_current_target(self):
        return self.target

    def get_current_device(self):
        return self.device

    def get_current_stream(self, device):
        return 0

    def launcher_cls(self, source, metadata):
        return lambda *args: self.launched.append(metadata)

    def get_benchmarker(self):
        def benchmark(call, quantiles):
            """The more LDS the faster, so the winner is the nearest to being dropped."""
            call()
            return [1 / (1 + self.launched[-1].shared)] * len(quantiles)

        return benchmark


def tensors(args):
    """`args` with Triton's own mock tensor for each pointer type."""
    return {
        name: MockTensor(tl.str_to_ty(value[1:], None)) if isinstance(value, str) else value
        for name, value in args.items()
    }
