"""Generates the kernels for matrix products on the Cube, with elementwise epilogues.

FixPipe adds a bias, casts and applies an fp16 ReLU at no cost. Any other epilogue runs on the
Vector cores, a strip of rows at a time, so that UB does not limit the Cube's tile.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import NamedTuple

import sympy
import torch
from sympy import Expr

from piton.compat.inductor import graph
from piton.compat.inductor.graph import NAME, Group, Kernel, Loop, Template
from piton.frontends.inductor import ops, vector
from piton.frontends.inductor.axes import Space, index_symbol
from piton.frontends.inductor.loop_nest import LoopNest, Value
from piton.frontends.inductor.products import CUBE_DTYPES, PRODUCT, SHIFTED_PRODUCT
from piton.frontends.inductor.ranges import Ranges
from piton.frontends.inductor.source import Function, as_tuple, type_name
from piton.frontends.inductor.tracing import Tracer
from piton.frontends.inductor.values import ValueWriter

_SHORT_K_BYTES = 512
_MANY_OUTPUTS = 2**21  # with this many, the cost of a second launch is negligible

# These are the epilogue's axes, then the rows of a whole tile and the axes of the sum.
_BATCH, _ROW, _COLUMN = map(index_symbol, ("x0", "x1", "x2"))
_M, _K, _TAP, _SHIFT = map(index_symbol, ("m", "k", "tap", "shift"))


class _Problem(NamedTuple):
    """A plain or shifted product in one form: its sizes, and the index into each operand."""

    sizes: tuple[Expr, Expr, Expr]
    k: Expr
    shifts: Sequence[Expr]
    left: Expr
    right: Expr
    bias: Expr | None
    out: Expr


def _index(view: graph.View, *indices: Expr) -> Expr:
    """Returns the offset of the element at `indices` in the view's buffer."""
    steps = list(zip(view.sizes, view.strides, indices, strict=True))
    index = view.offset + sum(stride * at for size, stride, at in steps if size != 1)
    # An axis of extent 1 may have any stride, and a DMA is faster if some tile axis has stride 1.
    in_tile = [step for step in steps if step[2].has(_ROW, _COLUMN, _M, _K)]
    if not any(size != 1 and stride == 1 for size, stride, _ in in_tile):
        index += next((at for size, _, at in reversed(in_tile) if size == 1), 0)
    return sympy.expand(index)


def _problem(template: Template) -> _Problem:
    a, b, bias, *window = template.args
    if template.op is PRODUCT:
        (batch, m, k), n = a.sizes, b.sizes[2]
        left, right = _index(a, _BATCH, _M, _K), _index(b, _BATCH, _K, _COLUMN)
        out = _index(template.out, _BATCH, _ROW, _COLUMN)
        return _Problem((batch, m, n), k, [0], left, right, bias and _index(bias, _COLUMN), out)
    (shifts, m), (k, _, groups, n) = window, b.sizes
    group = _BATCH if groups != 1 else 0
    column = group * n + _COLUMN
    return _Problem(
        (groups, graph.canonical(m), n),
        k,
        [graph.canonical(shift) for shift in shifts],
        a.offset + _M * a.sizes[2] + group * k + _K + _SHIFT,
        _index(b, _K, _TAP, _BATCH, _COLUMN),
        bias and _index(bias, column),
        _index(template.out, _ROW, column),
    )


def _accumulator(template: Template) -> torch.dtype:
    return torch.float32 if template.out.dtype.is_floating_point else torch.int32


def _epilogue(template: Template, loops: Sequence[Loop], unneeded: Collection[str]) -> LoopNest:
    """Traces the store of the product and the loops fused after it into one loop nest."""
    problem = _problem(template)

    def store_product(tracer: Tracer, *_: object) -> None:
        total = tracer.given("product", _accumulator(template), (_BATCH, _ROW, _COLUMN))
        tracer.store(template.out.name, problem.out, total)

    first = Loop(problem.sizes, (), False, store_product)
    return Tracer(Space(problem.sizes).axes, unneeded).run([first, *loops])


def _is_faster_unfused(template: Template, epilogue: LoopNest) -> bool:
    """Whether a heavy epilogue on a large, cheap product should be a kernel of its own.

    In a mixed kernel Vector overlaps its transfers less well, which shows when the Cube is quick.
    """
    left = template.args[0]
    return (
        graph.hint(left.sizes[2]) * left.dtype.itemsize <= _SHORT_K_BYTES
        and graph.hint(sympy.prod(template.out.sizes)) >= _MANY_OUTPUTS
        and sum(ops.WEIGHTS.get(value.op, 0) for value in epilogue.values) >= ops.WEIGHTS["erf"]
    )


def can_fuse(template: Template, loops: Sequence[Loop]) -> bool:
    """Whether fusing the loops is faster, and leaves each of their accesses one plain DMA."""
    if template.op is not PRODUCT or any(loop.reduced for loop in loops):
        return False
    space = Space(tuple(size for size in _problem(template).sizes if size != 1))
    for loop in loops:
        refined = space.refined(loop)
        if refined is None or len(refined.kept) > len(space.kept):
            return False
    nest = _epilogue(template, loops, ())
    if _is_faster_unfused(template, nest):
        return False
    indices = [access.attr.index for access in nest.accesses]
    return (
        not (nest.indirect or nest.scalar_axes)
        and not any(index.atoms(graph.FloorDiv, graph.ModularIndexing) for index in indices)
        and all(index.coeff(_COLUMN) in (0, 1) for index in indices)
    )


def _suits_fixpipe(nest: LoopNest) -> bool:
    """Whether FixPipe can apply an epilogue. In release 2.1 an fp32 ReLU is a Vector routine."""
    found = {value.op for value in nest.values}
    stores_half = all(effect.args[0].dtype == torch.float16 for effect in nest.effects)
    return found <= {"given", "cast", "store"} | ({"relu"} if stores_half else set())


class _FixPipeWriter(ValueWriter):
    """Rounds to fp16 before a ReLU, which gives the same values as rounding after it."""

    def write_one(self, value: Value) -> None:
        if value.op != "relu":
            super().write_one(value)
            return
        relu = ops.FORMATS["relu"].format(f"{self.name(value.args[0])}.to(tl.float16)")
        self.function.line(f"{self.name(value)} = {relu}")


def write(group: Group, unneeded: Collection[str]) -> Kernel:
    assert group.template is not None
    problem, operand = _problem(group.template), group.template.args[0].dtype
    nest = _epilogue(group.template, group.loops, unneeded)
    in_strips = not _suits_fixpipe(nest)
    extents = {
        _M: problem.sizes[1],
        _K: problem.k,
        _TAP: sympy.Integer(len(problem.shifts)),
        _SHIFT: sympy.prod(group.template.args[0].sizes),
    }
    function = Function(Ranges(nest.ranges.extents | extents))
    batch, m, n = map(function.index, problem.sizes)

    down, across = f"(({m} - 1) // BLOCK_M + 1)", f"(({n} - 1) // BLOCK_N + 1)"
    count = function.widened_for(sympy.prod(problem.sizes), batch) + f" * {down} * {across}"
    with function.block(f"for tile in range(tl.program_id(0), {count}, tl.num_programs(0))"):
        function.line(f"x0 = tile // {down} // {across}")
        function.line(f"top = tile % {down} * BLOCK_M")
        function.line("m = top + tl.arange(0, BLOCK_M)[:, None]")
        function.line(f"x2 = tile // {down} % {across} * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]")
        function.line(f"m_mask, x2_mask = m < {m}, x2 < {n}")
        _write_sum(function, group.template, problem)
        _write_epilogue(function, nest, m, in_strips)

    constants = ["BLOCK_M", "BLOCK_N", "BLOCK_K"]
    if in_strips:
        constants.append("STRIP")
    sizes = [*problem.sizes, problem.k, sympy.Integer(len(problem.shifts))]
    static = tuple(bool(size.is_number) for size in sizes)
    cost = vector.estimate_cost(nest, nest.axes) if in_strips else None
    return Kernel(
        "matmul" if group.template.op is PRODUCT else "convolution",
        function.kernel(constants, nest),
        f"launch.Product({NAME}, {static}, {CUBE_DTYPES[operand]!r}, {operand.itemsize}, {cost})",
        [as_tuple(map(graph.on_host, sizes)), *function.args],
    )


def _address(function: Function, view: graph.View, index: Expr) -> str:
    """Returns an operand's address, cast if `Tensor.view(dtype)` has changed its dtype."""
    buffer = graph.buffer(view.name)
    return function.address(buffer.name, index, None if view.dtype == buffer.dtype else view.dtype)


def _write_sum(function: Function, template: Template, problem: _Problem) -> None:
    """Writes the loop along K, which accumulates the product in `total`."""
    line, k = function.line, function.index(problem.k)
    a, b, bias = template.args[:3]
    if bias:
        line(f"bias = tl.load({_address(function, bias, problem.bias)}, x2_mask, 0)")
    line(f"total = tl.zeros((BLOCK_M, BLOCK_N), {type_name(_accumulator(template))})")
    steps, taps = f"(({k} - 1) // BLOCK_K + 1)", len(problem.shifts)
    count = function.widened_for(taps * problem.k, steps)
    count, within_tap = (f"{taps} * {count}", f"step % {steps}") if taps > 1 else (count, "step")
    with function.block(f"for step in range({count})"):
        line(f"depth = {within_tap} * BLOCK_K + tl.arange(0, BLOCK_K)")
        if template.op is SHIFTED_PRODUCT:
            line(f"tap = step // {steps}")
            _write_shift(function, problem.shifts)
        line("k = depth[None, :]")
        line(f"left = tl.load({_address(function, a, problem.left)}, m_mask & (k < {k}), 0)")
        line("k = depth[:, None]")
        line(f"right = tl.load({_address(function, b, problem.right)}, (k < {k}) & x2_mask, 0)")
        line(f"total = tl.dot(left, right, total, out_dtype={type_name(_accumulator(template))})")
    if bias:
        line("total += bias")


def _write_epilogue(function: Function, nest: LoopNest, rows: str, in_strips: bool) -> None:
    line = function.line
    if not in_strips:
        line("product, x1, x1_mask = total, m, m_mask")
        _FixPipeWriter(nest, function, {_ROW: "BLOCK_M", _COLUMN: "BLOCK_N"}).write(nest.effects)
        return
    with function.block("for strip in range(0, BLOCK_M, STRIP)"):
        line("x1 = top + strip + tl.arange(0, STRIP)[:, None]")
        line(f"x1_mask = x1 < {rows}")
        line("product = extension.extract_slice(total, (strip, 0), (STRIP, BLOCK_N), (1, 1))")
        ValueWriter(nest, function, {_ROW: "STRIP", _COLUMN: "BLOCK_N"}).write(nest.effects)


def _write_shift(function: Function, shifts: Sequence[Expr]) -> None:
    """Writes the current tap's shift: as a formula if the shifts are evenly spaced."""
    gaps = {sympy.expand(later - earlier) for earlier, later in itertools.pairwise(shifts)}
    if len(gaps) <= 1:
        function.line(f"shift = {function.index(shifts[0] + _TAP * sum(gaps))}")
        return
    extent = function.ranges.extents[_SHIFT]
    first, *rest = (function.widened_for(extent, function.index(shift)) for shift in shifts)
    function.line(f"shift = {first}")
    for tap, shift in enumerate(rest, 1):
        function.line(f"shift = tl.where(tap == {tap}, {shift}, shift)")
