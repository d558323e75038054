"""Tests the operators on every pair of edge values, as tiles and as scalars."""

import operator

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

from support import at_release_1_1
from values.harness import (
    FLOATS,
    INTEGERS,
    all_pairs,
    assert_same,
    assert_tiles,
    edge_values,
    elementwise,
    wrapped,
)

COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
tiles_and_scalars = pytest.mark.parametrize("block", [251, 1], ids=["tile", "scalar"])


@triton.jit
def _compare(a, b):
    return a < b, a <= b, a > b, a >= b, a == b, a != b


@triton.jit
def _integer_ops(a, b):
    shift = b & (a.dtype.primitive_bitwidth - 1)
    exact = (a + b, a - b, a * b, a & b, a | b, a ^ b, ~a, -a, tl.abs(a))
    others = (tl.minimum(a, b), tl.maximum(a, b), a << shift, a >> shift, tl.where(a < b, b, a))
    return exact + others + _compare(a, b)


@tiles_and_scalars
@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap(dtype, block):
    a, b = all_pairs(edge_values(dtype))
    bits = 8 * dtype.itemsize
    references = [
        *(operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.xor),
        *(lambda x, _: ~x, lambda x, _: -x, lambda x, _: abs(x), min, max),
        *(lambda x, y: x << y % bits, lambda x, y: x >> y % bits, max),
        *COMPARISONS,
    ]
    results = elementwise(_integer_ops, (a, b), [dtype] * len(references), block)
    for result, reference in zip(results, references, strict=True):
        assert_same(result, wrapped(map(reference, a.tolist(), b.tolist()), dtype), a, b)


@triton.jit
def _divide(a, b):
    return a // b, a % b


@tiles_and_scalars
@pytest.mark.parametrize("dtype", INTEGERS)
def test_division_goes_towards_zero(dtype, block):
    """Division by zero, and of the least integer by -1, has no right value but must not crash."""
    a, b = all_pairs(edge_values(dtype))
    quotients, remainders = elementwise(_divide, (a, b), [dtype] * 2, block)
    for x, y, q, r in zip(*(t.tolist() for t in (a, b, quotients, remainders)), strict=True):
        if y != 0 and (x, y) != (torch.iinfo(dtype).min, -1):
            whole = abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)
            assert (q, r) == (whole, x - whole * y), (x, y)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_negative_division_and_modulo(dtype):
    a, b = torch.tensor([[-7, 7, -7, -1], [2, -2, -2, 2]], dtype=dtype)
    quotients, remainders = elementwise(_divide, (a, b), [dtype] * 2)
    assert quotients.tolist() == [-3, -3, 3, 0]
    assert remainders.tolist() == [-1, 1, -1, -1]


@triton.jit
def _high_product(a, b):
    return tl.umulhi(a, b)


@pytest.mark.parametrize("dtype", [torch.int32, torch.uint32, torch.int64, torch.uint64])
def test_umulhi(dtype):
    a, b = all_pairs(edge_values(dtype))
    limit = 2 ** (8 * dtype.itemsize)
    high = [(x % limit) * (y % limit) // limit for x, y in zip(a.tolist(), b.tolist(), strict=True)]
    assert_same(*elementwise(_high_product, (a, b), [dtype]), wrapped(high, dtype), a, b)


@triton.jit
def _float_ops(a, b):
    keep: tl.constexpr = tl.PropagateNan.ALL
    exact = (
        a + b,
        a - b,
        a * b,
        a / b,
        a % b,
        tl.abs(a),
        (a * b).to(tl.float32).to(a.dtype) + a,
        tl.where(a < b, a, b),
    )
    extremes = (tl.minimum(a, b), tl.maximum(a, b), tl.minimum(a, b, keep), tl.maximum(a, b, keep))
    return exact + extremes + (-a, tl.clamp(a, -1.0, 2.5, keep)) + _compare(a, b)


@tiles_and_scalars
@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_follow_ieee(dtype, block, at_each_simd_level):
    a, b = all_pairs(edge_values(dtype))
    with np.errstate(invalid="ignore"):
        remainder = torch.from_numpy(np.fmod(a.double().numpy(), b.double().numpy()))
    exact = [a + b, a - b, a * b, a / b, remainder, a.abs(), a * b + a, torch.where(a < b, a, b)]
    others = [a.fmin(b), a.fmax(b), a.minimum(b), a.maximum(b), -a, a.clamp(-1, 2.5)]
    expected = exact + others + [test(a, b) for test in COMPARISONS]
    for results in at_each_simd_level(
        lambda: elementwise(_float_ops, (a, b), [dtype] * len(expected), block)
    ):
        for index, (result, wanted) in enumerate(zip(results, expected, strict=True)):
            assert_same(result, wanted, a, b, signed_zeros=index < len(exact))


@triton.jit
def _logic(a, b):
    a, b = a != 0, b != 0
    return (a & b, a | b, a ^ b, ~a, a and b, a or b, tl.where(a, b, ~b)) + _compare(a, b)  # noqa: RUF005


@tiles_and_scalars
def test_booleans(block):
    a, b = all_pairs(edge_values(torch.bool))
    expected = [a & b, a | b, a ^ b, ~a, a & b, a | b, a == b, *(f(a, b) for f in COMPARISONS)]
    results = elementwise(_logic, (a, b), [torch.bool] * len(expected), block)
    assert_same(torch.stack(results), torch.stack(expected))


@triton.jit
def _times_one_and_a_half(x):
    return x * tl.full(x.shape, 1.5, tl.bfloat16)


def test_bf16_products_round_to_even():
    x = torch.tensor([1.0078125, 1.0234375, -1.0078125, 3], dtype=torch.bfloat16)
    (product,) = elementwise(_times_one_and_a_half, [x], [torch.bfloat16])
    assert product.tolist() == [1.515625, 1.53125, -1.515625, 4.5]


@triton.jit
def _chains(x, y):
    rounded = (x * y).to(tl.float32).to(tl.bfloat16)
    return x * y + x, rounded + x, tl.sigmoid(x), tl.softmax(x), tl.rsqrt(x)


def test_a_chain_of_bf16_ops_rounds_once():
    """AscendNPU-IR keeps such a chain in fp32, and rounds only where the source casts."""
    x, y = (torch.linspace(0.1, end, 26, dtype=torch.float64).bfloat16() for end in (3, -7))
    a, b = x.double(), y.double()
    exact = [a * b + a, (a * b).bfloat16() + a, a.sigmoid(), a.softmax(0), a.rsqrt()]
    assert not torch.equal(exact[0].bfloat16(), exact[1].bfloat16())
    assert_tiles(_chains, [x, y], [each.bfloat16() for each in exact])


@triton.jit
def _chains_through_sums(x, y):
    square = (x * y)[:, None] * x[None, :]
    return tl.sum(square, 0), tl.sum(square, 1) * x, tl.sum(x * y) + x * 0


def test_a_chain_of_bf16_ops_goes_on_through_sums_and_new_axes():
    x, y = (torch.linspace(-3, end, 26, dtype=torch.float64).bfloat16() for end in (3.5, -2))
    a, b = x.double(), y.double()
    square = (a * b)[:, None] * a[None, :]
    exact = [square.sum(0), square.sum(1) * a, (a * b).sum() + a * 0]
    assert_tiles(_chains_through_sums, [x, y], [each.bfloat16() for each in exact])


@triton.jit
def _least_of_each(x, out, ROWS: tl.constexpr):
    at = tl.arange(0, ROWS)[:, None] * 16 + tl.arange(0, 16)[None, :]
    tile = tl.load(x + at)
    places = tl.broadcast_to(tl.arange(0, 16)[None, :], tile.shape)
    least, _ = tl.reduce((tile, places), 1, _lesser)
    tl.store(out + tl.arange(0, ROWS), least)


@triton.jit
def _lesser(a, i, b, j):
    return tl.where(a < b, a, b), tl.where(a < b, i, j)


@at_release_1_1
def test_a_reduction_of_loaded_bf16_starts_no_chain():
    """A copy in fp32 would take UB that the real compiler does not."""
    x, out = torch.randn(8, 16).bfloat16(), torch.zeros(8).bfloat16().npu()
    compiled = _least_of_each[(1,)](x.npu(), out, 8)
    assert_same(out, x.amin(1))
    assert "f32" not in compiled.asm["program"]
