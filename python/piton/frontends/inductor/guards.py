"""Finds the guards of a load that keep the chip from reading the lanes that they mask off.

The real compiler shortens a transfer only for a box mask, which compares an axis with a scalar.
Under any other mask it reads every lane and then selects, so every lane's address must be valid.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

import sympy
from sympy import Expr, Symbol

from piton.compat.inductor import graph
from piton.frontends.inductor.loop_nest import LoopNest, Value


def axes_in_bound(guard: Value) -> frozenset[Symbol] | None:
    """Returns the axes that must be scalars for the guard to be a box, or None if it never is.

    For example, `x >= 1 - tap` is a box for a tile that holds only one `tap`.
    """
    if not guard.axes:
        return frozenset()
    if guard.op != "test" or guard.args or guard.attr.operator == "!=":
        return None
    left, _, right = guard.attr
    return guard.axes - {left} if left in guard.axes and not right.has(left) else None


def strided_part(
    nest: LoopNest, index: Expr, guards: Sequence[Value], boxes: Collection[Value]
) -> Expr:
    """Returns the terms of `index` for the axes whose only guards are boxes with fixed bounds.

    Each axis is counted from its first lane inside those boxes. So the sum starts at zero, and is
    itself a valid index in those lanes.
    """
    part = sympy.Integer(0)
    for symbol in (axis.symbol for axis in nest.axes):
        stride = index.coeff(symbol)
        rest = sympy.expand(index - stride * symbol)
        own = [guard for guard in guards if symbol in guard.axes]
        if (
            not (rest.has(symbol) or nest.ranges.varies(stride))
            and not any(symbol in value.axes for v, value in nest.indirect.items() if rest.has(v))
            and graph.is_known(stride > 0)
            and all(guard in boxes and guard.axes == {symbol} for guard in own)
        ):
            starts = [guard.attr.right for guard in own if guard.attr.operator != "<"]
            part += stride * (symbol - graph.Max(0, *starts))
    return sympy.expand(part)
