"""The two Ascend extensions that the kernels use, each beside its form in stock Triton."""

import triton
import triton.language as tl

try:
    import triton.language.extra.cann.extension as ascend
except ImportError:
    ascend = tl  # where version 3.2.0 has them

# Triton reads annotations, and takes a name with "int" in it for an integer type.
Ptr = tl.tensor
Tile = tl.tensor

if hasattr(ascend, "insert_slice"):

    @triton.jit
    def insert(whole: Tile, part: Tile, at: int) -> Tile:
        """`whole` with `part` at `at`, which is a multiple of the part's length."""
        return ascend.insert_slice(whole, part, [at], [part.shape[0]], [1])

    @triton.jit
    def sort(numbers: Tile) -> Tile:
        return ascend.sort(numbers, dim=0)

else:

    @triton.jit
    def insert(whole: Tile, part: Tile, at: int) -> Tile:
        WIDTH: tl.constexpr = part.shape[0]
        ROWS: tl.constexpr = whole.shape[0] // WIDTH
        is_target = tl.arange(0, ROWS)[:, None] == at // WIDTH
        rows = tl.where(is_target, part[None, :], tl.reshape(whole, (ROWS, WIDTH)))
        return tl.reshape(rows, (ROWS * WIDTH,))

    @triton.jit
    def sort(numbers: Tile) -> Tile:
        return tl.sort(numbers)


@triton.jit
def gather_integers(source: Tile, places: Tile) -> Tile:
    """A2 gathers only floats, but it moves their bits untouched."""
    return tl.gather(source.to(tl.float32, bitcast=True), places, 0).to(tl.int32, bitcast=True)
