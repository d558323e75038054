"""Writing a nest's values as lines of Triton."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection, Iterable, Iterator, Sequence

import sympy
import torch
from sympy import Expr, Symbol
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.str import StrPrinter

from piton.errors import UnsupportedError
from piton.inductor import ops
from piton.inductor.axes import Ranges
from piton.inductor.nest import Nest, Value, needed_for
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

    def address(self, buffer: str, index: Expr) -> str:
        offset = "" if index == 0 else f" + {self.parenthesize(index, PRECEDENCE['Add'])}"
        return self.pointer(buffer) + offset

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


class ValueWriter:
    """Writes values as tiles with one dimension for each key of `blocks`.

    The caller defines each of those axes as a tile of indices, and `{axis}_mask` beside it.
    """

    def __init__(self, nest: Nest, function: Function, blocks: dict[Symbol, str]) -> None:
        self.nest, self.function, self.blocks = nest, function, blocks
        self.written: set[Value] = set()

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        before = set(self.written)
        yield
        self.written = before

    def write(self, roots: Iterable[Value]) -> None:
        for value in needed_for(roots, self.written.__contains__):
            self.written.add(value)
            self.write_one(value)

    def write_one(self, value: Value) -> None:
        if value.op in ("store", "atomic_add"):
            self.function.line(self._store(value))
        elif value.op == "assert":
            claim, *guards = value.args
            where = self._mask(value.axes, guards)
            excuse = f" | ~({where})" if where else ""
            self.function.line(f"tl.device_assert({self.name(claim)}{excuse}, {value.attr!r})")
        elif value.op not in ("constant", "given"):
            self.function.line(f"{self.name(value)} = {self._expression(value)}")

    def name(self, value: Value) -> str:
        if value.op == "constant":
            return f"tl.full((), {literal(value.attr)}, {type_name(value.dtype)})"
        return str(value.attr) if value.op == "given" else f"v{value.number}"

    def shape(self, axes: Collection[Symbol]) -> str:
        return as_tuple(block if axis in axes else "1" for axis, block in self.blocks.items())

    def spread(self, text: str, axes: Collection[Symbol]) -> str:
        return f"tl.broadcast_to({text}, {self.shape(axes)})"

    def _expression(self, value: Value) -> str:
        index, dtype = self.function.index, type_name(value.dtype)
        match value.op:
            case "host":
                return f"tl.cast({self.function.scalar(value.attr.name + '.item()')}, {dtype})"
            case "index":
                return f"tl.cast({index(value.attr)}, {dtype})"
            case "test":
                return f"{index(value.attr.left)} {value.attr.operator} {index(value.attr.right)}"
            case "load":
                return self._load(value)
            case "cast":
                return f"{self.name(value.args[0])}.to({dtype})"
            case "bitcast":
                return f"{self.name(value.args[0])}.to({dtype}, bitcast=True)"
        names = [self.name(arg) for arg in value.args]
        # Beside an fp32 tile, a bare number is fp32 too.
        has_tile = any(arg.op != "constant" and arg.dtype == torch.float32 for arg in value.args)
        if has_tile and value.op in ops.TAKE_NUMBERS:
            names = [
                literal(arg.attr) if arg.op == "constant" and _is_normal(arg.attr) else name
                for arg, name in zip(value.args, names, strict=True)
            ]
        return ops.FORMATS[value.op].format(*names)

    def _mask(self, axes: Collection[Symbol], guards: Iterable[Value]) -> str:
        tails = [f"{axis}_mask" for axis in self.blocks if axis in axes]
        return " & ".join([*tails, *map(self.name, guards)])

    def _pointer(self, value: Value, *, as_tile: bool) -> str:
        address = self.function.address(value.attr.buffer.name, value.attr.index)
        symbols = value.attr.index.free_symbols
        named = (each.axes for symbol, each in self.nest.indirect.items() if symbol in symbols)
        axes = symbols.union(*named) & self.blocks.keys()
        is_whole = axes == value.axes & self.blocks.keys() and (axes or not as_tile)
        return address if is_whole else self.spread(address, value.axes)

    def _load(self, value: Value) -> str:
        args = [self._pointer(value, as_tile=value.depth > 0)]
        if mask := self._mask(value.axes, value.attr.guards):
            args.append(mask)
            if value.attr.other is not None:
                kind = float if value.dtype.is_floating_point else int
                args.append(literal(kind(value.attr.other)))
        return f"tl.load({', '.join(args)})"

    def _store(self, value: Value) -> str:
        args = [self._pointer(value, as_tile=True), self.name(value.args[0])]
        if mask := self._mask(value.axes, value.attr.guards):
            args.append(mask)
        # A sum of bools is their maximum.
        op = (
            "atomic_max"
            if value.op != "store" and value.attr.buffer.dtype == torch.bool
            else value.op
        )
        return f"tl.{op}({', '.join(args)})"


def _is_normal(number: float) -> bool:
    return isinstance(number, float) and (number == 0 or not abs(number) < 2**-126)
