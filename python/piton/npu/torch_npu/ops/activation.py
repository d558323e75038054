"""Implements the vendor's activations. Like the chip, they compute in fp32 and round once."""

from __future__ import annotations

import torch
from torch.nn import functional

from .arguments import FLOATS, require_dtype, require_shape
from .fused import fused


@fused
def npu_fast_gelu(input: torch.Tensor) -> torch.Tensor:
    x = input.float()
    return (x * torch.sigmoid(1.702 * x)).to(input.dtype)


@fused
def npu_gelu(input: torch.Tensor, *, approximate: str = "none") -> torch.Tensor:
    return functional.gelu(input, approximate=approximate)


@fused
def npu_silu(input: torch.Tensor) -> torch.Tensor:
    return functional.silu(input)


@fused
def npu_swiglu(input: torch.Tensor, dim: int = -1) -> torch.Tensor:
    if input.shape[dim] % 2:
        raise ValueError(f"npu_swiglu halves axis {dim}, whose size {input.shape[dim]} is odd")
    gate, value = input.float().chunk(2, dim)
    return (functional.silu(gate) * value).to(input.dtype)


def halves(rows: torch.Tensor, interleaved: bool) -> tuple[torch.Tensor, ...]:
    """Splits each row into its even and its odd elements, or else in the middle."""
    return (rows[:, ::2], rows[:, 1::2]) if interleaved else rows.chunk(2, 1)


def clipped_glu(
    gate: torch.Tensor, value: torch.Tensor, alpha: float, limit: float, bias: float
) -> torch.Tensor:
    gate = gate.clamp(max=limit)
    return gate * torch.sigmoid(alpha * gate) * (value.clamp(-limit, limit) + bias)


@fused
def npu_clipped_swiglu(
    x: torch.Tensor,
    *,
    group_index: torch.Tensor | None = None,
    dim: int = -1,
    alpha: float = 1.702,
    limit: float = 7.0,
    bias: float = 1.0,
    interleaved: bool = True,
) -> torch.Tensor:
    """Is GPT-OSS's activation. `group_index` counts each expert's rows, and the rest are zeros."""
    require_dtype(FLOATS, x=x)
    require_dtype([torch.int64], group_index=group_index)
    require_shape((None,), group_index=group_index)
    if x.shape[dim] % 2:
        raise ValueError(f"npu_clipped_swiglu halves axis {dim}, whose size {x.shape[dim]} is odd")
    # The chip joins `dim` with the axes after it, and only then pairs the elements.
    dim %= x.dim()
    rows = x.float().reshape(x.shape[:dim].numel(), x.shape[dim:].numel())
    gate, value = halves(rows, interleaved)
    result = clipped_glu(gate, value, alpha, limit, bias)
    if group_index is not None:
        is_used = torch.arange(len(rows), device=x.device) < group_index.sum()
        result = result.where(is_used[:, None], 0)
    return result.reshape(*x.shape[:dim], x.shape[dim] // 2, *x.shape[dim + 1 :]).to(x.dtype)
