"""Which of a load's guards keep the chip from touching the lanes that they mask off.

The real compiler shortens a transfer only for a box: an axis compared with a scalar. Under any
other mask it reads every lane and then selects, so every lane's address has to be valid.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

import sympy
from sympy import Expr, Symbol

from piton.compat.inductor import graph
from piton.frontends.inductor.nest import Nest, Value


def axes_in_bound(guard: Value) -> frozenset[Symbol] | None:
    """The axes that have to be scalars for the guard to be a box, or None if it cannot be one.

    `x >= 1 - tap` is a box for a tile that holds only one `tap`.
    """
    if not guard.axes:
        return frozenset()
    if guard.op != "test" or guard.args or guard.attr.operator == "!=":
        return None
    left, _, right = guard.attr
    return guard.axes - {left} if left in guard.axes and not right.has(left) else None


def strided_part(
    nest: Nest, index: Expr, guards: Sequence[Value], boxes: Collection[Value]
) -> Expr:
    """The terms of `index` for the axes that have no guards but boxes with fixed bounds.

    Each axis is counted from its first lane inside those boxes. So the sum starts at zero, and is
    itself a valid index there.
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
