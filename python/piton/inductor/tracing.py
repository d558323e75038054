"""From Inductor's fused loops to one `Nest`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import sympy
import torch
from sympy import Expr, Symbol

from piton.errors import InternalError, UnsupportedError
from piton.inductor import ops
from piton.inductor.axes import (
    Axis,
    Ranges,
    Space,
    flat_index,
    index_symbol,
    indices_of,
    quotient,
    useful_splits,
)
from piton.inductor.nest import Access, Combiner, Nest, Test, Value
from piton.inductor.private import graph
from piton.inductor.private.graph import FloorDiv, Loop

_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}


def trace(loops: Sequence[Loop], unneeded: Collection[str]) -> Nest:
    """Splits axes until that removes no more divisions from the indices."""
    space = Space.of(loops)
    if space is None:
        raise InternalError("loops with no axes in common were fused")
    has_scan = any(loop.is_scan for loop in loops)
    while True:
        nest = Tracer(space.axes, unneeded).run(loops)
        free = [axis for axis in nest.axes if not (has_scan and axis.is_reduced)]
        split = next((each for index in nest.indices for each in useful_splits(index, free)), None)
        if split is None:
            return nest
        space = space.split(*split)


def _computed_as(dtype: torch.dtype) -> torch.dtype:
    """16-bit floats are only stored so. A float64 here is a Python number: tensors never are."""
    return torch.float32 if dtype.is_floating_point else dtype


class Tracer:
    """Inductor calls the public methods, one for each op of a loop's body."""

    def __init__(self, axes: Sequence[Axis], unneeded: Collection[str]) -> None:
        self._nest = Nest(axes, Ranges({axis.symbol: axis.extent for axis in axes}))
        self._unneeded = unneeded
        self._reduced = [axis for axis in axes if axis.is_reduced]
        self._covered: frozenset[Symbol] = frozenset()  # the axes of the loop being traced
        self._guards: tuple[Value, ...] = ()
        self._numbers = itertools.count()
        self._made: dict[Any, Value] = {}
        self._stored: dict[str, Value] = {}

    def run(self, loops: Iterable[Loop]) -> Nest:
        kept = [axis for axis in self._nest.axes if not axis.is_reduced]
        kept_size = sympy.prod(axis.extent for axis in kept)
        for loop in loops:
            outer = kept if quotient(sympy.prod(loop.sizes), kept_size) == 1 else self._nest.axes
            inner = self._reduced if loop.reduced else []
            self._covered = frozenset(axis.symbol for axis in (*outer, *inner))
            loop.replay(self, indices_of(loop.sizes, outer), indices_of(loop.reduced, inner))
        return self._nest

    def given(self, name: str, dtype: torch.dtype, axes: Iterable[Symbol] = ()) -> Value:
        return self._make("given", name, (), dtype, axes)

    # Making values.

    def _make(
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
            varying, depth = varying - {axis.symbol for axis in self._reduced}, depth + 1
        value = Value(next(self._numbers), op, attr, tuple(args), dtype, varying, depth)
        if op in ("store", "atomic_add", "assert"):
            self._nest.effects.append(value)
        else:
            self._made[key] = value
        return value

    def _with_indices(
        self, op: str, attr: Any, args: Sequence[Value], dtype: torch.dtype, *indices: Expr
    ) -> Value:
        symbols = set().union(*(index.free_symbols for index in indices))
        named = [value for symbol, value in self._nest.indirect.items() if symbol in symbols]
        axes = {axis.symbol for axis in self._nest.axes} & symbols
        # An atomic adds once for each point of its loop, whether or not anything varies there.
        axes |= self._covered if op == "atomic_add" else set()
        return self._make(op, attr, [*args, *named], dtype, axes)

    def _cast(self, value: Value, dtype: torch.dtype) -> Value:
        if value.dtype == dtype:
            return value
        if value.op == "cast" and value.args[0].dtype == dtype and _holds_all(value.dtype, dtype):
            return value.args[0]
        is_index = value.op == "index" and value.dtype in _INDEX_TYPES and value.attr.is_integer
        if is_index and dtype in (*_INDEX_TYPES, torch.float32):
            return self.index_expr(value.attr, dtype)
        if dtype == torch.bool:
            return self._apply("ne", value, self.constant(0, value.dtype))
        if dtype == torch.uint8 and value.dtype.is_floating_point:
            value = self._cast(value, torch.int32)  # PyTorch wraps negative values
        return self._make("cast", None, [value], dtype)

    def _promoted(self, values: Sequence[Value]) -> list[Value]:
        dtype = functools.reduce(torch.promote_types, (value.dtype for value in values))
        return [
            self.constant(value.attr, dtype) if value.op == "constant" else self._cast(value, dtype)
            for value in values
        ]

    def _apply(self, op: str, *operands: Any) -> Value:
        if op in ops.TO_INTEGER:
            return self._cast(self._apply(ops.TO_INTEGER[op], operands[0]), operands[1])
        if op in ops.LOGICAL:
            return self._apply(ops.LOGICAL[op], *(self._cast(v, torch.bool) for v in operands))
        if op not in ops.ARITHMETIC and op not in ops.PREDICATES:
            raise UnsupportedError(f"torch.compile on the npu has no kernel for `{op}`")
        typed = next((each.dtype for each in operands if isinstance(each, Value)), torch.int64)
        operands = tuple(
            each if isinstance(each, Value) else self._number(each, typed) for each in operands
        )
        if op in ops.COMPARISONS and (test := self._test(op, *operands)):
            return test
        args = self._promoted(operands)
        dtype = args[0].dtype
        if dtype == torch.bool and op in ops.COMPARISONS:
            args = [self._cast(arg, torch.int8) for arg in args]
        elif dtype == torch.bool:
            op = ops.ON_BOOLS.get(op, op)
        elif op == "neg" and not dtype.is_signed:
            return self._apply("sub", self.constant(0, dtype), args[0])
        return self._make(op, None, args, torch.bool if op in ops.PREDICATES else dtype)

    def _number(self, number: Any, beside: torch.dtype) -> Value:
        """A few lowerings pass a bare number or size."""
        is_whole = sympy.sympify(number).is_integer
        return self.index_expr(sympy.sympify(number), beside if is_whole else torch.float32)

    def __getattr__(self, op: str) -> Callable[..., Value]:
        return functools.partial(self._apply, op)

    def constant(self, number: float, dtype: torch.dtype) -> Value:
        dtype = _computed_as(dtype)
        kind = bool if dtype == torch.bool else float if dtype.is_floating_point else int
        return self._make("constant", kind(number), (), dtype)

    def identity(self, value: Value) -> Value:
        return value

    def to_dtype(
        self,
        value: Value,
        dtype: torch.dtype,
        src_dtype: torch.dtype | None = None,
        use_compute_types: bool = True,
    ) -> Value:
        if not use_compute_types and dtype in (torch.float16, torch.bfloat16):
            value = self._cast(value, dtype)
        return self._cast(value, _computed_as(dtype))

    def to_dtype_bitcast(self, value: Value, dtype: torch.dtype, src_dtype: torch.dtype) -> Value:
        bits = self._make("bitcast", None, [self._cast(value, src_dtype)], dtype)
        return self._cast(bits, _computed_as(dtype))

    def int_truediv(self, a: Value, b: Value) -> Value:
        return self._apply("truediv", self._cast(a, torch.float32), b)

    def where(self, condition: Value, taken: Value, other: Value) -> Value:
        choices = self._promoted([taken, other])
        condition = self._cast(condition, torch.bool)
        return self._make("where", None, [condition, *choices], choices[0].dtype)

    # Indices.

    def index_expr(self, index: Expr, dtype: torch.dtype) -> Value:
        index = self._nest.ranges.simplify(index)
        if index.is_number:
            return self.constant(index, dtype)
        return self._with_indices("index", index, (), _computed_as(dtype), index)

    def _test(self, op: str, a: Value, b: Value) -> Value | None:
        """An axis against a bound costs a DMA nothing, where two int64 tiles cost a Scalar loop."""
        if not all(v.op in ("index", "constant") and v.dtype in _INDEX_TYPES for v in (a, b)):
            return None
        difference, operator = sympy.expand(a.attr - b.attr), ops.COMPARISONS[op]
        if difference.is_number:
            return self.constant(bool(sympy.Rel(difference, 0, operator)), torch.bool)
        test = Test(difference, operator, sympy.Integer(0))
        linear = [axis for axis in self._nest.axes if difference.coeff(axis.symbol).is_Integer]
        linear = [axis for axis in linear if difference.coeff(axis.symbol) != 0]
        if linear:
            symbol = max(linear[::-1], key=lambda axis: graph.hint(axis.extent)).symbol
            step = difference.coeff(symbol)
            bound = step * symbol - difference
            if step < 0:
                step, bound, operator = -step, -bound, _MIRRORED[operator]
            if operator in ("<=", ">"):
                bound, operator = bound + 1, {"<=": "<", ">": ">="}[operator]
            if step == 1:
                test = Test(symbol, operator, bound)
            elif operator in ("<", ">="):
                least = self._nest.ranges.simplify(FloorDiv(bound + step - 1, step))
                test = Test(symbol, operator, least)
        return self._with_indices("test", test, (), torch.bool, test.left, test.right)

    def indirect_indexing(
        self, value: Value, size: Expr, check: bool = True, wrap_neg: bool = True
    ) -> Symbol:
        size = graph.canonical(size)
        if value.dtype not in _INDEX_TYPES:
            value = self._cast(value, torch.int32)
        if check:
            self._require_within(value, -size if wrap_neg else sympy.Integer(0), size)
        if graph.holds(size < 2**31):
            value = self._make("cast", None, [value], torch.int32)
        if wrap_neg:
            wrapped = self._apply("add", value, self.index_expr(size, value.dtype))
            is_negative = self._apply("lt", value, self.constant(0, value.dtype))
            value = self.where(is_negative, wrapped, value)
        symbol = index_symbol(f"v{value.number}")
        self._nest.indirect[symbol] = value
        # One value may index tensors of several sizes, and must then be within all of them.
        self._nest.ranges.extents.setdefault(symbol, size)
        return symbol

    def check_bounds(self, index: Expr, size: Expr, lower: bool, upper: bool) -> None:
        self._require_within(self.index_expr(index, torch.int64), sympy.Integer(0), size)

    def _require_within(self, value: Value, begin: Expr, end: Expr) -> None:
        claim = self._apply(
            "and_",
            self._apply("ge", value, self.index_expr(begin, value.dtype)),
            self._apply("lt", value, self.index_expr(end, value.dtype)),
        )
        size = f" for a dimension of size {end}" if end.is_number else ""
        self.device_assert_async(claim, f"index out of bounds{size}")

    def device_assert_async(self, claim: Value, message: str) -> None:
        args = (self._cast(claim, torch.bool), *self._guards)
        if not any(effect.op == "assert" and effect.args == args for effect in self._nest.effects):
            self._make("assert", message, args, torch.bool)

    # Memory.

    def masked(self, mask: Value, body: Callable[[], Value], other: float) -> Value:
        outer, terms = self._guards, tuple(_conjuncts(self._cast(mask, torch.bool)))
        self._guards += terms
        try:
            result = body()
        finally:
            self._guards = outer
        # A load can give `other` itself.
        loaded = result.args[0] if result.op == "cast" else result
        if loaded.op == "load" and _holds_all(result.dtype, loaded.dtype):
            access = loaded.attr
            if set(terms) <= set(access.guards) and access.other in (None, other):
                return self._cast(self._load(access._replace(other=other)), result.dtype)
        return self.where(mask, result, self.constant(other, result.dtype))

    def _load(self, access: Access) -> Value:
        dtype = torch.int8 if access.buffer.dtype == torch.bool else access.buffer.dtype
        return self._with_indices("load", access, access.guards, dtype, access.index)

    def _guards_of(self, index: Expr) -> tuple[Value, ...]:
        """Tests of other axes cannot be what keeps an index in bounds, and would widen its tile."""
        axes = self._with_indices("index", index, (), torch.int64, index).axes
        for guard in self._guards * len(self._guards):
            if guard.op != "test" or guard.axes & axes:
                axes |= guard.axes
        return tuple(dict.fromkeys(guard for guard in self._guards if guard.axes <= axes))

    def load(self, name: str, index: Expr) -> Value:
        buffer = graph.buffer(name)
        if buffer.name in self._stored:  # Inductor fuses a reader only if it has the same index
            return self._stored[buffer.name]
        if buffer.is_host_scalar:
            return self._make("host", buffer, (), _computed_as(buffer.dtype))
        index = self._nest.ranges.simplify(index)
        loaded = self._load(Access(buffer, index, self._guards_of(index)))
        return self._cast(loaded, _computed_as(buffer.dtype))

    def store(self, name: str, index: Expr, value: Value, mode: str | None = None) -> None:
        if mode not in (None, "atomic_add"):
            raise UnsupportedError(f"torch.compile on the npu has no `{mode}` store")
        buffer = graph.buffer(name)
        if mode is None:
            self._stored[buffer.name] = self._cast(value, _computed_as(buffer.dtype))
        if name in self._unneeded:
            return
        value = self._cast(value, buffer.dtype)
        if buffer.dtype == torch.bool:
            value = self._cast(value, torch.int8)
        access = Access(buffer, self._nest.ranges.simplify(index), self._guards)
        op = mode or "store"
        self._with_indices(op, access, [value, *self._guards], value.dtype, access.index)

    store_reduction = store

    # Random numbers.

    def load_seed(self, name: str, position: int) -> Value:
        return self._load(Access(graph.buffer(name), sympy.Integer(position)))

    def rand(self, seed: Value, offset: Value) -> Value:
        return self._make("rand", None, [seed, self._cast(offset, torch.int32)], torch.float32)

    def randn(self, seed: Value, offset: Value) -> Value:
        return self._make("randn", None, [seed, self._cast(offset, torch.int32)], torch.float32)

    def randint64(self, seed: Value, offset: Value, low: Value, high: Value) -> Value:
        args = [seed, self._cast(offset, torch.int32), low, high]
        return self._make("randint64", None, args, torch.int64)

    # Reductions and scans.

    def reduction(
        self, dtype: torch.dtype, src_dtype: torch.dtype, kind: str, value: Any
    ) -> Value | tuple[Value, ...]:
        if kind == "welford_reduce":
            count = sympy.prod(axis.extent for axis in self._reduced)
            return self._moments(value, self.index_expr(count, torch.float32))
        if kind == "welford_combine":
            return self._joined_moments(*value)
        if kind in ("argmax", "argmin"):
            return self._cast(self._position_of(kind.removeprefix("arg"), value), dtype)
        if kind == "any":
            kind, value = "max", self._cast(value, torch.bool)
        return self._cast(self._reduce(kind, value), _computed_as(dtype))

    def _reduce(self, kind: str, value: Value) -> Value:
        if kind not in ops.REDUCTIONS:
            raise UnsupportedError(f"torch.compile on the npu has no `{kind}` reduction")
        if value.dtype == torch.bool:
            value = self._cast(value, torch.int32 if kind == "xor_sum" else torch.float32)
        elif value.dtype.itemsize < 4:
            value = self._cast(value, torch.int32)
        return self._make("reduce", kind, [value], value.dtype) if self._reduced else value

    def _moments(self, value: Value, count: Value) -> tuple[Value, ...]:
        """Two passes over a tile in UB cost less than Welford's division for each element."""
        mean = self._apply("truediv", self._reduce("sum", value), count)
        squares = self._apply("square", self._apply("sub", value, mean))
        return mean, self._reduce("sum", squares), count

    def _joined_moments(self, means: Value, squares: Value, counts: Value) -> tuple[Value, ...]:
        count = self._reduce("sum", counts)
        total = self._reduce("sum", self._apply("mul", means, counts))
        divisor = self._apply("maximum", count, self.constant(1, count.dtype))
        mean = self._apply("truediv", total, divisor)
        shifts = self._apply("mul", self._apply("square", self._apply("sub", means, mean)), counts)
        return mean, self._reduce("sum", self._apply("add", squares, shifts)), count

    def _position_of(self, kind: str, value: Value) -> Value:
        """The first position that holds the extreme, or NaN."""
        found = self._apply("eq", value, self._reduce(kind, value))
        if value.dtype.is_floating_point:
            found = self._apply("or_", found, self._apply("isnan", value))
        count = sympy.prod(axis.extent for axis in self._reduced)
        dtype = torch.int32 if graph.holds(count < 2**31) else torch.int64
        position = self.index_expr(flat_index(self._reduced), dtype)
        return self._reduce("min", self.where(found, position, self.index_expr(count, dtype)))

    def scan(
        self, dtypes: Sequence[torch.dtype], combine: Callable[..., Any], values: Sequence[Value]
    ) -> tuple[Value, ...]:
        values = [self._cast(v, _computed_as(t)) for v, t in zip(values, dtypes, strict=True)]
        earlier, later = (
            tuple(self.given(f"{side}{i}", value.dtype) for i, value in enumerate(values))
            for side in "ab"
        )
        outputs = map(graph.traced_value, combine(earlier, later))
        combiner = Combiner(
            earlier + later,
            tuple(self._cast(out, value.dtype) for out, value in zip(outputs, values, strict=True)),
        )
        along = [axis.symbol for axis in self._reduced]
        scan = self._make("scan", combiner, values, values[0].dtype, along)
        return tuple(self._make("part", i, [scan], value.dtype) for i, value in enumerate(values))


_INDEX_TYPES = (torch.int32, torch.int64)


def _holds_all(wide: torch.dtype, narrow: torch.dtype) -> bool:
    """Whether a cast from `narrow` to `wide` loses nothing."""
    is_same_kind = wide.is_floating_point == narrow.is_floating_point or narrow == torch.bool
    return is_same_kind and torch.promote_types(wide, narrow) == wide


def _conjuncts(mask: Value) -> Iterator[Value]:
    if mask.op == "and_":
        for arg in mask.args:
            yield from _conjuncts(arg)
    else:
        yield mask
