"""Implements the vendor's ops that write tokens to a paged KV cache and read them back."""

from __future__ import annotations

import itertools
from typing import Any

import torch

from piton.errors import UnsupportedError
from piton.npu.wide_types import HALF_FLOATS

from . import normalization, rotary, sequences
from .arguments import refuse_options, require_among, require_dtype, require_shape
from .fused import fused, reported_as
from .inference_limits import LATENT_WIDTH, ROPE_WIDTH

_FRACTAL_ROW_BYTES = 32


def _by_token(cache: torch.Tensor, tokens: torch.Tensor, is_nz: bool) -> torch.Tensor:
    """Checks that the cache suits the tokens, and views it as [blocks, block size, ...]."""
    require_dtype([tokens.dtype], cache=cache)
    _, heads, width = tokens.shape
    if not is_nz:
        require_shape((None, None, heads, width), cache=cache)
        return cache
    row = _FRACTAL_ROW_BYTES // tokens.element_size()
    if cache.dim() != 4 or cache.shape[3] != row or cache.shape[1] * row != heads * width:
        raise ValueError(
            f"cache_mode='PA_NZ' takes a cache of shape [blocks, {heads * width / row:g}, block "
            f"size, {row}], not {list(cache.shape)}. An ND cache needs cache_mode='Norm'"
        )
    return cache.transpose(1, 2)


def _write(
    key: torch.Tensor,
    value: torch.Tensor,
    key_cache: torch.Tensor,
    value_cache: torch.Tensor,
    slots: torch.Tensor,
    is_nz: bool,
) -> None:
    """Writes each token to its slot. A negative slot marks padding, which is skipped."""
    require_shape((None, None, None), key=key)
    require_shape((*key.shape[:2], None), value=value)
    require_shape((len(key),), slots=slots)
    key_cache, value_cache = _by_token(key_cache, key, is_nz), _by_token(value_cache, value, is_nz)
    blocks, block_size = key_cache.shape[:2]
    if value_cache.shape[:2] != (blocks, block_size):
        raise ValueError("key_cache and value_cache must have the same number and size of blocks")
    kept = slots >= 0
    used = slots[kept].long()
    if (used >= blocks * block_size).any():
        raise ValueError(f"slot {int(used.max())} is past the cache's {blocks * block_size} slots")
    for cache, tokens in ((key_cache, key), (value_cache, value)):
        rows = tokens[kept].reshape(len(used), *cache.shape[2:])
        cache[used // block_size, used % block_size] = rows


@fused
def npu_scatter_pa_kv_cache(
    key: torch.Tensor,
    value: torch.Tensor,
    key_cache: torch.Tensor,
    value_cache: torch.Tensor,
    slot_mapping: torch.Tensor,
    *,
    cache_mode: str | None = "PA_NZ",
    **others: Any,
) -> None:
    refuse_options("npu_scatter_pa_kv_cache", **others)
    require_among(("PA_NZ", "Norm", None), cache_mode=cache_mode)
    require_dtype([key.dtype], value=value)
    require_dtype([torch.int32, torch.int64], slot_mapping=slot_mapping)
    _write(key, value, key_cache, value_cache, slot_mapping, cache_mode == "PA_NZ")


def _reshape_and_cache(
    key: torch.Tensor,
    value: torch.Tensor,
    key_cache: torch.Tensor,
    value_cache: torch.Tensor,
    slot_indices: torch.Tensor,
) -> tuple[None, int]:
    require_dtype([*HALF_FLOATS, torch.int8], key=key, value=value)
    require_dtype([torch.int32], slot_indices=slot_indices)
    _write(key, value, key_cache, value_cache, slot_indices, is_nz=False)
    return None, 0


_npu_reshape_and_cache = reported_as("atb::_npu_reshape_and_cache", _reshape_and_cache)


@fused
def npu_gather_pa_kv_cache(
    key_cache: torch.Tensor,
    value_cache: torch.Tensor,
    block_tables: torch.Tensor,
    seq_lens: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    *,
    seq_offset: torch.Tensor | None = None,
    is_seq_lens_cumsum: bool = False,
) -> None:
    """Packs the sequences into `key` and `value`. The chip rounds an offset down to its block."""
    require_dtype(
        [torch.int32], block_tables=block_tables, seq_lens=seq_lens, seq_offset=seq_offset
    )
    require_shape((None,), seq_lens=seq_lens)
    lengths = seq_lens.tolist()
    if is_seq_lens_cumsum:
        if lengths[:1] != [0]:
            raise UnsupportedError("npu_gather_pa_kv_cache: cumulative seq_lens must start with 0")
        lengths = [end - start for start, end in itertools.pairwise(lengths)]
    require_shape((len(lengths), None), block_tables=block_tables)
    require_shape((len(lengths),), seq_offset=seq_offset)
    offsets = [0] * len(lengths) if seq_offset is None else seq_offset.tolist()
    if min(offsets, default=0) < 0:
        raise ValueError(f"seq_offset must not be negative, but is {offsets}")
    tables, ends = block_tables.tolist(), list(itertools.accumulate(lengths))
    for cache, tokens in ((key_cache, key), (value_cache, value)):
        require_shape((None, None, None), tokens=tokens)
        cache = _by_token(cache, tokens, is_nz=False)
        targets = sequences.split(tokens, ends, packed=True)
        for target, blocks, offset in zip(targets, tables, offsets, strict=True):
            first = offset // cache.shape[1]
            target.copy_(sequences.read_blocks(cache, blocks[first:], len(target)))


@fused
def npu_kv_rmsnorm_rope_cache(
    kv: torch.Tensor,
    gamma: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    index: torch.Tensor,
    k_cache: torch.Tensor,
    ckv_cache: torch.Tensor,
    *,
    epsilon: float = 1e-5,
    cache_mode: str = "Norm",
    is_output_kv: bool = False,
    **others: Any,
) -> tuple[torch.Tensor, ...]:
    """Normalises MLA's latent part, rotates its rope part, and writes each to its cache."""
    op = "npu_kv_rmsnorm_rope_cache"
    refuse_options(op, **others)
    modes = ("Norm", "PA", "PA_BNSD", "PA_NZ", "PA_BLK_BNSD", "PA_BLK_NZ")
    require_among(modes, cache_mode=cache_mode)
    if "BLK" in cache_mode:
        raise UnsupportedError(f"{op}: cache_mode={cache_mode!r} is not supported")
    require_dtype(HALF_FLOATS, kv=kv)
    require_dtype([kv.dtype], gamma=gamma, cos=cos, sin=sin)
    require_dtype([torch.int64], index=index)
    require_shape((None, 1, None, LATENT_WIDTH + ROPE_WIDTH), kv=kv)
    batch, _, length, _ = kv.shape
    require_shape((batch, 1, length, ROPE_WIDTH), cos=cos, sin=sin)
    latent = normalization.npu_rms_norm(kv[..., :LATENT_WIDTH], gamma, epsilon)[0]
    rope = rotary.npu_interleave_rope(kv[..., LATENT_WIDTH:], cos, sin)

    caches, slots = [k_cache, ckv_cache], index
    if cache_mode == "Norm":  # Each sequence is one block.
        require_shape((batch, length), index=index)
        require_shape((batch, 1, None, None), k_cache=k_cache, ckv_cache=ckv_cache)
        if (index >= (rows := k_cache.shape[2])).any():
            raise ValueError(f"index {int(index.max())} is past the cache's {rows} rows")
        starts = torch.arange(batch, device=kv.device)[:, None] * rows
        slots = (index + starts).where(index >= 0, -1).flatten()
        caches = [cache.transpose(1, 2) for cache in caches]
    elif cache_mode == "PA_NZ":  # The caches keep the shape of ND ones.
        row = _FRACTAL_ROW_BYTES // kv.element_size()
        caches = [cache.view(len(cache), -1, cache.shape[1], row) for cache in caches]
    tokens = [part.reshape(batch * length, 1, part.shape[-1]) for part in (rope, latent)]
    _write(tokens[0], tokens[1], caches[0], caches[1], slots, cache_mode == "PA_NZ")
    if not is_output_kv or cache_mode == "Norm":
        rope, latent = torch.zeros_like(rope), torch.zeros_like(latent)
    return k_cache, ckv_cache, rope, latent
