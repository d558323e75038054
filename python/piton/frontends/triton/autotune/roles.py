"""Reads from a kernel's source what each of its parameters does to the tiling.

    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)     BLOCK splits grid axis 0, is a tile
    mask = offsets < n                                           and is masked against n

The answers are only guesses at what is worth trying: a compile and a run judge each config.
"""

from __future__ import annotations

import ast
import dataclasses
import functools
import operator
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import triton

_MAX_CALL_DEPTH = 8
_BLOCK_MAKERS = {
    "make_block_ptr": ("base", "shape", "strides", "offsets", "block_shape"),
    "make_tensor_descriptor": ("base", "shape", "strides", "block_shape"),
}


@dataclasses.dataclass
class Role:
    is_tile: bool = False  # it sets the extent of a tile
    is_step: bool = False  # a loop advances by it
    is_masked: bool = False  # so it need not divide what it cuts up
    is_last_axis: bool = False  # of a tile
    is_operand: bool = False  # of some arithmetic, as any size is that a kernel advances by
    has_loaded_bound: bool = False  # its tile is masked against a value from memory
    has_loaded_end: bool = False  # its loop runs up to a value from memory
    splits: set[int] = dataclasses.field(default_factory=set)  # grid axes that advance by it
    extents: list[str] = dataclasses.field(default_factory=list)  # parameters that bound it

    @property
    def is_walked(self) -> bool:
        """Whether programs or a loop's trips advance by it. If not, one tile spans its axis."""
        return bool(self.splits) or self.is_step


@dataclasses.dataclass
class Roles:
    of: defaultdict[str, Role] = dataclasses.field(default_factory=lambda: defaultdict(Role))
    # Grid axes whose programs share out the work, however many there are. Each maps to the
    # parameters that may hold that number.
    strided_axes: dict[int, set[str]] = dataclasses.field(default_factory=dict)
    # Grid axes whose id is divided, so that one axis may count several things.
    folded_axes: set[int] = dataclasses.field(default_factory=set)
    grid_rank: int = 0  # how many axes of the grid it asks about
    has_dot: bool = False
    has_loop: bool = False

    def cut_short(self, before: Mapping[str, Any], after: Mapping[str, Any]) -> str | None:
        """A size that has shrunk, though its one tile must span a length that is in a tensor.

        No run can judge that, since the next launch may find longer lengths there.
        """
        for name, role in self.of.items():
            is_alone = role.is_tile and not role.is_walked and not role.is_operand
            old, new = before.get(name), after.get(name)
            if is_alone and role.has_loaded_bound and type(old) is type(new) is int and new < old:
                bounds = [after[each] for each in role.extents if type(after.get(each)) is int]
                if new < min(bounds, default=old):
                    return name
        return None

    def may_overrun(self, before: Mapping[str, Any], after: Mapping[str, Any]) -> str | None:
        """An unmasked step towards a length in a tensor, which does not divide the old step.

        Such lengths are known to be multiples of the old step, and of nothing larger.
        """
        for name, role in self.of.items():
            is_unmasked = role.is_tile and not (role.is_masked or role.has_loaded_bound)
            old, new = before.get(name), after.get(name)
            is_at_risk = is_unmasked and role.is_step and role.has_loaded_end
            if is_at_risk and type(old) is type(new) is int and new > 0 and old % new:
                return name
        return None


@dataclasses.dataclass(frozen=True)
class _Flow:
    """What an expression is made of."""

    params: frozenset[str] = frozenset()
    offsets: frozenset[str] = frozenset()  # the sizes in whose steps it counts
    ids: frozenset[int] = frozenset()  # grid axes, while it still counts programs
    places: frozenset[int] = frozenset()  # the same, also after scaling
    is_counter: bool = False  # it counts a loop's trips
    is_loaded: bool = False
    items: tuple[_Flow, ...] = ()  # of a tuple

    def __or__(self, other: _Flow) -> _Flow:
        return _Flow(
            self.params | other.params,
            self.offsets | other.offsets,
            self.ids | other.ids,
            self.places | other.places,
            self.is_counter or other.is_counter,
            self.is_loaded or other.is_loaded,
        )

    @property
    def is_size(self) -> bool:
        return bool(self.params) and not (self.offsets or self.places or self.is_counter)


def _joined(flows: Any) -> _Flow:
    return functools.reduce(operator.or_, flows, _Flow())


def _called_name(node: ast.AST) -> str:
    function = getattr(node, "func", None)
    return str(getattr(function, "attr", None) or getattr(function, "id", ""))


class _Reader:
    """Walks one function in order, and those that it calls."""

    def __init__(self, function: Any, scope: dict[str, _Flow], roles: Roles, depth: int) -> None:
        self._function, self._scope, self._roles, self._depth = function, scope, roles, depth
        self._returned = _Flow()

    def read(self) -> _Flow:
        for statement in self._function.parse().body[0].body:
            self._flow(statement)
        return self._returned

    def _flow(self, node: ast.AST | None) -> _Flow:
        match node:
            case None:
                return _Flow()
            case ast.Name(name):
                return self._scope.get(name, _Flow())
            case ast.Assign([target, *_], value) | ast.AnnAssign(target, _, value):
                self._bind(target, self._flow(value))
            case ast.AugAssign(target, op, value):
                self._bind(target, self._flow(ast.BinOp(target, op, value)))
            case ast.For():
                self._roles.has_loop = True
                self._loop(node)
            case ast.While(test, body):
                self._roles.has_loop = True
                _joined(map(self._flow, [test, *body]))
            case ast.Return(value):
                self._returned = self._flow(value)
            case ast.Tuple(elements) | ast.List(elements):
                items = tuple(map(self._flow, elements))
                return dataclasses.replace(_joined(items), items=items)
            case ast.BinOp(left, op, right):
                return self._arithmetic(self._flow(left), op, self._flow(right))
            case ast.Compare(left, [op, *_], [right, *_]):
                sides = self._flow(left), self._flow(right)
                for index, bound in (sides, sides[::-1]):
                    self._bound(index.offsets - bound.offsets or index.offsets, bound, masks=True)
                    if bound.is_loaded and not isinstance(op, ast.Eq | ast.NotEq):
                        for name in index.offsets:
                            self._roles.of[name].has_loaded_bound = True
            case ast.Subscript(value, ast.Tuple([ast.Constant(None), *_, ast.Slice()])):
                flow = self._flow(value)
                for name in flow.offsets:
                    self._roles.of[name].is_last_axis = True
                return flow
            case ast.Call():
                return self._call(node)
            case _:
                return _joined(map(self._flow, ast.iter_child_nodes(node)))
        return _Flow()

    def _bind(self, target: ast.AST, flow: _Flow) -> None:
        if isinstance(target, ast.Name):
            self._scope[target.id] = flow
        for index, element in enumerate(getattr(target, "elts", ())):
            self._bind(element, flow.items[index] if index < len(flow.items) else flow)

    def _bound(self, sizes: frozenset[str], bound: _Flow, *, masks: bool = False) -> None:
        for name in sizes:
            role, extents = self._roles.of[name], sorted(bound.params - {name})
            role.extents += [extent for extent in extents if extent not in role.extents]
            role.is_masked |= masks and bool(extents)

    def _arithmetic(self, left: _Flow, op: ast.operator, right: _Flow) -> _Flow:
        for name in left.params | right.params:
            self._roles.of[name].is_operand = True
        if isinstance(op, ast.FloorDiv | ast.Mod):
            self._roles.folded_axes |= left.ids
        for count, size in ((left, right), (right, left)) if isinstance(op, ast.Mult) else ():
            if size.is_size and (count.ids or count.is_counter):
                for name in size.params:
                    self._roles.of[name].splits |= count.ids
                    self._roles.of[name].is_step |= count.is_counter
                return _Flow(offsets=size.params, places=count.places)
        if isinstance(op, ast.FloorDiv) and left.is_size and right.is_size:
            self._bound(right.params, left)
        if isinstance(op, ast.Mod) and not left.ids:
            self._bound(left.offsets, right, masks=True)
        return left | right

    def _loop(self, node: ast.For) -> None:
        bounds = [self._flow(arg) for arg in getattr(node.iter, "args", ())]
        start, stop, step = (*([_Flow()] if len(bounds) == 1 else []), *bounds, *[_Flow()] * 3)[:3]
        # Where a loop runs from a program's id to a common end, its step spans the grid.
        if len(bounds) == 3 and not stop.places:
            for axis in start.places:
                self._roles.strided_axes.setdefault(axis, set()).update(step.params - start.offsets)
        sizes = frozenset() if start.ids else step.params | step.offsets
        for name in sizes:
            self._roles.of[name].is_step = True
        self._bound(sizes, stop)
        for name in sizes | stop.params if stop.is_loaded else ():
            self._roles.of[name].has_loaded_end = True
        counter = _Flow(
            offsets=start.offsets | sizes, places=start.places, is_counter=not sizes, ids=start.ids
        )
        self._bind(node.target, counter)
        for statement in node.body:
            self._flow(statement)

    def _call(self, node: ast.Call) -> _Flow:
        name = _called_name(node)
        args = [self._flow(arg) for arg in node.args]
        keywords = {str(keyword.arg): self._flow(keyword.value) for keyword in node.keywords}
        given = [*args, *keywords.values()]
        callee = self._function.__globals__.get(name) if isinstance(node.func, ast.Name) else None
        if isinstance(callee, triton.JITFunction) and self._depth < _MAX_CALL_DEPTH:
            scope = dict(zip(callee.arg_names, args, strict=False)) | keywords
            return _Reader(callee, scope, self._roles, self._depth + 1).read()
        if name in ("program_id", "num_programs"):
            return self._grid_query(name, node)
        if name == "arange":
            return self._tile(_joined(given))
        if name == "cdiv" and len(given) == 2:
            self._bound(given[1].params, given[0])
        if name in _BLOCK_MAKERS:
            return self._block(name, dict(zip(_BLOCK_MAKERS[name], args, strict=False)) | keywords)
        self._roles.has_dot |= name == "dot"
        receiver = self._flow(getattr(node.func, "value", None))
        first = receiver if receiver.items or not args else args[0]
        for keyword in (keyword for keyword in node.keywords if keyword.arg == "boundary_check"):
            checked = {getattr(each, "value", None) for each in ast.walk(keyword.value)}
            for size in _joined(e for axis, e in enumerate(first.items) if axis in checked).params:
                self._roles.of[size].is_masked = True
        if name == "advance":
            return first
        if name in ("load", "dot"):
            return _Flow(is_loaded=True)
        return _joined([receiver, *given])

    def _grid_query(self, name: str, node: ast.Call) -> _Flow:
        axis = getattr([*node.args, *(k.value for k in node.keywords), None][0], "value", None)
        if not isinstance(axis, int):
            return _Flow()
        self._roles.grid_rank = max(self._roles.grid_rank, axis + 1)
        if name == "num_programs":
            self._roles.strided_axes.setdefault(axis, set())
            return _Flow()
        return _Flow(ids=frozenset({axis}), places=frozenset({axis}))

    def _tile(self, extent: _Flow) -> _Flow:
        for name in extent.params:
            self._roles.of[name].is_tile = True
        return _Flow(offsets=extent.params)

    def _block(self, maker: str, given: dict[str, _Flow]) -> _Flow:
        """A descriptor is always padded, and a block pointer only where an access asks."""
        shape, block = (given.get(name, _Flow()).items for name in ("shape", "block_shape"))
        for whole, extent in zip(shape, block, strict=False):
            self._bound(self._tile(extent).offsets, whole, masks=maker != "make_block_ptr")
            for name in extent.params if whole.is_loaded and maker != "make_block_ptr" else ():
                self._roles.of[name].has_loaded_bound = True
        for name in _joined(block[-1:]).params:
            self._roles.of[name].is_last_axis = True
        return _Flow(items=block)


def read_roles(function: Any) -> Roles:
    roles = Roles()
    scope = {name: _Flow(params=frozenset({name})) for name in function.arg_names}
    _Reader(function, scope, roles, 0).read()
    return roles
