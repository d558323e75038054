"""The decisions that Inductor leaves to a device: what to fuse, and which kernel to write."""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Collection, Sequence
from pathlib import Path

import sympy
import torch

from piton.compat.inductor import compiling, copies, in_place, lowering, numerics, scheduling
from piton.compat.inductor.graph import Group, Kernel
from piton.frontends.inductor import (
    attention,
    matmul,
    ops,
    origins,
    products,
    tiling,
    tracing,
    vector,
)
from piton.frontends.inductor.axes import Space
from piton.frontends.inductor.decompositions import DECOMPOSITIONS, circular_padding

# Below this many elements, a second launch costs more than the idle cores could save.
_SMALLEST_SPLIT_REDUCTION = 2**17
_SHORTEST_PART = 256
# A compiled graph runs on any chip, so this cannot follow the chip at hand. It is the 910B3's and
# the 910B4's count of Vector cores; more parts would take those chips a second round.
_MOST_PARTS = 40


class Backend:
    IMPORTS = (
        "import triton\n"
        "import triton.language as tl\n"
        "from triton.language.extra.cann import extension, libdevice\n"
        "from piton.frontends.inductor import helpers, launch\n"
        "from piton.frontends.inductor.tiling import Dimension, Needs, Tiles"
    )
    describe = staticmethod(origins.describe)

    def can_fuse(self, group: Group) -> bool:
        if group.template is not None:
            return matmul.can_fuse(group.template, group.loops)
        return Space.of(group.loops) is not None

    def write(self, group: Group, unneeded: Collection[str]) -> Kernel:
        if group.template is None:
            return vector.write(tracing.trace(group.loops, unneeded))
        if group.template.op is attention.ATTENTION:
            return attention.write(group.template)
        return matmul.write(group, unneeded)

    def split_reduction(self, outputs: int, reduced: Sequence[int], along_rows: bool) -> int:
        """Into how many parts, if there are too few outputs to keep the cores busy."""
        length = math.prod(reduced)
        busy = outputs if along_rows else outputs // tiling.SHORTEST_ROW
        if 2 * busy >= _MOST_PARTS or outputs * length < _SMALLEST_SPLIT_REDUCTION:
            return 1
        wanted, parts = max(1, min(_MOST_PARTS, length // _SHORTEST_PART)), 1
        # Parts that follow the axes are still strided tiles.
        for extent in reduced:
            if parts * extent > wanted:
                factors = range(max(wanted // parts, 1), 0, -1)
                parts *= next(factor for factor in factors if extent % factor == 0)
                break
            parts *= extent
        return wanted if len(reduced) == 1 and 2 * parts < wanted else parts


def _cache_key(facts: object) -> str:
    """Adds what else generated code depends on, beyond what is in Inductor's own keys."""
    text = repr((facts, _own_code(), sympy.__version__))
    return "piton-" + hashlib.sha256(text.encode()).hexdigest()


@functools.cache
def _own_code() -> str:
    """Covers the `npu` device too, since tracing runs its autocast rules and its decompositions."""
    package = Path(__file__).parents[2]
    folders = ("frontends/inductor", "compat", "npu")
    files = sorted(file for name in folders for file in (package / name).rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def register() -> None:
    dtypes = {value for value in vars(torch).values() if isinstance(value, torch.dtype)}
    other_floats = {each for each in dtypes if each.is_floating_point} - products.CUBE_DTYPES.keys()
    scheduling.register(Backend())
    compiling.register(DECOMPOSITIONS, _cache_key)
    lowering.leave_to_host({*other_floats, torch.uint16, torch.uint32, torch.uint64}, ops.FORMATS)
    numerics.register()
    in_place.register()
    copies.register()
    lowering.launch_users_kernels_as_written()
    lowering.lower_as_template(products.PRODUCT, {0: (1, 2), 1: (1, 2), 2: (0,)})
    lowering.lower_as_template(products.SHIFTED_PRODUCT, {2: (0,)})
    lowering.lower_as_template(attention.ATTENTION, dict.fromkeys(range(4), (3,)))
    compiling.replace_above_autograd(
        torch.ops.aten.scaled_dot_product_attention.default, attention.as_one_kernel
    )
    compiling.replace_above_autograd(torch.ops.aten._pad_circular.default, circular_padding)
