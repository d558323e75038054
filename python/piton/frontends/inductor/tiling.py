"""Chooses block sizes for a chip from a rough cost model, to fill its memories and its cores."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from piton.target.chip import Chip

_ROW_STEP = 16  # elements; rows of any float type then fill whole 32 B blocks
MIN_EFFICIENT_ROW = 64  # elements; a DMA of shorter rows wastes much of each request
_TILE_OVERHEAD = 512  # what starting a tile costs, in elements
_CUBE_SIDES = (16, 32, 48, 64, 96, 128, 192, 256, 512)
_K_BYTES = 512  # a step along K moves one line of L2 from each row


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, step: int) -> int:
    return ceil_div(a, step) * step


def planned_extent(extent: int, is_static: bool) -> int:
    """Returns the extent to plan for. Dynamic ones round up to a power of two, to share kernels."""
    return extent if is_static else 1 << (extent - 1).bit_length()


class Dimension(NamedTuple):
    """What the planner knows about one axis of a kernel."""

    is_reduced: bool
    is_dense: bool  # some access has stride 1 along it
    is_static: bool
    is_scalar: bool = False  # its block must be 1


class TileCost(NamedTuple):
    """The total cost of a kernel's tiles of one shape, per element of that shape."""

    dimensions: tuple[int, ...]  # the axes that the shape spans
    moved_bytes: int = 0  # to or from GM
    live_bytes: int = 0  # the most that intermediate results occupy at one time
    vector_ops: int = 0
    scalar_ops: int = 0

    def elements(self, sizes: Sequence[int], row_step: int = 1) -> int:
        *outer, row = [sizes[at] for at in self.dimensions if sizes[at] > 1] or [1]
        return math.prod(outer) * round_up(row, row_step)


class KernelCost(NamedTuple):
    """The cost estimate for a Vector kernel or an epilogue, for any choice of blocks."""

    dimensions: tuple[Dimension, ...]
    tiles: tuple[TileCost, ...]

    def ub_bytes(self, blocks: Sequence[int]) -> int:
        """Estimates UB use, with transfers double-buffered and rows padded to whole blocks."""
        return sum(
            (2 * each.moved_bytes + each.live_bytes) * each.elements(blocks, 8)
            for each in self.tiles
        )

    def cycles(self, chip: Chip, extents: Sequence[int]) -> float:
        """Estimates the cycles that one core would need for these extents."""
        lanes = int(chip.number("vector.repeat_bytes")) // 4
        per_byte = 1 / chip.number("routes.UB.GM.bytes_per_cycle")
        per_op = chip.number("costs.vadd.per_unit") / lanes
        per_step = chip.number("costs.scalar_element.per_unit")
        return sum(
            each.elements(extents, lanes // 2)
            * (each.moved_bytes * per_byte + each.vector_ops * per_op)
            + each.elements(extents) * each.scalar_ops * per_step
            for each in self.tiles
        )


class VectorPlan(NamedTuple):
    blocks: tuple[int, ...]
    one_pass: bool  # a tile spans all reduced axes
    cores: int


def plan_vector(
    chip: Chip, cost: KernelCost, extents: Sequence[int], ub_bytes: float
) -> VectorPlan:
    """Chooses a block for each axis within `ub_bytes`, and the number of cores to use."""
    # Programs start one after another, so a small amount of work is fastest on few of them.
    start_cycles = max(chip.number("launch.dispatch_us") * chip.mhz, 1)
    worthwhile = round(math.sqrt(cost.cycles(chip, extents) / start_cycles))
    cores = max(1, min(chip.vector_cores, worthwhile))

    inner_first = range(len(extents) - 1, -1, -1)
    reduced = [at for at in inner_first if cost.dimensions[at].is_reduced]
    kept = [at for at in inner_first if at not in reduced]
    is_row = [each.is_dense or at == len(extents) - 1 for at, each in enumerate(cost.dimensions)]
    blocks = [1] * len(extents)

    def choices(at: int) -> Sequence[int]:
        """Returns the sizes for an axis that fit, from its current block upwards."""
        if cost.dimensions[at].is_scalar:
            return [1]
        step = _ROW_STEP if is_row[at] else 1
        sizes = range(round_up(blocks[at], step), extents[at] + step, step)

        def overflows(size: int) -> bool:
            trial = [*blocks[:at], min(size, extents[at]), *blocks[at + 1 :]]
            return cost.ub_bytes(trial) > ub_bytes

        fitting = sizes[: bisect.bisect_left(sizes, True, key=overflows)]
        return [blocks[at], *(min(size, extents[at]) for size in fitting)]

    def tile_count(trial: Sequence[int]) -> int:
        return math.prod(ceil_div(extents[at], trial[at]) for at in kept)

    # Rows grow first, as long as enough tiles remain for the cores.
    for row in (_ROW_STEP, MIN_EFFICIENT_ROW // 2, MIN_EFFICIENT_ROW):
        for at in filter(is_row.__getitem__, inner_first):
            if row == _ROW_STEP or at in reduced or tile_count(blocks) >= cores:
                blocks[at] = max(size for size in choices(at) if size <= row)
    for at in reduced:
        sizes = choices(at)
        steps = ceil_div(extents[at], sizes[-1])
        blocks[at] = next(size for size in sizes if size * steps >= extents[at])
    one_pass = all(blocks[at] == extents[at] for at in reduced)

    def time(at: int, size: int) -> int:
        trial = [*blocks[:at], size, *blocks[at + 1 :]]
        return ceil_div(tile_count(trial), cores) * (math.prod(trial) + _TILE_OVERHEAD)

    for at in kept:
        sizes = choices(at)
        others = math.prod(extents[each] for each in kept if each < at)
        if sizes[-1] == extents[at] and others >= cores:
            blocks[at] = extents[at]
        else:
            blocks[at] = min(reversed(sizes), key=lambda size: time(at, size))
    return VectorPlan(tuple(blocks), one_pass, cores)


class ProductShape(NamedTuple):
    batch: int
    m: int
    n: int
    k: int
    taps: int  # the number of times that the sum over K is repeated


def plan_product(
    chip: Chip, shape: ProductShape, dtype: str, itemsize: int, epilogue: KernelCost | None
) -> tuple[int, int, int]:
    """Returns the blocks along M, N and K for which the slowest pipe finishes first."""
    fractal = chip.number("cube.fractal_rows") ** 2 * chip.number("cube.fractal_row_bytes")
    cube = chip.number(f"costs.mmad_{dtype}.per_unit") / fractal
    to_l1, to_l0a, to_l0b, to_gm = (
        1 / chip.number(f"routes.{route}.bytes_per_cycle")
        for route in ("GM.L1", "L1.L0A", "L1.L0B", "L0C.GM")
    )

    cores_per_cube, flag = (
        chip.vector_cores_per_ai_core,
        chip.number("flags.cross_core_cycles"),
    )

    def candidates() -> Iterator[tuple[float, tuple[int, int, int]]]:
        for rows, columns in itertools.product(_sides(shape.m), _sides(shape.n)):
            if rows * columns * 4 > chip.number("memories.L0C.bytes"):
                continue
            room = int(chip.number("memories.L1.bytes") * 0.9) // (2 * (rows + columns))
            longest = max(min(room, _K_BYTES) // 32 * 32, 32) // itemsize
            depth = round_up(ceil_div(shape.k, ceil_div(shape.k, longest)), 32 // itemsize)
            load = (rows + columns) * to_l1
            slowest = max(rows * columns * cube, load, rows * to_l0a + columns * to_l0b)
            steps = shape.taps * ceil_div(shape.k, depth)
            tile = steps * depth * itemsize * slowest + rows * columns * itemsize * to_gm
            tiles = shape.batch * ceil_div(shape.m, rows) * ceil_div(shape.n, columns)
            # Vector works on one tile while the Cube works on the next.
            vector = (
                epilogue.cycles(chip, (1, rows // cores_per_cube, columns)) + flag
                if epilogue
                else 0
            )
            cycles = ceil_div(tiles, chip.cube_cores) * max(tile, vector) + min(tile, vector)
            cycles += depth * itemsize * load
            # The small second term breaks ties in favour of reading less.
            yield cycles + 0.01 * tiles * steps * depth * load, (rows, columns, depth)

    return min(candidates())[1]


def _sides(extent: int) -> list[int]:
    return sorted({min(side, round_up(extent, _CUBE_SIDES[0])) for side in _CUBE_SIDES})
