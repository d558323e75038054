"""Makes the decisions that Inductor leaves to a device: what to fuse, and which kernel to write."""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Collection, Sequence
from pathlib import Path

import sympy
import torch

from piton.compat.inductor import compiling, copies, in_place, lowering, numerics, scheduling
from piton.compat.inductor.graph import PAD_CIRCULAR, Group, Kernel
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
from piton.npu import accounting

# Below this many elements, a second launch costs more than the idle cores could save.
_MIN_SPLIT_ELEMENTS = 2**17
_MIN_PART_LENGTH = 256
# A compiled graph may run on any chip, so this cannot depend on the current one. It is the number
# of Vector cores of the 910B3 and 910B4, which would need a second round for more parts.
_MAX_PARTS = 40


class Backend:
    """The implementation of `piton.compat.inductor.scheduling.Backend`."""

    IMPORTS = (
        "import triton\n"
        "import triton.language as tl\n"
        "from triton.language.extra.cann import extension, libdevice\n"
        "from piton.frontends.inductor import helpers, launch\n"
        "from piton.frontends.inductor.tiling import Dimension, KernelCost, TileCost"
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
        """Returns the number of parts, which exceeds 1 if too few outputs would leave
        cores idle.
        """
        length = math.prod(reduced)
        busy = outputs if along_rows else outputs // tiling.MIN_EFFICIENT_ROW
        if 2 * busy >= _MAX_PARTS or outputs * length < _MIN_SPLIT_ELEMENTS:
            return 1
        wanted, parts = max(1, min(_MAX_PARTS, length // _MIN_PART_LENGTH)), 1
        # Parts whose boundaries follow the axes can still be loaded as strided tiles.
        for extent in reduced:
            if parts * extent > wanted:
                factors = range(max(wanted // parts, 1), 0, -1)
                parts *= next(factor for factor in factors if extent % factor == 0)
                break
            parts *= extent
        return wanted if len(reduced) == 1 and 2 * parts < wanted else parts


def _cache_key(facts: object) -> str:
    """Hashes `facts` with the rest of what generated code depends on: Piton's source and SymPy."""
    text = repr((facts, _source_digest(), sympy.__version__))
    return "piton-" + hashlib.sha256(text.encode()).hexdigest()


@functools.cache
def _source_digest() -> str:
    """Hashes the code generator, and also `npu`, whose autocast rules run during tracing."""
    package = Path(__file__).parents[2]
    folders = ("frontends/inductor", "compat", "npu")
    files = sorted(file for name in folders for file in (package / name).rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def register() -> None:
    dtypes = {value for value in vars(torch).values() if isinstance(value, torch.dtype)}
    other_floats = {each for each in dtypes if each.is_floating_point} - products.CUBE_DTYPES.keys()
    scheduling.register(Backend())
    # Folding constants runs ops while compiling, which is not work for the device.
    compiling.register(DECOMPOSITIONS, _cache_key, while_compiling=accounting.muted)
    lowering.fall_back_to_host(
        {*other_floats, torch.uint16, torch.uint32, torch.uint64}, ops.FORMATS
    )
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
    compiling.replace_above_autograd(PAD_CIRCULAR, circular_padding)
