"""Replaces the lowerings in Inductor whose results differ from those of eager mode."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import sympy
import torch
from sympy import Expr

from piton.compat import patching
from piton.compat.inductor import module, on_npu
from piton.compat.inductor.graph import Op, is_known, source_of

aten, prims = torch.ops.aten, torch.ops.prims

_ir = module("_inductor.ir")
_lowering = module("_inductor.lowering")
_ops = module("_inductor.virtualized").ops
_V = module("_inductor.virtualized").V

_HALVES = (torch.float16, torch.bfloat16)
# In eager mode these raise an error for a negative index, where Inductor counts from the end.
_WITHOUT_NEGATIVE_INDICES = (
    "embedding",
    "gather",
    "index_add",
    "index_copy",
    "index_select",
    "nll_loss_forward",
    "nll_loss2d_forward",
)


def _replace(op: Op, replacement: Callable[..., Any]) -> None:
    """Lowers `op` on the npu with `replacement`, whose first argument is the stock lowering.

    A lowering's parameters are those of its op's schema, which PyTorch keeps stable.
    """
    if op not in _lowering.lowerings:
        raise patching.unknown(f"the lowering of {op}", "it is missing")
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
    """Lowers floor division exactly.

    Inductor floors the rounded quotient: `1.0 // 0.1` gives 10.
    """
    if rounding_mode != "floor":
        return stock(a, b, rounding_mode=rounding_mode)
    broadcasting = _lowering.register_lowering([], broadcast=True, lowering_dict={})
    return broadcasting(_lowering.floordiv)(a, b)


def _rounded(tensor: Any, dtype: torch.dtype) -> Any:
    """Casts a tensor so that it really rounds. Inductor's cast keeps a 16-bit value in fp32."""
    cast = functools.partial(_ops.to_dtype, dtype=dtype, use_compute_types=False)
    return _lowering.make_pointwise(cast, override_return_dtype=dtype)(tensor)


def _convert(stock: Any, *args: Any, **kwargs: Any) -> Any:
    """Makes an explicit cast to 16 bits round, even inside a fused kernel.

    The casts that decompositions add at their end do not round, so fused ops keep fp32 results.
    """
    result = stock(*args, **kwargs)
    is_explicit = source_of(_V.graph.current_node).op in ("_to_copy", "copy")
    dtype = result.get_dtype()
    return _rounded(result, dtype) if is_explicit and dtype in _HALVES else result


def _compare(stock: Any, *operands: Any) -> Any:
    """Lowers a comparison. An operand compared with a 16-bit tensor is first rounded to its type.

    Integers are compared with a float64 scalar in float64, which only the host supports.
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


def _remainder(stock: Any, *operands: Any) -> Any:
    """Keeps a number in fp32, as the npu's eager mode does. Inductor may round it to 16 bits."""
    is_half = _V.graph.current_node.meta["val"].dtype in _HALVES
    return stock(*(_lowering.promote_constants(operands) if is_half else operands))


def _any(stock: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    """Lowers `any`, whose result for a uint8 tensor is uint8 and not bool."""
    result = stock(tensor, *args, **kwargs)
    return _lowering.to_dtype(result, torch.uint8) if tensor.dtype == torch.uint8 else result


def _var_mean(stock: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    """Lowers `var_mean`. The mean of no elements is NaN, where Inductor gives 0."""
    variance, mean = stock(tensor, *args, **kwargs)
    is_empty = is_known(sympy.Eq(tensor.get_numel(), 0))
    return variance, _lowering.full_like(mean, math.nan) if is_empty else mean


def _checked(index: Any, size: Any) -> Any:
    """Returns `index`, with a check for negative values if the original op rejects those."""
    is_strict = source_of(_V.graph.current_node).op in _WITHOUT_NEGATIVE_INDICES
    if not is_strict or index is None or index.get_device().type != "npu":
        return index

    def check(value: Any) -> Any:
        return _ops.index_expr(_ops.indirect_indexing(value, size, wrap_neg=False), torch.int64)

    return _lowering.make_pointwise(check, override_return_dtype=torch.int64)(index)


def _embedding(stock: Any, table: Any, rows: Any, *args: Any, **kwargs: Any) -> Any:
    return stock(table, _checked(rows, table.get_size()[0]), *args, **kwargs)


def _gather(stock: Any, tensor: Any, dim: int, index: Any, **kwargs: Any) -> Any:
    return stock(tensor, dim, _checked(index, (tensor.get_size() or [1])[dim]), **kwargs)


def _subscript(stock: Any, tensor: Any, indices: Any, *args: Any, **kwargs: Any) -> Any:
    sizes = itertools.chain(tensor.get_size(), itertools.repeat(1))
    return stock(tensor, list(map(_checked, indices, sizes)), *args, **kwargs)


def _put_in_place(
    stock: Any, target: Any, indices: Any, values: Any, *args: Any, **kwargs: Any
) -> Any:
    """Lowers `index_put_`, copying any operand that reads the target.

    Inductor drops the clone in `x[order] = x.clone()`, and would read what it has overwritten.
    """
    target.realize()

    def unaliased(operand: Any) -> Any:
        if operand is None:
            return None
        copy = _lowering.clone(operand)
        if target.get_name() not in copy.get_read_names():
            return operand
        copy.realize()
        return copy

    return stock(target, list(map(unaliased, indices)), unaliased(values), *args, **kwargs)


def _copy_in_place(stock: Any, target: Any, source: Any, *args: Any, **kwargs: Any) -> Any:
    """Lowers `copy_`, copying a source that aliases the target, as in `x[1:] = x[:-1].clone()`."""
    target.realize()
    if source is not target and _ir.try_get_name(source) == target.get_name():
        source = _lowering.clone(source)
        source.realize()
    return stock(target, source, *args, **kwargs)


def _constant_divisor(stock: Any, node: Any) -> Any:
    """Hides that a divisor is constant, which keeps the division a division.

    On other devices than the CPU, Inductor multiplies by the reciprocal: `floor(41.0 / 41)` gives
    0.
    """
    return None if on_npu(_V.graph.current_node.meta.get("val")) else stock(node)


def _constant_or_size(stock: Any, capture: Any, value: Any, dtype: torch.dtype) -> Any:
    """Converts SymPy sizes that lowerings pass as constants into index expressions.

    Inductor leaves that to its index propagation, which is turned off for the npu.
    """
    if isinstance(value, Expr):
        return capture.index_expr(value, dtype)
    return stock(capture, value, dtype)


def register() -> None:
    capture = module("_inductor.loop_body").CaptureIndexing
    patching.wrap(capture, "constant", "self value dtype", _constant_or_size)
    patching.wrap(_lowering, "get_constant_value", "x", _constant_divisor)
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
    _replace(aten.copy_.default, _copy_in_place)
    for op in (aten.any.default, aten.any.dim, aten.any.dims):
        _replace(op, _any)
    for op in (aten.remainder.Scalar, aten.remainder.Tensor, aten.remainder.Scalar_Tensor):
        _replace(op, _remainder)
    _replace(aten.var_mean.correction, _var_mean)
    _replace(aten.embedding.default, _embedding)
    _replace(aten.gather.default, _gather)
    for op in (aten.index.Tensor, aten.index_put.default, aten.index_put_.default):
        _replace(op, _subscript)
