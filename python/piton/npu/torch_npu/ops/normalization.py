"""Implements RMS normalisation over the last axes that `gamma` spans. `rstd` is 1 / RMS in fp32."""

from __future__ import annotations

import torch

from .fused import fused


def _normalize(
    x: torch.Tensor, gamma: torch.Tensor, epsilon: float
) -> tuple[torch.Tensor, torch.Tensor]:
    if x.shape[-gamma.dim() :] != gamma.shape:
        raise ValueError(f"gamma {tuple(gamma.shape)} must match the last axes of {tuple(x.shape)}")
    wide = x.float()
    axes = tuple(range(-gamma.dim(), 0))
    rstd = torch.rsqrt(wide.square().mean(axes, keepdim=True) + epsilon)
    return (wide * rstd * gamma.float()).to(x.dtype), rstd


@fused
def npu_rms_norm(
    input: torch.Tensor, gamma: torch.Tensor, epsilon: float = 1e-6
) -> tuple[torch.Tensor, torch.Tensor]:
    return _normalize(input, gamma, epsilon)


@fused
def npu_gemma_rms_norm(
    input: torch.Tensor, gamma: torch.Tensor, epsilon: float = 1e-6
) -> tuple[torch.Tensor, torch.Tensor]:
    return _normalize(input, gamma.float() + 1, epsilon)


@fused
def npu_add_rms_norm(
    x1: torch.Tensor, x2: torch.Tensor, gamma: torch.Tensor, epsilon: float = 1e-6
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Returns the normalised sum, `rstd`, and the sum itself."""
    total = x1 + x2
    return (*_normalize(total, gamma, epsilon), total)
