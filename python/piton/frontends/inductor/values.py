"""Writes the values of a loop nest as lines of Triton."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Iterator

import torch
from sympy import Symbol

from piton.frontends.inductor import ops
from piton.frontends.inductor.loop_nest import LoopNest, Value, needed_for
from piton.frontends.inductor.source import Function, as_tuple, literal, type_name


class ValueWriter:
    """Writes values as tiles with one dimension for each key of `blocks`.

    The caller defines each of those axes as a tile of indices, and `{axis}_mask` beside it.
    """

    def __init__(self, nest: LoopNest, function: Function, blocks: dict[Symbol, str]) -> None:
        self.nest, self.function, self.blocks = nest, function, blocks
        self.written: set[Value] = set()

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Forgets, on exit, the values that were written inside a branch or a loop."""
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
            condition, *guards = value.args
            where = self._mask(value.axes, guards)
            unless_masked = f" | ~({where})" if where else ""
            self.function.line(
                f"tl.device_assert({self.name(condition)}{unless_masked}, {value.attr!r})"
            )
        elif value.op not in ("constant", "given"):
            self.function.line(f"{self.name(value)} = {self._expression(value)}")

    def name(self, value: Value) -> str:
        if value.op == "constant":
            return f"tl.full((), {literal(value.attr)}, {type_name(value.dtype)})"
        return str(value.attr) if value.op == "given" else f"v{value.number}"

    def shape(self, axes: Collection[Symbol]) -> str:
        return as_tuple(block if axis in axes else "1" for axis, block in self.blocks.items())

    def broadcast(self, text: str, axes: Collection[Symbol]) -> str:
        return f"tl.broadcast_to({text}, {self.shape(axes)})"

    def _expression(self, value: Value) -> str:
        index, dtype = self.function.index, type_name(value.dtype)
        match value.op:
            case "host":
                return f"tl.cast({self.function.scalar(value.attr.name + '.item()')}, {dtype})"
            case "index":
                return f"tl.cast({index(value.attr)}, {dtype})"
            case "test":
                return self.function.comparison(*value.attr)
            case "load":
                return self._load(value)
            case "cast":
                return f"{self.name(value.args[0])}.to({dtype})"
            case "bitcast":
                return f"{self.name(value.args[0])}.to({dtype}, bitcast=True)"
        names = [self.name(arg) for arg in value.args]
        # Next to an fp32 tile, a bare literal is fp32 too.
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
        has_full_shape = axes == value.axes & self.blocks.keys() and (axes or not as_tile)
        return address if has_full_shape else self.broadcast(address, value.axes)

    def _load(self, value: Value) -> str:
        # The chip obeys the mask of a tile of one element, but not that of a scalar.
        args = [self._pointer(value, as_tile=value.depth > 0 or bool(value.attr.guards))]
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
