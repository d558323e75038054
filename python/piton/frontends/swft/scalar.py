"""Defines `Scalar`, a constant or a register, with constant folding and static bounds."""

from __future__ import annotations

import math
import numbers
import operator
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from piton.frontends.swft import trace
from piton.frontends.swft.dtypes import DTYPES, FLOATS, SCALARS, one_of
from piton.frontends.swft.errors import rule_error
from piton.frontends.swft.traced import Traced


class _Operator(NamedTuple):
    fold: Callable[[Any, Any], Any]
    on_integers: str
    on_floats: str
    compares: bool = False


_OPERATORS = {
    "+": _Operator(operator.add, "add", "add"),
    "-": _Operator(operator.sub, "sub", "sub"),
    "*": _Operator(operator.mul, "mul", "mul"),
    "/": _Operator(operator.truediv, "divs", "div"),
    "//": _Operator(operator.floordiv, "divs", "div"),
    "%": _Operator(operator.mod, "rems", "fmod"),
    "max": _Operator(max, "max", "max"),
    "min": _Operator(min, "min", "min"),
    "<": _Operator(operator.lt, "lt", "lt", True),
    "<=": _Operator(operator.le, "le", "le", True),
    ">": _Operator(operator.gt, "gt", "gt", True),
    ">=": _Operator(operator.ge, "ge", "ge", True),
    "==": _Operator(operator.eq, "eq", "eq", True),
    "!=": _Operator(operator.ne, "ne", "ne", True),
    "and": _Operator(operator.and_, "and", "and"),
    "or": _Operator(operator.or_, "or", "or"),
}


def _binary(symbol: str, reflected: bool = False) -> Callable[[Scalar, Any], Any]:
    def method(self: Scalar, other: Any) -> Any:
        if not isinstance(other, Scalar | numbers.Real):
            if symbol in ("==", "!="):
                return NotImplemented
            raise rule_error(
                "argument",
                f"`{symbol}` takes Scalars and numbers, not a {type(other).__name__}",
                "For a tensor, use vadds, vmuls and the like, or move_to_scalar.",
            )
        other = as_scalar(other, self.dtype)
        return apply(symbol, other, self) if reflected else apply(symbol, self, other)

    return method


class Scalar(Traced):
    """A scalar: a constant if it has a value, else a launch argument or a variable.

    `tile` is SWFT's term for a static upper bound, which lets a run-time value be the extent of an
    on-chip tensor.
    """

    type = "Scalar"

    def __init__(self, dtype: str, value: Any = None, tile: Any = None) -> None:
        super().__init__()
        self.dtype = one_of("dtype", dtype, SCALARS)
        self._tile: float | None = None
        self._constant: float | None = None
        self.was_read = False  # a loop must know whether a constant was folded into its body
        if isinstance(value, Scalar) and not value.has_value():
            self._tile, self._value = value._tile, value.converted(dtype)
        elif value is not None:
            self._constant = self._tile = _number(value, dtype)
        elif self._stage is not None:
            self._value = trace.Value(dtype)
            trace.emit("declare", self._value)
        if tile is not None:
            self._tile = tile.tile if isinstance(tile, Scalar) else _number(tile, dtype)
        if self._stage is None:
            self._take_name_from_source()

    @classmethod
    def of_register(cls, value: trace.Value, tile: float | None = None) -> Scalar:
        """Returns a run-time Scalar that stands for the register `value`."""
        scalar = cls(value.dtype, 0)
        scalar._constant, scalar._tile, scalar._value = None, tile, value
        return scalar

    def has_value(self) -> bool:
        return self._constant is not None

    @property
    def value(self) -> Any:
        if self._constant is None:
            raise rule_error(
                "control-flow",
                "this Scalar has no value until the kernel runs",
                "Use dynamic_loop in place of range, and compile_func for `if` and `while`.",
            )
        self.was_read = True
        return self._constant

    @property
    def tile(self) -> float | None:
        return self._tile

    def use(self) -> trace.Value:
        return trace.Value(self.dtype, constant=self.value) if self.has_value() else super().use()

    def _as_param(self, name: str) -> trace.Param:
        return trace.Param(name, self, trace.Value(self.dtype))

    def astype(self, dtype: str) -> Scalar:
        if self.has_value():
            return Scalar(dtype, self.value)
        return Scalar.of_register(self.converted(one_of("dtype", dtype, SCALARS)), self._tile)

    def converted(self, dtype: str) -> trace.Value:
        """Returns a new register that holds the value, converted to `dtype`."""
        return _converted(self.use(), dtype)

    def as_condition(self) -> trace.Value:
        return self.use() if self.dtype == "BOOL" else self.converted("BOOL")

    def copy(self) -> Scalar:
        """Returns a run-time variable with this value, which `load` can overwrite."""
        return Scalar.of_register(self.converted(self.dtype), self._tile)

    def load(self, scalar: Traced | float, attr: object = None) -> None:
        if self.has_value():
            raise rule_error(
                "control-flow",
                "a constant Scalar cannot be overwritten",
                "Make it a variable with .copy(), or pass the kernel through compile_func.",
            )
        if isinstance(scalar, Traced) and not isinstance(scalar, Scalar):
            scalar = scalar.element()
        source = as_scalar(scalar, self.dtype)
        source = source if source.dtype == self.dtype else source.astype(self.dtype)
        trace.emit("copy", self.use(), source.use(), fresh=True)

    def sqrt(self) -> Scalar:
        if self.has_value():
            return Scalar(self.dtype, math.sqrt(self.value) if self.value >= 0 else math.nan)
        root = _computed("sqrt", "FP32", self.converted("FP32"))
        tile = math.sqrt(self._tile) if self._tile is not None and self._tile >= 0 else None
        return Scalar.of_register(_converted(root, self.dtype), tile)

    def __bool__(self) -> bool:
        if not self.has_value():
            raise rule_error(
                "control-flow",
                "Python cannot branch on a Scalar whose value is known only when the kernel runs",
                "Call compile_func(kernel, globals()) and test it with `if` or `while` in the "
                "kernel's own body. Join comparisons with `and`.",
            )
        return bool(self.value)

    def __index__(self) -> int:
        return operator.index(self.value)

    def __neg__(self) -> Scalar:
        negated: Scalar = self * -1
        return negated

    def __repr__(self) -> str:
        return f"Scalar({self.dtype}{'' if self._constant is None else f', {self._constant}'})"

    __add__, __radd__ = _binary("+"), _binary("+", True)
    __sub__, __rsub__ = _binary("-"), _binary("-", True)
    __mul__, __rmul__ = _binary("*"), _binary("*", True)
    __truediv__, __rtruediv__ = _binary("/"), _binary("/", True)
    __floordiv__, __rfloordiv__ = _binary("//"), _binary("//", True)
    __mod__, __rmod__ = _binary("%"), _binary("%", True)
    __lt__, __le__, __gt__, __ge__ = _binary("<"), _binary("<="), _binary(">"), _binary(">=")
    __eq__, __ne__ = _binary("=="), _binary("!=")
    max, min = _binary("max"), _binary("min")
    __hash__ = Traced.__hash__


def _number(value: Any, dtype: str) -> float:
    """Converts a number to `dtype`. An integer wraps, so that 0xf0f0 is a valid INT16."""
    value = value.value if isinstance(value, Scalar) else value
    is_number = isinstance(value, numbers.Real) and not (
        isinstance(value, int) and abs(value) > sys.float_info.max
    )
    if not is_number or not (dtype in FLOATS or math.isfinite(value)):
        raise rule_error("argument", f"{value!r} is not a value of type {dtype}", "Give a number.")
    if dtype in FLOATS:
        return float(value)
    if dtype == "BOOL":
        return bool(value)
    half = 1 << (DTYPES[dtype].bits - 1)
    return (int(float(value)) + half) % (2 * half) - half


def as_scalar(value: Any, dtype: str) -> Scalar:
    """Wraps a number as a Scalar of `dtype`. A Scalar is returned as it is."""
    return value if isinstance(value, Scalar) else Scalar(dtype, value)


def _computed(op: str, dtype: str, *operands: trace.Value) -> trace.Value:
    result = trace.Value(dtype)
    trace.emit("math", result, *operands, text=op)
    return result


def _converted(value: trace.Value, dtype: str) -> trace.Value:
    """Converts as C does: a float is truncated, and any nonzero value is true."""
    if dtype == "BOOL" and value.dtype != "BOOL":
        return _computed("ne", dtype, value, trace.Value(value.dtype, constant=0))
    is_from_bool = value.dtype == "BOOL" and dtype != "BOOL"
    return _computed("castu" if is_from_bool else "cast", dtype, value)


def apply(symbol: str, left: Scalar, right: Scalar) -> Scalar:
    """Applies a binary operator. The result is BOOL, or has the left operand's dtype."""
    spec = _OPERATORS[symbol]
    dtype = "BOOL" if spec.compares else left.dtype
    if symbol in ("/", "//", "%") and right.has_value() and right.value == 0:
        raise rule_error("argument", "division by zero", "Give a divisor that is not zero.")
    if left.has_value() and right.has_value():
        return Scalar(dtype, spec.fold(left.value, right.value))
    common = max(left.dtype, right.dtype, key=SCALARS.index)
    operands = [(each if each.dtype == common else each.astype(common)) for each in (left, right)]
    op = spec.on_floats if common in FLOATS else spec.on_integers
    result = _computed(op, "BOOL" if spec.compares else common, *(each.use() for each in operands))
    if symbol == "//" and common in FLOATS:
        result = _computed("floor", common, result)
    if result.dtype != dtype:
        result = _converted(result, dtype)
    return Scalar.of_register(result, None if spec.compares else _bound(symbol, left, right))


def _bound(symbol: str, left: Scalar, right: Scalar) -> float | None:
    """Returns the result's static bound, by applying the operator to the bounds as SWFT does.

    A minimum needs a bound on only one operand.
    """
    tiles = [each.tile for each in (left, right) if each.tile is not None]
    if symbol == "min" and tiles:
        return min(tiles)
    if len(tiles) < 2 or (symbol in ("/", "//", "%") and tiles[1] == 0):
        return None
    bound: float = _OPERATORS[symbol].fold(*tiles)
    return bound
