"""Defines the npu's decompositions, which mainly map PyTorch's products to the Cube's two ops.

A decomposition that returns NotImplemented leaves its op to PyTorch's own, or else to the host.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from piton.compat.inductor import graph
from piton.frontends.inductor import convolution, products, scatters

aten = torch.ops.aten


def _product(
    a: Tensor, b: Tensor, dtype: torch.dtype | None = None, bias: Tensor | None = None
) -> Any:
    dtype = dtype or a.dtype
    if a.dtype not in products.CUBE_DTYPES or a.dtype != b.dtype or dtype == torch.int8:
        return NotImplemented
    if a.dim() == 2:
        return _product(a[None], b[None], dtype, bias)[0]
    if graph.is_traced_known(a.numel() * b.numel() == 0):
        zeros = a.new_zeros(*a.shape[:2], b.shape[2], dtype=dtype)
        return zeros if bias is None else zeros + bias
    return products.product(a, b, bias, dtype)


def _added_product(added: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    """Decomposes addmm and baddbmm: `beta * added + alpha * (a @ b)`."""
    if not a.is_floating_point() or a.dtype not in products.CUBE_DTYPES or added.dtype != a.dtype:
        return NotImplemented
    if beta == 1 and alpha == 1 and added.dim() == 1 and added.shape[0] == b.shape[-1]:
        return _product(a, b, bias=added)
    result = _product(a, b, torch.float32)
    result = result if alpha == 1 else result * alpha
    return (result if beta == 0 else torch.add(result, added, alpha=beta)).to(a.dtype)


def _summed_products(added: Tensor, a: Tensor, b: Tensor, **factors: Any) -> Any:
    """Decomposes addbmm, by merging the batch into the summed axis."""
    return _added_product(added, a.transpose(0, 1).flatten(1), b.flatten(0, 1), **factors)


def circular_padding(x: Tensor, margins: Sequence[int]) -> Any:
    """Pads circularly. PyTorch's version reads corners before writing them, which fails --check."""
    if any(margin < 0 for margin in margins):
        return NotImplemented
    for axis, (before, after) in enumerate(zip(margins[::2], margins[1::2], strict=True), 1):
        end = x.narrow(-axis, x.shape[-axis] - before, before)
        x = torch.cat([end, x, x.narrow(-axis, 0, after)], -axis)
    return x.contiguous()


DECOMPOSITIONS: dict[graph.Op, Callable[..., Any]] = {
    aten.mm.default: _product,
    aten.mm.dtype: _product,
    aten.bmm.default: _product,
    aten.bmm.dtype: _product,
    graph.INT_MM: lambda a, b: _product(a, b, torch.int32),
    aten.addmm.default: _added_product,
    aten.baddbmm.default: _added_product,
    aten.addbmm.default: _summed_products,
    aten.convolution.default: convolution.convolution,
    aten.convolution_backward.default: convolution.convolution_backward,
    **scatters.DECOMPOSITIONS,
}
