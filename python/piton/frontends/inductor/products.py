"""Defines the Cube's two products as PyTorch ops, which `matmul` compiles into kernels."""

from __future__ import annotations

from collections.abc import Sequence

import torch

# The types that the Cube multiplies, under their names in a chip file.
CUBE_DTYPES = {torch.float16: "f16", torch.bfloat16: "bf16", torch.float32: "f32", torch.int8: "i8"}


@torch.library.custom_op("piton::product", mutates_args=())
def product(
    a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor | None, dtype: torch.dtype
) -> torch.Tensor:
    """Multiplies [batch, M, K] by [batch, K, N], and adds a bias of [N]."""
    result = a.to(dtype) @ b.to(dtype)
    return result if bias is None else result + bias


@product.register_fake
def _(a: torch.Tensor, b: torch.Tensor, bias: object, dtype: torch.dtype) -> torch.Tensor:
    return a.new_empty(*a.shape[:2], b.shape[2], dtype=dtype)


@torch.library.custom_op("piton::shifted_product", mutates_args=())
def shifted_product(
    a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor | None, shifts: Sequence[int], rows: int
) -> torch.Tensor:
    """Sums products whose left factors are shifted, overlapping windows of one array.

    `a` is [phases, M, step] and `b` is [K, taps, groups, N]. The result is [M, groups * N], of
    which the first `rows` are set. In row m and group g, tap t multiplies `b[:, t, g]` by the K
    elements of `a` from position `m * step + g * K + shifts[t]` on.
    """
    k, _, groups, n = b.shape
    flat, result = a.flatten(), a.new_zeros(a.shape[1], groups * n)
    for tap, shift in enumerate(shifts):
        windows = flat[shift:].as_strided((rows, groups, k), (a.shape[2], k, 1))
        result[:rows] += torch.einsum("mgk,kgn->mgn", windows, b[:, tap]).flatten(1)
    return result if bias is None else result + bias


@shifted_product.register_fake
def _(a: torch.Tensor, b: torch.Tensor, *_: object) -> torch.Tensor:
    return a.new_empty(a.shape[1], b.shape[2] * b.shape[3])


PRODUCT = torch.ops.piton.product.default
SHIFTED_PRODUCT = torch.ops.piton.shifted_product.default
