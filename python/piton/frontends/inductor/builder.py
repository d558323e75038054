"""Builds the values of a loop nest, with constant folding, CSE and Ascend-specific rewrites."""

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
from piton.frontends.inductor.loop_nest import LoopNest, Test, Value
from piton.frontends.inductor.ranges import INT32_MAX, INT64_MAX, Ranges

INDEX_TYPES = (torch.int32, torch.int64)
_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
# This maps each integer op to its SymPy form, for operands that are index expressions.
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
# This maps each integer op to a bound on its result's magnitude, given those of its operands.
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
_MAX_EXACT_DIVIDEND = 2**24  # the chip divides int32 in fp32


def computed_as(dtype: torch.dtype) -> torch.dtype:
    """Returns the dtype in which a kernel computes: fp32 for every float.

    16-bit floats are only a storage format. A float64 here is always a Python number, not a tensor.
    """
    return torch.float32 if dtype.is_floating_point else dtype


def is_lossless_cast(wide: torch.dtype, narrow: torch.dtype) -> bool:
    """Whether a cast from `narrow` to `wide` loses nothing."""
    is_same_kind = wide.is_floating_point == narrow.is_floating_point or narrow == torch.bool
    return is_same_kind and torch.promote_types(wide, narrow) == wide


class Builder:
    """Creates the values of one `LoopNest`, and reuses any that is identical to an earlier one."""

    def __init__(self, axes: Sequence[Axis]) -> None:
        self.nest = LoopNest(axes, Ranges({axis.symbol: axis.extent for axis in axes}))
        self.reduced = [axis for axis in axes if axis.is_reduced]
        self._numbers = itertools.count()
        self._known: dict[Any, Value] = {}
        self._magnitudes: dict[Value, Expr] = {}

    def make(
        self,
        op: str,
        attr: Any,
        args: Sequence[Value],
        dtype: torch.dtype,
        axes: Iterable[Symbol] = (),
    ) -> Value:
        """Returns the value of an op, which varies along `axes` and the axes of its `args`."""
        key = (op, repr(attr) if op == "constant" else attr, tuple(args), dtype)
        if key in self._known:
            return self._known[key]
        varying = frozenset(axes).union(*(arg.axes for arg in args))
        depth = max((arg.depth for arg in args), default=0)
        if op == "reduce":
            varying, depth = varying - {axis.symbol for axis in self.reduced}, depth + 1
        value = Value(next(self._numbers), op, attr, tuple(args), dtype, varying, depth)
        if op in ("store", "atomic_add", "assert"):
            self.nest.effects.append(value)
        else:
            self._known[key] = value
        return value

    def make_indexed(
        self,
        op: str,
        attr: Any,
        args: Sequence[Value],
        dtype: torch.dtype,
        symbols: set[Symbol] | frozenset[Symbol],
    ) -> Value:
        """Like `make`, for a value that depends on the axes and loaded indices in `symbols`."""
        named = [value for symbol, value in self.nest.indirect.items() if symbol in symbols]
        axes = {axis.symbol for axis in self.nest.axes} & symbols
        return self.make(op, attr, [*args, *named], dtype, axes)

    def constant(self, number: float, dtype: torch.dtype) -> Value:
        """Returns a constant. An integer that is out of range wraps, as it does in PyTorch."""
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
        """Returns an index expression's value as `dtype`. If it may not fit, a cast wraps it."""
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
        if value.op == "cast" and is_lossless_cast(value.dtype, value.args[0].dtype):
            return self.cast(value.args[0], dtype)
        is_integer_constant = value.op == "constant" and not value.dtype.is_floating_point
        if dtype == computed_as(dtype):
            # A wider constant would be rounded twice on its way to fp32.
            if is_integer_constant and (dtype != torch.float32 or abs(value.attr) <= 2**53):
                return self.constant(value.attr, dtype)
            if is_index(value) and not is_integer_constant:
                return self.index(value.attr, dtype)
        return self._converted(value, dtype)

    def _converted(self, value: Value, dtype: torch.dtype) -> Value:
        if dtype == torch.bool:
            return self.apply("ne", value, self.constant(0, value.dtype))
        if dtype == torch.uint8 and value.dtype.is_floating_point:
            value = self.cast(value, torch.int32)  # PyTorch wraps negative values
        return self.make("cast", None, [value], dtype)

    def promoted(self, operands: Sequence[Any]) -> list[Value]:
        """Converts operands to one dtype.

        A few of Inductor's lowerings pass bare numbers or sizes.
        """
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
            bound = graph.Max(*map(self._magnitude, choices))
            if graph.holds(bound <= INT32_MAX):
                return self._widened(self.where(condition, *self._narrowed(choices)), bound)
        return self.make("where", None, [condition, *choices], choices[0].dtype)

    def apply(self, op: str, *operands: Any) -> Value:
        """Returns the result of an elementwise op, under Inductor's name for it."""
        if op in ops.TO_INTEGER:
            return self.cast(self.apply(ops.TO_INTEGER[op], operands[0]), operands[1])
        if op in ops.LOGICAL:
            return self.apply(ops.LOGICAL[op], *(self.cast(v, torch.bool) for v in operands))
        if op not in ops.ARITHMETIC and op not in ops.PREDICATES:
            raise UnsupportedError(f"torch.compile on the npu has no kernel for `{op}`")
        args = self.promoted(operands)
        dtype = args[0].dtype
        if op == "relu" and not dtype.is_floating_point:  # Triton-Ascend's is only for floats.
            return self.apply("maximum", args[0], self.constant(0, dtype))
        if all(map(is_index, args)) and (folded := self._fold_indices(op, args)):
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
        """Reduces `value` along all reduced axes. The result may have a wider dtype."""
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
            bound = count * self._magnitude(value)
            if graph.holds(bound <= INT32_MAX):
                return self._widened(self.reduce(kind, *self._narrowed([value])), bound)
        return self.make("reduce", kind, [value], value.dtype)

    # Arithmetic on indices stays symbolic, so that `x[arange(n) * 2]` is a strided access.

    def _fold_indices(self, op: str, args: Sequence[Value]) -> Value | None:
        """Returns the op as an index expression, if that provably gives PyTorch's result."""
        ranges, dtype = self.nest.ranges, args[0].dtype
        operands = [sympy.sympify(arg.attr) for arg in args]
        if op in ops.COMPARISONS:
            difference = sympy.expand(operands[0] - operands[1])
            if not graph.may_hold(ranges.magnitude(difference) < INT64_MAX):
                return None
            return self._compare_indices(ops.COMPARISONS[op], difference)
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
        fits = all(graph.holds(ranges.magnitude(term) <= bound) for term, bound in limits.items())
        return self.index(result, dtype) if result.is_number or fits else None

    def _compare_indices(self, operator: str, difference: Expr) -> Value:
        """Returns `difference <operator> 0`, if possible as one axis compared with a bound.

        A mask of that form only shortens a DMA, and costs no Vector work.
        """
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
                limit = self.nest.ranges.simplify(graph.FloorDiv(bound + step - 1, step))
                test = Test(axis.symbol, operator, limit)
        return self.make_indexed("test", test, (), torch.bool, difference.free_symbols)

    # PyTorch counts and indexes in int64, which the chip computes one element at a time. The
    # methods below narrow such arithmetic to int32 where that is provably safe.

    def _magnitude(self, value: Value) -> Expr:
        """Returns an upper bound on the absolute value of an integer."""
        if value in self._magnitudes:
            return self._magnitudes[value]
        if value.op == "constant":
            return sympy.Integer(abs(int(value.attr)))
        if value.op == "cast" and is_lossless_cast(value.dtype, value.args[0].dtype):
            return self._magnitude(value.args[0])
        if is_index(value):
            return self.nest.ranges.magnitude(value.attr)
        if value.dtype == torch.bool:
            return sympy.Integer(1)
        bits = 8 * value.dtype.itemsize
        return sympy.Integer(2 ** (bits - 1 if value.dtype.is_signed else bits))

    def _narrowed(self, values: Iterable[Value]) -> list[Value]:
        return [self.cast(value, torch.int32) for value in values]

    def _widened(self, value: Value, magnitude: Expr) -> Value:
        self._magnitudes[value] = magnitude
        return self.cast(value, torch.int64)

    def _in_int32(self, op: str, args: Sequence[Value]) -> Value | None:
        """Computes an int64 op in int32, or returns None if its values may not fit."""
        sizes = list(map(self._magnitude, args))
        if op in _MAGNITUDES:
            bound = _MAGNITUDES[op](*sizes)
            limit = _MAX_EXACT_DIVIDEND if op in ops.DIVISIONS else INT32_MAX
            if not all(graph.holds(size <= limit) for size in (*sizes, bound)):
                return None
            return self._widened(self.apply(op, *self._narrowed(args)), bound)
        if op not in ops.COMPARISONS:
            return None
        is_small = [graph.holds(size < INT32_MAX) for size in sizes]
        if not any(is_small):
            return None
        # One operand may not fit in int32, such as a loaded label that is compared with every class
        # index. Clamping it to int32 does not change the comparison, since the other operand fits.
        # That pays off only if the other operand has an axis that this one lacks.
        at = 1 if is_small[0] else 0
        if not graph.holds(sizes[at] <= INT32_MAX):
            if args[1 - at].axes <= args[at].axes:
                return None
            clamped = self.apply("maximum", self.apply("minimum", args[at], INT32_MAX), -INT32_MAX)
            args = [clamped if i == at else arg for i, arg in enumerate(args)]
        return self.apply(op, *self._narrowed(args))


def is_index(value: Value) -> bool:
    """Whether `value` is an integer that equals the SymPy expression in its `attr`."""
    is_integer = value.op == "constant" or (value.op == "index" and value.attr.is_integer)
    return bool(is_integer) and value.dtype in INDEX_TYPES


def _has_exact_reciprocal(value: Value) -> bool:
    """Whether `value` is a constant power of two. Any other's reciprocal would round twice."""
    if value.op != "constant":
        return False
    mantissa, exponent = math.frexp(value.attr)
    return abs(mantissa) == 0.5 and abs(exponent) < 126
