"""Rotary position embedding."""

from __future__ import annotations

import torch

from piton.errors import UnsupportedError

from .fused import fused


@fused
def npu_rotary_mul(
    input: torch.Tensor, r1: torch.Tensor, r2: torch.Tensor, rotary_mode: str = "half"
) -> torch.Tensor:
    """`r1` holds the cosines and `r2` the sines. The mode says which elements form a pair."""
    x = input.float()
    if rotary_mode == "half":
        first, second = x.chunk(2, -1)
        turned = torch.cat((-second, first), -1)
    elif rotary_mode == "interleave":
        turned = torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2)
    else:
        raise UnsupportedError(f"npu_rotary_mul: rotary_mode={rotary_mode!r} is not supported")
    return (x * r1 + turned * r2).to(input.dtype)
