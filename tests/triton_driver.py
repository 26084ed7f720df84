"""The driver of `offline`, with made-up timings so that Triton's real autotuner runs."""

import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import MockTensor

import occsweep
from occsweep.tuners.triton.stand_in import Driver

# From AMD's table of GPU specifications.
LDS_LIMITS = {"gfx942": 64 << 10, "gfx950": 160 << 10, "gfx1100": 64 << 10}


class StandIn(Driver):
    """Refuses what the GPU would, and records each launch in `launched`."""

    def __init__(self, arch, backend="hip"):
        super().__init__(occsweep.target(arch))
        self.target = GPUTarget(backend, arch, self.target.warp_size)
        self.launched = []

    def get_device_properties(self, device):
        return {"max_shared_mem": LDS_LIMITS[self.target.arch]}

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
