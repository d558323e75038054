"""Decides whether a launch folds its grid into a loop, with one block for each core."""

from __future__ import annotations

import math
import re

from piton import _core
from piton.runtime.calls import Grid
from piton.runtime.settings import Settings
from piton.target.chip import Chip

# Triton-Ascend 3.6 leaves a kernel with one of these alone, since its programs may wait for each
# other. Piton's front end leaves a note in the IR in place of inline assembly.
_EXEMPT = re.compile(
    r'"tt\.atomic_(?:rmw|cas)"|isVolatile = true|symbol = "note:[^"]*inline[_ ]as(?:m|sembly)'
)
_BARRIER_BETWEEN_BLOCKS = re.compile(r'symbol = "grid_barrier\{scope=(?!all_sub_vector)')


def folds_grid(ttir: str, settings: Settings) -> bool:
    """`ttir` is the kernel's Triton IR, in MLIR's generic form."""
    if settings.loop_over_grid:
        return True
    return settings.target.toolchain.front_end == "3.6" and not _EXEMPT.search(ttir)


def has_barrier_between_blocks(ttir: str) -> bool:
    return _BARRIER_BETWEEN_BLOCKS.search(ttir) is not None


def barrier_complaint(binary: _core.Kernel, grid: Grid, chip: Chip) -> str | None:
    """Says why a folded kernel's grid barrier does not order all its programs, if it does not."""
    blocks = chip.cores_for(binary.kind)
    if math.prod(grid) <= blocks:
        return None
    return (
        f"the grid is folded into a loop, so sync_block_all waits only for the {blocks} programs "
        f"that run at once, as on a chip. Launch at most {blocks} programs"
    )
