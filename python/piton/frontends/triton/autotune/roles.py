"""Infers from a kernel's source the role that each of its parameters plays in the tiling.

    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)     BLOCK splits grid axis 0, is a tile
    mask = offsets < n                                           and is masked against n

The roles only suggest which configs are worth trying. Each config is still compiled and checked.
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
    """What one parameter does in the kernel."""

    is_tile: bool = False  # it sets the extent of a tile
    is_step: bool = False  # a loop advances by it
    is_masked: bool = False  # it is masked, so it need not divide its length
    is_last_axis: bool = False  # it sets the last axis of a tile
    is_operand: bool = False  # it is used in arithmetic, as is any size that a kernel steps by
    has_loaded_bound: bool = False  # its tile is masked against a value from memory
    has_loaded_end: bool = False  # its loop runs up to a value from memory
    splits: set[int] = dataclasses.field(default_factory=set)  # grid axes that advance by it
    extents: list[str] = dataclasses.field(default_factory=list)  # parameters that bound it

    @property
    def is_stepped(self) -> bool:
        """Whether programs or loop iterations advance by it. If not, one tile spans its axis."""
        return bool(self.splits) or self.is_step


@dataclasses.dataclass
class Roles:
    """The role of each parameter, and facts about the kernel's grid and loops."""

    of: defaultdict[str, Role] = dataclasses.field(default_factory=lambda: defaultdict(Role))
    # These grid axes have a grid-stride loop, so any number of programs is right. Each maps to the
    # parameters that may hold that number.
    strided_axes: dict[int, set[str]] = dataclasses.field(default_factory=dict)
    # The program id of these axes is divided, so one axis may enumerate several things.
    folded_axes: set[int] = dataclasses.field(default_factory=set)
    grid_rank: int = 0  # the number of grid axes that the kernel queries
    has_dot: bool = False
    has_loop: bool = False

    def too_short_size(self, before: Mapping[str, Any], after: Mapping[str, Any]) -> str | None:
        """Returns a size that has shrunk although one tile of it must span a loaded length.

        No run can validate such a size, since the next launch may load longer lengths.
        """
        for name, role in self.of.items():
            is_alone = role.is_tile and not role.is_stepped and not role.is_operand
            old, new = before.get(name), after.get(name)
            if is_alone and role.has_loaded_bound and type(old) is type(new) is int and new < old:
                bounds = [after[each] for each in role.extents if type(after.get(each)) is int]
                if new < min(bounds, default=old):
                    return name
        return None

    def overrunning_size(self, before: Mapping[str, Any], after: Mapping[str, Any]) -> str | None:
        """Returns an unmasked step towards a loaded length that does not divide the old step.

        Such lengths are known to be multiples of the old step, and of nothing else.
        """
        for name, role in self.of.items():
            is_unmasked = role.is_tile and not (role.is_masked or role.has_loaded_bound)
            old, new = before.get(name), after.get(name)
            is_at_risk = is_unmasked and role.is_step and role.has_loaded_end
            if is_at_risk and type(old) is type(new) is int and new > 0 and old % new:
                return name
        return None


@dataclasses.dataclass(frozen=True)
class _Origins:
    """The abstract value of an expression: the parameters, grid axes and loops that it uses."""

    params: frozenset[str] = frozenset()
    offsets: frozenset[str] = frozenset()  # the sizes in whose steps it advances
    ids: frozenset[int] = frozenset()  # the grid axes whose unscaled program id it holds
    scaled_ids: frozenset[int] = frozenset()  # the same, whether or not the id is scaled
    is_counter: bool = False  # it counts a loop's trips
    is_loaded: bool = False
    items: tuple[_Origins, ...] = ()  # the elements, if it is a tuple

    def __or__(self, other: _Origins) -> _Origins:
        return _Origins(
            self.params | other.params,
            self.offsets | other.offsets,
            self.ids | other.ids,
            self.scaled_ids | other.scaled_ids,
            self.is_counter or other.is_counter,
            self.is_loaded or other.is_loaded,
        )

    @property
    def is_size(self) -> bool:
        return bool(self.params) and not (self.offsets or self.scaled_ids or self.is_counter)


def _joined(all_origins: Any) -> _Origins:
    return functools.reduce(operator.or_, all_origins, _Origins())


def _called_name(node: ast.AST) -> str:
    function = getattr(node, "func", None)
    return str(getattr(function, "attr", None) or getattr(function, "id", ""))


class _Analyser:
    """Abstractly interprets one function and its callees, and records roles as it goes."""

    def __init__(self, function: Any, scope: dict[str, _Origins], roles: Roles, depth: int) -> None:
        self._function, self._scope, self._roles, self._depth = function, scope, roles, depth
        self._returned = _Origins()

    def read(self) -> _Origins:
        for statement in self._function.parse().body[0].body:
            self._visit(statement)
        return self._returned

    def _visit(self, node: ast.AST | None) -> _Origins:
        match node:
            case None:
                return _Origins()
            case ast.Name(name):
                return self._scope.get(name, _Origins())
            case ast.Assign([target, *_], value) | ast.AnnAssign(target, _, value):
                self._bind(target, self._visit(value))
            case ast.AugAssign(target, op, value):
                self._bind(target, self._visit(ast.BinOp(target, op, value)))
            case ast.For():
                self._roles.has_loop = True
                self._loop(node)
            case ast.While(test, body):
                self._roles.has_loop = True
                for child in (test, *body):
                    self._visit(child)
            case ast.Return(value):
                self._returned = self._visit(value)
            case ast.Tuple(elements) | ast.List(elements):
                items = tuple(map(self._visit, elements))
                return dataclasses.replace(_joined(items), items=items)
            case ast.BinOp(left, op, right):
                return self._arithmetic(self._visit(left), op, self._visit(right))
            case ast.Compare(left, [op, *_], [right, *_]):
                sides = self._visit(left), self._visit(right)
                for index, bound in (sides, sides[::-1]):
                    self._bound(index.offsets - bound.offsets or index.offsets, bound, masks=True)
                    if bound.is_loaded and not isinstance(op, ast.Eq | ast.NotEq):
                        for name in index.offsets:
                            self._roles.of[name].has_loaded_bound = True
            case ast.Subscript(value, ast.Tuple([ast.Constant(None), *_, ast.Slice()])):
                origins = self._visit(value)
                for name in origins.offsets:
                    self._roles.of[name].is_last_axis = True
                return origins
            case ast.Call():
                return self._call(node)
            case _:
                return _joined(map(self._visit, ast.iter_child_nodes(node)))
        return _Origins()

    def _bind(self, target: ast.AST, origins: _Origins) -> None:
        if isinstance(target, ast.Name):
            self._scope[target.id] = origins
        for index, element in enumerate(getattr(target, "elts", ())):
            self._bind(element, origins.items[index] if index < len(origins.items) else origins)

    def _bound(self, sizes: frozenset[str], bound: _Origins, *, masks: bool = False) -> None:
        """Records that the parameters in `bound` limit each of `sizes`."""
        for name in sizes:
            role, extents = self._roles.of[name], sorted(bound.params - {name})
            role.extents += [extent for extent in extents if extent not in role.extents]
            role.is_masked |= masks and bool(extents)

    def _arithmetic(self, left: _Origins, op: ast.operator, right: _Origins) -> _Origins:
        for name in left.params | right.params:
            self._roles.of[name].is_operand = True
        if isinstance(op, ast.FloorDiv | ast.Mod):
            self._roles.folded_axes |= left.ids
        orders = ((left, right), (right, left)) if isinstance(op, ast.Mult) else ()
        for count, size in orders:
            if size.is_size and (count.ids or count.is_counter):
                for name in size.params:
                    self._roles.of[name].splits |= count.ids
                    self._roles.of[name].is_step |= count.is_counter
                return _Origins(offsets=size.params, scaled_ids=count.scaled_ids)
        if isinstance(op, ast.FloorDiv) and left.is_size and right.is_size:
            self._bound(right.params, left)
        if isinstance(op, ast.Mod) and not left.ids:
            self._bound(left.offsets, right, masks=True)
        return left | right

    def _loop(self, node: ast.For) -> None:
        bounds = [self._visit(arg) for arg in getattr(node.iter, "args", ())]
        explicit = [_Origins(), *bounds] if len(bounds) == 1 else bounds
        start, stop, step = [*explicit, _Origins(), _Origins(), _Origins()][:3]
        # A loop from a program's id to a common end is a grid-stride loop.
        if len(bounds) == 3 and not stop.scaled_ids:
            for axis in start.scaled_ids:
                self._roles.strided_axes.setdefault(axis, set()).update(step.params - start.offsets)
        sizes = frozenset() if start.ids else step.params | step.offsets
        for name in sizes:
            self._roles.of[name].is_step = True
        self._bound(sizes, stop)
        if stop.is_loaded:
            for name in sizes | stop.params:
                self._roles.of[name].has_loaded_end = True
        counter = _Origins(
            offsets=start.offsets | sizes,
            scaled_ids=start.scaled_ids,
            is_counter=not sizes,
            ids=start.ids,
        )
        self._bind(node.target, counter)
        for statement in node.body:
            self._visit(statement)

    def _call(self, node: ast.Call) -> _Origins:
        name = _called_name(node)
        args = [self._visit(arg) for arg in node.args]
        keywords = {str(keyword.arg): self._visit(keyword.value) for keyword in node.keywords}
        given = [*args, *keywords.values()]
        callee = self._function.__globals__.get(name) if isinstance(node.func, ast.Name) else None
        if isinstance(callee, triton.JITFunction) and self._depth < _MAX_CALL_DEPTH:
            scope = dict(zip(callee.arg_names, args, strict=False)) | keywords
            return _Analyser(callee, scope, self._roles, self._depth + 1).read()
        if name in ("program_id", "num_programs"):
            return self._grid_query(name, node)
        if name == "arange":
            return self._tile(_joined(given))
        if name == "cdiv" and len(given) == 2:
            self._bound(given[1].params, given[0])
        if name in _BLOCK_MAKERS:
            return self._block(name, dict(zip(_BLOCK_MAKERS[name], args, strict=False)) | keywords)
        self._roles.has_dot |= name == "dot"
        receiver = self._visit(getattr(node.func, "value", None))
        first = receiver if receiver.items or not args else args[0]
        for keyword in (keyword for keyword in node.keywords if keyword.arg == "boundary_check"):
            checked = {getattr(each, "value", None) for each in ast.walk(keyword.value)}
            for size in _joined(e for axis, e in enumerate(first.items) if axis in checked).params:
                self._roles.of[size].is_masked = True
        if name == "advance":
            return first
        if name in ("load", "dot"):
            return _Origins(is_loaded=True)
        return _joined([receiver, *given])

    def _grid_query(self, name: str, node: ast.Call) -> _Origins:
        given = [*node.args, *(keyword.value for keyword in node.keywords)]
        axis = getattr(given[0], "value", None) if given else None
        if not isinstance(axis, int):
            return _Origins()
        self._roles.grid_rank = max(self._roles.grid_rank, axis + 1)
        if name == "num_programs":
            self._roles.strided_axes.setdefault(axis, set())
            return _Origins()
        return _Origins(ids=frozenset({axis}), scaled_ids=frozenset({axis}))

    def _tile(self, extent: _Origins) -> _Origins:
        for name in extent.params:
            self._roles.of[name].is_tile = True
        return _Origins(offsets=extent.params)

    def _block(self, maker: str, given: dict[str, _Origins]) -> _Origins:
        """Handles a descriptor, which is always masked, or a block pointer, masked per access."""
        shape, block = (given.get(name, _Origins()).items for name in ("shape", "block_shape"))
        for whole, extent in zip(shape, block, strict=False):
            self._bound(self._tile(extent).offsets, whole, masks=maker != "make_block_ptr")
            if whole.is_loaded and maker != "make_block_ptr":
                for name in extent.params:
                    self._roles.of[name].has_loaded_bound = True
        for name in _joined(block[-1:]).params:
            self._roles.of[name].is_last_axis = True
        return _Origins(items=block)


def read_roles(function: Any) -> Roles:
    roles = Roles()
    scope = {name: _Origins(params=frozenset({name})) for name in function.arg_names}
    _Analyser(function, scope, roles, 0).read()
    return roles
