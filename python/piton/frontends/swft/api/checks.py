"""These checks of arguments are shared by many SWFT operations."""

from __future__ import annotations

import numbers
from collections.abc import Collection
from typing import Any

from piton.frontends.swft.dtypes import either
from piton.frontends.swft.errors import SPLIT_BY_HAND, rule_error, unsupported
from piton.frontends.swft.tensor import Tensor, require_tensor

_MOVERS = {"UB": "move_to_ub", "L0A": "move_to_l0A", "L0B": "move_to_l0B", "L0C": "move_to_l0C"}


def operand(op: str, given: Any, dtypes: Collection[str] = (), scope: str = "UB") -> Tensor:
    """Returns `given` if it is a tensor in `scope` with one of `dtypes`, and otherwise raises."""
    tensor = require_tensor(op, given)
    if tensor.mem_type != scope:
        raise rule_error(
            "scope",
            f"{op} takes a tensor in {scope}, not {tensor}",
            f"Bring it there with {_MOVERS[scope]}." if scope in _MOVERS else "Pass a GM tensor.",
        )
    if dtypes and tensor.dtype not in dtypes:
        raise rule_error(
            "dtype", f"{op} takes {either(dtypes)}, not {tensor}", "Convert it with vconv first."
        )
    return tensor


def axis_of(op: str, tensor: Tensor, axis: Any) -> int:
    """Validates and normalises an axis that the op works along. Each block must hold all of it."""
    rank = len(tensor.extents)
    if not isinstance(axis, numbers.Integral) or not -rank <= int(axis) < rank:
        raise rule_error(
            "shape", f"{op}: {tensor} has no axis {axis!r}", f"Use 0 to {rank - 1}, or -1."
        )
    if int(axis) % rank == 0 and tensor.is_split:
        raise unsupported(
            f"{op} works along the axis of {tensor} that multi_core divides among the blocks",
            SPLIT_BY_HAND,
        )
    return int(axis) % rank


def constant_extent(op: str, tensor: Tensor, axis: int) -> int:
    extent = tensor.extents[axis]
    if not isinstance(extent, int):
        raise unsupported(
            f"{op} works along a run-time extent of {tensor}",
            "Take a slice of constant size, and mask its tail with vcmpvs and where.",
        )
    return extent
