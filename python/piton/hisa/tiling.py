"""Chooses the Triton kernels' tiles and path. Every tile is a power of two, sized for A2's UB."""

from __future__ import annotations

import dataclasses
import math
import os

from piton.errors import InvalidInputError

# fp32 elements in the largest tile: 32 KiB, of which UB holds six.
_TILE_ELEMENTS = 8192
_MIN_TILE = 16  # a Cube fractal, and the smallest dot on a GPU
_MIN_SPAN = 64
_MAX_TOKENS = 128
_MAX_HEADS = 64
_MAX_DEPTH = 128
_MAX_IN_ONE_TILE = _TILE_ELEMENTS // _MIN_TILE
_MAX_BEST = 2048
# A fused kernel gives each query one Vector core. For longer windows, a second launch is faster.
_MAX_FUSED_BY_DEFAULT = 1024
_MIN_SHARE_OF_BEST = 256
EXACT_IN_FP32 = 2**24
# Sorting a row packs two indices below this limit into one fp32.
MAX_ORDERED = 4096
# How many tiles the Cube may be ahead of Vector.
PIPELINE_DEPTH = 4


def padded(size: int, minimum: int = _MIN_TILE) -> int:
    """Rounds `size` up to a power of two that is at least `minimum`."""
    return max(1 << max(size - 1, 0).bit_length(), minimum)


def _switch(name: str) -> bool | None:
    value = os.environ.get(name, "").strip().lower()
    if value not in ("", "0", "1", "false", "true"):
        raise InvalidInputError(f"{name} must be 0 or 1, not {value!r}")
    return value in ("1", "true") if value else None


def _one_tile_elements() -> int:
    name = "HISA_FUSED_TOPK_MAX_ELEMS"
    value = os.environ.get(name, "").strip() or "8192"
    if not (value.isascii() and value.isdigit()):
        raise InvalidInputError(f"{name} must be a whole number, not {value!r}")
    return int(value)


def _tile_within(maximum: int, runs: tuple[int, ...]) -> tuple[int, bool]:
    """Returns the tile to use, and whether it divides all `runs`. A run of 0 is unlimited."""
    common = math.gcd(maximum, *runs)
    return (common, True) if common >= _MIN_TILE else (maximum, False)


def kept_tile(top_m: int) -> int:
    """Returns the tile for a query's kept blocks, or 0 if they must be looked up in GM."""
    return padded(top_m) if top_m <= _MAX_BEST else 0


def pooling_tiles(block_size: int, page_size: int, depth: int) -> dict[str, int]:
    columns = min(padded(depth), _MAX_DEPTH)
    rows = min(padded(block_size), _TILE_ELEMENTS // columns)
    # Blocks begin anywhere in a page, unless the tile divides both.
    rows, in_runs = _tile_within(rows, (block_size, page_size) if page_size else ())
    return {"TILE": rows, "DEPTH": columns, "IN_RUNS": in_runs}


@dataclasses.dataclass(frozen=True)
class Stage:
    """The plan for selecting `k` of at most `window` candidates for each query."""

    is_fused: bool
    heads: int
    depth: int
    tile: int
    in_runs: bool
    window: int
    k: int

    @classmethod
    def plan(
        cls, switch: str, heads: int, depth: int, window: int, k: int, runs: tuple[int, ...]
    ) -> Stage:
        """Plans a stage. `runs` holds the block and page sizes that break up the window.

        `switch` names the environment variable that forces the fused or the unfused path.
        """
        k = min(k, window)
        is_small = window * max(depth, _MIN_TILE) <= _one_tile_elements()
        is_small = is_small and window <= _MAX_IN_ONE_TILE
        is_fused = _switch(switch)
        if is_fused is None:
            is_fused = window <= _MAX_FUSED_BY_DEFAULT
        is_fused = is_fused and k <= _MAX_BEST and window <= EXACT_IN_FP32
        if is_small:
            tile = padded(window)
            in_runs = all(run % tile == 0 for run in runs)
        else:
            tile, in_runs = _tile_within(min(padded(window), _MAX_TOKENS), runs)
        # Rows that are gathered pass through UB on their way to the Cube.
        columns = (2 * _TILE_ELEMENTS if in_runs else _TILE_ELEMENTS // 2) // tile
        return cls(
            is_fused,
            min(padded(heads), _MAX_HEADS, _TILE_ELEMENTS // tile),
            min(padded(depth), _MAX_DEPTH, max(columns, _MIN_TILE)),
            tile,
            in_runs,
            window,
            k,
        )

    @property
    def scoring_tiles(self) -> dict[str, int]:
        return {"HEADS": self.heads, "DEPTH": self.depth, "TILE": self.tile}

    def fused_tiles(self, keeps_scores: bool) -> dict[str, int]:
        span = padded(self.window, _MIN_SPAN)
        # Only half as many scores fit if they outlive the selection, to be carried or sorted, or
        # beside the tiles of the most winners.
        if keeps_scores or span > _TILE_ELEMENTS or padded(self.k) == _MAX_BEST:
            span = min(span, _TILE_ELEMENTS // 2)
        group = min(span // self.tile, PIPELINE_DEPTH)
        carry = 0 if self.window <= span else padded(self.k, group * self.tile)
        return {"GROUP": group, "SPAN": span, "BEST": carry or padded(self.k), "CARRY": carry}

    def scoring_parts(self, queries: int, cores: int) -> int:
        """Returns the number of jobs per window with which the cores finish soonest."""
        tiles = -(-self.window // self.tile)
        start_up = 4  # a job's fixed cost, in tiles

        def time(parts: int) -> int:
            return -(-queries * parts // cores) * (-(-tiles // parts) + start_up)

        return min(range(1, cores + 1), key=time)

    def stored_tiles(self, queries: int, cores: int) -> tuple[int, dict[str, int]]:
        """Returns the number of programs that share a row of stored scores, and their tiles."""
        span = min(padded(self.window, _MIN_SPAN), _TILE_ELEMENTS // 2)
        spans = -(-self.window // span)
        # Winners should spread evenly over the spans. Any excess only takes another iteration.
        best = min(padded(self.k // spans), _MAX_BEST)
        parts = max(min(cores // queries, spans * max(best // _MIN_SHARE_OF_BEST, 1)), 1)
        best = min(best, padded(max(self.k // parts, _MIN_SHARE_OF_BEST)))
        return parts, {"SPAN": span, "BEST": best}
