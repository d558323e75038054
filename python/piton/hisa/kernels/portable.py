"""Wraps the Ascend extensions that the kernels use, with a fallback in stock Triton for each."""

import inspect
from typing import TypeAlias

import triton
import triton.language as tl

try:
    import triton.language.extra.cann.extension as ascend
except ImportError:
    ascend = tl  # Triton-Ascend 3.2.0 has them here.

# Triton reads annotations, and takes a name with "int" in it for an integer type.
Ptr: TypeAlias = tl.tensor
Tile: TypeAlias = tl.tensor

if hasattr(ascend, "insert_slice"):

    @triton.jit
    def insert_rows(whole: Tile, part: Tile, row: int) -> Tile:
        """Returns `whole` with `part` written at `row`, a multiple of the part's height."""
        return ascend.insert_slice(whole, part, [row, 0], [part.shape[0], part.shape[1]], [1, 1])

    @triton.jit
    def sort_rows(numbers: Tile) -> Tile:
        return ascend.sort(numbers, dim=len(numbers.shape) - 1)

else:

    @triton.jit
    def insert_rows(whole: Tile, part: Tile, row: int) -> Tile:
        ROWS: tl.constexpr = part.shape[0]
        PARTS: tl.constexpr = whole.shape[0] // ROWS
        is_target = tl.arange(0, PARTS)[:, None, None] == row // ROWS
        parts = tl.reshape(whole, (PARTS, ROWS, whole.shape[1]))
        return tl.reshape(tl.where(is_target, part[None, :, :], parts), whole.shape)

    @triton.jit
    def sort_rows(numbers: Tile) -> Tile:
        return tl.sort(numbers)


# Triton-Ascend 3.6 has dropped this parameter.
if "care_padding" in inspect.signature(tl.load).parameters:

    @triton.jit
    def load_unpadded(pointers: Tile, mask: Tile) -> Tile:
        """Loads with undefined masked lanes. A fill would defeat the vendor's pipelining pass."""
        return tl.load(pointers, mask, care_padding=False)

else:

    @triton.jit
    def load_unpadded(pointers: Tile, mask: Tile) -> Tile:
        return tl.load(pointers, mask)


@triton.jit
def gather_integers(source: Tile, indices: Tile) -> Tile:
    """Gathers integers as floats, the only type that A2 gathers. Their bits are unchanged."""
    return tl.gather(source.to(tl.float32, bitcast=True), indices, 0).to(tl.int32, bitcast=True)
