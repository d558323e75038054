"""Replaces the functions that Triton writes in Triton, such as its reductions and scans.

Each of these differs on Ascend, or has changed in a stock Triton after 3.6.
"""

from __future__ import annotations

from typing import Any

import triton
import triton.language as tl
from triton.language.core import builtin

from piton.compat.triton.front_end import InlineFunction, unwrap

_stock_cumsum = tl.cumsum
_stock_max = tl.max
_stock_min = tl.min


@builtin
def _without_bf16(input: Any, _semantic: Any = None) -> Any:
    return _semantic.without_bf16(input)


@builtin
def _for_extreme(input: Any, _semantic: Any = None) -> Any:
    """Widens narrow integers for `max` or `min`, which Triton-Ascend 3.2 does not do."""
    is_narrow = input.dtype.int_bitwidth < 32 and _semantic.is_3_6
    return _semantic.cast(input, tl.int32) if is_narrow else input


@triton.jit
def _multiply(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a * b


@triton.jit
def _add(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a + b


@triton.jit
def _larger(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b)


@triton.jit
def _smaller(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.minimum(a, b)


@triton.jit
def _max_keeping_nan(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@InlineFunction
def sum(
    input: Any,
    axis: Any = None,
    keep_dims: Any = False,
    dtype: Any = None,
    _semantic: Any = None,
    _generator: Any = None,
) -> Any:
    """Sums a tile. Triton-Ascend 3.2 keeps its dtype, and the importer warns of a bool sum."""
    input = _semantic.to_tensor(input)
    own, wanted = input.dtype, unwrap(dtype)
    if _semantic.is_3_6:
        if wanted is None and own.is_int() and own.int_bitwidth < 32:
            wanted = tl.int32 if own.is_int_signed() else tl.uint32
        input = _semantic.cast(input, wanted or own)
    elif wanted is None and own.is_int() and own.int_bitwidth in (8, 16):
        _semantic.warn(
            f"on Ascend, tl.sum of {own} is not widened to 32 bits, so it can wrap. Cast the tile "
            f"first, or pass dtype=tl.{own} if that is meant"
        )
    elif wanted is not None and wanted != own and own != tl.int1:
        _semantic.warn(
            f"on Ascend, tl.sum ignores dtype={wanted}, and gives {own}. Cast the tile first"
        )
    return tl.reduce(input, axis, _add, keep_dims, _semantic=_semantic, _generator=_generator)


@InlineFunction
def cumsum(
    input: Any,
    axis: Any = 0,
    reverse: Any = False,
    dtype: Any = None,
    _semantic: Any = None,
    _generator: Any = None,
) -> Any:
    def emit_own() -> Any:
        wide = _semantic.without_bf16(input)
        return _generator.call_JitFunction(_stock_cumsum, [wide, axis, reverse, dtype], {})

    if input.dtype != tl.int1 or _semantic.is_3_6:
        return emit_own()
    _semantic.warn(
        "Triton-Ascend 3.2 refuses tl.cumsum of bool, though the modelled version counts. Cast "
        "the tile to tl.int32 first"
    )
    if unwrap(dtype) is not None:  # Only later releases take a dtype, and they widen the tile.
        return emit_own()
    counts = tl.block_type(tl.uint32, input.type.shape)
    direction = {"axis": unwrap(axis) % len(input.shape), "reverse": bool(unwrap(reverse))}
    vendors = _semantic.vendors_op("cumsum_of_bool", [input], counts, **direction)
    return _semantic.substitute(vendors, emit_own)


@InlineFunction
def max(
    input: Any,
    axis: Any = None,
    return_indices: Any = False,
    return_indices_tie_break_left: Any = True,
    keep_dims: Any = False,
    propagate_nan: Any = False,
    _semantic: Any = None,
    _generator: Any = None,
) -> Any:
    """This is inline so that `propagate_nan` can be a `tl.PropagateNan`, as well as a bool."""
    keeps_nan = unwrap(propagate_nan)
    if isinstance(keeps_nan, tl.PropagateNan):
        keeps_nan = keeps_nan == tl.PropagateNan.ALL
    given = [input, axis, return_indices, return_indices_tie_break_left, keep_dims, keeps_nan]
    return _generator.call_JitFunction(_max, given, {})


@triton.jit
def _max(
    input: tl.tensor,
    axis: tl.constexpr,
    return_indices: tl.constexpr,
    return_indices_tie_break_left: tl.constexpr,
    keep_dims: tl.constexpr,
    propagate_nan: tl.constexpr,
) -> Any:
    if return_indices:
        return _stock_max(
            _without_bf16(input), axis, True, return_indices_tie_break_left, keep_dims
        )
    elif propagate_nan and input.dtype.is_floating():
        return tl.reduce(input.to(tl.float32), axis, _max_keeping_nan, keep_dims=keep_dims)
    elif input.dtype.is_floating():
        return _stock_max(input, axis, keep_dims=keep_dims)
    else:
        return tl.reduce(_for_extreme(input), axis, _larger, keep_dims=keep_dims)


@triton.jit
def min(
    input: tl.tensor,
    axis: tl.constexpr = None,
    return_indices: tl.constexpr = False,
    return_indices_tie_break_left: tl.constexpr = True,
    keep_dims: tl.constexpr = False,
) -> Any:
    if return_indices or input.dtype.is_floating():
        wide = _without_bf16(input)
        return _stock_min(wide, axis, return_indices, return_indices_tie_break_left, keep_dims)
    else:
        return tl.reduce(_for_extreme(input), axis, _smaller, keep_dims=keep_dims)


@triton.jit
def cumprod(input: tl.tensor, axis: tl.constexpr = 0, reverse: tl.constexpr = False) -> tl.tensor:
    """Multiplies in the tile's own dtype, or in fp32 for bf16."""
    return tl.associative_scan(_without_bf16(input), axis, _multiply, reverse)


@triton.jit
def softmax(
    x: tl.tensor,
    dim: tl.constexpr = None,
    keep_dims: tl.constexpr = False,
    ieee_rounding: tl.constexpr = False,
) -> tl.tensor:
    """Without `keep_dims`, this is a softmax only along the first axis."""
    axis: tl.constexpr = 0 if dim is None else dim
    powers = tl.exp(x - max(x, axis, keep_dims=keep_dims))
    return tl.fdiv(powers, sum(powers, axis, keep_dims=keep_dims), ieee_rounding)


@triton.jit
def uint_to_uniform_float(x: tl.tensor) -> tl.tensor:
    """Maps random bits to [0, 1), by the largest factor that keeps the result below 1."""
    tl.static_assert(x.dtype.is_int() and x.dtype.int_bitwidth >= 32)
    is_wide: tl.constexpr = x.dtype.int_bitwidth == 64
    signed = x.to(tl.int64 if is_wide else tl.int32, bitcast=True)
    factor = 1.0842020432385337e-19 if is_wide else 4.6566127342e-10
    return tl.where(signed < 0, -signed - 1, signed) * factor


FUNCTIONS = (sum, cumsum, cumprod, max, min, softmax, uint_to_uniform_float)
