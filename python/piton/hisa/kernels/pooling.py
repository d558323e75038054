"""This kernel computes the mean key of each full block."""

import triton
import triton.language as tl

from piton.hisa.kernels.portable import Ptr
from piton.hisa.kernels.windows import first_mean, length_of, offsets_of, origin_of


@triton.jit(do_not_specialize=["sequences", "max_length", "pages", "last_tokens", "parts"])
def pool_blocks(
    means: Ptr, keys: Ptr, scales: Ptr, table: Ptr, starts: Ptr, lengths: Ptr, first_rows: Ptr,
    sequences: int, max_length: int, pages: int, last_tokens: int, parts: int,
    D: tl.constexpr, BLOCK: tl.constexpr, PAGE: tl.constexpr, KEY_PITCH: tl.constexpr,
    SCALE_PITCH: tl.constexpr, TILE: tl.constexpr, DEPTH: tl.constexpr, IN_RUNS: tl.constexpr,
) -> None:  # fmt: skip
    """Pools the blocks that hold one of a sequence's `last_tokens`, in `parts` jobs each."""
    for job in range(tl.program_id(0), sequences * parts, tl.num_programs(0)):
        sequence = job // parts
        length = length_of(sequence, lengths, max_length)
        origin = origin_of(sequence, starts, max_length, PAGE)
        row = first_mean(sequence, first_rows, max_length, BLOCK)
        stale = tl.maximum(length - last_tokens, 0) // BLOCK
        for block in range(stale + job % parts, length // BLOCK, parts):
            end = (block + 1) * BLOCK
            for d in range(0, D, DEPTH):
                columns = d + tl.arange(0, DEPTH)
                total = tl.zeros((DEPTH,), tl.float32)
                for first in range(block * BLOCK, end, TILE):
                    at, scales_at = offsets_of(
                        first, end, None, table, origin, pages,
                        D, BLOCK, PAGE, KEY_PITCH, SCALE_PITCH, TILE, IN_RUNS,
                    )  # fmt: skip
                    inside = first + tl.arange(0, TILE) < end
                    mask = inside[:, None] & (columns < D)[None, :]
                    rows = tl.load(keys + at[:, None] + columns[None, :], mask, other=0.0)
                    wide = rows.to(tl.float32)
                    if scales is not None:
                        wide *= tl.load(scales + scales_at, inside, other=0.0)[:, None]
                    total += tl.sum(wide, 0)
                tl.store(means + (row + block) * D + columns, total / BLOCK, columns < D)
