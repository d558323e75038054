"""Ops whose result depends on the type that a tensor is stored or viewed as."""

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


def test_a_product_on_a_chip_that_has_none_is_refused():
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
