"""Implements SWFT's format conversions, transposes and views."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NoReturn

from piton.frontends.swft.api.checks import operand
from piton.frontends.swft.api.moves import Indices, check_store
from piton.frontends.swft.dtypes import DTYPES
from piton.frontends.swft.errors import rule_error, unsupported
from piton.frontends.swft.tensor import Tensor, require_tensor

__all__ = [
    "change_view",
    "nchw_to_nc1hwc0",
    "nd_to_nz",
    "nz_to_nd",
    "reshape",
    "transpose",
    "transpose_to_gm",
]


def _reformatted(op: str, src: Tensor, before: str, after: str) -> Tensor:
    source = operand(op, src)
    if source.format != before:
        raise rule_error(
            "format", f"{op} takes the {before} format, not {source}", "Drop this call."
        )
    result = Tensor.derived(source, format=after)
    # Piton keeps both formats row-major, but the chip must move the data and needs room for it.
    result.write(source, in_place=not (source.fractal_columns or result.fractal_columns))
    return result


def nd_to_nz(src: Tensor) -> Tensor:
    return _reformatted("nd_to_nz", src, "ND", "NZ")


def nz_to_nd(src: Tensor) -> Tensor:
    return _reformatted("nz_to_nd", src, "NZ", "ND")


def transpose(src: Tensor, permute_axis: Sequence[int]) -> Tensor:
    source = operand("transpose", src)
    rank = len(source.extents)
    given = permute_axis if isinstance(permute_axis, list | tuple) else []
    order = [axis % rank for axis in given if isinstance(axis, int) and -rank <= axis < rank]
    if len(given) != rank or len(set(order)) != rank:
        raise rule_error(
            "shape",
            f"{permute_axis!r} is not an order of the axes of {source}",
            f"Name each of the axes 0 to {rank - 1} once.",
        )
    if source.dtype == "INT4" and order[-1] != rank - 1:
        raise unsupported("INT4 pairs up along the last axis", "Transpose before the vconv.")
    return source.permuted(order).moved_to("UB")


def transpose_to_gm(dst: Tensor, src: Tensor, permute_axis: Sequence[int]) -> Tensor:
    check_store("transpose_to_gm", dst, src)
    dst.load(transpose(src, permute_axis))
    return dst


def _check_split(source: Tensor, view: Tensor) -> Tensor:
    """Returns `view`, or raises if `multi_core` would give a block other bytes than before."""
    shares = [each.dims[0] / each.bounds[0] for each in (source, view)]
    if shares[0] != shares[1]:
        raise unsupported(
            f"{source} and {view} are divided differently among the blocks",
            "Keep the first extent a multiple of core_num, or set multi_core=False.",
        )
    return view


def reshape(src: Tensor, new_shape: Indices | None) -> Tensor:
    source = operand("reshape", src)
    view = source.reinterpreted(shape=source.extents if new_shape is None else new_shape)
    if math.prod(view.bounds) != math.prod(source.bounds):
        raise rule_error(
            "shape",
            f"{source} cannot be reshaped to {list(view.bounds)}",
            "Keep the number of elements.",
        )
    return _check_split(source, view).moved_to("UB")


def _byte_order(tensor: Tensor) -> tuple[int, ...]:
    """Returns a key that is equal for tensors whose bytes the chip permutes in the same way."""
    if not tensor.fractal_columns:
        return ()
    bits = DTYPES[tensor.dtype].bits
    return tensor.dims[-2], tensor.dims[-1] * bits, tensor.fractal_columns * bits


def _swap_fractal_order(source: Tensor, tensor: Tensor, to_rows: bool) -> Tensor:
    """Reorders the bytes of `source` between row-major order and the fractal order of `tensor`."""
    *batch, rows, columns = tensor.dims
    width = tensor.fractal_columns
    if tensor.mem_type != "UB" or columns % width:
        raise unsupported(
            f"this view reads the fractals of {tensor} in another order",
            "Convert with nd_to_nz or nz_to_nd in UB, or keep the last two extents.",
        )
    middle = [columns // width, rows] if to_rows else [rows, columns // width]
    shape = [math.prod(batch), *middle, width]
    blocks = source.reinterpreted(shape=shape, dtype=tensor.dtype, format="ND", multi_core=False)
    return blocks.permuted([0, 2, 1, 3]).moved_to("UB")


def change_view(
    src: Tensor,
    new_shape: Indices | None = None,
    new_format: str | None = None,
    new_dtype: str | None = None,
) -> Tensor:
    """Reinterprets a tensor's bytes. As in SWFT, the old and new sizes need not agree."""
    source = require_tensor("change_view", src)
    changes: dict[str, Any] = {
        "shape": source.extents if new_shape is None else new_shape,
        "format": new_format or source.format,
        "dtype": new_dtype or source.dtype,
        "multi_core": source.multi_core,
    }
    view = _check_split(source, Tensor.derived(source, **changes))
    is_opaque = "BOOL" in (source.dtype, view.dtype) or source.mem_type in ("L0A", "L0B")
    if is_opaque and view.dtype != source.dtype:
        raise unsupported(f"the bits of {source} cannot be read as {view.dtype}", "Use vconv.")
    if source.mem_type != "GM" and _byte_order(source) != _byte_order(view):
        if source.fractal_columns:
            source = _swap_fractal_order(source, source, to_rows=False)
        if view.fractal_columns:
            source = _swap_fractal_order(source, view, to_rows=True)
    return source.reinterpreted(**changes)


def nchw_to_nc1hwc0(src: Tensor) -> NoReturn:
    raise unsupported("nchw_to_nc1hwc0 is empty in SWFT itself", "Use change_view and transpose.")
