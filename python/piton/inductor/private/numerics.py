"""Replacements for those of Inductor's lowerings whose values are not eager mode's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from sympy import Expr

from piton.inductor.private import module, on_npu
from piton.inductor.private.graph import Op, source_of

aten, prims = torch.ops.aten, torch.ops.prims

_lowering = module("_inductor.lowering")
_ops = module("_inductor.virtualized").ops
_V = module("_inductor.virtualized").V

_HALVES = (torch.float16, torch.bfloat16)


def _replace(op: Op, replacement: Callable[..., Any]) -> None:
    """Lowers `op` on the npu with `replacement`, whose first argument is the stock lowering."""
    stock = _lowering.lowerings[op]

    def choose(*args: Any, **kwargs: Any) -> Any:
        if on_npu(_V.graph.current_node.meta.get("val")):
            return replacement(stock, *args, **kwargs)
        return stock(*args, **kwargs)

    _lowering.lowerings[op] = choose


def _iota(stock: Any, length: Any, *, dtype: torch.dtype, **kwargs: Any) -> Any:
    """Counts in int64 and then casts, so that a narrow `arange` wraps."""
    return _lowering.to_dtype(stock(length, dtype=torch.int64, **kwargs), dtype)


def _divide(stock: Any, a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    """Inductor floors the rounded quotient of floats, by which `1.0 // 0.1` is 10 and not 9."""
    if rounding_mode != "floor":
        return stock(a, b, rounding_mode=rounding_mode)
    broadcasting = _lowering.register_lowering([], broadcast=True, lowering_dict={})
    return broadcasting(_lowering.floordiv)(a, b)


def _convert(stock: Any, *args: Any, **kwargs: Any) -> Any:
    """A cast to 16 bits that the program spells out rounds, even inside a fused kernel.

    The casts with which decompositions end do not, so fused ops keep their fp32 results.
    """
    result = stock(*args, **kwargs)
    origin, dtype = source_of(_V.graph.current_node).op, result.get_dtype()
    if dtype not in _HALVES or origin not in ("_to_copy", "copy"):
        return result
    rounded = functools.partial(_ops.to_dtype, dtype=dtype, use_compute_types=False)
    return _lowering.make_pointwise(rounded)(result)


def _compare(stock: Any, tensor: Any, number: Any) -> Any:
    """A 16-bit tensor is compared with a number that has been rounded to its type."""
    if tensor.get_dtype() not in _HALVES:
        return stock(tensor, number)
    rounded = functools.partial(_ops.to_dtype, dtype=tensor.get_dtype(), use_compute_types=False)
    _, other = _lowering.promote_constants([tensor, number])
    return stock(tensor, _lowering.make_pointwise(rounded)(other))


def _divide_by_constants_exactly() -> None:
    """Off the CPU, Inductor multiplies by the reciprocal, by which `floor(41.0 / 41)` is 0."""
    stock = _lowering.get_constant_value

    def get_constant_value(node: Any) -> Any:
        return None if on_npu(_V.graph.current_node.meta.get("val")) else stock(node)

    _lowering.get_constant_value = get_constant_value


def _accept_sizes_as_constants() -> None:
    """Lowerings pass SymPy sizes as constants, and count on index propagation to convert them."""
    capture = module("_inductor.loop_body").CaptureIndexing
    stock = capture.constant

    def constant(self: Any, value: Any, dtype: torch.dtype) -> Any:
        return (capture.index_expr if isinstance(value, Expr) else stock)(self, value, dtype)

    capture.constant = constant


def register() -> None:
    _accept_sizes_as_constants()
    _divide_by_constants_exactly()
    _replace(prims.iota.default, _iota)
    for op in (aten.div.Tensor_mode, aten.div.Scalar_mode):
        _replace(op, _divide)
    for op in (prims.convert_element_type.default, aten.copy.default):
        _replace(op, _convert)
    for packet in (aten.eq, aten.ne, aten.lt, aten.le, aten.gt, aten.ge):
        _replace(packet.Scalar, _compare)
