"""Implements SWFT's Vector operations, which work on tensors in UB."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

from piton.frontends.swft import trace
from piton.frontends.swft.api.checks import axis_of, constant_extent, operand
from piton.frontends.swft.api.moves import Indices, concat
from piton.frontends.swft.dtypes import DTYPES, FLOATS, one_of
from piton.frontends.swft.errors import rule_error, unsupported
from piton.frontends.swft.extents import Extent, integer
from piton.frontends.swft.scalar import Scalar, as_scalar
from piton.frontends.swft.tensor import Tensor, require_same

__all__ = [
    "arange",
    "tanh",
    "vabs",
    "vadd",
    "vadds",
    "vand",
    "vbrcb",
    "vcadd",
    "vcmax",
    "vcmin",
    "vcmpv",
    "vcmpvs",
    "vconv",
    "vconv_s42f16",
    "vconv_s42s8",
    "vdiv",
    "vdivs",
    "vector_dup",
    "vexp",
    "vgather",
    "vln",
    "vmax",
    "vmaxs",
    "vmin",
    "vmins",
    "vmul",
    "vmuls",
    "vnot",
    "vor",
    "vrec",
    "vrelu",
    "vsqrt",
    "vsub",
    "vsubs",
    "where",
]

_NUMBERS = (*FLOATS, "INT32", "INT16")
_BITS = ("INT16", "UINT16")
_COMPARISONS = ("EQ", "NE", "LT", "GT", "GE", "LE")
# From SWFT's letter for a rounding mode to the core's name for it.
_ROUNDINGS = {"r": "even", "a": "away", "f": "down", "c": "up", "z": "zero", "o": "odd"}

Factor = Scalar | float


def _computed(math: str, result: Tensor, *operands: Tensor | Scalar) -> Tensor:
    trace.emit("math", result.use(), *(each.use() for each in operands), text=math)
    return result


def _broadcast(op: str, a: Tensor, b: Tensor, **changes: Any) -> Tensor:
    """Returns the result tensor of a binary op.

    Axes align from the right, and a shorter extent repeats if it divides the longer.
    """
    extents: list[Extent] = []
    for pair in itertools.zip_longest(*(reversed(_axes(each)) for each in (a, b))):
        extents.insert(0, max(filter(None, pair), key=lambda axis: axis[0])[1])
    result = Tensor.derived(a, shape=extents, multi_core=a.multi_core or b.multi_core, **changes)
    for each in (a, b):
        divides = all(n % m == 0 for n, m in zip(result.dims[::-1], each.dims[::-1], strict=False))
        if not divides or (each.is_split and each.dims[0] != result.dims[-len(each.dims)]):
            raise rule_error(
                "shape",
                f"{op} cannot combine {a} and {b}",
                "Counting axes from the last, one extent must divide the other. A tensor of "
                "full length needs the same multi_core.",
            )
    return result


def _axes(tensor: Tensor) -> list[tuple[int, Extent]]:
    return list(zip(tensor.bounds, tensor.extents, strict=True))


def _factor(op: str, tensor: Tensor, given: Factor) -> Scalar:
    if isinstance(given, Tensor):
        raise rule_error(
            "argument", f"{op} takes a Scalar or a number, not {given}", f"Use {op[:-1]}."
        )
    factor = as_scalar(given, tensor.dtype)
    if factor.dtype != tensor.dtype:
        raise rule_error(
            "dtype",
            f"{op} has {tensor} and a Scalar of {factor.dtype}",
            f'Convert the Scalar with .astype("{tensor.dtype}").',
        )
    return factor


def _named(op: str, function: Any) -> Any:
    function.__name__ = function.__qualname__ = op
    return function


def _binary(op: str, math: str, dtypes: Collection[str]) -> Callable[[Tensor, Tensor], Tensor]:
    def function(src0: Tensor, src1: Tensor) -> Tensor:
        a, b = operand(op, src0, dtypes), operand(op, src1, dtypes)
        require_same("dtype", op, a, b)
        if a.format == "ND" or b.format == "NZ":  # An ND bias may be added to an NZ tensor.
            require_same("format", op, a, b)
        name = "divs" if math == "div" and a.dtype not in FLOATS else math
        return _computed(name, _broadcast(op, a, b), a, b)

    return _named(op, function)  # type: ignore[no-any-return]


def _with_scalar(
    op: str, math: str, dtypes: Collection[str], prepare: Callable[[Scalar], Scalar] | None = None
) -> Callable[[Tensor, Factor], Tensor]:
    def function(src: Tensor, factor: Factor) -> Tensor:
        tensor = operand(op, src, dtypes)
        scalar = _factor(op, tensor, factor)
        return _computed(
            math, Tensor.derived(tensor), tensor, prepare(scalar) if prepare else scalar
        )

    return _named(op, function)  # type: ignore[no-any-return]


def _unary(op: str, math: str, dtypes: Collection[str]) -> Callable[[Tensor], Tensor]:
    def function(src: Tensor) -> Tensor:
        return _computed(math, Tensor.derived(operand(op, src, dtypes)), src)

    return _named(op, function)  # type: ignore[no-any-return]


def _reduction(op: str, math: str) -> Callable[[Tensor, int], Tensor]:
    def function(src: Tensor, reduce_axis: int) -> Tensor:
        tensor = operand(op, src, (*FLOATS, "INT32"))
        axis = axis_of(op, tensor, reduce_axis)
        constant_extent(op, tensor, axis)
        shape = [1 if at == axis else n for at, n in enumerate(tensor.extents)]
        result = Tensor.derived(tensor, shape=shape)
        trace.emit("reduce", result.use(), tensor.use(), axis=axis, text=math)
        return result

    return _named(op, function)  # type: ignore[no-any-return]


vadd = _binary("vadd", "add", _NUMBERS)
vsub = _binary("vsub", "sub", _NUMBERS)
vmul = _binary("vmul", "mul", _NUMBERS)
vdiv = _binary("vdiv", "div", (*FLOATS, "INT32"))
vmax = _binary("vmax", "max", _NUMBERS)
vmin = _binary("vmin", "min", _NUMBERS)
vand = _binary("vand", "and", _BITS)
vor = _binary("vor", "or", _BITS)
vadds = _with_scalar("vadds", "add", _NUMBERS)
vsubs = _with_scalar("vsubs", "add", _NUMBERS, lambda factor: -factor)
vmuls = _with_scalar("vmuls", "mul", _NUMBERS)
vdivs = _with_scalar("vdivs", "mul", FLOATS, lambda factor: 1 / factor)
vmaxs = _with_scalar("vmaxs", "max", _NUMBERS)
vmins = _with_scalar("vmins", "min", _NUMBERS)
vexp = _unary("vexp", "exp", FLOATS)
vln = _unary("vln", "log", FLOATS)
vsqrt = _unary("vsqrt", "sqrt", FLOATS)
vabs = _unary("vabs", "abs", (*FLOATS, "INT32"))
vrelu = _unary("vrelu", "relu", (*FLOATS, "INT32"))
vcadd = _reduction("vcadd", "add")
vcmax = _reduction("vcmax", "max")
vcmin = _reduction("vcmin", "min")


def vrec(src: Tensor) -> Tensor:
    """Returns the reciprocal. It is exact here, whereas the chip keeps about 8 bits."""
    tensor = operand("vrec", src, FLOATS)
    return _computed("div", Tensor.derived(tensor), Scalar(tensor.dtype, 1), tensor)


def vnot(src: Tensor) -> Tensor:
    """Returns the bitwise complement as -1 - x, which is also one instruction."""
    tensor = operand("vnot", src, _BITS)
    return _computed("sub", Tensor.derived(tensor), Scalar("INT16", -1), tensor)


def tanh(src: Tensor) -> Tensor:
    """Computes (e^2x - 1) / (e^2x + 1), so large inputs give NaN, as they do in SWFT."""
    power = vexp(vmuls(operand("tanh", src, FLOATS), 2))
    return vdiv(vsubs(power, 1), vadds(power, 1))


def vconv(src: Tensor, dtype: str, type: str | None = None) -> Tensor:
    """Converts the dtype.

    `type` is the rounding: to even (r), away from zero (a), down (f), up (c), towards zero (z) or
    to odd (o).
    """
    convertible = [name for name in DTYPES if name != "BOOL"]
    tensor = operand("vconv", src, convertible)
    if one_of("dtype", dtype, convertible) == tensor.dtype:
        raise rule_error("dtype", f"{tensor} is {dtype} already", "Drop this vconv.")
    pair = (tensor.dtype, dtype)
    if "INT4" in pair and "FP16" not in pair:
        raise rule_error("dtype", f"vconv cannot make {dtype} of {tensor}", "Go through FP16.")
    rounds = tensor.dtype in FLOATS and dtype not in FLOATS
    modes = [*_ROUNDINGS]
    if rounds:
        modes.remove("o")
    elif pair == ("FP32", "FP16"):
        modes = ["r", "o"]
    rounding = _ROUNDINGS[one_of("argument", type or "r", modes)]
    result = Tensor.derived(tensor, dtype=dtype)
    matters = rounds or pair == ("FP32", "FP16")
    trace.emit("convert", result.use(), tensor.use(), rounding=rounding if matters else "even")
    return result


def vconv_s42f16(src: Tensor) -> Tensor:
    """Unpacks INT16 [n] to FP16 [4n]. Quarter k holds nibble k, counted from the top.

    As in SWFT, -8 in one of the lower three nibbles comes out as 8.
    """
    words = operand("vconv_s42f16", src, ["INT16"])
    quarters = []
    for shift in (12, 8, 4, 0):
        nibble = _computed("and", Tensor.derived(words), words, Scalar("INT16", 15 << shift))
        if shift < 12:
            # For a nibble above 8, the subtraction borrows from the higher bits, which
            # sign-extends.
            borrow = _computed("sub", Tensor.derived(words), Scalar("INT16", 8 << shift), nibble)
            sign = _computed("and", Tensor.derived(words), borrow, Scalar("INT16", -16 << shift))
            nibble = vor(nibble, sign)
        quarter = vconv(nibble, "FP16")
        quarters.append(vmuls(quarter, 2.0**-shift) if shift else quarter)
    return concat(quarters, 0)


def vconv_s42s8(src: Tensor) -> Tensor:
    return vconv(vconv_s42f16(src), "INT8")


def vbrcb(src: Tensor, broadcast_axis: int, broad_size: Extent) -> Tensor:
    tensor = operand("vbrcb", src)
    axis = axis_of("vbrcb", tensor, broadcast_axis)
    if tensor.bounds[axis] != 1:
        raise rule_error(
            "shape",
            f"axis {axis} of {tensor} does not have the extent 1",
            "Add such an axis with change_view.",
        )
    shape = [broad_size if at == axis else n for at, n in enumerate(tensor.extents)]
    result = Tensor.derived(tensor, shape=shape)
    result.write(tensor)
    return result


def vector_dup(factor: Scalar, size: Indices, multi_core: bool, no_autopad: bool = False) -> Tensor:
    if not isinstance(factor, Scalar):
        raise rule_error(
            "argument",
            f"vector_dup takes a Scalar, not {factor!r}",
            'Give the value a dtype, as in Scalar("FP16", 0).',
        )
    result = Tensor("UB", factor.dtype, size, "ND", multi_core)
    result.fill(factor.use())
    return result


def vcmpv(src0: Tensor, src1: Tensor, opType: str) -> Tensor:
    a, b = operand("vcmpv", src0, _NUMBERS), operand("vcmpv", src1, _NUMBERS)
    require_same("dtype", "vcmpv", a, b)
    math = one_of("argument", opType, _COMPARISONS).lower()
    return _computed(math, _broadcast("vcmpv", a, b, dtype="BOOL"), a, b)


def vcmpvs(src: Tensor, factor: Factor, opType: str) -> Tensor:
    tensor = operand("vcmpvs", src, _NUMBERS)
    math = one_of("argument", opType, _COMPARISONS).lower()
    scalar = _factor("vcmpvs", tensor, factor)
    return _computed(math, Tensor.derived(tensor, dtype="BOOL"), tensor, scalar)


def where(src0: Tensor, src1: Tensor, condition: Tensor) -> Tensor:
    """Selects `src0` where the condition holds, else `src1`. A smaller source repeats."""
    if not isinstance(condition, Tensor) or condition.dtype != "BOOL":
        raise rule_error(
            "dtype",
            f"the last argument of where is {condition!r}, not a BOOL tensor",
            "Write where(if_true, if_false, mask), with a mask from vcmpv or vcmpvs.",
        )
    mask = operand("where", condition)
    a, b = operand("where", src0, _NUMBERS), operand("where", src1, _NUMBERS)
    require_same("dtype", "where", a, b)
    sizes: Sequence[int] = sorted((a.size, b.size))
    if mask.size % sizes[1] or sizes[1] % sizes[0]:
        raise rule_error(
            "shape",
            f"where cannot choose between {a} and {b} by {mask}",
            "Give each source as many elements as the mask, or a divisor of that.",
        )
    result = Tensor.derived(a, shape=[mask.size], multi_core=False)
    _computed("select", result, mask.flat(), a.flat(), b.flat())
    return result.reinterpreted(shape=mask.extents, multi_core=mask.multi_core)


def vgather(src: Tensor, indices: Tensor, axis: int = 0, batchdims: int = 0) -> Tensor:
    """Returns `src[indices]`. With `axis=1, batchdims=1`, each row has its own indices."""
    table = operand("vgather", src, (*_NUMBERS, "UINT16", "UINT32"))
    picks = operand("vgather", indices, ("INT32", "UINT32", "INT16"))
    by_rows = (len(table.dims), axis, batchdims) == (2, 1, 1)
    if not by_rows and (len(table.dims), axis) != (1, 0):
        raise unsupported(
            f"SWFT cannot gather from {table} with axis={axis} and batchdims={batchdims}",
            "Gather from a vector, or from a matrix with axis=1 and batchdims=1.",
        )
    axis_of("vgather", table, axis)
    if by_rows and (len(picks.dims) != 2 or picks.dims[0] != table.dims[0]):
        raise rule_error(
            "shape", f"{picks} lacks a row for each of {table}", "Give it as many rows."
        )
    result = Tensor.derived(table, shape=picks.extents, multi_core=picks.multi_core)
    index = picks if by_rows else picks.flat()
    trace.emit("gather", result.use(), table.use(), index.use(), axis=axis)
    return result


def arange(start: int, stop: int | None = None, step: int = 1, dtype: str = "INT32") -> Tensor:
    start, stop = (0, start) if stop is None else (start, stop)
    is_known = all(isinstance(n, int) for n in (start, stop, step)) and step != 0
    count = len(range(*map(integer, (start, stop, step)))) if is_known else 0
    if count == 0:
        raise rule_error(
            "argument",
            f"arange({start!r}, {stop!r}, {step!r}) has no elements that are known now",
            "Give Python ints, and add a run-time start with vadds.",
        )
    values = Tensor("UB", "INT32", [count])
    trace.emit("iota", values.use())
    values = vmuls(values, step) if step != 1 else values
    values = vadds(values, start) if start != 0 else values
    is_wide = one_of("dtype", dtype, ("INT32", "INT16")) == "INT32"
    return values if is_wide else vconv(values, dtype)
