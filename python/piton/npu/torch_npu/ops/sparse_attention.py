"""Implements DeepSeek's sparse attention: an indexer chooses the keys that each query reads."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import torch

from piton.errors import UnsupportedError
from piton.npu.recorded_ops import values_are_real
from piton.npu.wide_types import HALF_FLOATS

from . import sequences
from .arguments import dtype_of, refuse_options, require_among, require_dtype, require_shape
from .fused import fused_counting_flops
from .inference_limits import LATENT_HEADS, LATENT_WIDTH, ROPE_WIDTH
from .masks import Mode
from .softmax import SCORES_PER_STEP, attend, flops_of

_UNLIMITED = 2**63 - 1
_NO_KEY = -1
_INDEXER_WIDTH = 128
_MAX_INDEXER_HEADS = 64
_MAX_BLOCK_SIZE = 1024


@dataclass(frozen=True)
class _Batch:
    """The arguments, common to both ops, that say where the sequences are and what they see."""

    query_layout: str
    key_layout: str
    query_lengths: torch.Tensor | None
    key_lengths: torch.Tensor | None
    block_table: torch.Tensor | None
    sparse_mode: int

    def __post_init__(self) -> None:
        require_among(("BSND", "TND"), layout_query=self.query_layout)
        require_among((self.query_layout, "PA_BSND"), key_layout=self.key_layout)
        require_among((0, 3), sparse_mode=self.sparse_mode)
        for lengths in (self.query_lengths, self.key_lengths):
            require_dtype([torch.int32], actual_seq_lengths=lengths)
            require_shape((None,), actual_seq_lengths=lengths)
        if (self.key_layout == "PA_BSND") != (self.block_table is not None):
            raise ValueError("block_table must be given with the layout PA_BSND, and only with it")

    def queries(self, tensor: torch.Tensor) -> list[torch.Tensor]:
        """Returns a view of each sequence of a tensor that has an entry for each query."""
        return sequences.split(tensor, _listed(self.query_lengths), self.query_layout == "TND")

    def keys(self, tensor: torch.Tensor, width: int) -> list[torch.Tensor]:
        """Returns the sequences, as [tokens, width], of a tensor that has one head."""
        packed, lengths = self.key_layout == "TND", _listed(self.key_lengths)
        require_shape((None, 1, width) if packed else (None, None, 1, width), key=tensor)
        rows = tensor.detach().squeeze(-2)
        if self.block_table is None:
            return sequences.split(rows, lengths, packed)
        if rows.shape[1] % 16 or rows.shape[1] > _MAX_BLOCK_SIZE:
            raise ValueError(
                f"a block must hold a multiple of 16 tokens up to {_MAX_BLOCK_SIZE}, not "
                f"{rows.shape[1]}"
            )
        return sequences.read_pages(rows, self.block_table, lengths)

    def visible(self, queries: int, keys: int) -> list[int]:
        """Returns how many keys each query of a sequence sees."""
        if self.sparse_mode != Mode.RIGHT_DOWN_CAUSAL:
            return [keys] * queries
        return [max(0, keys - queries + row + 1) for row in range(queries)]

    def require_query_shape(self, query: torch.Tensor, width: int) -> None:
        require_shape((*[None] * (len(self.query_layout) - 1), width), query=query)


def _listed(lengths: torch.Tensor | None) -> list[int] | None:
    return None if lengths is None else lengths.tolist()


def _best_keys(
    query: torch.Tensor, key: torch.Tensor, weights: torch.Tensor, visible: list[int], count: int
) -> torch.Tensor:
    """Ranks the keys by the sum over heads of weight * relu(query · key)."""
    scores = ((query.float() @ key.T).relu() * weights.float()[..., None]).sum(1)
    limits = torch.tensor(visible, device=key.device)[:, None]
    scores.masked_fill_(torch.arange(len(key), device=key.device) >= limits, -torch.inf)
    best = scores.argsort(stable=True, dim=-1, descending=True)[:, :count]
    return best.masked_fill(best >= limits, _NO_KEY)


@fused_counting_flops
def npu_lightning_indexer(
    query: torch.Tensor,
    key: torch.Tensor,
    weights: torch.Tensor,
    *,
    actual_seq_lengths_query: torch.Tensor | None = None,
    actual_seq_lengths_key: torch.Tensor | None = None,
    block_table: torch.Tensor | None = None,
    layout_query: str = "BSND",
    layout_key: str = "BSND",
    sparse_count: int = 2048,
    sparse_mode: int = 3,
    pre_tokens: int = _UNLIMITED,
    next_tokens: int = _UNLIMITED,
    return_value: bool = False,
) -> tuple[tuple[torch.Tensor, torch.Tensor], int]:
    """Returns the positions of each query's best keys, best first and padded with -1."""
    refuse_options("npu_lightning_indexer", return_value=return_value)
    require_among([_UNLIMITED], pre_tokens=pre_tokens, next_tokens=next_tokens)
    lengths = (actual_seq_lengths_query, actual_seq_lengths_key)
    batch = _Batch(layout_query, layout_key, *lengths, block_table, sparse_mode)
    require_dtype(HALF_FLOATS, query=query)
    batch.require_query_shape(query, _INDEXER_WIDTH)
    require_dtype([query.dtype], key=key)
    require_dtype([query.dtype, torch.float32], weights=weights)
    require_shape(query.shape[:-1], weights=weights)
    if not 1 <= sparse_count <= 2048 and sparse_count not in range(3072, 8193, 1024):
        raise ValueError(
            f"sparse_count must be 1 to 2048, or a multiple of 1024 up to 8192, not {sparse_count}"
        )

    indices, flops = _select(batch, query, batch.keys(key, _INDEXER_WIDTH), weights, sparse_count)
    return (indices, query.new_empty(0)), flops


@fused_counting_flops
def npu_quant_lightning_indexer(
    query: torch.Tensor,
    key: torch.Tensor,
    weights: torch.Tensor,
    query_dequant_scale: torch.Tensor,
    key_dequant_scale: torch.Tensor,
    query_quant_mode: int,
    key_quant_mode: int,
    *,
    actual_seq_lengths_query: torch.Tensor | None = None,
    actual_seq_lengths_key: torch.Tensor | None = None,
    block_table: torch.Tensor | None = None,
    layout_query: str = "BSND",
    layout_key: str = "BSND",
    sparse_count: int = 2048,
    sparse_mode: int = 3,
    pre_tokens: int = _UNLIMITED,
    next_tokens: int = _UNLIMITED,
    query_dtype: int | None = None,
    key_dtype: int | None = None,
) -> tuple[torch.Tensor, int]:
    """Is the indexer for int8 queries and keys, with a scale for each head of each token."""
    require_among([0], query_quant_mode=query_quant_mode, key_quant_mode=key_quant_mode)
    require_among([_UNLIMITED], pre_tokens=pre_tokens, next_tokens=next_tokens)
    for dtype in (query_dtype, key_dtype):
        named = torch.int8 if dtype is None else dtype_of("npu_quant_lightning_indexer", dtype)
        require_among([torch.int8], dtype=named)
    lengths = (actual_seq_lengths_query, actual_seq_lengths_key)
    batch = _Batch(layout_query, layout_key, *lengths, block_table, sparse_mode)
    of_queries = {"weights": weights, "query_dequant_scale": query_dequant_scale}
    require_dtype([torch.int8], query=query, key=key)
    require_dtype([torch.float16], **of_queries, key_dequant_scale=key_dequant_scale)
    require_shape(query.shape[:-1], **of_queries)
    require_shape(key.shape[:-1], key_dequant_scale=key_dequant_scale)
    batch.require_query_shape(query, _INDEXER_WIDTH)
    if not 1 <= sparse_count <= 2048:
        raise ValueError(f"sparse_count must be 1 to 2048, not {sparse_count}")
    parts = (batch.keys(key, _INDEXER_WIDTH), batch.keys(key_dequant_scale[..., None], 1))
    keys = [rows.float() * scales for rows, scales in zip(*parts, strict=True)]
    return _select(
        batch, query.float() * query_dequant_scale[..., None], keys, weights, sparse_count
    )


def _select(
    batch: _Batch,
    query: torch.Tensor,
    sequences_of_keys: list[torch.Tensor],
    weights: torch.Tensor,
    sparse_count: int,
) -> tuple[torch.Tensor, int]:
    """Returns the indices that both indexers give, and the flops."""
    if (heads := query.shape[-2]) > _MAX_INDEXER_HEADS:
        raise ValueError(f"query may have at most {_MAX_INDEXER_HEADS} heads, not {heads}")
    indices = query.new_full((*query.shape[:-2], 1, sparse_count), _NO_KEY, dtype=torch.int32)
    columns = [batch.queries(tensor) for tensor in (query, weights, indices)]
    flops = 0
    for queries, factors, chosen, keys in zip(*columns, sequences_of_keys, strict=True):
        visible, keys = batch.visible(len(queries), len(keys)), keys.float()
        step = max(1, SCORES_PER_STEP // max(1, heads * len(keys)))
        for start in range(0, len(queries), step):
            rows = slice(start, start + step)
            best = _best_keys(queries[rows], keys, factors[rows], visible[rows], sparse_count)
            chosen[rows, 0, : best.shape[1]] = best
        flops += 2 * queries.numel() * len(keys)
    return indices, flops


def _chosen_tokens(blocks: list[int], size: int, visible: int) -> list[int]:
    """Returns the visible tokens of one query's blocks.

    The chip stops at the first -1, and reads no more entries than the query has visible blocks.
    """
    read = list(itertools.takewhile(lambda block: block >= 0, blocks[: -(-visible // size)]))
    if values_are_real() and any(0 <= block * size < visible for block in blocks[len(read) :]):
        raise ValueError("each row of sparse_indices must list its visible blocks first, once each")
    spans = (range(block * size, min((block + 1) * size, visible)) for block in read)
    return list(itertools.chain.from_iterable(spans))


@fused_counting_flops
def npu_sparse_flash_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    sparse_indices: torch.Tensor,
    scale_value: float,
    *,
    block_table: torch.Tensor | None = None,
    actual_seq_lengths_query: torch.Tensor | None = None,
    actual_seq_lengths_kv: torch.Tensor | None = None,
    query_rope: torch.Tensor | None = None,
    key_rope: torch.Tensor | None = None,
    sparse_block_size: int = 1,
    layout_query: str = "BSND",
    layout_kv: str = "BSND",
    sparse_mode: int = 3,
    pre_tokens: int = _UNLIMITED,
    next_tokens: int = _UNLIMITED,
    attention_mode: int = 0,
    return_softmax_lse: bool = False,
) -> tuple[tuple[torch.Tensor, ...], int]:
    """Computes MLA over the chosen blocks of keys, and returns it with two empty tensors."""
    refuse_options("npu_sparse_flash_attention", return_softmax_lse=return_softmax_lse)
    require_among([_UNLIMITED], pre_tokens=pre_tokens, next_tokens=next_tokens)
    require_among((1, 2, 4, 8, 16, 32, 64, 128), sparse_block_size=sparse_block_size)
    if attention_mode != 2 or query_rope is None or key_rope is None:
        raise ValueError("only MLA exists, which needs attention_mode=2, query_rope and key_rope")
    lengths = (actual_seq_lengths_query, actual_seq_lengths_kv)
    batch = _Batch(layout_query, layout_kv, *lengths, block_table, sparse_mode)
    require_dtype(HALF_FLOATS, query=query)
    batch.require_query_shape(query, LATENT_WIDTH)
    require_among(LATENT_HEADS, heads=query.shape[-2])
    require_dtype([query.dtype], key=key, value=value, query_rope=query_rope, key_rope=key_rope)
    require_dtype([torch.int32], sparse_indices=sparse_indices)
    require_shape(key.shape, value=value)
    require_shape((*query.shape[:-1], ROPE_WIDTH), query_rope=query_rope)
    require_shape((*key.shape[:-1], ROPE_WIDTH), key_rope=key_rope)
    require_shape((*query.shape[:-2], 1, None), sparse_indices=sparse_indices)
    if not sparse_indices.numel():
        raise ValueError("sparse_indices must not be empty")
    latents = batch.keys(key, LATENT_WIDTH)
    if block_table is not None and key.shape[1] % sparse_block_size:
        raise ValueError(f"sparse_block_size must divide the block size, {key.shape[1]}")

    output = query.new_zeros(query.shape)
    whole_query = torch.cat((query, query_rope), -1).detach()
    columns = [batch.queries(tensor) for tensor in (whole_query, sparse_indices, output)]
    columns += [latents, batch.keys(key_rope, ROPE_WIDTH), batch.keys(value, LATENT_WIDTH)]
    flops = 0
    for queries, indices, results, latent, rope, values in zip(*columns, strict=True):
        if values_are_real() and not torch.allclose(latent, values, rtol=0, atol=0, equal_nan=True):
            raise UnsupportedError("npu_sparse_flash_attention: value must be the same as key")
        keys = torch.cat((latent, rope), -1).float()
        for row, visible in enumerate(batch.visible(len(queries), len(keys))):
            tokens = _chosen_tokens(indices[row, 0].tolist(), sparse_block_size, visible)
            chosen = keys[torch.tensor(tokens, dtype=torch.int64, device=keys.device)][None]
            operands = (queries[row, :, None], chosen, chosen[..., :LATENT_WIDTH])
            results[row] = attend(operands, scale_value)[0][:, 0]
            flops += flops_of(*operands)
    return (output, *(query.new_empty(0, dtype=torch.float32) for _ in range(2))), flops
