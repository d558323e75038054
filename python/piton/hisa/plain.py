"""Implements selection within one sequence."""

from __future__ import annotations

from torch import Tensor

from piton.hisa import backends, checks

# Dense DSA keeps every block, so this only decides how its work is divided.
_DENSE_BLOCK_SIZE = 128


def hisa_select(
    queries: Tensor,
    keys: Tensor,
    weights: Tensor,
    query_positions: Tensor | None = None,
    *,
    block_size: int,
    top_m: int,
    top_k: int,
    key_scales: Tensor | None = None,
    sorted: bool = False,
    backend: str | None = None,
) -> Tensor:
    """Returns each query's `top_k` best tokens in its `top_m` best blocks, as int32 [Q, top_k].

    `queries` is [Q, H, D], `keys` [L, D] and `weights` [Q, H]. A token scores
    `sum(weights * relu(queries @ key))`, and a block scores as the mean of its keys. A query at
    position p sees tokens 0..p; with no positions, all L. The first and the last visible block are
    always kept. Ties go to the lower index, and NaN ranks last.

    A row holds distinct indices, then -1. With `sorted` they are in order of descending score.
    `key_scales` [L] multiplies each key. `backend` is one of `available_backends(device)`.
    """
    given = (queries, keys, weights, query_positions, key_scales)
    request = checks.plain_request(
        *given, block_size=block_size, top_m=top_m, top_k=top_k, sorted=sorted
    )
    return backends.select(request, backend)


def dsa_select(
    queries: Tensor,
    keys: Tensor,
    weights: Tensor,
    query_positions: Tensor | None = None,
    *,
    top_k: int,
    key_scales: Tensor | None = None,
    sorted: bool = False,
    backend: str | None = None,
) -> Tensor:
    """Runs dense DSA, which is `hisa_select` with every visible token scored."""
    return hisa_select(
        queries,
        keys,
        weights,
        query_positions,
        block_size=_DENSE_BLOCK_SIZE,
        top_m=checks.MAX_TOKENS,
        top_k=top_k,
        key_scales=key_scales,
        sorted=sorted,
        backend=backend,
    )
