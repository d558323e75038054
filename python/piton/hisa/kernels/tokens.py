"""The second stage selects the best tokens of the kept blocks. Without those, it is dense DSA."""

import triton
import triton.language as tl

from piton.hisa.kernels.portable import Ptr, gather_integers, sort_rows
from piton.hisa.kernels.selection import select_fused, select_stored, store_scores, worth_scoring
from piton.hisa.kernels.top_k import first_reaching, load_scores
from piton.hisa.kernels.windows import SIZES, kept_tokens, locate, origin_of, tokens_at


@triton.jit
def _pad(row: Ptr, filled: int, top_k: int, WIDTH: tl.constexpr) -> None:
    for first in range(filled, top_k, WIDTH):
        slots = first + tl.arange(0, WIDTH)
        tl.store(row + slots, tl.full((WIDTH,), -1, tl.int32), slots < top_k)


@triton.jit(do_not_specialize=[*SIZES, "top_k", "pages"])
def select_tokens(
    result: Ptr, result_scores: Ptr, shifts: Ptr, queries: Ptr, weights: Ptr, keys: Ptr,
    scales: Ptr, table: Ptr, starts: Ptr, kept: Ptr, positions: Ptr, owners: Ptr, lengths: Ptr,
    begin: int, end: int, per_sequence: int, sequences: int, max_length: int,
    top_m: int, top_k: int, pages: int,
    H: tl.constexpr, D: tl.constexpr, BLOCK: tl.constexpr, PAGE: tl.constexpr,
    KEY_PITCH: tl.constexpr, SCALE_PITCH: tl.constexpr,
    HEADS: tl.constexpr, DEPTH: tl.constexpr, TILE: tl.constexpr, IN_RUNS: tl.constexpr,
    KEPT: tl.constexpr,
    GROUP: tl.constexpr, SPAN: tl.constexpr, BEST: tl.constexpr, CARRY: tl.constexpr,
) -> None:  # fmt: skip
    """Scores and selects tokens in one fused kernel."""
    for q in range(begin + tl.program_id(0), end, tl.num_programs(0)):
        sequence, seen = locate(q, positions, owners, lengths, per_sequence, sequences, max_length)
        count = kept_tokens(seen, top_m, BLOCK)
        wide = q.to(tl.int64)
        its_kept = None if kept is None else kept + wide * top_m
        best, best_scores = select_fused(
            queries + wide * H * D, weights + wide * H, keys, scales, its_kept, table,
            origin_of(sequence, starts, max_length, PAGE), pages,
            worth_scoring(count, top_k, result_scores is not None), top_k,
            H, D, BLOCK, PAGE, KEY_PITCH, SCALE_PITCH, HEADS, DEPTH, TILE, IN_RUNS,
            GROUP, SPAN, BEST, CARRY,
        )  # fmt: skip
        tokens = tokens_at(best, count, its_kept, BLOCK, KEPT)
        if shifts is not None:
            tokens += tl.load(shifts + sequence)
        slots = tl.arange(0, BEST)
        filled = tl.minimum(count, top_k)
        tl.store(result + wide * top_k + slots, tokens, slots < filled)
        if result_scores is not None:
            tl.store(result_scores + wide * top_k + slots, best_scores, slots < filled)
        _pad(result + wide * top_k, filled, top_k, 512)


@triton.jit(do_not_specialize=[*SIZES, "top_k", "pages", "parts", "pitch"])
def score_tokens(
    scores: Ptr, queries: Ptr, weights: Ptr, keys: Ptr,
    scales: Ptr, table: Ptr, starts: Ptr, kept: Ptr, positions: Ptr, owners: Ptr, lengths: Ptr,
    begin: int, end: int, per_sequence: int, sequences: int, max_length: int,
    top_m: int, top_k: int, pages: int, parts: int, pitch: int,
    H: tl.constexpr, D: tl.constexpr, BLOCK: tl.constexpr, PAGE: tl.constexpr,
    KEY_PITCH: tl.constexpr, SCALE_PITCH: tl.constexpr,
    HEADS: tl.constexpr, DEPTH: tl.constexpr, TILE: tl.constexpr, IN_RUNS: tl.constexpr,
    ORDERED: tl.constexpr,
) -> None:  # fmt: skip
    """Writes the tokens' scores to GM, as the first half of the unfused path."""
    for job in range(tl.program_id(0), (end - begin) * parts, tl.num_programs(0)):
        q = begin + job // parts
        sequence, seen = locate(q, positions, owners, lengths, per_sequence, sequences, max_length)
        wide = q.to(tl.int64)
        store_scores(
            scores + (wide - begin) * pitch, queries + wide * H * D, weights + wide * H,
            keys, scales, None if kept is None else kept + wide * top_m, table,
            origin_of(sequence, starts, max_length, PAGE), pages,
            worth_scoring(kept_tokens(seen, top_m, BLOCK), top_k, ORDERED), job % parts, parts,
            H, D, BLOCK, PAGE, KEY_PITCH, SCALE_PITCH, HEADS, DEPTH, TILE, IN_RUNS,
        )  # fmt: skip


@triton.jit(do_not_specialize=[*SIZES, "top_k", "parts", "pitch"])
def top_tokens(
    result: Ptr, result_scores: Ptr, shifts: Ptr, scores: Ptr,
    kept: Ptr, positions: Ptr, owners: Ptr, lengths: Ptr,
    begin: int, end: int, per_sequence: int, sequences: int, max_length: int,
    top_m: int, top_k: int, parts: int, pitch: int,
    BLOCK: tl.constexpr, KEPT: tl.constexpr, SPAN: tl.constexpr, BEST: tl.constexpr,
) -> None:  # fmt: skip
    """Selects tokens from the stored scores, as the second half of the unfused path."""
    for job in range(tl.program_id(0), (end - begin) * parts, tl.num_programs(0)):
        q = begin + job // parts
        sequence, seen = locate(q, positions, owners, lengths, per_sequence, sequences, max_length)
        count = kept_tokens(seen, top_m, BLOCK)
        wide = q.to(tl.int64)
        select_stored(
            result + wide * top_k, None if result_scores is None else result_scores + wide * top_k,
            scores + (wide - begin) * pitch, None if kept is None else kept + wide * top_m,
            0 if shifts is None else tl.load(shifts + sequence),
            count, top_k, job % parts, parts, BLOCK, KEPT, SPAN, BEST,
        )  # fmt: skip
        if job % parts == 0:
            _pad(result + wide * top_k, tl.minimum(count, top_k), top_k, 512)


@triton.jit(do_not_specialize=["count", "top_k"])
def order_tokens(
    result: Ptr, result_scores: Ptr, count: int, top_k: int, BEST: tl.constexpr
) -> None:
    """Puts rows in order of descending score. BEST**2 must be exact in fp32.

    A2 sorts floats with no payload. The first sort ranks each token, and the second sorts the
    ranks with the tokens' slots in their low digits, which also breaks the ties.
    """
    slots = tl.arange(0, BEST)
    for q in range(tl.program_id(0), count, tl.num_programs(0)):
        row = q.to(tl.int64) * top_k
        tokens = tl.load(result + row + slots, slots < top_k, other=-1)
        filled = tl.sum(tl.where(tokens == -1, 0, 1))
        negated = 0.0 - load_scores(result_scores + row, 0, filled, BEST)
        ranks = first_reaching(sort_rows(negated), negated)
        order = sort_rows((ranks * BEST + slots).to(tl.float32))
        ordered = gather_integers(tokens, order.to(tl.int32) & (BEST - 1))
        tl.store(result + row + slots, ordered, slots < filled)
