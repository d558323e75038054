"""Decides whether a launch folds its grid into a loop, with one block for each core."""

from __future__ import annotations

import re

from piton.runtime.settings import Settings

# Triton-Ascend 3.6 leaves a kernel with one of these alone, since its programs may wait for each
# other. Piton's front end leaves a note in the IR in place of inline assembly.
_EXEMPT = re.compile(
    r'"tt\.atomic_(?:rmw|cas)"|isVolatile = true|symbol = "note:[^"]*inline[_ ]as(?:m|sembly)'
)


def folds_grid(ttir: str, settings: Settings) -> bool:
    """`ttir` is the kernel's Triton IR, in MLIR's generic form."""
    if settings.loop_over_grid:
        return True
    return settings.target.toolchain.front_end == "3.6" and not _EXEMPT.search(ttir)
