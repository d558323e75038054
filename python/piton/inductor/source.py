"""A Triton function's text: its lines, its parameters, its literals and its index arithmetic."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence

import sympy
import torch
from sympy import Expr
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.str import StrPrinter

from piton.errors import UnsupportedError
from piton.inductor.axes import Ranges
from piton.inductor.nest import Nest
from piton.inductor.private import graph

_INT32_END = 2**31 - 2**20  # lanes past the end of an axis must not wrap either


def type_name(dtype: torch.dtype) -> str:
    return "tl.int1" if dtype == torch.bool else str(dtype).replace("torch", "tl")


def literal(number: float) -> str:
    if isinstance(number, float):
        single = float(torch.finfo(torch.float32).max)
        if math.isnan(number) or abs(number) > single * (1 + 2**-25):
            return f'float("{number * math.inf}")'
        number = math.copysign(min(abs(number), single), number)
    return repr(number)


def as_tuple(items: Iterable[str]) -> str:
    listed = list(items)
    return f"({', '.join(listed)}{',' * (len(listed) == 1)})"


def needs_int64(ranges: Ranges, indices: Iterable[Expr]) -> bool:
    bounds = [ranges.bounds(index) for index in indices if ranges.varies(index)]
    return not all(
        each is not None
        and graph.holds(each[0] > -_INT32_END)
        and graph.holds(each[1] < _INT32_END)
        for each in bounds
    )


class Function(StrPrinter):
    """A Triton function in the making. The buffers and sizes that it names are its parameters."""

    printmethod = "_no_object_prints_itself"

    def __init__(self, ranges: Ranges) -> None:
        super().__init__()
        self.ranges = ranges
        self._lines: list[str] = []
        self._depth = 1
        self._pointers: dict[str, str] = {}  # by the Python that gives the argument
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
        return str(self._print(sympy.sympify(index)))

    def address(self, buffer: str, index: Expr, read_as: torch.dtype | None = None) -> str:
        offset = "" if index == 0 else f" + {self.parenthesize(index, PRECEDENCE['Add'])}"
        cast = f".to(tl.pointer_type({type_name(read_as)}))" if read_as else ""
        return self.pointer(buffer) + cast + offset

    @property
    def args(self) -> list[str]:
        return [*self._pointers, *self._scalars]

    def kernel(self, constants: Sequence[str], nest: Nest) -> str:
        asserts = any(effect.op == "assert" for effect in nest.effects)
        return self.text(graph.NAME, [f"{name}: tl.constexpr" for name in constants], asserts)

    def text(self, name: str, params: Sequence[str], asserts: bool = False) -> str:
        scalars = list(self._scalars.values())
        options = [f"do_not_specialize={scalars}"] * bool(scalars) + ["debug=True"] * asserts
        decorator = f"@triton.jit({', '.join(options)})" if options else "@triton.jit"
        signature = ", ".join([*self._pointers.values(), *scalars, *params])
        return "\n".join([decorator, f"def {name}({signature}):", *self._lines, "\n"])

    def _print(self, index: Expr, **settings: object) -> str:
        if index.is_Integer or index in self.ranges.extents:
            return str(index)
        if not self.ranges.varies(index):
            return self.scalar(graph.on_host(index))
        kind = type(index).__name__
        if index.is_Add:
            constant, varying = index.as_independent(*self.ranges.extents, as_Add=True)
            terms = [*sympy.Add.make_args(varying), *[constant] * (constant != 0)]
            text = " + ".join(map(self._print, sorted(terms, key=self._place)))
            return text.replace("+ -", "- ")
        if index.is_Mul:
            constant, varying = index.as_independent(*self.ranges.extents, as_Add=False)
            factors = [*[constant] * (constant != 1), *sympy.Mul.make_args(varying)]
            return " * ".join(map(self._factor, factors))
        if index.is_Pow and index.exp.is_Integer and index.exp > 0:
            return " * ".join([self._factor(index.base)] * int(index.exp))
        if kind in ("FloorDiv", "CleanDiv"):
            return self._divided(*index.args)
        if kind == "ModularIndexing":
            base, divisor, modulus = index.args
            return self._remainder(graph.FloorDiv(base, divisor), modulus)
        if isinstance(index, graph.MODULOS):
            return self._remainder(*index.args)
        if kind in ("Min", "Max"):
            first, *rest = index.args
            return f"tl.{kind.lower()}imum({self._print(first)}, {self._print(index.func(*rest))})"
        if kind in ("Where", "Abs"):
            return f"tl.{kind.lower()}({', '.join(map(self._print, index.args))})"
        if index.is_Relational:
            return f"({self._print(index.lhs)} {index.rel_op} {self._print(index.rhs)})"
        raise UnsupportedError(f"torch.compile on the npu cannot index with {index}")

    def _place(self, term: Expr) -> tuple[bool, list[str], str]:
        variables = sorted(str(each) for each in term.free_symbols if each in self.ranges.extents)
        return not variables, variables, str(term)

    def _factor(self, index: Expr) -> str:
        text = self._print(index)
        return f"({text})" if index.is_Add and self.ranges.varies(index) else text

    def _divided(self, a: Expr, b: Expr) -> str:
        if self.ranges.is_nonnegative(a) and self.ranges.is_nonnegative(b):
            return f"({self._factor(a)} // ({self._print(b)}))"
        return f"helpers.floor_divide({self._print(a)}, {self._print(b)})"

    def _remainder(self, a: Expr, b: Expr) -> str:
        if self.ranges.is_nonnegative(a) and self.ranges.is_nonnegative(b):
            return f"({self._factor(a)} % ({self._print(b)}))"
        return f"helpers.remainder({self._print(a)}, {self._print(b)})"
