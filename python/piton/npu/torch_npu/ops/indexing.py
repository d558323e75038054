"""Implements the vendor's ops that scatter into a cache and filter logits."""

from __future__ import annotations

import math

import torch

from piton.compat.torch import dispatcher
from piton.npu.recorded_ops import values_are_real

from .arguments import FLOATS, require_dtype, require_shape
from .fused import fused


@fused
def npu_scatter_nd_update_(
    input: torch.Tensor, indices: torch.Tensor, updates: torch.Tensor
) -> torch.Tensor:
    """Scatters in place. Rows of `indices` with a negative coordinate are padding, and skipped."""
    shape = (*indices.shape[:-1], *input.shape[indices.shape[-1] :])
    if updates.shape != shape:
        raise ValueError(f"updates must have the shape {shape}, not {tuple(updates.shape)}")
    places = indices.reshape(-1, indices.shape[-1])
    kept = (places >= 0).all(-1)
    slabs = updates.reshape(len(places), *input.shape[indices.shape[-1] :])
    return input.index_put_(tuple(places[kept].unbind(-1)), slabs[kept])


@fused
def npu_scatter_nd_update(
    input: torch.Tensor, indices: torch.Tensor, updates: torch.Tensor
) -> torch.Tensor:
    return npu_scatter_nd_update_(input.clone(), indices, updates)


@fused
def npu_top_k_top_p(
    logits: torch.Tensor, p: torch.Tensor | None = None, k: torch.Tensor | None = None
) -> torch.Tensor:
    """Keeps each row's best `k`, then the fewest of those whose probability reaches `p`."""
    require_dtype(FLOATS, logits=logits)
    require_shape((None, None), logits=logits)
    require_shape((len(logits),), p=p, k=k)
    ascending, order = logits.sort(stable=True, dim=-1)
    if k is not None:
        width = logits.shape[1]
        kept = k.long().clamp(1, width)
        if values_are_real() and not dispatcher.is_traced(k) and (kept != k).any():
            raise ValueError(f"each k must be from 1 to the {width} logits of a row")
        least = ascending.gather(-1, width - kept[:, None])
        ascending = ascending.masked_fill(ascending < least, -math.inf)
    if p is not None:
        dropped = ascending.float().softmax(-1).cumsum(-1) <= 1 - p.float()[:, None]
        dropped[:, -1] = False
        ascending = ascending.masked_fill(dropped, -math.inf)
    return torch.empty_like(logits).scatter_(-1, order, ascending)
