"""Implements the attention ops of decoding: one query reads a paged cache, or a part of one."""

from __future__ import annotations

from typing import Any

import torch

from piton.npu.wide_types import HALF_FLOATS

from . import sequences
from .arguments import FLOATS, require_among, require_dtype, require_shape
from .fused import fused, reported_as
from .softmax import attend, flops_of


def _decode(
    query: torch.Tensor,
    key_cache: torch.Tensor,
    value_cache: torch.Tensor,
    block_table: torch.Tensor,
    scale: float,
    out: torch.Tensor,
    context_lens: list[int] | torch.Tensor,
) -> tuple[None, int]:
    lengths = context_lens if isinstance(context_lens, list) else context_lens.tolist()
    keys = sequences.read_pages(key_cache, block_table, lengths)
    values = sequences.read_pages(value_cache, block_table, lengths)
    flops = 0
    for index, sequence in enumerate(zip(query[:, None], keys, values, strict=True)):
        operands = [operand.detach().transpose(0, 1) for operand in sequence]
        out[index] = attend(operands, scale)[0][:, 0]
        flops += flops_of(*operands)
    return None, flops


_reported_decode = reported_as("atb::_npu_paged_attention", _decode)


def _npu_paged_attention(
    query: torch.Tensor,
    key_cache: torch.Tensor,
    value_cache: torch.Tensor,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    block_table: torch.Tensor,
    context_lens: torch.Tensor,
    out: torch.Tensor,
    *,
    workspace: torch.Tensor | None = None,
) -> None:
    """Unlike the other operands, `context_lens` may be on the CPU."""
    require_dtype(HALF_FLOATS, query=query)
    require_dtype([query.dtype], key_cache=key_cache, value_cache=value_cache, out=out)
    require_dtype([torch.int32], context_lens=context_lens)
    require_shape((None, num_heads, None), query=query)
    require_shape((None, None, num_kv_heads, query.shape[2]), key_cache=key_cache)
    require_shape((*key_cache.shape[:3], None), value_cache=value_cache)
    require_shape((len(query), num_heads, value_cache.shape[3]), out=out)
    require_shape((len(query),), context_lens=context_lens)
    lengths = context_lens.tolist() if context_lens.is_cpu else context_lens
    operands = (query, key_cache, value_cache, block_table)
    _reported_decode(*operands, scale_value, out, context_lens=lengths)


def _npu_paged_attention_get_workspace(query: torch.Tensor, *others: Any) -> torch.Tensor:
    """Returns an empty tensor, since the stand-in needs no workspace."""
    return query.new_empty(0, dtype=torch.uint8)


@fused
def npu_attention_update(
    lse: list[torch.Tensor], local_out: list[torch.Tensor], update_type: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Merges the results of attention over parts of the keys. Type 1 also gives the merged lse."""
    require_among((0, 1), update_type=update_type)
    if not 1 <= len(lse) == len(local_out) <= 16:
        raise ValueError("lse and local_out must each hold the same 1 to 16 parts")
    log_sums, outputs = torch.stack(lse), torch.stack(local_out)
    require_dtype([torch.float32], lse=log_sums)
    require_dtype(FLOATS, local_out=outputs)
    require_shape((None,), lse=lse[0])
    require_shape((len(lse[0]), None), local_out=local_out[0])
    if outputs.shape[2] not in range(8, 513, 8):
        raise ValueError(f"a head's size must be a multiple of 8 up to 512, not {outputs.shape[2]}")
    # Attention gives an lse of +inf for a part without keys, which the chip reads as -inf.
    log_sums = log_sums.masked_fill(log_sums.isposinf(), -torch.inf)
    merged = log_sums.logsumexp(0)
    output = (outputs.float() * (log_sums - merged).exp()[..., None]).sum(0).to(outputs.dtype)
    return output, merged if update_type else merged.new_empty(0)
