"""Defines the IR of a fused kernel: a graph of values over its axes, with no tile sizes yet."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from sympy import Expr, Symbol

from piton.compat.inductor.graph import Buffer
from piton.frontends.inductor.axes import Axis
from piton.frontends.inductor.ranges import Ranges


@dataclasses.dataclass(frozen=True, eq=False)
class Value:
    """One SSA value, or one side effect. The meaning of `attr` and `args` depends on `op`:

    | op                | attr                   | args                                  |
    |-------------------|------------------------|---------------------------------------|
    | constant          | the number             |                                       |
    | given             | its name in the source |                                       |
    | host              | a 0-dim CPU Buffer     |                                       |
    | index             | an Expr                | the loaded indices that it uses       |
    | test              | a Test                 | the loaded indices that it uses       |
    | load              | an Access              | its guards, then loaded indices       |
    | store, atomic_add | an Access              | the value, its guards, loaded indices |
    | assert            | a message              | the condition, then its guards        |
    | cast, bitcast     |                        | the value                             |
    | reduce            | a key of REDUCTIONS    | the value                             |
    | scan              | a Combiner             | the values                            |
    | part              | a result's position    | a scan                                |
    | a key of FORMATS  |                        | the operands                          |
    """

    number: int  # its position in program order
    op: str
    attr: Any
    args: tuple[Value, ...]
    dtype: torch.dtype
    axes: frozenset[Symbol]  # the axes along which it may vary
    depth: int  # the longest chain of reductions that leads to it


class Access(NamedTuple):
    """The location of a load or store, and the conditions under which it happens."""

    buffer: Buffer
    index: Expr
    guards: tuple[Value, ...] = ()  # the access happens only where all of these hold
    other: float | None = None  # the value of a load's masked-off lanes, if it matters


class Test(NamedTuple):
    """A comparison of indices, with one axis alone on the left where that is possible."""

    left: Expr
    operator: str
    right: Expr


class Combiner(NamedTuple):
    """The parameters and results of a scan's combining function."""

    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]


@dataclasses.dataclass
class LoopNest:
    """All that one kernel computes: its axes, and the side effects that keep values alive."""

    axes: Sequence[Axis]
    ranges: Ranges
    effects: list[Value] = dataclasses.field(default_factory=list)  # stores and assertions
    # the symbols that stand for loaded indices
    indirect: dict[Symbol, Value] = dataclasses.field(default_factory=dict)
    # the axes whose block must be 1
    scalar_axes: set[Symbol] = dataclasses.field(default_factory=set)

    @property
    def values(self) -> list[Value]:
        return needed_for(self.effects)

    @property
    def accesses(self) -> list[Value]:
        return [value for value in self.values if isinstance(value.attr, Access)]

    @property
    def indices(self) -> list[Expr]:
        found = [value.attr.index for value in self.accesses]
        for value in self.values:
            if value.op == "index":
                found.append(value.attr)
            elif value.op == "test":
                found += [value.attr.left, value.attr.right]
        return found


def needed_for(
    roots: Iterable[Value], is_known: Callable[[Value], bool] = lambda value: False
) -> list[Value]:
    """Returns the roots and their transitive operands in program order, up to known values."""
    found: set[Value] = set()
    pending = list(roots)
    while pending:
        value = pending.pop()
        if value not in found and not is_known(value):
            found.add(value)
            pending += value.args
    return sorted(found, key=lambda value: value.number)
