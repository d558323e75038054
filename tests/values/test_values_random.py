"""Tests Triton's random numbers against Philox 4x32-10 in NumPy."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

from values.harness import assert_same, npu, poisoned

N = 777


def _philox(seed, counters):
    low, zeros = 2**32 - 1, np.zeros(len(counters), np.uint64)
    a, b, c, d = counters.astype(np.uint64), zeros, zeros, zeros
    key0, key1 = seed & low, seed >> 32
    for _ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = (second >> 32) ^ b ^ key0, second & low, (first >> 32) ^ d ^ key1, first & low
        key0, key1 = (key0 + 0x9E3779B9) & low, (key1 + 0xBB67AE85) & low
    return np.stack([a, b, c, d]).astype(np.int32)


@triton.jit
def _draw(counters, words, uniform, normal, seed, N: tl.constexpr):
    i = tl.arange(0, N)
    offsets = tl.load(counters + i)
    drawn = tl.randint4x(seed, offsets)
    for k in tl.static_range(4):
        tl.store(words + k * N + i, drawn[k])
    tl.store(uniform + i, tl.rand(seed, offsets))
    tl.store(normal + i, tl.randn(seed, offsets))


@pytest.mark.parametrize("seed", [0, 2**40 + 12345])
def test_philox(seed):
    counters = np.arange(N, dtype=np.int32) * 2_000_003
    words, uniform, normal = poisoned((4, N), torch.int32), poisoned(N), poisoned(N)
    _draw[(1,)](npu(counters), words, uniform, normal, seed, N)

    expected = torch.from_numpy(_philox(seed, counters))
    u = torch.where(expected < 0, ~expected, expected).float() * 4.6566127342e-10
    assert_same(words, expected)
    assert_same(uniform, u[0])
    radius, angle = (-2 * u[0].clamp(min=1e-7).double().log()).sqrt(), 2 * torch.pi * u[1]
    torch.testing.assert_close(normal.cpu(), (radius * angle.double().cos()).float())
