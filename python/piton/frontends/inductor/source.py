"""Builds the text of a Triton function: its lines, parameters, literals and index arithmetic."""

from __future__ import annotations

import ast
import contextlib
import functools
import math
from collections.abc import Iterable, Iterator, Sequence

import sympy
import torch
from sympy import Expr

from piton.compat.inductor import graph
from piton.errors import UnsupportedError
from piton.frontends.inductor.loop_nest import LoopNest
from piton.frontends.inductor.ranges import INT32_MAX, INT64_MAX, Ranges

_MAX_LANES = 2**20  # Triton's limit on the elements of a tile


def type_name(dtype: torch.dtype) -> str:
    return "tl.int1" if dtype == torch.bool else str(dtype).replace("torch", "tl")


def literal(number: float) -> str:
    """Returns the source for a number, with floats beyond fp32's range as infinities."""
    if isinstance(number, float):
        single = float(torch.finfo(torch.float32).max)
        if math.isnan(number) or abs(number) > single * (1 + 2**-25):
            return f'float("{number * math.inf}")'
        number = math.copysign(min(abs(number), single), number)
    return repr(number)


def as_tuple(items: Iterable[str]) -> str:
    listed = list(items)
    return f"({listed[0]},)" if len(listed) == 1 else f"({', '.join(listed)})"


class Function:
    """A Triton function being written. Each buffer and size that it uses becomes a parameter."""

    def __init__(self, ranges: Ranges) -> None:
        self.ranges = ranges
        self._lines: list[str] = []
        self._depth = 1
        self._pointers: dict[str, str] = {}  # maps an argument's source to its parameter's name
        self._scalars: dict[str, str] = {}

    def line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    @contextlib.contextmanager
    def block(self, opening: str) -> Iterator[None]:
        self.line(f"{opening}:")
        self._depth += 1
        yield
        self._depth -= 1

    def pointer(self, buffer: str) -> str:
        return self._pointers.setdefault(buffer, f"ptr{len(self._pointers)}")

    def scalar(self, python: str) -> str:
        return self._scalars.setdefault(python, f"size{len(self._scalars)}")

    def index(self, index: Expr | int) -> str:
        return self._print(sympy.sympify(index))

    def address(self, buffer: str, index: Expr, read_as: torch.dtype | None = None) -> str:
        offset = "" if index == 0 else f" + {_parenthesised(self.index(index))}"
        cast = f".to(tl.pointer_type({type_name(read_as)}))" if read_as else ""
        return self.pointer(buffer) + cast + offset

    @property
    def args(self) -> list[str]:
        return [*self._pointers, *self._scalars]

    def kernel(self, constants: Sequence[str], nest: LoopNest) -> str:
        asserts = any(effect.op == "assert" for effect in nest.effects)
        return self.text(graph.NAME, [f"{name}: tl.constexpr" for name in constants], asserts)

    def text(self, name: str, params: Sequence[str], asserts: bool = False) -> str:
        scalars = list(self._scalars.values())
        options = []
        if scalars:
            options.append(f"do_not_specialize={scalars}")
        if asserts:
            options.append("debug=True")
        decorator = f"@triton.jit({', '.join(options)})" if options else "@triton.jit"
        signature = ", ".join([*self._pointers.values(), *scalars, *params])
        return "\n".join([decorator, f"def {name}({signature}):", *self._lines, "\n"])

    def comparison(self, left: Expr, operator: str, right: Expr) -> str:
        return f" {operator} ".join(self._operands([left, right]))

    def widened_for(self, extent: Expr, scalar: str) -> str:
        """Casts a scalar to int64 if `extent`, plus a tile's lanes past it, may not fit int32.

        A loop's counter has the type of its bound, and so do the axes that are derived from it.
        """
        fits = graph.holds(extent + _MAX_LANES <= INT32_MAX)
        return scalar if fits else f"tl.cast({scalar}, tl.int64)"

    def _print(self, index: Expr) -> str:
        """Returns an index's source. Each operation uses int32 if it fits, and otherwise int64."""
        if index.is_Integer or index in self.ranges.extents:
            return str(index)
        if not self.ranges.varies(index):
            return self.scalar(graph.on_host(index))
        if index.is_Add:
            constant, varying = index.as_independent(*self.ranges.extents, as_Add=True)
            terms = list(sympy.Add.make_args(varying))
            if constant != 0:
                terms.append(constant)
            texts = self._operands(sorted(terms, key=self._term_order), index)
            return " + ".join(texts)
        if index.is_Mul or (index.is_Pow and index.exp.is_Integer and index.exp > 0):
            constant, varying = index.as_independent(*self.ranges.extents, as_Add=False)
            factors = [] if constant == 1 else [constant]
            for factor in sympy.Mul.make_args(varying):
                base, exponent = factor.as_base_exp()
                factors += [base] * int(exponent)
            return " * ".join(map(_parenthesised, self._operands(factors, index)))
        if isinstance(index, graph.FloorDiv):
            return self._division("//", "floor_divide", *index.args)
        if isinstance(index, graph.ModularIndexing):
            base, divisor, modulus = index.args
            return self._division("%", "remainder", graph.FloorDiv(base, divisor), modulus)
        if isinstance(index, graph.MODULOS):
            return self._division("%", "remainder", *index.args)
        kind = type(index).__name__
        if kind in ("Min", "Max"):
            join = f"tl.{kind.lower()}imum({{}}, {{}})".format
            return functools.reduce(join, self._operands(index.args))
        if kind == "Abs":
            return f"tl.abs({self._print(index.args[0])})"
        raise UnsupportedError(f"torch.compile on the npu cannot index with {index}")

    def _operands(self, operands: Sequence[Expr], result: Expr = sympy.S.Zero) -> list[str]:
        """Prints one operation's operands, widened to int64 if any of them or the
        result needs it.
        """
        texts = list(map(self._print, operands))
        if all(map(self.ranges.fits_int32, [result, *operands])):
            return texts
        largest = graph.Max(*map(self.ranges.magnitude, [result, *operands]))
        if not graph.may_hold(largest <= INT64_MAX):
            raise UnsupportedError(f"an index with the terms {operands} may overflow int64")
        return [
            text if self._needs_no_widening(operand) else f"tl.cast({text}, tl.int64)"
            for operand, text in zip(operands, texts, strict=True)
        ]

    def _needs_no_widening(self, operand: Expr) -> bool:
        """A literal takes the other operand's type. A large sum or product is int64 already."""
        if (operand.is_Add or operand.is_Mul) and self.ranges.varies(operand):
            return not self.ranges.fits_int32(operand)
        return bool(operand.is_Integer)

    def _term_order(self, term: Expr) -> tuple[bool, list[str], str]:
        variables = sorted(str(each) for each in term.free_symbols if each in self.ranges.extents)
        return not variables, variables, str(term)

    def _division(self, operator: str, helper: str, a: Expr, b: Expr) -> str:
        """Prints a floor division or remainder. Triton's operators serve only without negatives."""
        dividend, divisor = self._operands([a, b])
        if self.ranges.is_nonnegative(a) and self.ranges.is_nonnegative(b):
            return f"{_parenthesised(dividend)} {operator} {_parenthesised(divisor)}"
        return f"helpers.{helper}({dividend}, {divisor})"


def _parenthesised(text: str) -> str:
    """Puts parentheses around an expression whose outermost operation is a binary operator."""
    is_binary = isinstance(ast.parse(text, mode="eval").body, ast.BinOp)
    return f"({text})" if is_binary else text
