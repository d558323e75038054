"""Defines DSA and HISA in plain, readable PyTorch. Rows come in order of descending score."""

from __future__ import annotations

import torch
from torch import Tensor

from piton.hisa import checks
from piton.hisa.request import Request


def score(query: Tensor, keys: Tensor, weights: Tensor) -> Tensor:
    """Returns the scores [N] of `keys` [N, D], for one query [H, D] and its weights [H]."""
    with torch.autocast(keys.device.type, enabled=False):
        return (torch.relu(keys @ query.T) * weights).sum(1)


def best(scores: Tensor, count: int) -> Tensor:
    """Returns the indices of the `count` best scores. Lower indices win ties, and NaN is last."""
    is_nan = scores.isnan()
    numbers = (~is_nan).nonzero()[:, 0]
    # Adding zero turns -0 into +0, which some devices' sorts tell apart.
    order = (scores[numbers] + 0.0).sort(descending=True, stable=True).indices
    return torch.cat([numbers[order], is_nan.nonzero()[:, 0]])[:count]


def widen(keys: Tensor, scales: Tensor | None) -> Tensor:
    return keys.float() if scales is None else keys.float() * scales[:, None]


def block_means(keys: Tensor, block_size: int) -> Tensor:
    """Returns the means of the full blocks of `keys` [L, D]."""
    full = keys.shape[0] // block_size
    return keys[: full * block_size].view(full, block_size, keys.shape[1]).mean(1)


def select_one(
    query: Tensor, seen: Tensor, weights: Tensor, means: Tensor, size: int, top_m: int, top_k: int
) -> Tensor:
    """Returns one query's best tokens. `seen` [N, D] holds the keys that the query sees."""
    tokens = torch.arange(seen.shape[0], device=seen.device)
    last = (seen.shape[0] - 1) // size
    if last >= top_m:
        between = 1 + best(score(query, means[1:last], weights), top_m - 2)
        kept = torch.zeros(last + 1, dtype=torch.bool, device=seen.device)
        kept[0] = kept[last] = kept[between] = True
        tokens = tokens[kept[tokens // size]]
    return tokens[best(score(query, seen[tokens], weights), top_k)]


def visible_tokens(request: Request, lengths: list[int]) -> list[int]:
    """Returns how many tokens each query sees, given the length of each query's sequence."""
    if request.positions is None:
        return lengths
    positions = request.positions.tolist()
    return [max(0, min(p + 1, length)) for p, length in zip(positions, lengths, strict=True)]


def hisa_reference(
    queries: Tensor,
    keys: Tensor,
    weights: Tensor,
    query_positions: Tensor | None = None,
    *,
    block_size: int,
    top_m: int,
    top_k: int,
    key_scales: Tensor | None = None,
) -> Tensor:
    """Computes what `hisa_select(..., sorted=True)` must return, one query at a time."""
    given = (queries, keys, weights, query_positions, key_scales)
    request = checks.plain_request(
        *given, block_size=block_size, top_m=top_m, top_k=top_k, sorted=True
    )
    wide = widen(request.keys.data, request.keys.scales)
    means = block_means(wide, block_size)
    result = torch.full((len(queries), top_k), -1, dtype=torch.int32, device=keys.device)
    for q, seen in enumerate(visible_tokens(request, [len(keys)] * len(queries))):
        query, its_weights = request.queries[q].float(), request.weights[q].float()
        chosen = select_one(query, wide[:seen], its_weights, means, block_size, top_m, top_k)
        result[q, : len(chosen)] = chosen
    return result


def dsa_reference(
    queries: Tensor,
    keys: Tensor,
    weights: Tensor,
    query_positions: Tensor | None = None,
    *,
    top_k: int,
    key_scales: Tensor | None = None,
) -> Tensor:
    """Computes dense DSA, the best of all visible tokens, as HISA with a single block."""
    return hisa_reference(
        queries,
        keys,
        weights,
        query_positions,
        block_size=checks.MAX_TOKENS,
        top_m=2,
        top_k=top_k,
        key_scales=key_scales,
    )
