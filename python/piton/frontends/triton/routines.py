"""Implements the functions of `libdevice` that came with Triton-Ascend 3.6, as in CUDA."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.language.core import builtin

from piton.compat.triton.front_end import unwrap

_NAN = tl.constexpr(float("nan"))


@builtin
def _op(name: Any, *operands: Any, _semantic: Any = None) -> Any:
    """Emits an elementwise op of the core, on operands of one type."""
    return _semantic.external(unwrap(name), list(operands), operands[0].type)


@triton.jit
def popc(x: tl.tensor) -> tl.tensor:
    """Counts the set bits, in fields of 2, 4 and then 8 bits."""
    bits = x.to(tl.uint32, bitcast=True)
    bits -= (bits >> 1) & 0x55555555
    bits = (bits & 0x33333333) + ((bits >> 2) & 0x33333333)
    return ((((bits + (bits >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24).to(tl.int32)


@triton.jit
def clz(x: tl.tensor) -> tl.tensor:
    """Counts the leading zeros, by setting every bit below the highest."""
    for step in tl.static_range(5):
        x |= x >> (1 << step)
    return popc(~x)


@triton.jit
def ffs(x: tl.tensor) -> tl.tensor:
    """Returns the position of the lowest set bit, from 1, or 0 if there is none."""
    up_to_lowest = x ^ (x - 1)
    count = popc(up_to_lowest.to(tl.int32))
    if x.dtype.int_bitwidth == 64:
        count += popc((up_to_lowest >> 32).to(tl.int32))
    return tl.where(x == 0, 0, count)


@triton.jit
def brev(x: tl.tensor) -> tl.tensor:
    """Reverses the bits, by swapping ever larger fields."""
    bits = x.to(tl.uint32, bitcast=True)
    for step in tl.static_range(5):
        lower = 0xFFFFFFFF // ((1 << (1 << step)) + 1)
        bits = ((bits >> (1 << step)) & lower) | ((bits & lower) << (1 << step))
    return bits.to(x.dtype, bitcast=True)


@triton.jit
def byte_perm(x: tl.tensor, y: tl.tensor, selector: tl.tensor) -> tl.tensor:
    """Picks each byte from the eight of `x` and `y`, by a hexadecimal digit of `selector`."""
    result = tl.zeros_like(x)
    for byte in tl.static_range(4):
        digit = selector >> (4 * byte)
        picked = (tl.where((digit & 4) == 0, x, y) >> ((digit & 3) * 8)) & 0xFF
        result |= picked << (8 * byte)
    return result


@triton.jit
def mulhi(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """Returns the upper half of the product. A negative factor adds the other to the unsigned's."""
    high = tl.umulhi(x, y)
    if x.dtype.is_int_signed():
        high -= tl.where(x < 0, y, 0) + tl.where(y < 0, x, 0)
    return high


@triton.jit
def mul24(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return (x << 8 >> 8) * (y << 8 >> 8)


@triton.jit
def sad(x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tl.tensor:
    return tl.maximum(x, y) - tl.minimum(x, y) + z


@triton.jit
def hadd(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """Returns the mean, rounded down, without overflow."""
    return (x & y) + ((x ^ y) >> 1)


@triton.jit
def rhadd(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """Returns the mean, rounded up, without overflow."""
    return (x | y) - ((x ^ y) >> 1)


@triton.jit
def saturatef(x: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(x, 0.0), 1.0)


@triton.jit
def fdim(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return tl.where(x <= y, 0.0, x - y)


@triton.jit
def nan(x: tl.tensor) -> tl.tensor:
    return tl.full(x.shape, _NAN, x.dtype)


@triton.jit
def rcbrt(x: tl.tensor) -> tl.tensor:
    return 1.0 / _op("cbrt", x)


@triton.jit
def rhypot(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return 1.0 / _op("hypot", x, y)


@triton.jit
def norm3d(x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tl.tensor:
    """Goes through `hypot`, since a square can overflow or underflow where the norm does not."""
    return _op("hypot", _op("hypot", x, y), z)


@triton.jit
def norm4d(x: tl.tensor, y: tl.tensor, z: tl.tensor, w: tl.tensor) -> tl.tensor:
    return _op("hypot", norm3d(x, y, z), w)


@triton.jit
def rnorm3d(x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tl.tensor:
    return 1.0 / norm3d(x, y, z)


@triton.jit
def rnorm4d(x: tl.tensor, y: tl.tensor, z: tl.tensor, w: tl.tensor) -> tl.tensor:
    return 1.0 / norm4d(x, y, z, w)


@triton.jit
def _max(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return tl.maximum(x, y)


@triton.jit
def _min(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return tl.minimum(x, y)


_OF_INTEGERS = (popc, clz, ffs, brev, byte_perm, mulhi, mul24, sad, hadd, rhadd)
_OF_FLOATS = (saturatef, fdim, nan, rcbrt, rhypot, norm3d, norm4d, rnorm3d, rnorm4d)
_INTEGER_TYPES = {"int": tl.int32, "uint": tl.uint32, "ll": tl.int64, "ull": tl.uint64}
_ROUNDINGS = {"rn": "rint", "rz": "trunc", "rd": "floor", "ru": "ceil"}
_ARITHMETIC = {op: op for op in ("add", "sub", "mul", "div", "sqrt", "fma")}
# This gives the core's op for each function that is one under another name.
_OTHER_NAMES = {
    "fast_cosf": "cos",
    "fast_exp10f": "exp10",
    "fast_log10f": "log10",
    "fast_powf": "pow",
    "fast_sinf": "sin",
    "fast_tanf": "tan",
    "fast_tanhf": "tanh",
    "rsqrt_rn": "rsqrt",
    "tgamma": "gamma",
}
_SPECIAL = """cbrt cospi cyl_bessel_i1 erfc erfcinv erfcx exp10 j0 j1 jn logb normcdf normcdfinv
    remainder sinpi y0 y1 yn"""


@triton.jit
def _reciprocal(x: tl.tensor) -> tl.tensor:
    return 1.0 / x


@triton.jit
def _to_integer(x: tl.tensor, rounding: tl.constexpr, dtype: tl.constexpr) -> tl.tensor:
    return _op(rounding, x).to(dtype)


@triton.jit
def _convert(x: tl.tensor, dtype: tl.constexpr, bitcast: tl.constexpr) -> tl.tensor:
    return x.to(dtype, bitcast=bitcast)


class Routine(NamedTuple):
    """How to emit a function: as an op of the core, or as a jit function with more arguments."""

    body: Any
    constants: tuple[Any, ...] = ()
    takes: Any = tl.float32  # the type that the operands are cast to; None is their common type
    gives: Any = None  # None is the operands' type
    # The name promises a directed rounding, which the library of an A2 or A3 chip does not keep to.
    ignores_rounding: bool = False


def _routines() -> Iterator[tuple[str, Routine]]:
    for function in _OF_FLOATS:
        yield function.__name__, Routine(function)
    for function in _OF_INTEGERS:
        yield function.__name__, Routine(function, takes=None)
    yield "ffs", Routine(ffs, takes=None, gives=tl.int32)
    for function in (mul24, sad, hadd, rhadd):
        yield f"u{function.__name__}", Routine(function, takes=None)
    yield "max", Routine(_max, takes=None)
    yield "min", Routine(_min, takes=None)
    for name in _SPECIAL.split():
        yield name, Routine(name)
    for name, op in _OTHER_NAMES.items():
        yield name, Routine(op)
    for mode, rounding in _ROUNDINGS.items():
        is_directed = mode != "rn"
        for name, body in (_ARITHMETIC | {"rcp": _reciprocal}).items():
            yield f"{name}_{mode}", Routine(body, ignores_rounding=is_directed)
        for name, dtype in _INTEGER_TYPES.items():
            yield f"float2{name}_{mode}", Routine(_to_integer, (rounding, dtype), gives=dtype)
            to_float = Routine(_convert, (tl.float32, False), dtype, tl.float32, is_directed)
            yield f"{name}2float_{mode}", to_float
    for name, rounding in (("llrint", "rint"), ("llround", "round")):
        yield name, Routine(_to_integer, (rounding, tl.int64), gives=tl.int64)
    for name, source, result, bitcast in [
        ("float2half_rn", tl.float32, tl.float16, False),
        ("half2float", tl.float16, tl.float32, False),
        ("float_as_uint", tl.float32, tl.uint32, True),
        ("int_as_float", tl.int32, tl.float32, True),
        ("uint_as_float", tl.uint32, tl.float32, True),
    ]:
        yield name, Routine(_convert, (result, bitcast), source, result)


ROUTINES = dict(_routines())


def _common_type(operands: list[Any]) -> Any:
    """Returns the widest operand's type, where floats beat integers and the first wins a tie."""
    widest = max(
        operands, key=lambda each: (each.dtype.is_floating(), each.dtype.primitive_bitwidth)
    )
    return widest.dtype


def as_builtin(name: str, routine: Routine) -> Any:
    """Returns a routine as a builtin. The vendor's compiler gets a note that names it."""

    def call(*args: Any, _semantic: Any = None, _generator: Any = None, **named: Any) -> Any:
        given = [_semantic.to_tensor(arg) for arg in (*args, *map(named.get, sorted(named)))]
        dtype = routine.takes or _common_type(given)
        given = _semantic.broadcast_all(given)

        def emit_own() -> Any:
            operands = [_semantic.cast(each, dtype) for each in given]
            if isinstance(routine.body, str):
                return _op(routine.body, *operands, _semantic=_semantic)
            _semantic.note_unmodelled(f"libdevice.{name}")
            constants = map(tl.constexpr, routine.constants)
            return _generator.call_JitFunction(routine.body, [*operands, *constants], {})

        if routine.ignores_rounding:
            _semantic.warn(
                f"an A2 or A3 chip does not keep to the rounding that libdevice.{name} names. "
                "Piton rounds to nearest"
            )
        result = given[0].type.with_element_ty(routine.gives or dtype)
        return _semantic.substitute(
            _semantic.vendors_op(f"libdevice.{name}", given, result), emit_own
        )

    call.__name__ = call.__qualname__ = name
    return builtin(call)
