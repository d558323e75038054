"""Quantized and grouped matrix products."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from piton.errors import UnsupportedError

from .fused import fused_counting_flops


def _refuse_any(op: str, options: dict[str, Any]) -> None:
    for name, value in options.items():
        if value is not None and not (isinstance(value, int | list) and not value):
            raise UnsupportedError(f"{op}: {name} is not supported")


@fused_counting_flops
def npu_quant_matmul(
    x1: torch.Tensor,
    x2: torch.Tensor,
    scale: torch.Tensor,
    *,
    pertoken_scale: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    output_dtype: torch.dtype = torch.int8,
    **others: Any,
) -> tuple[torch.Tensor, int]:
    """An int32 bias is added before the scales, and a float one after them."""
    _refuse_any("npu_quant_matmul", others)
    if {x1.dtype, x2.dtype} != {torch.int8} or not scale.is_floating_point():
        raise UnsupportedError("npu_quant_matmul supports int8 operands with a float scale")
    total = x1.double() @ x2.double()
    flops = 2 * total.numel() * x1.shape[-1]
    if bias is not None and not bias.is_floating_point():
        total, bias = total + bias, None
    if output_dtype != torch.int32:
        total = total * scale * (1 if pertoken_scale is None else pertoken_scale[..., None])
    if bias is not None:
        total = total + bias
    if output_dtype == torch.int8:
        total = total.round().clamp(-128, 127)
    return total.to(output_dtype), flops


@fused_counting_flops
def npu_grouped_matmul(
    x: Sequence[torch.Tensor],
    weight: Sequence[torch.Tensor],
    *,
    bias: Sequence[torch.Tensor] | None = None,
    group_list: torch.Tensor | Sequence[int] | None = None,
    split_item: int = 0,
    group_type: int | None = None,
    group_list_type: int = 0,
    output_dtype: torch.dtype | None = None,
    **others: Any,
) -> tuple[list[torch.Tensor], int]:
    """Groups of rows. `group_list` holds where each ends or, with type 1, how long it is."""
    _refuse_any("npu_grouped_matmul", others)
    if group_type not in (None, -1, 0) or group_list_type > 1 or not x[0].is_floating_point():
        raise UnsupportedError("npu_grouped_matmul supports floats, in groups of rows")
    weights = list(weight[0] if len(weight) == 1 and weight[0].dim() == 3 else weight)
    biases = list(bias[0] if bias[0].dim() == 2 else bias) if bias else [None] * len(weights)
    groups = list(x)
    if len(x) == 1 and group_list is not None:
        ends = [int(n) for n in group_list]
        ends = list(itertools.accumulate(ends)) if group_list_type == 1 else ends
        groups = [x[0][begin:end] for begin, end in itertools.pairwise([0, *ends])]
    products = [
        (rows.float() @ matrix.float() + (0 if row is None else row)).to(output_dtype or rows.dtype)
        for rows, matrix, row in zip(groups, weights, biases, strict=True)
    ]
    flops = sum(2 * y.numel() * rows.shape[-1] for y, rows in zip(products, groups, strict=True))
    if split_item < 2:
        return products, flops
    whole = torch.cat(products)
    return [torch.nn.functional.pad(whole, (0, 0, 0, sum(map(len, x)) - len(whole)))], flops
