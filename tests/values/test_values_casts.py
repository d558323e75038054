"""Tests the conversions between every two dtypes."""

import math

import pytest
import torch
import triton
import triton.language as tl
import triton.language.extra.cann.extension as al

from values.harness import (
    BITS_OF,
    FLOATS,
    NUMBERS,
    assert_same,
    edge_values,
    elementwise,
    every_pattern,
    wrapped,
)

HALVES = [torch.float16, torch.bfloat16]


@triton.jit
def _to_each(x):
    """A store converts to its pointer's dtype, except that bool is stored as int8."""
    return x, x, x, x, x, x, x, x, x, x, x, x.to(tl.int1)


def _assert_converted(result, x):
    if x.is_floating_point() and not result.is_floating_point() and result.dtype != torch.bool:
        limits, values = torch.iinfo(result.dtype), x.tolist()
        defined = [i for i, v in enumerate(values) if limits.min - 1 < v < limits.max + 1]
        actual = result.tolist()
        assert [actual[i] for i in defined] == [int(values[i]) for i in defined], result.dtype
    else:
        assert_same(result, x.to(result.dtype), x, signed_zeros=True)


@pytest.mark.parametrize("block", [251, 1], ids=["tile", "scalar"])
@pytest.mark.parametrize("dtype", [*NUMBERS, torch.bool])
def test_edge_values(dtype, block):
    x = edge_values(dtype)
    if dtype.is_floating_point:
        x = torch.cat(
            [x, torch.tensor([4e4, 2.0**31 - 128, -(2.0**31), 3e9, 9e18, 1e19]).to(dtype)]
        )
    for result in elementwise(_to_each, [x], [*NUMBERS, torch.bool], block):
        _assert_converted(result, x)


@pytest.mark.parametrize("dtype", HALVES)
def test_every_16_bit_pattern(dtype, at_each_simd_level):
    """Even where a value is undefined, it is the same at each SIMD level."""
    x = every_pattern(dtype)
    first, *others = at_each_simd_level(lambda: elementwise(_to_each, [x], [*NUMBERS, torch.bool]))
    for index, result in enumerate(first):
        _assert_converted(result, x)
        for other in others:
            assert_same(other[index], result, x)


@triton.jit
def _same(x):
    return x


def _around_every_tie(dtype):
    exact = every_pattern(dtype).double()
    ties = ((exact + exact.roll(1)) / 2).float()
    around = [ties.nextafter(torch.tensor(side)) for side in (-math.inf, math.inf)]
    nans = torch.tensor([0x7F800001, 0x7FFFFFFF, -1], dtype=torch.int32).view(torch.float32)
    return torch.cat([exact.float(), ties, *around, nans, torch.tensor([65519.99, 65520, 3.4e38])])


@pytest.mark.parametrize("dtype", HALVES)
def test_narrowing_rounds_to_even(dtype, at_each_simd_level):
    x = _around_every_tie(dtype)
    for (result,) in at_each_simd_level(lambda: elementwise(_same, [x], [dtype])):
        assert_same(result, x.to(dtype), x, signed_zeros=True)


@triton.jit
def _towards_zero(x):
    return x.to(tl.float16, "rtz"), x.to(tl.bfloat16, "rtz")


@pytest.mark.parametrize("dtype", HALVES)
def test_narrowing_towards_zero(dtype):
    x = _around_every_tie(dtype)
    nearest = x.to(dtype)
    expected = (nearest.view(torch.int16) - (nearest.abs() > x.abs()).short()).view(dtype)
    assert_same(elementwise(_towards_zero, [x], HALVES)[HALVES.index(dtype)], expected, x)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int8])
def test_float_to_integer_drops_the_fraction(dtype):
    (result,) = elementwise(_same, [torch.tensor([2.9, -2.9, -0.5, 127.9])], [dtype])
    assert result.tolist() == [2, -2, 0, 127]


def test_undefined_conversions_repeat(at_each_simd_level):
    x = torch.tensor([math.inf, math.nan, 300, -300, -math.inf, 1e30, -1e30]).repeat(99)
    first, *others = at_each_simd_level(lambda: elementwise(_to_each, [x], NUMBERS))
    for index, result in enumerate(first):
        assert_same(result, result[:7].repeat(99), x)
        for other in others:
            assert_same(other[index], result, x)


@triton.jit
def _bits(x):
    whole = x.to(tl.int32 if x.dtype == tl.float32 else tl.int16, bitcast=True)
    return whole, (whole ^ 1).to(x.dtype, bitcast=True)


@pytest.mark.parametrize("block", [251, 1], ids=["tile", "scalar"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_bitcast(dtype, block):
    x, bits = edge_values(dtype), BITS_OF[dtype.itemsize]
    whole, flipped = elementwise(_bits, [x], [bits, dtype], block)
    assert_same(whole, x.view(bits))
    assert_same(flipped.view(bits), x.view(bits) ^ 1)


@triton.jit
def _saturated(x):
    mode: tl.constexpr = "saturate"
    return al.cast(x, tl.int8, overflow_mode=mode), al.cast(x, tl.uint8, overflow_mode=mode)


@pytest.mark.parametrize("dtype", [torch.int16, torch.int32, torch.uint32, torch.float32])
def test_saturation(dtype):
    x = edge_values(dtype)
    x = x[:-1] if dtype.is_floating_point else x
    for result in elementwise(_saturated, [x], [torch.int8, torch.uint8]):
        limits = torch.iinfo(result.dtype)
        clamped = [int(min(max(v, limits.min), limits.max)) for v in x.tolist()]
        assert_same(result, wrapped(clamped, result.dtype), x)
