"""The sum and the maximum of each row, for rows that fit UB and for rows that do not.

Several short rows share a tile, so that each transfer is large. A long row is accumulated piece by
piece into one tile, which is reduced once at the end. Lanes past the row's end must hold the
identity: zero for a sum, and minus infinity for a maximum.

In the profile: almost nothing is written, UB holds the reduction's temporaries beside the tile, and
the UB of the long-row kernel does not depend on the row's length.
"""

import torch
import torch_npu  # noqa: F401
import triton
import triton.language as tl
from triton.runtime import driver


def vector_cores() -> int:
    return driver.active.utils.get_device_properties(torch.npu.current_device())["num_vectorcore"]


@triton.jit
def short_rows_kernel(
    x, out, rows, columns, MAX: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK: tl.constexpr
):
    identity: tl.constexpr = -float("inf") if MAX else 0.0
    column = tl.arange(0, BLOCK)[None, :]
    for first in range(tl.program_id(0) * BLOCK_ROWS, rows, tl.num_programs(0) * BLOCK_ROWS):
        row = first + tl.arange(0, BLOCK_ROWS)
        inside = (row[:, None] < rows) & (column < columns)
        tile = tl.load(x + row[:, None] * columns + column, inside, other=identity)
        tl.store(out + row, tl.max(tile, 1) if MAX else tl.sum(tile, 1), row < rows)


@triton.jit
def long_rows_kernel(x, out, rows, columns, MAX: tl.constexpr, BLOCK: tl.constexpr):
    identity: tl.constexpr = -float("inf") if MAX else 0.0
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        partial = tl.full((BLOCK,), identity, tl.float32)
        for start in range(0, columns, BLOCK):
            column = start + tl.arange(0, BLOCK)
            piece = tl.load(x + row * columns + column, column < columns, other=identity)
            if MAX:
                # Ignoring NaN, which is the default, costs two tests and two selects more.
                partial = tl.maximum(partial, piece, propagate_nan=tl.PropagateNan.ALL)
            else:
                partial += piece
        tl.store(out + row, tl.max(partial, 0) if MAX else tl.sum(partial, 0))


def reduce_rows(
    x: torch.Tensor, maximum: bool, tile: int = 8192, **options: object
) -> torch.Tensor:
    """Reduces an fp32 matrix along its rows, in tiles of `tile` elements."""
    rows, columns = x.shape
    out = x.new_empty(rows)
    if rows == 0:
        return out
    args = (x.contiguous(), out, rows, columns, maximum)
    if columns > tile:
        long_rows_kernel[(min(rows, vector_cores()),)](*args, BLOCK=tile, **options)
    else:
        block = max(triton.next_power_of_2(columns), 8)  # a row in UB is at least 32 bytes
        block_rows = max(tile // block, 1)
        programs = min(triton.cdiv(rows, block_rows), vector_cores())
        short_rows_kernel[(programs,)](*args, BLOCK_ROWS=block_rows, BLOCK=block, **options)
    return out


def main() -> None:
    for shape in ((4000, 500), (40, 100_000)):
        x = torch.rand(shape) - 2
        torch.testing.assert_close(reduce_rows(x.npu(), maximum=False).cpu(), x.sum(1))
        torch.testing.assert_close(reduce_rows(x.npu(), maximum=True).cpu(), x.amax(1))
    print("row sums and maxima match PyTorch")


if __name__ == "__main__":
    main()
