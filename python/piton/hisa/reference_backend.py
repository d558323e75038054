"""Wraps the reference as a back end, so that it serves packed and paged keys too."""

from __future__ import annotations

import torch
from torch import Tensor

from piton.hisa import reference
from piton.hisa.checks import FP8
from piton.hisa.request import Blocks, Keys, Request


def missing() -> str | None:
    return None


def refusal(keys: Keys, blocks: Blocks, request: Request | None) -> str | None:
    return None


def _lengths(keys: Keys) -> list[int]:
    if keys.lengths is None:
        return [keys.max_length]
    return keys.lengths.clamp(0, keys.max_length).tolist()


def _sequence(keys: Keys, s: int, length: int) -> Tensor:
    """Returns the keys of sequence `s`, as fp32 [length, D]."""
    tokens = torch.arange(length, device=keys.data.device)
    index: tuple[Tensor, ...] = (tokens if keys.starts is None else tokens + keys.starts[s],)
    if keys.page_table is not None:
        pages, page_size = keys.data.shape[:2]
        table = keys.page_table[s].long().clamp(0, pages - 1)
        index = (table[tokens // page_size], tokens % page_size)
    # The keys are read as bytes, since not every device can index fp8.
    data = (
        keys.data.view(torch.uint8)[index].view(FP8) if keys.data.dtype == FP8 else keys.data[index]
    )
    return reference.widen(data, None if keys.scales is None else keys.scales[index])


def _first_row(keys: Keys, blocks: Blocks, s: int) -> int:
    if blocks.first_rows is None:
        return s * (keys.max_length // blocks.size)
    return int(blocks.first_rows[s])


def pool(keys: Keys, blocks: Blocks, means: Tensor, last_tokens: int) -> None:
    for s, length in enumerate(_lengths(keys)):
        first = max(length - last_tokens, 0) // blocks.size
        fresh = reference.block_means(_sequence(keys, s, length), blocks.size)[first:]
        means[_first_row(keys, blocks, s) + first :][: len(fresh)] = fresh


def select(request: Request) -> Tensor:
    keys, size, count = request.keys, request.blocks.size, len(request.queries)
    if request.query_sequences is None:
        owners = [q // (count // keys.sequences) for q in range(count)]
    else:
        owners = request.query_sequences.tolist()
    lengths = dict(enumerate(_lengths(keys)))
    visible = reference.visible_tokens(request, [lengths.get(s, 0) for s in owners])

    result = torch.full((count, request.top_k), -1, dtype=torch.int32, device=keys.data.device)
    for s in lengths.keys() & owners:
        wide = _sequence(keys, s, lengths[s])
        if request.means is None:
            means = reference.block_means(wide, size)
        else:
            means = request.means[_first_row(keys, request.blocks, s) :]
        shift = keys.starts[s] if request.packed_indices and keys.starts is not None else 0
        for q in (q for q in range(count) if owners[q] == s):
            query, weights = request.queries[q].float(), request.weights[q].float()
            chosen = reference.select_one(
                query, wide[: visible[q]], weights, means, size, request.top_m, request.top_k
            )
            result[q, : len(chosen)] = chosen + shift
    return result
