"""Implements selection for packed sequences, which are stored end to end."""

from __future__ import annotations

import torch
from torch import Tensor

from piton.errors import InvalidInputError
from piton.hisa import backends, checks
from piton.hisa.request import Blocks, Keys


def _boundaries(name: str, value: Tensor, total: int, same_device_as: Tensor) -> Tensor:
    bounds = checks.indices(name, value, ("S + 1",), same_device_as)
    if bounds.shape[0] == 0:
        raise InvalidInputError(f"{name} must have at least one entry")
    # On a device this check would synchronise, so there the values are clamped instead.
    if bounds.device.type == "cpu" and not torch.compiler.is_compiling():
        if bounds[0] < 0 or bounds[-1] > total or (bounds.diff() < 0).any():
            raise InvalidInputError(f"{name} must rise within 0..{total}")
        return bounds
    return bounds.clamp(0, total).cummax(0).values


def hisa_select_packed(
    queries: Tensor,
    keys: Tensor,
    weights: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    query_positions: Tensor | None = None,
    *,
    block_size: int,
    top_m: int,
    top_k: int,
    max_seqlen_k: int | None = None,
    key_scales: Tensor | None = None,
    packed_indices: bool = False,
    sorted: bool = False,
    backend: str | None = None,
) -> Tensor:
    """Like `hisa_select`, for S packed sequences. It never synchronises with the device.

    Sequence s has queries `cu_seqlens_q[s]:cu_seqlens_q[s + 1]`, and its keys likewise. Positions
    count within the sequence; without them, its queries are its last tokens, each seeing itself
    and those before. Indices count within the sequence too, or within `keys` if `packed_indices`.
    `max_seqlen_k` bounds the work that is launched, and longer sequences are cut to it.
    """
    flat = checks.flat_keys(keys, key_scales)
    total, device = flat.max_length, flat.data.device
    count = checks.queries_for(flat, queries).shape[0]
    size = checks.tokens("block_size", block_size, 1)
    key_bounds = _boundaries("cu_seqlens_k", cu_seqlens_k, total, flat.data)
    checks.tensor("cu_seqlens_q", cu_seqlens_q, key_bounds.shape, checks.INDICES)
    query_bounds = _boundaries("cu_seqlens_q", cu_seqlens_q, count, flat.data)
    longest = total if max_seqlen_k is None else checks.count("max_seqlen_k", max_seqlen_k, 0)

    starts, lengths = key_bounds[:-1], key_bounds.diff()
    rows = torch.arange(count, dtype=torch.int32, device=device)
    owners = torch.searchsorted(query_bounds, rows, right=True, out_int32=True) - 1
    if query_positions is None and lengths.shape[0]:
        shifts = lengths - query_bounds[1:]
        query_positions = rows + shifts[owners.clamp(0, lengths.shape[0] - 1)]
    request = checks.request(
        queries,
        Keys(flat.data, min(longest, total), flat.scales, lengths, starts),
        weights,
        query_positions,
        # This gives distinct rows to the full blocks of sequences that do not overlap.
        Blocks(size, total // size, starts // size),
        top_m=top_m,
        top_k=top_k,
        sorted=sorted,
        query_sequences=owners,
        packed_indices=packed_indices,
    )
    return backends.select(request, backend)


def hisa_select_windows(
    queries: Tensor,
    keys: Tensor,
    weights: Tensor,
    key_starts: Tensor,
    key_ends: Tensor,
    *,
    block_size: int,
    top_m: int,
    top_k: int,
    key_scales: Tensor | None = None,
    packed_indices: bool = False,
    sorted: bool = False,
    backend: str | None = None,
) -> Tensor:
    """Like `hisa_select_packed`, but query q sees `keys[key_starts[q]:key_ends[q]]`.

    Windows are clamped to `keys`, and may overlap. Each distinct start is a sequence with blocks of
    its own. Finding them reads the windows on the host, which synchronises with the device.
    """
    flat = checks.flat_keys(keys, key_scales)
    shape = checks.queries_for(flat, queries).shape[:1]
    size = checks.tokens("block_size", block_size, 1)
    first, last = (
        checks.tensor(name, value, shape, checks.INDICES, flat.data)
        .cpu()
        .long()
        .clamp(0, flat.max_length)
        for name, value in (("key_starts", key_starts), ("key_ends", key_ends))
    )
    starts, owners = torch.unique(first, return_inverse=True)
    lengths = torch.zeros_like(starts).scatter_reduce(0, owners, last - first, "amax")
    full_blocks = lengths // size

    def to_device(values: Tensor) -> Tensor:
        return values.to(torch.int32).to(flat.data.device)

    longest = int(lengths.max()) if shape[0] else 0
    rows = checks.tokens("the number of blocks in all windows", int(full_blocks.sum()), 0)
    request = checks.request(
        queries,
        Keys(flat.data, longest, flat.scales, to_device(lengths), to_device(starts)),
        weights,
        to_device(last - first - 1),
        Blocks(size, rows, to_device(full_blocks.cumsum(0) - full_blocks)),
        top_m=top_m,
        top_k=top_k,
        sorted=sorted,
        query_sequences=to_device(owners),
        packed_indices=packed_indices,
    )
    return backends.select(request, backend)
