"""Makes a nest's values, each only once, and in the form that costs Ascend least."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import sympy
import torch
from sympy import Expr, Symbol

from piton.compat.inductor import graph
from piton.errors import UnsupportedError
from piton.frontends.inductor import ops
from piton.frontends.inductor.axes import Axis
from piton.frontends.inductor.nest import Nest, Test, Value
from piton.frontends.inductor.ranges import INT32_MAX, INT64_MAX, Ranges

INDEX_TYPES = (torch.int32, torch.int64)
_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
# Integer ops as index expressions.
_SYMBOLIC: dict[str, Callable[..., Expr]] = {
    "abs": sympy.Abs,
    "add": sympy.Add,
    "sub": lambda a, b: a - b,
    "mul": sympy.Mul,
    "neg": lambda a: -a,
    "maximum": graph.Max,
    "minimum": graph.Min,
    "floordiv": graph.FloorDiv,
    "truncdiv": graph.FloorDiv,
    "mod": lambda a, b: graph.ModularIndexing(a, 1, b),
    "remainder": lambda a, b: graph.ModularIndexing(a, 1, b),
}
# How large an integer result can be, given how large its operands can.
_MAGNITUDES: dict[str, Callable[..., Expr]] = {
    "abs": lambda a: a,
    "add": sympy.Add,
    "sub": sympy.Add,
    "mul": sympy.Mul,
    "neg": lambda a: a,
    "square": lambda a: a * a,
    "maximum": graph.Max,
    "minimum": graph.Max,
    "floordiv": lambda a, b: a,
    "truncdiv": lambda a, b: a,
    "mod": lambda a, b: b,
    "remainder": lambda a, b: b,
}
_LARGEST_EXACT_DIVIDEND = 2**24  # the chip divides int32 in fp32


def computed_as(dtype: torch.dtype) -> torch.dtype:
    """16-bit floats are only stored so. A float64 here is a Python number: tensors never are."""
    return torch.float32 if dtype.is_floating_point else dtype


def holds_all(wide: torch.dtype, narrow: torch.dtype) -> bool:
    """Whether a cast from `narrow` to `wide` loses nothing."""
    is_same_kind = wide.is_floating_point == narrow.is_floating_point or narrow == torch.bool
    return is_same_kind and torch.promote_types(wide, narrow) == wide


class Builder:
    def __init__(self, axes: Sequence[Axis]) -> None:
        self.nest = Nest(axes, Ranges({axis.symbol: axis.extent for axis in axes}))
        self.reduced = [axis for axis in axes if axis.is_reduced]
        self._numbers = itertools.count()
        self._made: dict[Any, Value] = {}
        self._magnitudes: dict[Value, Expr] = {}

    def make(
        self,
        op: str,
        attr: Any,
        args: Sequence[Value],
        dtype: torch.dtype,
        axes: Iterable[Symbol] = (),
    ) -> Value:
        key = (op, repr(attr) if op == "constant" else attr, tuple(args), dtype)
        if key in self._made:
            return self._made[key]
        varying = frozenset(axes).union(*(arg.axes for arg in args))
        depth = max((arg.depth for arg in args), default=0)
        if op == "reduce":
            varying, depth = varying - {axis.symbol for axis in self.reduced}, depth + 1
        value = Value(next(self._numbers), op, attr, tuple(args), dtype, varying, depth)
        if op in ("store", "atomic_add", "assert"):
            self.nest.effects.append(value)
        else:
            self._made[key] = value
        return value

    def make_indexed(
        self,
        op: str,
        attr: Any,
        args: Sequence[Value],
        dtype: torch.dtype,
        symbols: set[Symbol] | frozenset[Symbol],
    ) -> Value:
        """For a value that depends on the axes and the loaded indices among `symbols`."""
        named = [value for symbol, value in self.nest.indirect.items() if symbol in symbols]
        axes = {axis.symbol for axis in self.nest.axes} & symbols
        return self.make(op, attr, [*args, *named], dtype, axes)

    def constant(self, number: float, dtype: torch.dtype) -> Value:
        """An integer that is out of range wraps, as it does in PyTorch."""
        dtype = computed_as(dtype)
        if dtype == torch.bool:
            number = bool(number)
        elif dtype.is_floating_point:
            number = float(number)
        else:
            limits = torch.iinfo(dtype)
            number = (int(number) - limits.min) % 2**limits.bits + limits.min
        return self.make("constant", number, (), dtype)

    def index(self, index: Expr | int, dtype: torch.dtype) -> Value:
        """The expression's value as a `dtype`. If an integer may not fit, it wraps in a cast."""
        simple, dtype = self.nest.ranges.simplify(index), computed_as(dtype)
        if simple.is_number:
            return self.constant(simple, dtype)
        if simple.is_integer and dtype not in (torch.int64, torch.float32):
            narrowest = torch.int32 if self.nest.ranges.fits_int32(simple) else torch.int64
            if dtype != narrowest:
                exact = self.make_indexed("index", simple, (), narrowest, simple.free_symbols)
                return self._converted(exact, dtype)
        return self.make_indexed("index", simple, (), dtype, simple.free_symbols)

    def cast(self, value: Value, dtype: torch.dtype) -> Value:
        if value.dtype == dtype:
            return value
        if value.op == "cast" and holds_all(value.dtype, value.args[0].dtype):
            return self.cast(value.args[0], dtype)
        is_whole_constant = value.op == "constant" and not value.dtype.is_floating_point
        if dtype == computed_as(dtype):
            # A wider constant would be rounded twice on its way to fp32.
            if is_whole_constant and (dtype != torch.float32 or abs(value.attr) <= 2**53):
                return self.constant(value.attr, dtype)
            if is_index(value) and not is_whole_constant:
                return self.index(value.attr, dtype)
        return self._converted(value, dtype)

    def _converted(self, value: Value, dtype: torch.dtype) -> Value:
        if dtype == torch.bool:
            return self.apply("ne", value, self.constant(0, value.dtype))
        if dtype == torch.uint8 and value.dtype.is_floating_point:
            value = self.cast(value, torch.int32)  # PyTorch wraps negative values
        return self.make("cast", None, [value], dtype)

    def promoted(self, operands: Sequence[Any]) -> list[Value]:
        """A few of Inductor's lowerings pass a bare number or size."""
        dtypes = [each.dtype for each in operands if isinstance(each, Value)]
        if any(isinstance(each, float) for each in operands):
            dtypes.append(torch.float32)
        dtype = functools.reduce(torch.promote_types, dtypes or [torch.int64])

        def promote(operand: Any) -> Value:
            if not isinstance(operand, Value):
                return self.index(sympy.sympify(operand), dtype)
            is_constant = operand.op == "constant"
            return self.constant(operand.attr, dtype) if is_constant else self.cast(operand, dtype)

        return list(map(promote, operands))

    def where(self, condition: Value, taken: Value, other: Value) -> Value:
        condition, choices = self.cast(condition, torch.bool), self.promoted([taken, other])
        if condition.op == "constant":
            return choices[0] if condition.attr else choices[1]
        if choices[0].dtype == torch.int64:
            most = graph.Max(*map(self._magnitude, choices))
            if graph.holds(most <= INT32_MAX):
                return self._widened(self.where(condition, *self._narrowed(choices)), most)
        return self.make("where", None, [condition, *choices], choices[0].dtype)

    def apply(self, op: str, *operands: Any) -> Value:
        if op in ops.TO_INTEGER:
            return self.cast(self.apply(ops.TO_INTEGER[op], operands[0]), operands[1])
        if op in ops.LOGICAL:
            return self.apply(ops.LOGICAL[op], *(self.cast(v, torch.bool) for v in operands))
        if op not in ops.ARITHMETIC and op not in ops.PREDICATES:
            raise UnsupportedError(f"torch.compile on the npu has no kernel for `{op}`")
        args = self.promoted(operands)
        dtype = args[0].dtype
        if all(map(is_index, args)) and (folded := self._on_indices(op, args)):
            return folded
        if dtype == torch.int64 and (narrow := self._in_int32(op, args)):
            return narrow
        if op == "truediv" and _has_exact_reciprocal(args[1]):
            return self.apply("mul", args[0], self.constant(1 / args[1].attr, dtype))
        if op == "floordiv" and dtype.is_floating_point:
            op = "float_floordiv"
        if dtype == torch.bool and op in ops.COMPARISONS:
            args = [self.cast(arg, torch.int8) for arg in args]
        elif dtype == torch.bool:
            op = ops.ON_BOOLS.get(op, op)
        elif op == "neg" and not dtype.is_signed:
            return self.apply("sub", self.constant(0, dtype), args[0])
        return self.make(op, None, args, torch.bool if op in ops.PREDICATES else dtype)

    def reduce(self, kind: str, value: Value) -> Value:
        """The result may have a wider type."""
        if kind not in ops.REDUCTIONS:
            raise UnsupportedError(f"torch.compile on the npu has no `{kind}` reduction")
        if not self.reduced:
            return value
        if value.dtype == torch.bool:
            value = self.cast(value, torch.int32 if kind == "xor_sum" else torch.float32)
        elif value.dtype.itemsize < 4:
            value = self.cast(value, torch.int32)
        elif value.dtype == torch.int64 and kind in ("sum", "max", "min"):
            count = sympy.prod(axis.extent for axis in self.reduced) if kind == "sum" else 1
            most = count * self._magnitude(value)
            if graph.holds(most <= INT32_MAX):
                return self._widened(self.reduce(kind, *self._narrowed([value])), most)
        return self.make("reduce", kind, [value], value.dtype)

    # Arithmetic on indices stays symbolic, so that `x[arange(n) * 2]` is a strided access.

    def _on_indices(self, op: str, args: Sequence[Value]) -> Value | None:
        """The op as an index expression, if unbounded integers provably give PyTorch's result."""
        ranges, dtype = self.nest.ranges, args[0].dtype
        operands = [sympy.sympify(arg.attr) for arg in args]
        if op in ops.COMPARISONS:
            difference = sympy.expand(operands[0] - operands[1])
            if not graph.may_hold(ranges.magnitude(difference) < INT64_MAX):
                return None
            return self._test(ops.COMPARISONS[op], difference)
        if op not in _SYMBOLIC or (op == "mul" and all(map(ranges.varies, operands))):
            return None
        if op in ops.DIVISIONS:
            dividend, divisor = operands
            # SymPy's rules for these hold for positive divisors, and C's `/` and `%` agree with
            # Python's only where the dividend is not negative either.
            if ranges.varies(divisor) or not graph.is_known(divisor > 0):
                return None
            if op != "floordiv" and not ranges.is_nonnegative(dividend):
                return None
        result = ranges.simplify(_SYMBOLIC[op](*operands))
        # Simplifying merges divisors and shifts dividends, which can make them larger.
        divisions = result.atoms(graph.FloorDiv, graph.ModularIndexing)
        limits = {result: torch.iinfo(dtype).max}
        limits = {arg: INT64_MAX for division in divisions for arg in division.args} | limits
        fits = all(graph.holds(ranges.magnitude(term) <= most) for term, most in limits.items())
        return self.index(result, dtype) if result.is_number or fits else None

    def _test(self, operator: str, difference: Expr) -> Value:
        """`difference <operator> 0`. As an axis against a bound, it costs a DMA nothing."""
        if difference.is_number:
            return self.constant(bool(sympy.Rel(difference, 0, operator)), torch.bool)
        test = Test(difference, operator, sympy.Integer(0))
        steps = {axis: difference.coeff(axis.symbol) for axis in reversed(self.nest.axes)}
        if linear := [axis for axis, step in steps.items() if step.is_Integer and step != 0]:
            axis = max(linear, key=lambda axis: graph.hint(axis.extent))
            step, bound = steps[axis], steps[axis] * axis.symbol - difference
            if step < 0:
                step, bound, operator = -step, -bound, _MIRRORED[operator]
            if operator in ("<=", ">"):
                bound, operator = bound + 1, {"<=": "<", ">": ">="}[operator]
            if step == 1 or operator in ("<", ">="):
                least = self.nest.ranges.simplify(graph.FloorDiv(bound + step - 1, step))
                test = Test(axis.symbol, operator, least)
        return self.make_indexed("test", test, (), torch.bool, difference.free_symbols)

    # PyTorch counts and indexes in int64, which the chip computes an element at a time.

    def _magnitude(self, value: Value) -> Expr:
        """An upper bound on the absolute value of an integer."""
        if value in self._magnitudes:
            return self._magnitudes[value]
        if value.op == "constant":
            return sympy.Integer(abs(int(value.attr)))
        if value.op == "cast" and holds_all(value.dtype, value.args[0].dtype):
            return self._magnitude(value.args[0])
        if is_index(value):
            return self.nest.ranges.magnitude(value.attr)
        if value.dtype == torch.bool:
            return sympy.Integer(1)
        return sympy.Integer(2 ** (8 * value.dtype.itemsize - value.dtype.is_signed))

    def _narrowed(self, values: Iterable[Value]) -> list[Value]:
        return [self.cast(value, torch.int32) for value in values]

    def _widened(self, value: Value, magnitude: Expr) -> Value:
        self._magnitudes[value] = magnitude
        return self.cast(value, torch.int64)

    def _in_int32(self, op: str, args: Sequence[Value]) -> Value | None:
        """An op on int64 operands, computed in int32 if they and its result provably fit."""
        sizes = list(map(self._magnitude, args))
        if op in _MAGNITUDES:
            most = _MAGNITUDES[op](*sizes)
            limit = _LARGEST_EXACT_DIVIDEND if op in ops.DIVISIONS else INT32_MAX
            if not all(graph.holds(size <= limit) for size in (*sizes, most)):
                return None
            return self._widened(self.apply(op, *self._narrowed(args)), most)
        if op not in ops.COMPARISONS:
            return None
        is_small = [graph.holds(size < INT32_MAX) for size in sizes]
        if not any(is_small):
            return None
        # A label compares with all classes as it would when clamped, and is the smaller tile.
        at = int(is_small[0])
        if not graph.holds(sizes[at] <= INT32_MAX):
            if args[1 - at].axes <= args[at].axes:
                return None
            clamped = self.apply("maximum", self.apply("minimum", args[at], INT32_MAX), -INT32_MAX)
            args = [clamped if i == at else arg for i, arg in enumerate(args)]
        return self.apply(op, *self._narrowed(args))


def is_index(value: Value) -> bool:
    """Whether it is an integer that equals the SymPy expression in its `attr`."""
    is_whole = value.op == "constant" or (value.op == "index" and value.attr.is_integer)
    return bool(is_whole) and value.dtype in INDEX_TYPES


def _has_exact_reciprocal(value: Value) -> bool:
    """Whether it is a power of two. Multiplying by any other's reciprocal rounds twice."""
    if value.op != "constant":
        return False
    mantissa, exponent = math.frexp(value.attr)
    return abs(mantissa) == 0.5 and abs(exponent) < 126
