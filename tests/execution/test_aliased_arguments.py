"""Tests kernels whose arguments refer to the same memory."""

import torch
import triton
import triton.language as tl

from support import hazards_of


@triton.jit
def through_memory(x, written, read, out):
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    tl.store(written + at, tl.exp(tl.load(x + at)))
    tile = tl.load(read + at)
    tl.store(out + at, tl.dot(tile, tile))


def test_cube_waits_for_what_vector_wrote_through_a_reinterpreted_tensor():
    x, shared, out = (torch.zeros(32, 32, device="npu") for _ in range(3))
    same = triton.reinterpret(shared.view(torch.int32), tl.float32)
    assert not hazards_of(lambda: through_memory[(1,)](x, shared, same, out))
