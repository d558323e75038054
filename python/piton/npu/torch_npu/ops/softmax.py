"""Computes the attention of one sequence in fp32: softmax((Q Kᵀ + pse) * scale, masked) V."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch.nn import functional

from piton.errors import UnsupportedError

from .masks import Masking, of_batch

SCORES_PER_STEP = 1 << 22  # Bounds the memory that a long sequence takes.


def flops_of(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> int:
    """Counts the flops of the two products on NSD operands, whatever the mask hides."""
    return 2 * len(query) * query.shape[1] * key.shape[1] * (key.shape[2] + value.shape[2])


def _grouped_product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """Multiplies each group of adjacent heads of `left` by the head of `right` that they share."""
    heads, rows, width = left.shape
    product = left.reshape(len(right), heads // len(right) * rows, width) @ right
    return product.view(heads, rows, right.shape[-1])


def attend(
    operands: Sequence[torch.Tensor],
    scale: float,
    masking: Masking | None = None,
    batch: int = 0,
    pse: torch.Tensor | None = None,
    keep_prob: float = 1.0,
) -> list[torch.Tensor]:
    """Returns the output, row maxima and row sums of one sequence, whose operands are NSD."""
    query, key, value = (operand.float() for operand in operands)
    heads, queries, keys = len(query), query.shape[1], key.shape[1]
    if heads % len(key):
        raise ValueError(f"{heads} query heads cannot share {len(key)} key heads")
    if not keys:
        return [query.new_zeros(heads, queries, width) for width in (value.shape[-1], 1, 1)]
    if pse is not None and (pse.shape[-1] != keys or pse.shape[-2] not in (1, queries)):
        raise UnsupportedError("npu_fusion_attention: a compressed pse is not supported")

    steps = []
    rows_per_step = max(1, SCORES_PER_STEP // (heads * keys))
    for start in range(0, max(queries, 1), rows_per_step):
        rows = slice(start, start + rows_per_step)
        scores = _grouped_product(query[:, rows], key.mT)
        if pse is not None:
            scores += of_batch(pse, batch).expand(heads, queries, keys)[:, rows]
        scores *= scale
        if masking and (hidden := masking.hidden(batch, rows, queries, keys)) is not None:
            scores.masked_fill_(hidden, -torch.inf)
        # The clamp and the fill make a row that sees no key come out as zeros.
        maxima = scores.detach().amax(-1, keepdim=True).clamp(min=torch.finfo(torch.float32).min)
        weights = scores.sub_(maxima).exp_()
        sums = weights.sum(-1, keepdim=True)
        divisors = sums.masked_fill(sums == 0, 1)  # A clamp to 1 would have no gradient at 1.
        output = _grouped_product(functional.dropout(weights, 1 - keep_prob), value) / divisors
        steps.append((output, maxima, sums.detach()))
    return [torch.cat(parts, 1) for parts in zip(*steps, strict=True)]
