"""This module is `triton.language.extra.cann.libdevice`: the core's float ops, and a few more."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl
from triton.language.core import builtin

from piton import _core
from piton.compat.triton import front_end
from piton.frontends.triton.bessel import cyl_bessel_i0 as cyl_bessel_i0
from piton.frontends.triton.extension import flip as flip
from piton.frontends.triton.extension import gather_out_to_ub as gather_out_to_ub
from piton.frontends.triton.extension import index_put as index_put
from piton.frontends.triton.extension import index_select_simd as index_select_simd
from piton.frontends.triton.extension import scatter_ub_to_out as scatter_ub_to_out
from piton.frontends.triton.formulas import FORMULAS
from piton.frontends.triton.routines import ROUTINES, Routine, as_builtin

# Triton-Ascend 3.6 gives fp32 for these, whatever the argument's type.
_ALWAYS_FP32 = ("acos", "cosh", "sinh")
_RESULT_TYPES = {"finitef": tl.int1, "float_as_int": tl.int32, "signbit": tl.int32}


def _from_library(
    name: str, operands: list[Any], emit_own: Callable[[], Any], semantic: Any
) -> Any:
    """Emits a function of fp32, which for Triton-Ascend 3.6 is a call into its library."""
    result = operands[0].type.with_element_ty(_RESULT_TYPES.get(name, tl.float32))
    vendors = semantic.vendors_op(f"libdevice.{name}", operands, result)
    return semantic.substitute(vendors, lambda: semantic.cast(emit_own(), result.scalar))


def _in_library(name: str, function: Any) -> Any:
    """Returns the builtin `name`, which is `function` except to the vendor's compiler."""

    def call(*args: Any, _semantic: Any = None, _generator: Any = None, **named: Any) -> Any:
        operands = [_semantic.to_tensor(arg) for arg in args]
        emit_own = functools.partial(front_end.call_again, _generator, function, args, named)
        if named or not _semantic.is_3_6 or any(x.dtype != tl.float32 for x in operands):
            return emit_own()
        return _from_library(name, _semantic.broadcast_all(operands), emit_own, _semantic)

    call.__name__ = call.__qualname__ = name
    return builtin(call)


def _with_formula(
    name: str, operands: list[Any], emit_own: Callable[[], Any], semantic: Any, generator: Any
) -> Any:
    """Emits a function, and beside it any formula that the vendor's compiler gets instead."""
    dtype = operands[0].dtype
    formula, dtypes = FORMULAS.get(name, (None, ()))
    if dtype not in dtypes or any(operand.type != operands[0].type for operand in operands):
        return emit_own()
    if semantic.is_3_6 and dtype == tl.float32:
        return _from_library(name, operands, emit_own, semantic)
    vendors = generator.call_JitFunction(formula, operands, {})
    if vendors.dtype.is_floating():
        vendors = semantic.cast(vendors, dtype)
    return semantic.substitute(vendors, emit_own)


def _float_op(name: str, symbol: str) -> Any:
    """Returns the builtin `name`, which casts its operands to one float type and emits `symbol`."""

    def call(*args: Any, _semantic: Any = None, _generator: Any = None) -> Any:
        operands = [_semantic.to_tensor(arg) for arg in args]
        tiles = [arg for arg in args if isinstance(arg, tl.tensor)] or operands
        dtype = next((arg.dtype for arg in tiles if arg.dtype.is_floating()), tl.float32)
        operands = [_semantic.cast(operand, dtype) for operand in operands]
        if len(operands) == 2:
            operands = list(_semantic.broadcast_impl_value(*operands))
        emit_own = functools.partial(_semantic.external, symbol, operands, operands[0].type)
        result = _with_formula(name, operands, emit_own, _semantic, _generator)
        is_widened = _semantic.is_3_6 and name in _ALWAYS_FP32
        return _semantic.cast(result, tl.float32) if is_widened else result

    call.__name__ = call.__qualname__ = name
    return builtin(call)


_FROM_TL_MATH = "abs ceil cos div_rn erf exp exp2 floor fma log log2 rsqrt sin sqrt sqrt_rn"
globals().update({name: _float_op(name, name) for name in _core.math_ops()})
globals().update({name: as_builtin(name, routine) for name, routine in ROUTINES.items()})
globals().update(
    {name: _in_library(name, getattr(tl.math, name)) for name in _FROM_TL_MATH.split()}
)
trunc = _float_op("trunc", "trunc")
nearbyint = _float_op("nearbyint", "rint")
fdiv = tl.math.fdiv
fast_dividef = _in_library("fast_dividef", tl.math.fdiv)
fast_expf = _in_library("fast_expf", tl.math.exp)
fast_logf = _in_library("fast_logf", tl.math.log)
fast_log2f = _in_library("fast_log2f", tl.math.log2)
_float_pow = _float_op("pow", "pow")
_tanh = _float_op("tanh", "tanh")
_div_rz = as_builtin("div_rz", ROUTINES["div_rz"])
_mulhi = as_builtin("mulhi", ROUTINES["mulhi"])


@builtin
def tanh(x: Any, high_precision: Any = False, _semantic: Any = None, _generator: Any = None) -> Any:
    """`high_precision` matters only on an Ascend 950."""
    return _tanh(x, _semantic=_semantic, _generator=_generator)


@builtin
def umulhi(x: Any, y: Any, _semantic: Any = None, _generator: Any = None) -> Any:
    """In Triton-Ascend 3.6 this is `mulhi`, which reads int32 as signed."""
    if _semantic.is_3_6:
        return _mulhi(x, y, _semantic=_semantic, _generator=_generator)
    return tl.math.umulhi(x, y, _semantic=_semantic)


@builtin
def relu(x: Any, _semantic: Any = None) -> Any:
    return x if x.dtype.is_int_unsigned() else _semantic.external("relu", [x], x.type)


@triton.jit
def reciprocal(x: tl.tensor) -> tl.tensor:
    return (1.0 / x).to(x.dtype)


def _has_formula(function: Any) -> Any:
    """Wraps a jit function in a builtin that gives the vendor's compiler its formula instead."""

    def call(*args: Any, _semantic: Any = None, _generator: Any = None, **named: Any) -> Any:
        given = inspect.signature(function.fn).bind(*args, **named).args
        operands = [_semantic.to_tensor(arg) for arg in given]
        emit_own = functools.partial(_generator.call_JitFunction, function, list(given), {})
        return _with_formula(function.__name__, operands, emit_own, _semantic, _generator)

    call.__name__ = call.__qualname__ = function.__name__
    return builtin(call)


def _of_floats(test: Any) -> Any:
    """Wraps a jit function in a builtin that refuses an integer argument."""

    def call(x: Any, _semantic: Any = None, _generator: Any = None) -> Any:
        x = _semantic.to_tensor(x)
        if not x.dtype.is_floating():
            raise ValueError(f"Expected dtype fp16/fp32/bf16, but got {x.dtype}: cast it first")
        return _generator.call_JitFunction(test, [x], {})

    call.__name__ = call.__qualname__ = test.__name__
    return builtin(call)


@_of_floats
@triton.jit
def isnan(x: tl.tensor) -> tl.tensor:
    return x != x


@_of_floats
@triton.jit
def isinf(x: tl.tensor) -> tl.tensor:
    return tl.abs(x) == float("inf")


@_of_floats
@triton.jit
def isfinited(x: tl.tensor) -> tl.tensor:
    return ~isnan(x) & ~isinf(x)


finitef = _in_library("finitef", isfinited)


@builtin
def _bits(x: Any, _semantic: Any = None) -> Any:
    return _semantic.bitcast(_semantic.to_tensor(x), tl.int32)


float_as_int = _in_library("float_as_int", _bits)


@_has_formula
@triton.jit
def signbit(x: tl.tensor) -> tl.tensor:
    return _bits(x.to(tl.float32)) < 0


@triton.jit
def _integer_div_rz(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return trunc(x / y).to(x.dtype)


@builtin
def div_rz(x: Any, y: Any, _semantic: Any = None, _generator: Any = None) -> Any:
    """Divides. Before Triton-Ascend 3.6, the quotient is also truncated to a whole number."""
    if _semantic.is_3_6:
        return _div_rz(x, y, _semantic=_semantic, _generator=_generator)
    return _generator.call_JitFunction(_integer_div_rz, [x, y], {})


@triton.jit
def _integer_pow(base: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    """Computes an integer power by squaring. Past 127, only the exponent's parity matters."""
    bits = tl.minimum(tl.abs(exponent), 126 + (exponent & 1))
    result = (base * 0 + 1 + bits * 0).to(base.dtype)
    square = base
    for bit in tl.static_range(7):
        result = tl.where((bits >> bit) & 1 != 0, result * square, result)
        square *= square
    return tl.where((exponent < 0) & (tl.abs(base) != 1), 0, result).to(base.dtype)


@builtin
def pow(x: Any, y: Any, _semantic: Any = None, _generator: Any = None) -> Any:
    operands = [_semantic.to_tensor(arg) for arg in (x, y)]
    if all(operand.dtype.is_int() for operand in operands):
        return _generator.call_JitFunction(_integer_pow, operands, {})
    return _float_pow(x, y, _semantic=_semantic, _generator=_generator)


@triton.jit
def ldexp(x: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    """Multiplies by 2**exponent in three steps, since that factor alone may not fit fp32."""
    integer = tl.minimum(tl.maximum(exponent.to(tl.int32), -300), 300)
    third = tl.exp2((integer // 3).to(tl.float32))
    return (x * tl.exp2((integer % 3 + integer // 3).to(tl.float32)) * third * third).to(x.dtype)


scalbn = as_builtin("scalbn", Routine(ldexp))


@triton.jit
def ilogb(x: tl.tensor) -> tl.tensor:
    magnitude = tl.abs(x).to(tl.float32)
    guess = tl.floor(tl.log2(magnitude))
    return tl.where(tl.exp2(guess) > magnitude, guess - 1, guess).to(x.dtype)


@_has_formula
@triton.jit
def nextafter(x: tl.tensor, towards: tl.tensor) -> tl.tensor:
    integer: tl.constexpr = tl.int32 if x.dtype == tl.float32 else tl.int16
    bits = x.to(integer, bitcast=True)
    stepped = tl.where((towards > x) == (x > 0), bits + 1, bits - 1).to(x.dtype, bitcast=True)
    smallest = tl.full(x.shape, 1, integer).to(x.dtype, bitcast=True)
    moved = tl.where(x == 0, tl.where(towards > 0, smallest, -smallest), stepped)
    return tl.where(x == towards, towards, tl.where(isnan(x) | isnan(towards), x + towards, moved))
