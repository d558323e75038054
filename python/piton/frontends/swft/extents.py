"""Validates indices and extents, each of which is an int or a run-time Scalar."""

from __future__ import annotations

import math
import numbers
from typing import Any

from piton.frontends.swft import trace
from piton.frontends.swft.errors import rule_error
from piton.frontends.swft.scalar import Scalar, as_scalar

Extent = int | Scalar  # a Scalar only if it is not a constant

_MAX_RANK = 8
_MAX_ELEMENTS = 1 << 40


def get_block_idx() -> Scalar:
    index = trace.Value("INT32")
    trace.emit("block", index)
    return Scalar.of_register(index)


def integer(given: Any) -> Extent:
    """Converts an index to an int, or to an integer Scalar if it is known only at run time."""
    if isinstance(given, Scalar) and given.dtype in ("INT32", "INT16"):
        return int(given.value) if given.has_value() else given
    if not isinstance(given, int | numbers.Integral):
        raise rule_error(
            "dtype" if isinstance(given, Scalar) else "argument",
            f"an index or an extent must be an integer, not {given!r}",
            'Divide with //, or convert a Scalar with .astype("INT32").',
        )
    if abs(int(given)) >= 2**31:
        raise rule_error("shape", f"{given} does not fit INT32", "Spread it over several axes.")
    return int(given)


def extents_of(shape: Any) -> tuple[Extent, ...]:
    if not isinstance(shape, list | tuple) or not 1 <= len(shape) <= _MAX_RANK:
        raise rule_error(
            "shape", f"{shape!r} is not a shape", f"Give a list of 1 to {_MAX_RANK} extents."
        )
    extents = tuple(map(integer, shape))
    known = [n for n in extents if isinstance(n, int)]
    if min(known, default=1) < 1 or math.prod(known) > _MAX_ELEMENTS:
        raise rule_error(
            "shape",
            f"{list(extents)} is not a shape",
            "Give positive extents, with at most 2^40 elements in all.",
        )
    return extents


def same_extent(a: Extent, b: Extent) -> bool:
    return a is b or (isinstance(a, int) and isinstance(b, int) and a == b)


def as_operand(extent: Extent) -> trace.Value:
    return as_scalar(extent, "INT32").use()


def require_multiple(column: Extent, unit: int, what: str) -> None:
    """Requires `column` to be a multiple of `unit`: now if it is constant, else at run time."""
    if unit == 1:
        return
    message = f"{what} at a multiple of {unit} columns"
    if isinstance(column, Scalar):
        trace.emit("assert", (column % unit == 0).use(), text=message)
    elif column % unit:
        raise rule_error(
            "format", f"{message}, not at {column}", "Slice a wider part, and cut it in UB."
        )
