"""The first stage selects each query's `top_m` blocks, and stores them in ascending order."""

import triton
import triton.language as tl

from piton.hisa.kernels.portable import Ptr
from piton.hisa.kernels.selection import select_fused, select_stored, store_scores, worth_scoring
from piton.hisa.kernels.windows import SIZES, blocks_between, first_mean, locate


@triton.jit
def _store_forced(row: Ptr, seen: int, top_m: int, BLOCK: tl.constexpr) -> None:
    """Stores the first and the last visible block, which are always kept."""
    blocks = tl.maximum(tl.cdiv(seen, BLOCK), 2)
    tl.store(row, 0)
    tl.store(row + tl.minimum(blocks, top_m) - 1, blocks - 1)


@triton.jit(do_not_specialize=SIZES)
def select_blocks(
    kept: Ptr, queries: Ptr, weights: Ptr, means: Ptr, first_rows: Ptr,
    positions: Ptr, owners: Ptr, lengths: Ptr,
    begin: int, end: int, per_sequence: int, sequences: int, max_length: int, top_m: int,
    H: tl.constexpr, D: tl.constexpr, BLOCK: tl.constexpr,
    HEADS: tl.constexpr, DEPTH: tl.constexpr, TILE: tl.constexpr,
    GROUP: tl.constexpr, SPAN: tl.constexpr, BEST: tl.constexpr, CARRY: tl.constexpr,
) -> None:  # fmt: skip
    """Scores and selects blocks in one fused kernel."""
    for q in range(begin + tl.program_id(0), end, tl.num_programs(0)):
        sequence, seen = locate(q, positions, owners, lengths, per_sequence, sequences, max_length)
        count = blocks_between(seen, BLOCK)
        wide = q.to(tl.int64)
        best, _ = select_fused(
            queries + wide * H * D, weights + wide * H, means, None, None, None,
            first_mean(sequence, first_rows, max_length, BLOCK) + 1, 0,
            worth_scoring(count, top_m - 2, False), top_m - 2,
            H, D, 1, 0, 0, 0, HEADS, DEPTH, TILE, True, GROUP, SPAN, BEST, CARRY,
        )  # fmt: skip
        slots = tl.arange(0, BEST)
        tl.store(kept + wide * top_m + 1 + slots, best + 1, slots < tl.minimum(count, top_m - 2))
        _store_forced(kept + wide * top_m, seen, top_m, BLOCK)


@triton.jit(do_not_specialize=[*SIZES, "parts", "pitch"])
def score_blocks(
    scores: Ptr, queries: Ptr, weights: Ptr, means: Ptr, first_rows: Ptr,
    positions: Ptr, owners: Ptr, lengths: Ptr,
    begin: int, end: int, per_sequence: int, sequences: int, max_length: int, top_m: int,
    parts: int, pitch: int, H: tl.constexpr, D: tl.constexpr, BLOCK: tl.constexpr,
    HEADS: tl.constexpr, DEPTH: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    """Writes the blocks' scores to GM, as the first half of the unfused path."""
    for job in range(tl.program_id(0), (end - begin) * parts, tl.num_programs(0)):
        q = begin + job // parts
        sequence, seen = locate(q, positions, owners, lengths, per_sequence, sequences, max_length)
        wide = q.to(tl.int64)
        store_scores(
            scores + (wide - begin) * pitch, queries + wide * H * D, weights + wide * H,
            means, None, None, None, first_mean(sequence, first_rows, max_length, BLOCK) + 1, 0,
            worth_scoring(blocks_between(seen, BLOCK), top_m - 2, False), job % parts, parts,
            H, D, 1, 0, 0, 0, HEADS, DEPTH, TILE, True,
        )  # fmt: skip


@triton.jit(do_not_specialize=[*SIZES, "parts", "pitch"])
def top_blocks(
    kept: Ptr, scores: Ptr, positions: Ptr, owners: Ptr, lengths: Ptr,
    begin: int, end: int, per_sequence: int, sequences: int, max_length: int, top_m: int,
    parts: int, pitch: int, BLOCK: tl.constexpr, SPAN: tl.constexpr, BEST: tl.constexpr,
) -> None:  # fmt: skip
    """Selects blocks from the stored scores, as the second half of the unfused path."""
    for job in range(tl.program_id(0), (end - begin) * parts, tl.num_programs(0)):
        q = begin + job // parts
        _, seen = locate(q, positions, owners, lengths, per_sequence, sequences, max_length)
        wide = q.to(tl.int64)
        select_stored(
            kept + wide * top_m + 1, None, scores + (wide - begin) * pitch, None, 1,
            blocks_between(seen, BLOCK), top_m - 2, job % parts, parts, 1, 0, SPAN, BEST,
        )  # fmt: skip
        if job % parts == 0:
            _store_forced(kept + wide * top_m, seen, top_m, BLOCK)
