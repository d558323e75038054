"""Implements the vendor's activations. Like the chip, they compute in fp32 and round once."""

from __future__ import annotations

import torch
from torch.nn import functional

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
