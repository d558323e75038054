"""Analyses the value ranges of index expressions, and simplifies the expressions with them.

An index expression is a SymPy expression over unbounded integers, in which division rounds down, as
in Python. Its variables are a kernel's axes and the indices that the kernel loads. Any other symbol
is a dynamic size.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import NamedTuple

import sympy
from sympy import Expr, Symbol

from piton.compat.inductor import graph
from piton.compat.inductor.graph import FloorDiv, Identity, Max, Min, ModularIndexing
from piton.errors import UnsupportedError
from piton.frontends.inductor.axes import quotient

INT32_MAX = 2**31 - 1
INT64_MAX = 2**63 - 1
_ZERO = sympy.Integer(0)


class _Interval(NamedTuple):
    """An interval that contains zero, from `-below` to `above`.

    Neither end is negative, so intervals multiply with no knowledge of dynamic sizes' values. And
    the interval of a sum contains every partial sum, whatever the order of the terms.
    """

    below: Expr
    above: Expr

    def times(self, other: _Interval) -> _Interval:
        return _Interval(
            self.below * other.above + self.above * other.below,
            self.above * other.above + self.below * other.below,
        )


class Ranges:
    """Proves facts about index expressions, given that each variable lies in `range(extent)`."""

    def __init__(self, extents: Mapping[Symbol, Expr]) -> None:
        self.extents = dict(extents)

    def varies(self, index: Expr) -> bool:
        """Whether `index` depends on any variable, and not only on sizes."""
        return not index.free_symbols.isdisjoint(self.extents)

    def fits_int32(self, index: Expr) -> bool:
        """Whether the value, and each partial sum of it, is provably an int32.

        With dynamic sizes, this adds a guard: sizes for which the answer differs compile again.
        """
        return graph.holds(self.magnitude(index) <= INT32_MAX)

    def magnitude(self, index: Expr) -> Expr:
        """Returns an upper bound on the absolute value of `index` and of its partial sums."""
        return _larger(*self._interval(index))

    def _interval(self, index: Expr) -> _Interval:
        if not self.varies(index):
            if graph.is_known(index >= 0):
                return _Interval(_ZERO, index)
            return _Interval(abs(index), _ZERO if graph.is_known(index <= 0) else abs(index))
        if index in self.extents:
            return _Interval(_ZERO, self.extents[index] - 1)
        parts = [self._interval(arg) for arg in index.args]
        belows, aboves = zip(*parts, strict=True)
        if index.is_Add:
            return _Interval(sum(belows), sum(aboves))
        if index.is_Mul:
            return functools.reduce(_Interval.times, parts)
        if index.is_Pow and index.exp.is_Integer and index.exp > 0:
            return functools.reduce(_Interval.times, [parts[0]] * int(index.exp))
        if isinstance(index, FloorDiv):
            divisor = index.args[1]
            if self.varies(divisor) or not graph.is_known(divisor > 0):
                return _Interval(_larger(*parts[0]), _larger(*parts[0]))
            return _Interval(
                FloorDiv(belows[0] + divisor - 1, divisor), FloorDiv(aboves[0], divisor)
            )
        if isinstance(index, (ModularIndexing, *graph.MODULOS)):
            return parts[-1]
        match type(index).__name__:
            case "Abs":
                return _Interval(_ZERO, _larger(*parts[0]))
            case "Max":
                return _Interval(Min(*belows), Max(*aboves))
            case "Min":
                return _Interval(Max(*belows), Min(*aboves))
        raise UnsupportedError(f"torch.compile on the npu cannot index with {index}")

    def bounds(self, index: Expr) -> tuple[Expr, Expr] | None:
        """Returns a lower and an upper bound, which need not enclose zero, or None."""
        if not self.varies(index):
            return index, index
        if index in self.extents:
            return _ZERO, self.extents[index] - 1
        if isinstance(index, ModularIndexing):
            return None if self.varies(index.args[2]) else (_ZERO, index.args[2] - 1)
        parts = [self.bounds(arg) for arg in index.args if isinstance(arg, Expr)]
        known = [part for part in parts if part is not None]
        if len(known) != len(index.args):
            return None
        lows, highs = zip(*known, strict=True)
        if type(index).__name__ in ("Add", "Min", "Max"):
            return index.func(*lows), index.func(*highs)
        if isinstance(index, sympy.Abs):
            return _ZERO, Max(-lows[0], highs[0])
        if isinstance(index, FloorDiv) and not self.varies(index.args[1]):
            is_increasing = graph.is_known(index.args[1] > 0)
            return (FloorDiv(*lows), FloorDiv(*highs)) if is_increasing else None
        if index.is_Mul:
            sign = -1 if index.args[0].is_negative else 1
            factor_lows = lows[1:] if sign < 0 else lows
            if all(graph.is_known(low >= 0) for low in factor_lows):
                ends = sympy.prod(lows), sympy.prod(highs)
                return ends if sign > 0 else (ends[1], ends[0])
        return None

    def is_within(self, index: Expr, end: Expr) -> bool:
        """Whether `0 <= index < end` provably holds."""
        bounds = self.bounds(index)
        if bounds is None:
            return False
        return graph.is_known(bounds[0] >= 0) and graph.is_known(sympy.expand(bounds[1]) < end)

    def is_negative(self, index: Expr) -> bool:
        return self.is_nonnegative(sympy.expand(-index - 1))

    def is_nonnegative(self, index: Expr) -> bool:
        bounds = self.bounds(index)
        return bounds is not None and graph.is_known(bounds[0] >= 0)

    def simplify(self, index: Expr | int) -> Expr:
        """Removes the divisions and remainders that the ranges make unnecessary."""
        return sympy.expand(self._simplified(graph.canonical(index)))

    def _simplified(self, index: Expr) -> Expr:
        if isinstance(index, Identity):
            return self._simplified(index.args[0])
        if not index.args:
            return index
        args = [self._simplified(arg) for arg in index.args]
        is_division = isinstance(index, (FloorDiv, ModularIndexing, *graph.MODULOS))
        if not (is_division and self.varies(args[0])) or any(map(self.varies, args[1:])):
            return index.func(*args)
        if not all(graph.is_known(arg > 0) for arg in args[1:]):
            return index.func(*args)
        if isinstance(index, FloorDiv):
            return self._divided(*args)
        base = self._divided(*args[:2]) if isinstance(index, ModularIndexing) else args[0]
        _, rest = _multiples_and_rest(base, args[-1])
        return rest if self.is_within(rest, args[-1]) else ModularIndexing(rest, 1, args[-1])

    def _divided(self, base: Expr, divisor: Expr) -> Expr:
        whole, rest = _multiples_and_rest(base, divisor)
        return whole if self.is_within(rest, divisor) else whole + FloorDiv(rest, divisor)


def _larger(a: Expr, b: Expr) -> Expr:
    """Returns the maximum of two sizes, quickly in the usual case where one of them is zero."""
    return a + b if 0 in (a, b) else Max(a, b)


def _multiples_and_rest(base: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """Returns `whole` and `rest` such that `base = whole * divisor + rest`."""
    whole = rest = _ZERO
    for term in sympy.Add.make_args(sympy.expand(base)):
        if term.is_Integer and divisor.is_Integer:
            whole, rest = whole + term // divisor, rest + term % divisor
        elif (part := quotient(term, divisor)) is not None:
            whole += part
        else:
            rest += term
    return whole, rest
