"""PyTorch's products in terms of the Cube's, and its scatters that add 16-bit floats.

NotImplemented leaves an op to Inductor, or else to the host.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from piton.inductor import convolution, products
from piton.inductor.private import graph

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
    if not a.is_floating_point() or a.dtype not in products.CUBE_DTYPES or added.dtype != a.dtype:
        return NotImplemented
    if beta == 1 and alpha == 1 and added.dim() == 1 and added.shape[0] == b.shape[-1]:
        return _product(a, b, bias=added)
    result = _product(a, b, torch.float32)
    result = result if alpha == 1 else result * alpha
    return (result if beta == 0 else torch.add(result, added, alpha=beta)).to(a.dtype)


def _summed_products(added: Tensor, a: Tensor, b: Tensor, **factors: Any) -> Any:
    return _added_product(added, a.transpose(0, 1).flatten(1), b.flatten(0, 1), **factors)


def _summed_in_fp32(op: graph.Op, adds: Callable[..., bool] | None = None) -> Callable[..., Any]:
    """A scatter whose sums are rounded once. In bf16, a sum of ones would stop at 256."""

    def widened(arg: Any) -> Any:
        return arg.float() if isinstance(arg, Tensor) and arg.is_floating_point() else arg

    def scatter(target: Tensor, *args: Any, **kwargs: Any) -> Any:
        is_narrow = target.dtype in (torch.float16, torch.bfloat16)
        if not is_narrow or (adds and not adds(*args, **kwargs)):
            return NotImplemented
        return op(target.float(), *map(widened, args), **kwargs).to(target.dtype)

    return scatter


def _accumulates(indices: Any, values: Tensor, accumulate: bool = False) -> bool:
    return accumulate


DECOMPOSITIONS: dict[graph.Op, Callable[..., Any]] = {
    aten.mm.default: _product,
    aten.mm.dtype: _product,
    aten.bmm.default: _product,
    aten.bmm.dtype: _product,
    aten._int_mm.default: lambda a, b: _product(a, b, torch.int32),
    aten.addmm.default: _added_product,
    aten.baddbmm.default: _added_product,
    aten.addbmm.default: _summed_products,
    aten.convolution.default: convolution.convolution,
    aten.convolution_backward.default: convolution.convolution_backward,
    **{
        op: _summed_in_fp32(op, _accumulates)
        for op in (aten.index_put.default, aten._unsafe_index_put.default)
    },
    **{
        op: _summed_in_fp32(op)
        for op in (
            aten.index_add.default,
            aten.scatter_add.default,
            aten.scatter.reduce,
            aten.scatter.value_reduce,
            aten.scatter_reduce.two,
            aten._unsafe_masked_index_put_accumulate.default,
        )
    },
}
