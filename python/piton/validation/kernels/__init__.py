"""Our own kernels, which do what the measured ones do, tile for tile.

A workload is a function from a row's arguments to the launches that were timed. It describes its
tensors without making them, so these modules need Triton but not PyTorch.

A block's start grows with the bytes of its run-time arguments, so each kernel takes as many as the
measured one, to the same number of cache lines.
"""

from __future__ import annotations

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True, eq=False)
class Tensor:
    """`fill` matters only where values steer the kernel: `zeros`, `uniform` in [0, 1) with
    `scale` as its seed, or `ramp`, which counts up from `scale` in steps of `scale`."""

    elements: int
    dtype: str = "float32"
    fill: str | None = None
    scale: int = 1


class Call:
    def __init__(self, kernel: Any, grid: int | tuple[int, ...], *args: Any, **constants: Any):
        self.kernel = kernel
        self.grid = grid if isinstance(grid, tuple) else (grid,)
        self.args = args
        self.constants = constants
