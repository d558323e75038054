"""Scattering into a cache, and cutting logits."""

from __future__ import annotations

import math

import torch

from .fused import fused


@fused
def npu_scatter_nd_update_(
    input: torch.Tensor, indices: torch.Tensor, updates: torch.Tensor
) -> torch.Tensor:
    """The last axis of `indices` names a place. A negative one, as for padding, is skipped."""
    shape = (*indices.shape[:-1], *input.shape[indices.shape[-1] :])
    if updates.shape != shape:
        raise ValueError(f"updates must have the shape {shape}, not {tuple(updates.shape)}")
    places = indices.reshape(-1, indices.shape[-1])
    kept = (places >= 0).all(-1)
    slabs = updates.reshape(len(places), *input.shape[indices.shape[-1] :])
    return input.index_put_(tuple(places[kept].unbind(-1)), slabs[kept])


def npu_scatter_nd_update(
    input: torch.Tensor, indices: torch.Tensor, updates: torch.Tensor
) -> torch.Tensor:
    return npu_scatter_nd_update_(input.clone(), indices, updates)


@fused
def npu_top_k_top_p(
    logits: torch.Tensor, p: torch.Tensor | None = None, k: torch.Tensor | None = None
) -> torch.Tensor:
    """Keeps each row's best `k`, then the fewest of those whose probability reaches `p`."""
    rising, order = logits.sort(stable=True, dim=-1)
    if k is not None:
        least = rising.gather(-1, rising.shape[-1] - k.long()[:, None])
        rising = rising.masked_fill(rising < least, -math.inf)
    if p is not None:
        dropped = rising.float().softmax(-1).cumsum(-1) <= 1 - p.float()[:, None]
        dropped[:, -1] = False
        rising = rising.masked_fill(dropped, -math.inf)
    return torch.empty_like(logits).scatter_(-1, order, rising)
