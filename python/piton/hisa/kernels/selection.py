"""The three ways through a window, which both stages share.

`select_fused` scores and selects on chip. `store_scores` and `select_stored` do it in two kernels.
"""

import triton
import triton.language as tl

from piton.hisa.kernels.portable import Ptr, Tile, gather_integers, insert
from piton.hisa.kernels.scoring import load_heads, load_weights, score_tile
from piton.hisa.kernels.top_k import (
    find_cut,
    first_reaching,
    load_scores,
    mark,
    rank_winners,
    winners_among,
)
from piton.hisa.kernels.windows import offsets_of, tokens_at


@triton.jit
def worth_scoring(count: int, k: int, ORDERED: tl.constexpr) -> int:
    """`count`, or 0 where the scores cannot matter: all win, or none does."""
    return count if ORDERED else tl.where((count > k) & (k > 0), count, 0)


@triton.jit
def select_fused(
    query: Ptr, weights: Ptr, keys: Ptr, scales: Ptr, kept: Ptr, table: Ptr,
    origin: Tile, pages: int, count: int, k: int,
    H: tl.constexpr, D: tl.constexpr, BLOCK: tl.constexpr, PAGE: tl.constexpr,
    KEY_PITCH: tl.constexpr, SCALE_PITCH: tl.constexpr,
    HEADS: tl.constexpr, DEPTH: tl.constexpr, TILE: tl.constexpr, IN_RUNS: tl.constexpr,
    SPAN: tl.constexpr, BEST: tl.constexpr, CARRY: tl.constexpr,
) -> tuple[Tile, Tile]:  # fmt: skip
    """The places and scores of the `k` best of `count` candidates, in tiles of BEST.

    UB holds SPAN scores. A longer window takes rounds, and each begins with the CARRY best of the
    last. CARRY is BEST, or 0 if one round always does. With no candidates the places are 0, 1, 2...
    """
    heads = load_heads(query, keys, 0, 0, H, D, HEADS, DEPTH)
    head_weights = load_weights(weights, 0, H, HEADS)
    slots = tl.arange(0, BEST)
    best = slots
    best_scores = tl.zeros((BEST,), tl.float32)
    for base in range(0, tl.maximum(count - CARRY, tl.minimum(count, 1)), SPAN - CARRY):
        held = tl.minimum(count - base, SPAN)
        scores = tl.full((SPAN,), float("nan"), tl.float32)
        if CARRY:
            scores = insert(scores, best_scores, 0 * base)
        for place in range(tl.minimum(base, CARRY), held, TILE):
            at, scales_at = offsets_of(
                base + place, count, kept, table, origin, pages,
                D, BLOCK, PAGE, KEY_PITCH, SCALE_PITCH, TILE, IN_RUNS,
            )  # fmt: skip
            inside = place + tl.arange(0, TILE) < held
            fresh = score_tile(
                heads, head_weights, query, weights, keys, scales, at, scales_at, inside, H, D
            )
            scores = insert(scores, tl.where(inside, fresh, float("nan")), place)
        wanted = tl.where(base + SPAN < count, BEST, tl.minimum(k, held))
        low, high, quota = find_cut(scores, None, held, wanted)
        ranks = rank_winners(mark(scores, low, high), quota)
        places = first_reaching(ranks, (slots + 1).to(tl.float32))
        best_scores = tl.gather(scores, places, 0)
        if CARRY:
            carried = gather_integers(best, tl.minimum(places, CARRY - 1))
            best = tl.where(places < CARRY, carried, base + places)
        else:
            best = places
    return best, best_scores


@triton.jit
def store_scores(
    row: Ptr, query: Ptr, weights: Ptr, keys: Ptr, scales: Ptr, kept: Ptr, table: Ptr,
    origin: Tile, pages: int, count: int, part: int, parts: int,
    H: tl.constexpr, D: tl.constexpr, BLOCK: tl.constexpr, PAGE: tl.constexpr,
    KEY_PITCH: tl.constexpr, SCALE_PITCH: tl.constexpr,
    HEADS: tl.constexpr, DEPTH: tl.constexpr, TILE: tl.constexpr, IN_RUNS: tl.constexpr,
) -> None:  # fmt: skip
    """Writes one of `parts` equal shares of a window's scores to `row`."""
    heads = load_heads(query, keys, 0, 0, H, D, HEADS, DEPTH)
    head_weights = load_weights(weights, 0, H, HEADS)
    share = tl.cdiv(tl.cdiv(count, TILE), parts) * TILE
    for first in range(part * share, tl.minimum(part * share + share, count), TILE):
        at, scales_at = offsets_of(
            first, count, kept, table, origin, pages,
            D, BLOCK, PAGE, KEY_PITCH, SCALE_PITCH, TILE, IN_RUNS,
        )  # fmt: skip
        places = first + tl.arange(0, TILE)
        inside = places < count
        scores = score_tile(
            heads, head_weights, query, weights, keys, scales, at, scales_at, inside, H, D
        )
        tl.store(row + places, scores, inside)


@triton.jit
def select_stored(
    result: Ptr, result_scores: Ptr, row: Ptr, kept: Ptr, shift: int, count: int, k: int,
    part: int, parts: int,
    BLOCK: tl.constexpr, KEPT: tl.constexpr, SPAN: tl.constexpr, BEST: tl.constexpr,
) -> None:  # fmt: skip
    """Writes the `k` best of `row`, plus `shift`. Neither `count` nor `k` bears on UB.

    Each of `parts` programs finds the same cut, and then fills its own pieces of BEST slots.
    """
    scored = worth_scoring(count, k, result_scores is not None)
    low, high, quota = find_cut(load_scores(row, 0, scored, SPAN), row, count, tl.minimum(k, count))
    written = 0
    for base in range(0, count, SPAN):
        scores = load_scores(row, base, scored, SPAN)
        marks = mark(scores, low, high)
        winners, tied = winners_among(tl.sum(marks), quota)
        mine = (part + base // SPAN) % parts * BEST
        if mine < winners:
            ranks = rank_winners(marks, quota)
            for first in range(mine, winners, parts * BEST):
                slots = first + tl.arange(0, BEST)
                places = first_reaching(ranks, (slots + 1).to(tl.float32))
                tokens = tokens_at(base + places, count, kept, BLOCK, KEPT)
                tl.store(result + written + slots, tokens + shift, slots < winners)
                if result_scores is not None:
                    theirs = tl.gather(scores, places, 0)
                    tl.store(result_scores + written + slots, theirs, slots < winners)
        written += winners
        quota -= tied
