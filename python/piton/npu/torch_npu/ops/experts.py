"""Implements the vendor's ops that route tokens to experts and back."""

from __future__ import annotations

import torch

from piton.errors import UnsupportedError

from .arguments import FLOATS, require_dtype, require_shape
from .fused import fused

_MAX_K = 1024


@fused
def npu_moe_gating_top_k_softmax(
    x: torch.Tensor, finished: torch.Tensor | None = None, k: int = 1
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Returns the top `k` probabilities, their experts, and each choice's column-major index."""
    require_dtype(FLOATS, x=x)
    require_dtype([torch.bool], finished=finished)
    if x.dim() not in (2, 3):
        raise ValueError(f"x must have 2 or 3 axes, not {x.dim()}")
    if not 1 <= k <= (limit := min(x.shape[-1], _MAX_K)):
        raise ValueError(f"k must be from 1 to {limit}, not {k}")
    best, experts = x.float().softmax(-1).sort(stable=True, dim=-1, descending=True)
    best, experts = best[..., :k], experts[..., :k]
    if finished is not None:
        experts = experts.masked_fill(finished[..., None], x.shape[-1])
    numbers = torch.arange(experts.numel(), dtype=torch.int32, device=x.device)
    rows = numbers.reshape(k, -1).t().reshape(experts.shape)
    return best.to(x.dtype).contiguous(), experts.int().contiguous(), rows.contiguous()


@fused
def npu_moe_token_permute(
    tokens: torch.Tensor,
    indices: torch.Tensor,
    num_out_tokens: int | None = None,
    padded_mode: bool = False,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns a copy of each token for each of its experts, sorted by expert, and their rows."""
    if padded_mode:
        raise UnsupportedError("npu_moe_token_permute: padded_mode is not supported")
    require_dtype([torch.int32, torch.int64], indices=indices)
    require_shape((len(tokens), None)[: max(indices.dim(), 1)], indices=indices)
    order = indices.flatten().argsort(stable=True)
    copies = indices.shape[1] if indices.dim() > 1 else 1
    return tokens[order[: num_out_tokens or None] // copies], order.argsort().int()


@fused
def npu_moe_token_unpermute(
    permuted_tokens: torch.Tensor,
    sorted_indices: torch.Tensor,
    probs: torch.Tensor | None = None,
    padded_mode: bool = False,
    restore_shape: object = None,
) -> torch.Tensor:
    """Undoes the permutation. As on the chip, `restore_shape` matters only in `padded_mode`."""
    if padded_mode:
        raise UnsupportedError("npu_moe_token_unpermute: padded_mode is not supported")
    if len(permuted_tokens) < sorted_indices.numel():
        raise UnsupportedError(
            "npu_moe_token_unpermute: tokens that num_out_tokens dropped are not supported"
        )
    rows = permuted_tokens[sorted_indices]
    if probs is None:
        return rows
    copies = rows.float().reshape(*probs.shape, rows.shape[-1])
    return (copies * probs[..., None]).sum(1).to(rows.dtype)
