"""Indices and extents, which are ints or run-time Scalars."""

from __future__ import annotations

import math
import numbers
from typing import Any

from piton.frontends.swft import trace
from piton.frontends.swft.errors import wrong
from piton.frontends.swft.scalar import Scalar, as_scalar

Extent = int | Scalar  # a Scalar only if it is not a constant

_MAX_RANK = 8
_MAX_ELEMENTS = 1 << 40


def get_block_idx() -> Scalar:
    index = trace.Value("INT32")
    trace.emit("block", index)
    return Scalar.holding(index)


def integer(given: Any) -> Extent:
    """An int, or an integer Scalar that is not a constant."""
    if isinstance(given, Scalar) and given.dtype in ("INT32", "INT16"):
        return int(given.value) if given.has_value() else given
    if not isinstance(given, int | numbers.Integral):
        raise wrong(
            "dtype" if isinstance(given, Scalar) else "argument",
            f"an index or an extent must be an integer, not {given!r}",
            'Divide with //, or convert a Scalar with .astype("INT32").',
        )
    if abs(int(given)) >> 31:
        raise wrong("shape", f"{given} does not fit INT32", "Spread it over several axes.")
    return int(given)


def extents_of(shape: Any) -> tuple[Extent, ...]:
    if not isinstance(shape, list | tuple) or not 1 <= len(shape) <= _MAX_RANK:
        raise wrong(
            "shape", f"{shape!r} is not a shape", f"Give a list of 1 to {_MAX_RANK} extents."
        )
    extents = tuple(map(integer, shape))
    known = [n for n in extents if isinstance(n, int)]
    if min(known, default=1) < 1 or math.prod(known) > _MAX_ELEMENTS:
        raise wrong(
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
    if unit == 1:
        return
    message = f"{what} at a multiple of {unit} columns"
    if isinstance(column, Scalar):
        trace.emit("assert", (column % unit == 0).use(), text=message)
    elif column % unit:
        raise wrong(
            "format", f"{message}, not at {column}", "Slice a wider part, and cut it in UB."
        )
