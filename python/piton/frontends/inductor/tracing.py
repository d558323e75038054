"""Traces Inductor's fused loops into one `LoopNest`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import sympy
import torch
from sympy import Expr, Symbol

from piton.compat.inductor import graph
from piton.compat.inductor.graph import Buffer, Loop
from piton.errors import InternalError, UnsupportedError
from piton.frontends.inductor import ops
from piton.frontends.inductor.axes import (
    Axis,
    Space,
    flat_index,
    index_symbol,
    indices_of,
    quotient,
    useful_splits,
)
from piton.frontends.inductor.builder import Builder, computed_as, is_index, is_lossless_cast
from piton.frontends.inductor.guards import axes_in_bound, strided_part
from piton.frontends.inductor.loop_nest import Access, Combiner, LoopNest, Value
from piton.frontends.inductor.ranges import INT32_MAX


def trace(loops: Sequence[Loop], unneeded: Collection[str]) -> LoopNest:
    """Traces the loops, and splits axes until no split removes a division from an index."""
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


class Tracer(Builder):
    """Inductor's ops handler: Inductor calls the method named after each op of a loop's body."""

    def __init__(self, axes: Sequence[Axis], unneeded: Collection[str]) -> None:
        super().__init__(axes)
        self._unneeded = unneeded
        self._covered: frozenset[Symbol] = frozenset()  # the axes of the loop being traced
        self._guards: tuple[Value, ...] = ()
        self._stored: dict[str, Value] = {}

    def run(self, loops: Iterable[Loop]) -> LoopNest:
        kept = [axis for axis in self.nest.axes if not axis.is_reduced]
        kept_size = sympy.prod(axis.extent for axis in kept)
        for loop in loops:
            outer = kept if quotient(sympy.prod(loop.sizes), kept_size) == 1 else self.nest.axes
            inner = self.reduced if loop.reduced else []
            self._covered = frozenset(axis.symbol for axis in (*outer, *inner))
            loop.replay(self, indices_of(loop.sizes, outer), indices_of(loop.reduced, inner))
        return self.nest

    def given(self, name: str, dtype: torch.dtype, axes: Iterable[Symbol] = ()) -> Value:
        """Returns a value that the surrounding kernel defines as the variable `name`."""
        return self.make("given", name, (), dtype, axes)

    def __getattr__(self, op: str) -> Callable[..., Value]:
        return functools.partial(self._divide if op in ops.DIVISIONS else self.apply, op)

    def _divide(self, op: str, dividend: Any, divisor: Any) -> Value:
        """Divides, and asserts a nonzero integer divisor: PyTorch raises where the chip gives 0."""
        dividend, divisor = self.promoted([dividend, divisor])
        is_known = is_index(divisor) and self.nest.ranges.is_nonnegative(
            sympy.sympify(divisor.attr - 1)
        )
        is_known = is_known or (divisor.op == "constant" and divisor.attr != 0)
        if not (divisor.dtype.is_floating_point or is_known):
            self.device_assert_async(divisor, "integer division by zero")
        return self.apply(op, dividend, divisor)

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
            value = self.cast(value, dtype)
        return self.cast(value, computed_as(dtype))

    def to_dtype_bitcast(self, value: Value, dtype: torch.dtype, src_dtype: torch.dtype) -> Value:
        bits = self.make("bitcast", None, [self.cast(value, src_dtype)], dtype)
        return self.cast(bits, computed_as(dtype))

    def int_truediv(self, a: Value, b: Value) -> Value:
        return self.apply("truediv", self.cast(a, torch.float32), b)

    # Indices.

    def index_expr(self, index: Expr | int, dtype: torch.dtype) -> Value:
        """Returns an index as a value. It widens int32, which Inductor asks for at any size."""
        ranges = self.nest.ranges
        index = ranges.simplify(index)
        if dtype == torch.int32 and ranges.varies(index) and not ranges.fits_int32(index):
            dtype = torch.int64
        return self.index(index, dtype)

    def value_expr(self, index: Expr | int, dtype: torch.dtype) -> Value:
        """Returns an index as a value of exactly this dtype."""
        return self.index(index, dtype)

    def indirect_indexing(
        self, value: Value, size: Expr, check: bool = True, wrap_neg: bool = True
    ) -> Expr:
        """Turns a value into an index expression, with a bounds check and negatives wrapped."""
        size, ranges = graph.canonical(size), self.nest.ranges
        dtype = torch.int32 if graph.holds(size <= INT32_MAX) else torch.int64
        value = self.cast(value, torch.promote_types(value.dtype, dtype))
        if check:
            self._require_within(value, -size if wrap_neg else sympy.Integer(0), size)
        if is_index(value):
            index = sympy.sympify(value.attr)
            if not wrap_neg or ranges.is_nonnegative(index):
                return index
            if ranges.is_negative(index):
                return index + size
        value = self.cast(value, dtype)
        if wrap_neg:
            wrapped = self.apply("add", value, self.index(size, dtype))
            value = self.where(self.apply("lt", value, 0), wrapped, value)
        symbol = index_symbol(f"v{value.number}")
        self.nest.indirect[symbol] = value
        # One value may index tensors of several sizes.
        ranges.extents[symbol] = sympy.Max(ranges.extents.get(symbol, size), size)
        return symbol

    def _require_within(self, value: Value, begin: Expr, end: Expr) -> None:
        if is_index(value) and self.nest.ranges.is_within(value.attr - begin, end - begin):
            return
        condition = self.apply("and_", self.apply("ge", value, begin), self.apply("lt", value, end))
        size = f" for a dimension of size {end}" if end.is_number else ""
        self.device_assert_async(condition, f"index out of bounds{size}")

    def device_assert_async(self, condition: Value, message: str) -> Value:
        """Asserts the condition, and returns it, since Inductor stores a result for the op."""
        args = (self.cast(condition, torch.bool), *self._guards)
        if not any(effect.op == "assert" and effect.args == args for effect in self.nest.effects):
            self.make("assert", message, args, torch.bool)
        return condition

    # Memory.

    def masked(self, mask: Value, body: Callable[[], Value], other: float) -> Value:
        """Traces `body` under a mask, and returns its result there and `other` elsewhere."""
        outer, terms = self._guards, tuple(_conjuncts(self.cast(mask, torch.bool)))
        self._guards += terms
        try:
            result = body()
        finally:
            self._guards = outer
        # A masked load can return `other` directly, which saves a select.
        loaded = result.args[0] if result.op == "cast" else result
        survives_cast = other == 0 or (math.isinf(other) and loaded.dtype.is_floating_point)
        is_exact = loaded is result or (
            survives_cast and is_lossless_cast(result.dtype, loaded.dtype)
        )
        if loaded.op == "load" and is_exact:
            access = loaded.attr
            if set(terms) <= set(access.guards) and access.other in (None, other):
                return self.cast(self._load(access._replace(other=other)), result.dtype)
        return self.where(mask, result, self.constant(other, result.dtype))

    def _load(self, access: Access) -> Value:
        dtype = torch.int8 if access.buffer.dtype == torch.bool else access.buffer.dtype
        return self.make_indexed("load", access, access.guards, dtype, access.index.free_symbols)

    def _guards_of(self, index: Expr) -> tuple[Value, ...]:
        """Returns the active guards that are connected to the axes of `index`.

        A test of other axes cannot be what keeps the index in bounds, and would widen its tile.
        """
        axes = self.index(index, torch.int64).axes
        for _ in self._guards:  # Enough rounds to reach the transitive closure.
            for guard in self._guards:
                if guard.op != "test" or guard.axes & axes:
                    axes |= guard.axes
        return tuple(dict.fromkeys(guard for guard in self._guards if guard.axes <= axes))

    def _without_guarded_wraps(self, index: Expr) -> Expr:
        """Simplifies `i % n` to `i` under the guard `i < n`, as arises in a split reduction."""
        tests = [guard.attr for guard in self._guards if guard.op == "test"]
        excesses = {sympy.expand(test.left - test.right) for test in tests if test.operator == "<"}
        for wrap in index.atoms(graph.ModularIndexing):
            base, divisor, modulus = wrap.args
            is_guarded = divisor == 1 and sympy.expand(base - modulus) in excesses
            if is_guarded and self.nest.ranges.is_nonnegative(base):
                index = sympy.expand(index.xreplace({wrap: base}))
        return index

    def _valid_in_all_lanes(self, buffer: Buffer, index: Expr, guards: Sequence[Value]) -> Expr:
        """Returns an index that equals `index` under the guards, and is in bounds elsewhere.

        Guards become box masks where they can. Lanes that other guards mask off read the first row.
        """
        if not guards or self.nest.ranges.is_within(index, buffer.size):
            return index
        needs = {guard: axes_in_bound(guard) for guard in guards}
        boxes = {guard: axes for guard, axes in needs.items() if axes is not None}
        if len(boxes) == len(guards):
            self.nest.scalar_axes.update(*boxes.values())
            return index
        strided = strided_part(self.nest, index, guards, boxes)
        row = self.index(index - strided, torch.int64)
        for guard in guards:
            if guard.axes.isdisjoint(strided.free_symbols):
                row = self.where(guard, row, self.constant(0, torch.int64))
        return strided + self.indirect_indexing(row, buffer.size, check=False, wrap_neg=False)

    def load(self, name: str, index: Expr) -> Value:
        buffer = graph.buffer(name)
        if buffer.name in self._stored:  # Inductor fuses a reader only if it has the same index
            return self._stored[buffer.name]
        if buffer.is_host_scalar:
            return self.make("host", buffer, (), computed_as(buffer.dtype))
        index = self._without_guarded_wraps(self.nest.ranges.simplify(index))
        guards = self._guards_of(index)
        loaded = self._load(Access(buffer, self._valid_in_all_lanes(buffer, index, guards), guards))
        return self.cast(loaded, computed_as(buffer.dtype))

    def store(self, name: str, index: Expr, value: Value, mode: str | None = None) -> None:
        if mode not in (None, "atomic_add"):
            raise UnsupportedError(f"torch.compile on the npu has no `{mode}` store")
        buffer = graph.buffer(name)
        if mode is None:
            self._stored[buffer.name] = self.cast(value, computed_as(buffer.dtype))
        if name in self._unneeded:
            return
        value = self.cast(value, buffer.dtype)
        if buffer.dtype == torch.bool:
            value = self.cast(value, torch.int8)
        access = Access(buffer, self.nest.ranges.simplify(index), self._guards)
        # An atomic adds once for each point of its loop, whether or not anything varies there.
        symbols = access.index.free_symbols | (self._covered if mode else set())
        self.make_indexed(mode or "store", access, [value, *self._guards], value.dtype, symbols)

    store_reduction = store

    # Random numbers.

    def load_seed(self, name: str, position: int) -> Value:
        return self._load(Access(graph.buffer(name), sympy.Integer(position)))

    def rand(self, seed: Value, offset: Value) -> Value:
        return self.make("rand", None, [seed, offset], torch.float32)

    def randn(self, seed: Value, offset: Value) -> Value:
        return self.make("randn", None, [seed, offset], torch.float32)

    def randint64(self, seed: Value, offset: Value, low: Value, high: Value) -> Value:
        return self.make("randint64", None, [seed, offset, low, high], torch.int64)

    # Reductions and scans.

    def reduction(
        self, dtype: torch.dtype, src_dtype: torch.dtype, kind: str, value: Any
    ) -> Value | tuple[Value, ...]:
        if kind == "welford_reduce":
            count = sympy.prod(axis.extent for axis in self.reduced)
            return self._moments(value, self.index(count, torch.float32))
        if kind == "welford_combine":
            return self._joined_moments(*value)
        if kind in ("argmax", "argmin"):
            return self.cast(self._position_of(kind.removeprefix("arg"), value), dtype)
        if kind == "any":
            kind, value = "max", self.cast(value, torch.bool)
        return self.cast(self.reduce(kind, value), computed_as(dtype))

    def _moments(self, value: Value, count: Value) -> tuple[Value, ...]:
        """Computes the moments in two passes, which in UB is cheaper than Welford's divisions."""
        mean = self.apply("truediv", self.reduce("sum", value), count)
        squares = self.apply("square", self.apply("sub", value, mean))
        return mean, self.reduce("sum", squares), count

    def _joined_moments(self, means: Value, squares: Value, counts: Value) -> tuple[Value, ...]:
        count = self.reduce("sum", counts)
        total = self.reduce("sum", self.apply("mul", means, counts))
        divisor = self.apply("maximum", count, self.constant(1, count.dtype))
        mean = self.apply("truediv", total, divisor)
        shifts = self.apply("mul", self.apply("square", self.apply("sub", means, mean)), counts)
        return mean, self.reduce("sum", self.apply("add", squares, shifts)), count

    def _position_of(self, kind: str, value: Value) -> Value:
        """Returns the first position of the maximum or minimum, or of a NaN."""
        found = self.apply("eq", value, self.reduce(kind, value))
        if value.dtype.is_floating_point:
            found = self.apply("or_", found, self.apply("isnan", value))
        count = sympy.prod(axis.extent for axis in self.reduced)
        dtype = torch.int32 if graph.holds(count <= INT32_MAX) else torch.int64
        position = self.index(flat_index(self.reduced), dtype)
        return self.reduce("min", self.where(found, position, self.index(count, dtype)))

    def scan(
        self, dtypes: Sequence[torch.dtype], combine: Callable[..., Any], values: Sequence[Value]
    ) -> tuple[Value, ...]:
        values = [self.cast(v, computed_as(t)) for v, t in zip(values, dtypes, strict=True)]
        earlier, later = (
            tuple(self.given(f"{side}{i}", value.dtype) for i, value in enumerate(values))
            for side in "ab"
        )
        outputs = map(graph.traced_value, combine(earlier, later))
        combiner = Combiner(
            earlier + later,
            tuple(self.cast(out, value.dtype) for out, value in zip(outputs, values, strict=True)),
        )
        along = [axis.symbol for axis in self.reduced]
        scan = self.make("scan", combiner, values, values[0].dtype, along)
        return tuple(self.make("part", i, [scan], value.dtype) for i, value in enumerate(values))


def _conjuncts(mask: Value) -> Iterator[Value]:
    if mask.op == "and_":
        for arg in mask.args:
            yield from _conjuncts(arg)
    else:
        yield mask
