"""The forward pass of fused attention, to which sweep/attention.toml is fitted. Needs Triton."""

import triton
import triton.language as tl


@triton.jit
def attention(q, k, v, out, N, scale, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    """out = softmax(q @ k.T * scale) @ v for one head, where N is a multiple of the tiles."""
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    depth = tl.arange(0, D)
    queries = tl.load(q + rows[:, None] * D + depth[None, :])
    highest = tl.full((BM,), float("-inf"), tl.float32)
    weight = tl.zeros((BM,), tl.float32)
    total = tl.zeros((BM, D), tl.float32)
    for start in range(0, N, BN):
        columns = start + tl.arange(0, BN)
        keys = tl.load(k + columns[None, :] * D + depth[:, None])
        scores = tl.dot(queries, keys) * scale
        new_highest = tl.maximum(highest, tl.max(scores, 1))
        shares = tl.exp(scores - new_highest[:, None])
        decay = tl.exp(highest - new_highest)
        values = tl.load(v + columns[:, None] * D + depth[None, :])
        total = tl.dot(shares.to(values.dtype), values, total * decay[:, None])
        weight = weight * decay + tl.sum(shares, 1)
        highest = new_highest
    tl.store(out + rows[:, None] * D + depth[None, :], (total / weight[:, None]).to(tl.float16))
