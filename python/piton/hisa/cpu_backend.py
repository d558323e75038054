"""The CPU back end wraps the C++ in src/hisa as custom ops that `torch.compile` can trace."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable

import torch
from torch import Tensor

from piton.hisa.request import Blocks, Keys, Request

_HAS_CORE = importlib.util.find_spec("piton._core") is not None


def _pool(
    keys: Tensor,
    scales: Tensor | None,
    lengths: Tensor | None,
    starts: Tensor | None,
    page_table: Tensor | None,
    first_rows: Tensor | None,
    max_length: int,
    block_size: int,
    means: Tensor,
    last_tokens: int,
) -> None:
    from piton._core import HisaBatch

    batch = HisaBatch(keys, scales, lengths, starts, page_table, first_rows, max_length, block_size)
    batch.pool(means, last_tokens, torch.get_num_threads())


def _select(
    queries: Tensor,
    top_k: int,
    top_m: int,
    weights: Tensor,
    positions: Tensor | None,
    query_sequences: Tensor | None,
    means: Tensor | None,
    sorted: bool,
    packed_indices: bool,
    keys: Tensor,
    scales: Tensor | None,
    lengths: Tensor | None,
    starts: Tensor | None,
    page_table: Tensor | None,
    first_rows: Tensor | None,
    max_length: int,
    block_size: int,
) -> Tensor:
    from piton._core import HisaBatch

    result = _new_result(queries, top_k)
    batch = HisaBatch(keys, scales, lengths, starts, page_table, first_rows, max_length, block_size)
    batch.select(
        result,
        queries,
        weights.float(),
        None if positions is None else positions.long(),
        query_sequences,
        means,
        top_m,
        sorted,
        packed_indices,
        torch.get_num_threads(),
    )
    return result


def _new_result(queries: Tensor, top_k: int, *_: object) -> Tensor:
    return queries.new_empty((queries.shape[0], top_k), dtype=torch.int32)


def _register(
    name: str, kernel: Callable[..., object], fake: Callable[..., object], *mutates: str
) -> None:
    """Defines a custom op. `torch.library.custom_op` would spend seconds importing Dynamo."""
    torch.library.define(name, torch.library.infer_schema(kernel, mutates_args=mutates))
    torch.library.impl(name, "cpu", kernel)
    torch.library.register_fake(name, fake)


_register("piton::hisa_pool", _pool, lambda *_: None, "means")
_register("piton::hisa_select", _select, _new_result)


def _batch(keys: Keys, blocks: Blocks) -> tuple[Tensor | int | None, ...]:
    tensors = (keys.data, keys.scales, keys.lengths, keys.starts, keys.page_table)
    return (*tensors, blocks.first_rows, keys.max_length, blocks.size)


def missing() -> str | None:
    return None if _HAS_CORE else "Piton was installed without its C++ core"


def refusal(keys: Keys, blocks: Blocks, request: Request | None) -> str | None:
    return None


def pool(keys: Keys, blocks: Blocks, means: Tensor, last_tokens: int) -> None:
    torch.ops.piton.hisa_pool(*_batch(keys, blocks), means, last_tokens)


def select(request: Request) -> Tensor:
    keys, blocks, means = request.keys, request.blocks, request.means
    if means is None and not request.keeps_all_blocks:
        means = request.queries.new_empty((blocks.rows, keys.depth), dtype=torch.float32)
        pool(keys, blocks, means, keys.max_length)
    result: Tensor = torch.ops.piton.hisa_select(
        request.queries,
        request.top_k,
        request.top_m,
        request.weights,
        request.positions,
        request.query_sequences,
        means,
        request.sorted,
        request.packed_indices,
        *_batch(keys, blocks),
    )
    return result
