"""Small kernels and configurations that the Triton tests share."""

import sys

import pytest
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from support import ROOT

sys.path.append(str(ROOT))
from examples.triton_matmul import ARGS, matmul, source

__all__ = ["ARGS", "matmul", "source"]

VERSION = tuple(int(part) for part in triton.__version__.split(".")[:2])
MARKS = [
    pytest.mark.usefixtures("triton_cache"),
    pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION"),
]
LDS_MESSAGE = "cannot launch: more than 65536 bytes of LDS"


def config(tile=16, depth=16, warps=4, **more):
    return triton.Config(
        {"BM": tile, "BN": tile, "BK": depth} | more, num_warps=warps, num_stages=2
    )


def too_large():
    """128 KiB of tiles, in a shape that is quick to compile."""
    return config(64, 512, 16)


@triton.jit
def fill(out, n, BLOCK: tl.constexpr, HALF: tl.constexpr = 0):
    tl.static_assert(HALF != 64)
    tl.store(out + tl.arange(0, BLOCK), n)


@triton.jit
def first_block(described, out, BLOCK: tl.constexpr):
    tl.static_assert(described.block_shape[0] == BLOCK)
    tl.store(out + tl.arange(0, BLOCK), described.load([0]))


@gluon.jit
def through_lds(data, ROWS: gl.constexpr):
    """Uses ROWS KiB of LDS."""
    layout: gl.constexpr = gl.BlockedLayout([1], [64], [4], [0])
    plain: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [0])
    rows = gl.allocate_shared_memory(gl.float32, [ROWS, 256], plain)
    places = data + gl.arange(0, 256, layout)
    rows.index(ROWS - 1).store(gl.load(places))
    gl.store(places, rows.index(0).load(layout))


def by_rows(*rows, **options):
    return triton.autotune([triton.Config({"ROWS": n}) for n in rows], [], **options)(through_lds)
