"""Converts a request's tensors to the CUDA library's structures, and launches its kernels."""

from __future__ import annotations

import dataclasses

import torch
from torch import Tensor

from piton.errors import InternalError
from piton.hisa.cuda import library, limits
from piton.hisa.cuda.library import DTYPE_CODES
from piton.hisa.request import Blocks, Keys, Request


def _kernels() -> library.Library:
    kernels = library.load()
    if kernels is None:
        raise InternalError("the CUDA back end was chosen, but it is not built")
    return kernels


def _address(tensor: Tensor | None) -> int | None:
    return None if tensor is None else tensor.data_ptr()


def _padded(rows: Tensor, depth: int) -> Tensor:
    """Returns `rows` aligned and zero-padded to `depth`. It copies only if that is necessary."""
    if rows.shape[-1] == depth and limits.is_aligned(rows):
        return rows
    as_bytes = rows.view(torch.uint8)
    padded = as_bytes.new_zeros(*rows.shape[:-1], depth * rows.itemsize)
    padded[..., : as_bytes.shape[-1]] = as_bytes
    return padded.view(rows.dtype)


def _aligned(keys: Keys) -> Keys:
    if limits.is_aligned(keys.data):
        return keys
    step = limits.ALIGNMENT // keys.data.itemsize
    return dataclasses.replace(keys, data=_padded(keys.data, -(-keys.depth // step) * step))


def _describe(keys: Keys, blocks: Blocks, means: Tensor | None) -> library.Keys:
    described = library.Keys(
        data=keys.data.data_ptr(),
        scales=_address(keys.scales),
        lengths=_address(keys.lengths),
        starts=_address(keys.starts),
        page_table=_address(keys.page_table),
        first_rows=_address(blocks.first_rows),
        means=_address(means),
        dtype=DTYPE_CODES[keys.data.dtype],
        depth=keys.depth,
        sequences=keys.sequences,
        max_length=keys.max_length,
        page_size=1,
        block_size=blocks.size,
    )
    if keys.page_table is not None:
        described.pages, described.page_size = keys.data.shape[:2]
        described.page_stride_bytes = keys.data.stride(0) * keys.data.itemsize
        described.scale_page_stride = 0 if keys.scales is None else keys.scales.stride(0)
    return described


def pool(keys: Keys, blocks: Blocks, means: Tensor, last_tokens: int) -> None:
    aligned = _aligned(keys)
    wide_means = _padded(means, aligned.depth)
    with torch.cuda.device(keys.data.device):
        _kernels().pool(_describe(aligned, blocks, wide_means), last_tokens)
    if wide_means is not means:
        means.copy_(wide_means[:, : keys.depth])


def _means(request: Request, keys: Keys) -> Tensor | None:
    if request.keeps_all_blocks:
        return None
    if request.means is not None:
        return _padded(request.means, keys.depth)
    means = keys.data.new_empty(request.blocks.rows, keys.depth, dtype=torch.float32)
    pool(keys, request.blocks, means, keys.max_length)
    return means


def select(request: Request) -> Tensor:
    keys = _aligned(request.keys)
    queries = _padded(request.queries, keys.depth)
    means = _means(request, keys)
    size, top_m = limits.block_size_and_top_m(request)
    indices = queries.new_empty(len(queries), request.top_k, dtype=torch.int32)
    ranks = torch.empty_like(indices) if request.sorted else None
    positions = request.positions
    described = library.Request(
        keys=_describe(keys, Blocks(size, request.blocks.rows, request.blocks.first_rows), means),
        queries=queries.data_ptr(),
        weights=request.weights.data_ptr(),
        positions=_address(positions),
        query_sequences=_address(request.query_sequences),
        indices=indices.data_ptr(),
        ranks=_address(ranks),
        query_dtype=DTYPE_CODES[queries.dtype],
        weight_dtype=DTYPE_CODES[request.weights.dtype],
        position_dtype=DTYPE_CODES[torch.int32 if positions is None else positions.dtype],
        count=len(queries),
        heads=queries.shape[1],
        top_m=top_m,
        top_k=request.top_k,
        packed_indices=request.packed_indices,
    )
    with torch.cuda.device(queries.device):
        _kernels().select(described)
    if ranks is None:
        return indices
    # Indices ascend and padding ranks lowest, so a stable sort breaks ties and puts padding last.
    return indices.gather(1, ranks.sort(descending=True, stable=True).indices)
