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
