"""Checks a selection in fp64. Only scores within rounding of the threshold may go either way."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from piton.hisa import checks, reference

# This is a few fp32 roundings, relative to the sum of the magnitudes of a score's terms.
FP32_ROUNDING = 2.0**-21


class _Range(NamedTuple):
    """The lowest and the highest value that rounding may give each score."""

    low: Tensor
    high: Tensor


def _ranges(
    query: Tensor, keys: Tensor, magnitudes: Tensor, weights: Tensor, rounding: float
) -> _Range:
    # Every finite fp32 lies between these substitutes, and NaN ranks below -inf.
    scores = reference.score(query, keys, weights).nan_to_num(-1e301, 1e300, -1e300)
    slack = (rounding * magnitudes @ (weights.abs() @ query.abs())).nan_to_num(0.0, 0.0)
    return _Range(scores - slack, scores + slack)


def _sure_blocks(between: _Range, slots: int, used: Tensor) -> Tensor:
    """Returns which of the middle blocks must have been kept, or raises if `used` is impossible.

    `used` marks the blocks that gave tokens to the result.
    """
    # The fewest and the most blocks that may rank above each block.
    count = len(used)
    fewest = count - torch.searchsorted(between.low.sort().values, between.high, right=True)
    most = count - 1 - torch.searchsorted(between.high.sort().values, between.low)
    if (wrong := used & (fewest >= slots)).any():
        raise AssertionError(f"block {int(wrong.nonzero()[0]) + 1} is not among the best")
    kept = used | (most < slots)
    if kept.sum() > slots:
        raise AssertionError("its tokens come from more than top_m blocks")
    return kept


def _check_form(row: Tensor, wanted: int, seen: int) -> Tensor:
    chosen = row[:wanted]
    if (row[wanted:] != -1).any() or (chosen == -1).any():
        raise AssertionError(f"it must hold {wanted} indices and then -1")
    if ((chosen < 0) | (chosen >= seen)).any():
        raise AssertionError(f"it holds an index outside the {seen} visible tokens")
    if len(torch.unique(chosen)) != wanted:
        raise AssertionError("it holds an index twice")
    return chosen


def check_selection(
    selected: Tensor,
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
    rounding: float = FP32_ROUNDING,
) -> None:
    """Raises `AssertionError` unless `selected` is a right result of `hisa_select`.

    A score may be off by `rounding` times the sum of its terms' magnitudes. It works on the CPU.
    """
    given = (queries, keys, weights, query_positions, key_scales)
    on_host = [each.cpu() if isinstance(each, Tensor) else each for each in given]
    request = checks.plain_request(
        *on_host, block_size=block_size, top_m=top_m, top_k=top_k, sorted=sorted
    )
    if selected.shape != (len(queries), top_k) or selected.dtype != torch.int32:
        raise AssertionError(f"the result is {selected.dtype} {list(selected.shape)}")
    wide = reference.widen(request.keys.data, request.keys.scales).double()
    means, mean_magnitudes = (
        reference.block_means(each, block_size) for each in (wide, wide.abs())
    )

    def check_row(row: Tensor, query: Tensor, its_weights: Tensor, seen: int) -> None:
        last = (seen - 1) // block_size
        dropped = max(last + 1 - top_m, 0)
        chosen = _check_form(row, min(top_k, seen - dropped * block_size), seen)
        tokens = torch.arange(seen, device="cpu")
        if dropped:
            kept = torch.zeros(last + 1, dtype=torch.bool, device="cpu")
            kept[0] = kept[last] = kept[chosen // block_size] = True
            between = _ranges(query, means[1:last], mean_magnitudes[1:last], its_weights, rounding)
            kept[1:last] = _sure_blocks(between, top_m - 2, kept[1:last])
            tokens = tokens[kept[tokens // block_size]]
        if seen == 0:
            return
        low, high = _ranges(query, wide[tokens], wide[tokens].abs(), its_weights, rounding)
        slots = torch.searchsorted(tokens, chosen)
        if (better := low.index_fill(0, slots, -torch.inf) > high[slots].min()).any():
            raise AssertionError(f"it lacks token {int(tokens[better][0])}")
        if sorted and (low[slots][1:] > high[slots].cummin(0).values[:-1]).any():
            raise AssertionError("it is not in order of descending score")

    rows = selected.cpu().long()
    for q, seen in enumerate(reference.visible_tokens(request, [len(keys)] * len(queries))):
        try:
            check_row(rows[q], request.queries[q].double(), request.weights[q].double(), seen)
        except AssertionError as error:
            raise AssertionError(f"the row of query {q} is wrong: {error}") from None
