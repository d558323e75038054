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


def _rounded(tensor: Any, dtype: torch.dtype) -> Any:
    """A cast that takes effect, where Inductor's own leaves a 16-bit value in fp32."""
    cast = functools.partial(_ops.to_dtype, dtype=dtype, use_compute_types=False)
    return _lowering.make_pointwise(cast, override_return_dtype=dtype)(tensor)


def _convert(stock: Any, *args: Any, **kwargs: Any) -> Any:
    """A cast to 16 bits that the program spells out rounds, even inside a fused kernel.

    The casts with which decompositions end do not, so fused ops keep their fp32 results.
    """
    result = stock(*args, **kwargs)
    is_explicit = source_of(_V.graph.current_node).op in ("_to_copy", "copy")
    dtype = result.get_dtype()
    return _rounded(result, dtype) if is_explicit and dtype in _HALVES else result


def _compare(stock: Any, *operands: Any) -> Any:
    """What is compared with a 16-bit tensor is first rounded to its type.

    Integers are compared with a float64 scalar in float64, which only the host has.
    """
    promotion = _lowering.ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
    dtype = _lowering.get_promoted_dtype(*operands, type_promotion_kind=promotion)
    if dtype == torch.float64:
        op = _V.graph.current_node.target
        return _lowering.fallback_handler(op, add_to_fallback_set=False)(*operands)
    if dtype not in _HALVES:
        return stock(*operands)
    tensors = _lowering.promote_constants(operands)
    is_converted = [getattr(operand, "dtype", None) != dtype for operand in operands]
    pairs = zip(tensors, is_converted, strict=True)
    return stock(*(_rounded(each, dtype) if converted else each for each, converted in pairs))


def _any(stock: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    """For uint8, the result is uint8 and not bool."""
    result = stock(tensor, *args, **kwargs)
    return _lowering.to_dtype(result, torch.uint8) if tensor.dtype == torch.uint8 else result


def _put_in_place(stock: Any, target: Any, indices: Any, values: Any, *args: Any) -> Any:
    """Inductor drops the copy in `x[order] = x.clone()`, and would read what it has overwritten."""
    target.realize()

    def unaliased(operand: Any) -> Any:
        if operand is None:
            return None
        copy = _lowering.clone(operand)
        if target.get_name() not in copy.get_read_names():
            return operand
        copy.realize()
        return copy

    return stock(target, list(map(unaliased, indices)), unaliased(values), *args)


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
        _replace(packet.Tensor, _compare)
    for op in (aten.index_put_.default, module("_inductor.inductor_prims")._unsafe_index_put_):
        _replace(op, _put_in_place)
    for op in (aten.any.default, aten.any.dim, aten.any.dims):
        _replace(op, _any)
