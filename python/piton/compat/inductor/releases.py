"""Holds what differs between the Inductors of the supported releases.

A parameter that only some releases have is not here: its patch names it in brackets.
"""

from __future__ import annotations

from typing import Any

from piton.compat.torch import SERIES

# The settings that the npu needs off, each with the first release that has it.
_LATER_SETTINGS = {
    # These rewrite the graph for a GPU's memory system, or for Inductor's own Triton code.
    "auto_chunker.enable": (2, 11),
    "partitioned_scatter_enabled": (2, 11),
    "epilogue_fusion_user_defined_triton_kernel": (2, 12),
    "triton.decompose_sort_ops": (2, 12),
    # These rewrite loops after they are fused.
    "loop_reindexing_after_fusion": (2, 13),
    "triton.nested_reduction": (2, 13),
    # This rounds inside a fused kernel wherever a value is also saved for the backward pass.
    "emulate_precision_casts_on_saved_tensors": (2, 13),
    # `tracing` splits axes to remove `//` and `%`, without the copies that this would add.
    "avoid_modular_indexing": (2, 16),
}
SETTINGS = {name: False for name, first in _LATER_SETTINGS.items() if first <= SERIES}

# This release cannot make a cache key for a graph with its own decompositions, and logs each try.
CAN_CACHE = SERIES != (2, 12)


def size_hint(sizes: Any, size: Any, fallback: int) -> Any:
    """Asks a graph's `SizeVarAllocator` for a size's example value, without adding a guard."""
    estimate = sizes.size_hint if SERIES < (2, 11) else sizes.optimization_hint
    return estimate(size, fallback=fallback)
