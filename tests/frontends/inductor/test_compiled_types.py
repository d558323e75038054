"""Tests compiled ops whose result depends on the dtype that a tensor is stored or viewed as."""

import pytest
import torch
from against_eager import check

import piton


def test_relu_nextafter_and_erfc():
    def ops(small, half, wide):
        return small.relu(), half.nextafter(-half), wide.erfc()

    args = (
        torch.tensor([0, 127, 128, 255], dtype=torch.uint8),
        torch.tensor([-3, 0.5, 1000], dtype=torch.float16),
        torch.cat([torch.linspace(-5, 9, 300), torch.tensor([-torch.inf, torch.inf, torch.nan])]),
    )
    actual = [each.cpu() for each in torch.compile(ops)(*(arg.npu() for arg in args))]
    expected = ops(*args[:2], args[2].double())
    torch.testing.assert_close(actual[:2], list(expected[:2]), rtol=0, atol=0)
    torch.testing.assert_close(actual[2].double(), expected[2], rtol=1e-5, atol=0, equal_nan=True)


def test_a_product_reads_its_operands_as_they_are_viewed():
    def product(*bits):
        a, b, bias = (each.view(torch.float32) for each in bits)
        return torch.addmm(bias, a, b)

    check(product, *(torch.randn(shape).view(torch.int32) for shape in ((8, 16), (16, 24), (24,))))


def test_a_product_on_a_chip_without_fixpipe_is_refused():
    x = torch.ones(16, 16, device="npu")
    with piton.profile("310P3"), pytest.raises(piton.UnsupportedError, match="310P3"):
        torch.compile(lambda x: x @ x)(x)


def assert_exact(function, *args):
    actual = torch.compile(function, fullgraph=True)(*(arg.npu() for arg in args))
    for ours, theirs in zip(actual, function(*args), strict=True):
        torch.testing.assert_close(ours.cpu(), theirs, rtol=0, atol=0, equal_nan=True)


def test_float_divisions_round_once():
    def divisions(x, y, whole):
        return x // 0.1, x[:, None] // y, whole / 41, (whole / 41).floor(), x / 1e-39, whole / 8

    x = torch.tensor([1, 6, -1, -0.3, 0, 1e-30, torch.inf, torch.nan])
    y = torch.tensor([0.1, -0.1, 3, 0, torch.inf, -torch.inf])
    assert_exact(divisions, x, y, torch.arange(500.0))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_casts_to_16_bits_round_inside_a_fused_kernel(dtype):
    def casts(x, narrow):
        rounded = x.to(dtype)
        copied = torch.empty_like(rounded).copy_(x)
        return (
            x - rounded.float(),
            x - copied,
            rounded == rounded.max(),
            narrow == 0.1,
            narrow > 0.3,
        )

    x = torch.tensor([0.1, 0.3, 1 / 3, 1e-9, 1000.3])
    assert_exact(casts, x, x.to(dtype))


def test_what_is_compared_takes_the_common_type():
    wide = torch.tensor(2.0**40, dtype=torch.float64)

    def comparisons(half, whole, scalar):
        return half == whole, half > scalar, whole + 2**40 > wide

    half, whole = torch.tensor([2048, 0.1, 3]).half(), torch.tensor([2049, 0, 1])
    assert_exact(comparisons, half, whole, torch.tensor(0.09997))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_scatters_sum_16_bit_floats_in_fp32(dtype):
    def sums(ones, places):
        zeros = ones.new_zeros(2)
        return (
            zeros.index_add(0, places, ones),
            zeros.index_put((places,), ones, accumulate=True),
            zeros.scatter_add(0, places, ones),
            zeros.scatter_reduce(0, places, ones, "sum"),
        )

    check(sums, torch.ones(4096, dtype=dtype), torch.zeros(4096, dtype=torch.int64))


def test_scans_of_narrow_integers_wrap():
    def scans(x):
        return x.cumsum(0, dtype=x.dtype).long(), x.cumprod(0, dtype=x.dtype).long()

    for length in (50, 100_000):
        check(scans, torch.full((length,), 77, dtype=torch.int8))


def test_fused_ops_can_round_as_eager_mode_does():
    def ops(x):
        return ((x + 1) * x - x).float()

    x = torch.randn(100).bfloat16()
    compiled = torch.compile(ops, options={"emulate_precision_casts": True})
    assert torch.equal(compiled(x.npu()).cpu(), ops(x))


def test_any_of_uint8_is_uint8():
    check(lambda x: (x.any(), x.any(0), x.all(1)), torch.tensor([[0, 0, 9], [0, 2, 1]]).byte())
