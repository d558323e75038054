"""Chooses the axes of a kernel's iteration space, and builds index expressions over them.

Ascend moves a tile with one DMA only if its address is a sum of strides times axes. A flat index
taken apart with `//` and `%`, as on a GPU, would move it an element at a time. So a kernel keeps an
axis for each factor of its extents that any of its accesses distinguishes.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import sympy
from sympy import Expr, Symbol

from piton.compat.inductor.graph import FloorDiv, Loop, ModularIndexing


class Axis(NamedTuple):
    symbol: Symbol
    extent: Expr
    is_reduced: bool


def index_symbol(name: str) -> Symbol:
    return Symbol(name, integer=True, nonnegative=True)


def quotient(a: Expr, b: Expr) -> Expr | None:
    """Returns `a / b` if that is an integer for all sizes, and otherwise None."""
    ratio = sympy.sympify(a) / b
    if not (ratio.is_number or ratio.is_integer):
        ratio = sympy.cancel(ratio)
    return ratio if ratio.is_integer else None


def _common_factors(first: Sequence[Expr], second: Sequence[Expr]) -> list[Expr] | None:
    """Returns the coarsest shape that refines both: (6, 4) and (2, 12) give (2, 3, 4)."""
    left, right = ([size for size in sizes if size != 1] for sizes in (first, second))
    factors: list[Expr] = []
    while left and right:
        if quotient(left[-1], right[-1]) is None:
            left, right = right, left
        rest = quotient(left.pop(), right[-1])
        if rest is None:
            return None
        factors.insert(0, right.pop())
        if rest != 1:
            left.append(rest)
    return None if left or right else factors


@dataclasses.dataclass(frozen=True)
class Space:
    """A kernel's iteration space: the extents that it keeps and reduces, outermost first."""

    kept: tuple[Expr, ...]
    reduced: tuple[Expr, ...] = ()

    @classmethod
    def of(cls, loops: Sequence[Loop]) -> Space | None:
        """Returns a space that covers all the loops, or None if they cannot share one."""
        widest = next((loop for loop in loops if loop.reduced), loops[0])
        space: Space | None = cls(widest.sizes, widest.reduced)
        for loop in loops:
            space = space and space.refined(loop)
        if space and len(space.reduced) > 1 and any(loop.is_scan for loop in loops):
            return None
        return space

    def refined(self, loop: Loop) -> Space | None:
        """Returns this space with its axes split so that it also covers `loop`, or None."""
        kept = _common_factors(self.kept, loop.sizes)
        if kept is not None:
            reduced = _common_factors(self.reduced, loop.reduced or self.reduced)
            return None if reduced is None else Space(tuple(kept), tuple(reduced))
        both = _common_factors(self.kept + self.reduced, loop.sizes)
        if both is None or loop.reduced:
            return None
        count = _count_within(both, sympy.prod(self.reduced))
        return Space(tuple(both[:-count]), tuple(both[-count:]))

    @property
    def axes(self) -> list[Axis]:
        kept = [Axis(index_symbol(f"x{i}"), size, False) for i, size in enumerate(self.kept)]
        reduced = [Axis(index_symbol(f"r{i}"), size, True) for i, size in enumerate(self.reduced)]
        return kept + reduced

    def split(self, axis: Axis, inner: Expr) -> Space:
        """Returns this space with `axis` split in two, of which the inner has extent `inner`."""
        extents = list(self.reduced if axis.is_reduced else self.kept)
        at = [each for each in self.axes if each.is_reduced == axis.is_reduced].index(axis)
        extents[at : at + 1] = [quotient(axis.extent, inner), inner]
        if axis.is_reduced:
            return Space(self.kept, tuple(extents))
        return Space(tuple(extents), self.reduced)


def _count_within(extents: Sequence[Expr], size: Expr) -> int:
    """Returns how many of the last extents multiply to `size`."""
    counts = range(len(extents) + 1)
    return next(n for n in counts if quotient(size, sympy.prod(extents[len(extents) - n :])) == 1)


def flat_index(axes: Iterable[Axis]) -> Expr:
    index = sympy.Integer(0)
    for axis in axes:
        index = index * axis.extent + axis.symbol
    return sympy.expand(index)


def indices_of(sizes: Sequence[Expr], axes: Sequence[Axis]) -> list[Expr]:
    """Returns the index along each of `sizes`, where each size is a run of adjacent axes."""
    left, indices = list(axes), []
    for size in reversed(sizes):
        start = len(left) - _count_within([axis.extent for axis in left], size)
        indices.append(flat_index(left[start:]))
        del left[start:]
    return indices[::-1]


def useful_splits(index: Expr, axes: Sequence[Axis]) -> Iterator[tuple[Axis, Expr]]:
    """Yields each axis and inner extent at which a split would remove a division from `index`."""
    symbols = [axis.symbol for axis in axes]
    for division in sorted(index.atoms(FloorDiv, ModularIndexing), key=str):
        base, divisor, *modulus = division.args
        for period in (divisor, *(divisor * each for each in modulus)):
            for axis in axes:
                step = base.coeff(axis.symbol)
                inner = quotient(period, step) if step != 0 else None
                if inner is None or inner == 1 or inner.is_negative or inner.has(*symbols):
                    continue
                if quotient(axis.extent, inner) not in (None, 1):
                    yield axis, inner
