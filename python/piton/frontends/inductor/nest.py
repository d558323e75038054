"""What a kernel computes: a graph of values over its axes, before any tile size is chosen."""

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
    """
    | op                | attr                  | args                               |
    |-------------------|-----------------------|------------------------------------|
    | constant          | the number            |                                    |
    | given             | its name in the source|                                    |
    | host              | a 0-dim CPU Buffer    |                                    |
    | index             | an Expr               | the values that it names           |
    | test              | a Test                | the same                           |
    | load              | an Access             | its guards, then the same          |
    | store, atomic_add | an Access             | the value, its guards, the same    |
    | assert            | a message             | the claim, then its guards         |
    | cast, bitcast     |                       | the value                          |
    | reduce            | a key of REDUCTIONS   | the value                          |
    | scan              | a Combiner            | the values                         |
    | part              | a position            | a scan                             |
    | a key of FORMATS  |                       | the operands                       |
    """

    number: int  # its place in program order
    op: str
    attr: Any
    args: tuple[Value, ...]
    dtype: torch.dtype
    axes: frozenset[Symbol]  # those along which it may vary
    depth: int  # the longest chain of reductions that leads to it


class Access(NamedTuple):
    buffer: Buffer
    index: Expr
    guards: tuple[Value, ...] = ()  # it happens only where all of these hold
    other: float | None = None  # what a load gives elsewhere, if that matters


class Test(NamedTuple):
    """A comparison of indices, with one axis alone on the left where that is possible."""

    left: Expr
    operator: str
    right: Expr


class Combiner(NamedTuple):
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]


@dataclasses.dataclass
class Nest:
    axes: Sequence[Axis]
    ranges: Ranges
    effects: list[Value] = dataclasses.field(default_factory=list)  # stores and assertions
    indirect: dict[Symbol, Value] = dataclasses.field(default_factory=dict)  # indices from data
    scalar_axes: set[Symbol] = dataclasses.field(default_factory=set)  # their blocks must be 1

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
    """The roots and all that they are computed from, short of known values, in program order."""
    found: set[Value] = set()
    pending = list(roots)
    while pending:
        value = pending.pop()
        if value not in found and not is_known(value):
            found.add(value)
            pending += value.args
    return sorted(found, key=lambda value: value.number)
