"""These modules adapt Triton's internals, for versions 3.6 to 3.9.

jit          hooks into compiles, caches and launches    front_end  hooks into the code generator
namespaces   adds and replaces Triton's public names     bases      wraps private methods
jit_calls    observes calls, and reads their source     versions   restores Triton 3.6's rules
block_pointers  keeps them on every version             dialect    prints Triton 3.6's IR

The Triton front end also uses Triton's backend interface, its semantic class and its IR builder,
which the same version check covers. This module itself does not import Triton.
"""

from __future__ import annotations

from typing import Any


def is_argument_binder(frame_globals: dict[str, Any]) -> bool:
    """Whether these globals belong to a function that Triton generates to bind launch arguments."""
    return frame_globals.get("__name__") is None and "specialize_impl" in frame_globals
