"""Generates a pointwise, reduction or scan kernel for the Vector cores.

One program runs on each core, with a grid-stride loop over tiles, since only loops are
double-buffered. A reduction has two forms, of which the launch picks one. With ONE_PASS, whole rows
are in UB. Without it, each reduction that needs another's result is one more pass over the row.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import sympy
import torch
from sympy import Expr

from piton.compat.inductor import graph
from piton.compat.inductor.graph import NAME, Kernel
from piton.frontends.inductor import ops
from piton.frontends.inductor.axes import Axis, index_symbol
from piton.frontends.inductor.loop_nest import Access, LoopNest, Value, needed_for
from piton.frontends.inductor.ranges import Ranges
from piton.frontends.inductor.source import Function, as_tuple, literal, type_name
from piton.frontends.inductor.tiling import Dimension, KernelCost, TileCost
from piton.frontends.inductor.values import ValueWriter

_SCANS = {"add": "tl.cumsum", "mul": "tl.cumprod"}
_TEMPORARY_BYTES = 4  # per element, for a reduction's temporaries


def write(nest: LoopNest) -> Kernel:
    axes = _in_memory_order(nest) or [Axis(index_symbol("x0"), sympy.Integer(1), False)]
    writer = _Writer(nest, axes)
    writer.write_kernel()
    function = writer.function
    constants = list(writer.blocks.values())
    if writer.reduced:
        constants.append("ONE_PASS")
    text = function.kernel(constants, nest)
    extents = as_tuple(graph.on_host(axis.extent) for axis in axes)
    used = {value.op for value in nest.values}
    return Kernel(
        "scan" if "scan" in used else "reduction" if writer.reduced else "pointwise",
        "".join(writer.combiners.values()) + text,
        f"launch.Vector({NAME}, {estimate_cost(nest, axes)!r})",
        [extents, *function.args],
    )


def _stride(access: Value, axis: Axis) -> Expr:
    return access.attr.index.coeff(axis.symbol)


def _in_memory_order(nest: LoopNest) -> list[Axis]:
    """Orders the axes by their strides in the widest access, so that it needs no transpose."""
    axes = list(nest.axes)
    if not nest.accesses:
        return axes
    widest = max(nest.accesses, key=lambda access: (len(access.axes), access.op != "load"))

    def distance(axis: Axis) -> float:
        stride = _stride(widest, axis)
        is_plain = stride != 0 and not nest.ranges.varies(stride)
        if axis.symbol in nest.scalar_axes:
            return math.inf
        return abs(graph.hint(stride)) if is_plain else math.inf

    return sorted(axes, key=distance, reverse=True)


def _runs_on_scalar(value: Value, axes: Sequence[Axis]) -> bool:
    if value.op == "scan":
        return axes[-1].is_reduced
    is_arithmetic = value.op in ops.ARITHMETIC or value.op in ops.PREDICATES or value.op == "reduce"
    return value.op.startswith("rand") or (is_arithmetic and value.args[0].dtype == torch.int64)


def estimate_cost(nest: LoopNest, axes: Sequence[Axis]) -> KernelCost:
    """Estimates a kernel's cost per tile. If the UB estimate is too low, the launcher retries."""
    values = [value for value in nest.values if value.op not in ("constant", "assert")]
    last_use = {arg: user.number for user in values for arg in user.args}
    costs: dict[tuple[int, ...], Counter[str]] = defaultdict(Counter)
    live: dict[Value, tuple[int, ...]] = {}
    reduced = {axis.symbol for axis in axes if axis.is_reduced}
    for value in values:
        # A reduction's operand is broadcast along the reduced axes, even if it does not vary there.
        spanned = value.axes | reduced if value.op == "reduce" else value.axes
        shape = tuple(i for i, axis in enumerate(axes) if axis.symbol in spanned)
        cost = costs[shape]
        if isinstance(value.attr, Access) or value.op == "given":
            cost["moved_bytes"] += value.dtype.itemsize
            continue
        cost["vector_ops"] += ops.WEIGHTS.get(value.op, 1)
        if _runs_on_scalar(value, axes):
            cost["scalar_ops"] += 1
        if value in nest.indirect.values():
            cost["scalar_ops"] += 1
        live = {each: at for each, at in live.items() if last_use.get(each, 0) > value.number}
        if value.op != "reduce" and value.dtype != torch.bool:
            live[value] = shape
        held = sum(each.dtype.itemsize for each, at in live.items() if at == shape)
        if value.op == "reduce":
            held += _TEMPORARY_BYTES
        cost["live_bytes"] = max(cost["live_bytes"], held)

    widest = max((len(access.axes) for access in nest.accesses), default=0)
    large = [access for access in nest.accesses if len(access.axes) == widest]
    dimensions = tuple(
        Dimension(
            is_reduced=axis.is_reduced,
            is_dense=any(_stride(access, axis) == 1 for access in large),
            is_static=bool(axis.extent.is_number),
            is_scalar=axis.symbol in nest.scalar_axes,
        )
        for axis in axes
    )
    tiles = tuple(TileCost(shape, **costs[shape]) for shape in sorted(costs) if shape)
    return KernelCost(dimensions, tiles)


def _identity(value: Value) -> str:
    if value.attr in ("max", "min"):
        if value.dtype.is_floating_point:
            return literal(math.inf if value.attr == "min" else -math.inf)
        limits = torch.iinfo(value.dtype)
        return literal(limits.max if value.attr == "min" else limits.min)
    return "1" if value.attr == "prod" else "0"


class _Writer(ValueWriter):
    """Writes the whole kernel: its loops over tiles, and its reductions and scans."""

    def __init__(self, nest: LoopNest, axes: Sequence[Axis]) -> None:
        blocks = {axis.symbol: f"{axis.symbol}_BLOCK".upper() for axis in axes}
        extents = {axis.symbol: axis.extent for axis in axes} | nest.ranges.extents
        # A comparison uses a scalar for an axis whose block is 1, so that the mask is a box.
        self._as_scalars = {axis: index_symbol(f"{axis}_scalar") for axis in nest.scalar_axes}
        extents |= {scalar: extents[axis] for axis, scalar in self._as_scalars.items()}
        super().__init__(nest, Function(Ranges(extents)), blocks)
        self.axes = axes
        self.reduced = [axis for axis in axes if axis.is_reduced]
        self.combiners: dict[str, str] = {}
        self._in_pass = False

    def write_kernel(self) -> None:
        kept = [axis for axis in self.axes if not axis.is_reduced]
        tiles = f"range(tl.program_id(0), {self._count(kept)}, tl.num_programs(0))"
        with self.function.block(f"for tile in {tiles}"):
            self._define_axes(kept, "tile")
            if not self.reduced:
                self.write(self.nest.effects)
                return
            with self.function.block("if ONE_PASS"), self.scope():
                self._define_axes(self.reduced, None)
                self.write(self.nest.effects)
            with self.function.block("else"):
                self._write_passes()

    def _tiles_along(self, axis: Axis) -> str:
        extent, block = self.function.index(axis.extent), self.blocks[axis.symbol]
        return f"(({extent} - 1) // {block} + 1)"

    def _count(self, axes: Sequence[Axis]) -> str:
        first, *rest = map(self._tiles_along, axes) if axes else ["1"]
        elements = sympy.prod(axis.extent for axis in axes)
        return " * ".join([self.function.widened_for(elements, first), *rest])

    def _define_axes(self, axes: Sequence[Axis], counter: str | None) -> None:
        """Writes the axes' indices and masks for tile number `counter`, or for the only tile."""
        for at, axis in enumerate(axes):
            block = self.blocks[axis.symbol]
            dimensions = ", ".join(":" if each == axis else "None" for each in self.axes)
            lanes = f"tl.arange(0, {block})"
            if len(self.axes) > 1:
                lanes += f"[{dimensions}]"
            position = counter or "0"
            if counter:
                position += "".join(f" // {self._tiles_along(inner)}" for inner in axes[at + 1 :])
                position += f" % {self._tiles_along(axis)}" if at > 0 else ""
                lanes = f"{position} * {block} + {lanes}"
            self.function.line(f"{axis.symbol} = {lanes}")
            if scalar := self._as_scalars.get(axis.symbol):
                self.function.line(f"{scalar} = {position}")
            is_inside = self.function.comparison(axis.symbol, "<", axis.extent)
            self.function.line(f"{axis.symbol}_mask = {is_inside}")

    def _is_per_row(self, value: Value) -> bool:
        return not any(axis.symbol in value.axes for axis in self.reduced)

    def _write_passes(self) -> None:
        """Writes a reduction as several passes over the row.

        Each pass reloads its inputs, so a buffer that has other accesses is stored in the last
        pass.
        """
        values = self.nest.values
        uses = Counter(access.attr.buffer for access in self.nest.accesses)
        last = max(value.depth for value in values)

        def pass_of(value: Value) -> int:
            if value.op == "reduce":
                return value.depth - 1
            return last if value.op != "assert" and uses[value.attr.buffer] > 1 else value.depth

        roots = [value for value in values if value.op == "reduce"]
        roots += [effect for effect in self.nest.effects if not self._is_per_row(effect)]
        for number in sorted(set(map(pass_of, roots))):
            self._write_pass([root for root in roots if pass_of(root) == number])
        self.write(filter(self._is_per_row, self.nest.effects))

    def _write_pass(self, roots: Sequence[Value]) -> None:
        needed = needed_for(roots, self.written.__contains__)
        self.write(value for value in needed if self._is_per_row(value) and value not in roots)
        for value in needed:
            if value.op == "reduce" and value in roots:
                start = f"{self.shape(value.axes)}, {_identity(value)}, {type_name(value.dtype)}"
                self.function.line(f"{self.name(value)} = tl.full({start})")
            if value.op == "scan":
                shape = self.shape(value.axes - {self.reduced[0].symbol})
                for i, arg in enumerate(value.args):
                    zeros = f"tl.zeros({shape}, {type_name(arg.dtype)})"
                    self.function.line(f"{self.name(value)}_carry{i} = {zeros}")
        self._in_pass = True
        with self.function.block(f"for step in range({self._count(self.reduced)})"), self.scope():
            self._define_axes(self.reduced, "step")
            self.write(roots)
        self._in_pass = False
        self.written.update(roots)

    def write_one(self, value: Value) -> None:
        if value.op == "reduce":
            self._write_reduction(value)
        elif value.op == "scan":
            self._write_scan(value)
        elif value.op == "part":
            self.function.line(f"{self.name(value)} = {self.name(value.args[0])}_{value.attr}")
        elif value.op == "test" and not value.axes.isdisjoint(self._as_scalars):
            self._write_scalar_test(value)
        else:
            super().write_one(value)

    def _write_scalar_test(self, value: Value) -> None:
        left, operator, right = value.attr
        left, right = (side.xreplace(self._as_scalars) for side in (left, right))
        text = self.function.comparison(left, operator, right)
        if value.axes <= self._as_scalars.keys():
            text = self.broadcast(text, ())
        self.function.line(f"{self.name(value)} = {text}")

    def _write_reduction(self, value: Value) -> None:
        line, name = self.function.line, self.name(value)
        (source,), (along, join) = value.args, ops.REDUCTIONS[value.attr]
        text, lanes = self.name(source), f"{name}_lanes"
        whole = value.axes | {axis.symbol for axis in self.reduced}
        line(f"{lanes} = {text if source.axes == whole else self.broadcast(text, whole)}")
        for axis in self.reduced:
            fill = f"{lanes} = tl.where({axis.symbol}_mask, {lanes}, {_identity(value)})"
            if axis.extent.is_number:
                with self.function.block(f"if {axis.extent} % {self.blocks[axis.symbol]} != 0"):
                    line(fill)
            else:
                line(fill)
        for axis in self.reduced:
            lanes = along.format(lanes, self.axes.index(axis))
        line(f"{name} = {ops.FORMATS[join].format(name, lanes) if self._in_pass else lanes}")

    def _write_scan(self, value: Value) -> None:
        line, name, (axis,) = self.function.line, self.name(value), self.reduced
        dimension, count = self.axes.index(axis), len(value.args)
        inputs = [self.broadcast(self.name(arg), value.axes) for arg in value.args]
        parts = [f"{name}_{i}" for i in range(count)]
        results, combine = ", ".join(parts), self._define_combiner(value)
        output = value.attr.outputs[0]
        if count == 1 and output.op in _SCANS and set(output.args) == set(value.attr.inputs):
            # Triton widens the sums of narrow integers, but they must wrap.
            scan = f"{_SCANS[output.op]}({inputs[0]}, {dimension})"
            line(f"{results} = {scan}.to({type_name(value.dtype)})")
        else:
            tiles = inputs[0] if count == 1 else as_tuple(inputs)
            line(f"{results} = tl.associative_scan({tiles}, {dimension}, {combine})")
        if not self._in_pass:
            return
        carries = [f"{name}_carry{i}" for i in range(count)]
        with self.function.block("if step > 0"):
            earlier = ", ".join(self.broadcast(carry, value.axes) for carry in carries)
            line(f"{results} = {combine}({earlier}, {results})")
        last = f"{self.blocks[axis.symbol]} - 1"
        start = as_tuple(last if each == axis else "0" for each in self.axes)
        shape, steps = self.shape(value.axes - {axis.symbol}), as_tuple("1" for _ in self.axes)
        for carry, part in zip(carries, parts, strict=True):
            line(f"{carry} = extension.extract_slice({part}, {start}, {shape}, {steps})")

    def _define_combiner(self, scan: Value) -> str:
        name = f"{NAME}_combine{scan.number}"
        writer = ValueWriter(self.nest, Function(self.nest.ranges), {})
        writer.write(scan.attr.outputs)
        writer.function.line(f"return {', '.join(map(writer.name, scan.attr.outputs))}")
        self.combiners[name] = writer.function.text(name, [v.attr for v in scan.attr.inputs])
        return name
