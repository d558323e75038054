"""The Python variables that a run-time loop or branch assigns.

SWFT carries a value out of a region, or round it, by the variable's name. So on entry each local is
replaced by a stand-in for itself. Where the body is then found to rebind the name, the stand-in
becomes storage, which is set before the region and at the end of the body. The shared passes merge
those copies away.

    acc = zeros                          acc = copy zeros
    for i in dynamic_loop(n):      =>    loop
        acc = vadd(acc, row)               sum = add acc, row;  acc = copy sum
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Hashable
from types import FrameType
from typing import Any, NoReturn

from piton.frontends.swft import trace
from piton.frontends.swft.errors import Place, unsupported, wrong
from piton.frontends.swft.extents import Extent, same_extent
from piton.frontends.swft.scalar import Scalar
from piton.frontends.swft.tensor import Tensor
from piton.frontends.swft.trace import Op, Value

Local = Tensor | Scalar
Container = list[Any] | dict[Any, Any]


def assignment(to: Value, value: Value, place: Place) -> Op:
    return Op("copy", (to, value), place, (1, 0), only_if_read=True)


def _kind_of(local: Local) -> Hashable:
    """Only values of one kind can share storage; SWFT reuses names freely."""
    if isinstance(local, Scalar):
        return local.dtype
    if local.mem_type == "UB" and not local.fractal_columns:
        return local.dtype, local.size, local.is_split
    return local.mem_type, local.dtype, local.dims, local.format, local.is_split, local.layout


def _items_of(container: Container) -> dict[Any, Any]:
    return dict(container if isinstance(container, dict) else enumerate(container))


def _stand_in_for(local: Local) -> Local:
    if isinstance(local, Scalar) and local.has_value():
        return Scalar(local.dtype, local._constant, local.tile)
    value = local.use().blank()
    value.same_as = local.use()
    return local.with_value(value)


class _ExtentByPath(Scalar):
    def use(self) -> NoReturn:
        raise unsupported(
            "this tensor's run-time extent depends on which branch made it",
            "Keep the extent in a Scalar of your own, and pass that as slicesize.",
        )


class Variables:
    def __init__(self, frame: FrameType | None, place: Place, repeats: bool) -> None:
        self._stage = trace.current()
        self._frame, self._place, self._repeats = frame, place, repeats
        self.entry = self._stage.gap()
        self._start = len(self._stage.ops)
        self._originals = self._locals()
        self._items = {name: (each, _items_of(each)) for name, each in self._containers().items()}
        self._stand_ins = {name: _stand_in_for(each) for name, each in self._originals.items()}
        self._seen = dict(self._stand_ins)  # what each name held when the arm began
        self._storage: dict[tuple[str, Hashable], Local] = {}
        self._assigned: dict[str, list[Local]] = {}  # what each arm left under each name
        self._bind(self._stand_ins)

    def _is_ours(self, item: object) -> bool:
        return isinstance(item, Tensor | Scalar) and item._stage is self._stage

    def _locals(self) -> dict[str, Local]:
        found = self._frame.f_locals if self._frame else {}
        return {name: each for name, each in found.items() if self._is_ours(each)}

    def _containers(self) -> dict[str, Container]:
        found = self._frame.f_locals if self._frame else {}
        return {name: each for name, each in found.items() if isinstance(each, list | dict)}

    def _bind(self, names: dict[str, Local]) -> None:
        if self._frame is None:
            return
        found = self._frame.f_locals
        for name, local in names.items():
            found[name] = local
        if sys.version_info < (3, 13):  # from there on, `f_locals` writes through
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(self._frame), ctypes.c_int(0))

    def _is_rebound(self, name: str, local: Local) -> bool:
        seen = self._seen.get(name)
        if local is seen:
            return False
        if isinstance(seen, Scalar) and isinstance(local, Scalar):
            return seen._constant is None or seen._constant != local._constant
        is_constant = isinstance(local, Scalar) and local.has_value()
        lasts = is_constant or local.use() in self._stage.outlive_loops
        return not (self._repeats and lasts and seen is None)

    def _storage_for(self, name: str, local: Local) -> Local:
        key = (name, _kind_of(local))
        if key not in self._storage:
            before = self._stand_ins.get(name)
            is_carried = before is not None and _kind_of(before) == key[1]
            self._storage[key] = self._carried(name) if is_carried else self._new(name, local)
        return self._storage[key]

    def _carried(self, name: str) -> Local:
        stand_in = self._stand_ins[name]
        if isinstance(stand_in, Scalar) and stand_in.has_value():
            if self._repeats and stand_in.was_read:
                raise wrong(
                    "control-flow",
                    f"the loop reads the constant `{name}` and then assigns to it",
                    f"Make `{name}` a variable with .copy(), or use compile_func.",
                    self._place,
                )
            stand_in = Scalar.holding(Value(stand_in.dtype), stand_in.tile)
        stand_in.use().same_as = None
        self.entry.append(assignment(stand_in.use(), self._originals[name].use(), self._place))
        return stand_in

    def _new(self, name: str, local: Local) -> Local:
        if self._repeats and isinstance(local, Tensor):
            self._refuse_growth(name, local)
        value = local.use().blank()
        # One arm may read what the other left on an earlier trip of a loop around them.
        before = self if self._repeats else self._stage.regions[0].variables
        before.entry.append(Op("declare", (value,), self._place, only_if_read=True))
        if not self._repeats:
            self._stage.outlive_loops.add(value)
        if isinstance(local, Scalar):
            return Scalar.holding(value, local.tile)
        return local.with_value(value)

    def _refuse_growth(self, name: str, local: Tensor) -> None:
        """A sum that starts smaller than its terms would lose all of them but the last."""
        before = self._stand_ins.get(name)
        if not isinstance(before, Tensor) or before.size >= local.size:
            return
        for op in self._stage.ops_from(self._start):
            if op.name == "math" and op.values[0] is local.use() and before.use() in op.values:
                raise wrong(
                    "shape",
                    f"`{name}` enters the loop as {before} and comes round as {local}",
                    f"Give `{name}` its full shape before the loop.",
                    op.place,
                )

    def _refuse_carried_items(self) -> None:
        """SWFT carries only plain variables, so it loses an item that a region replaces."""
        for name, container in self._containers().items():
            original, before = self._items.get(name, (None, {}))
            for key, new in _items_of(container).items():
                old = before.get(key)
                if old is new or not self._is_ours(old):
                    continue
                if self._repeats:
                    self._refuse_reading(name, before[key])
                elif container is original and self._is_ours(new):
                    container[key] = before[key] = new.left_by_branch(name)

    def _refuse_reading(self, name: str, replaced: Local) -> None:
        for op in self._stage.ops_from(self._start):
            if replaced._value in op.values:
                raise wrong(
                    "control-flow",
                    f"the loop reads an item of `{name}` and then replaces it, but "
                    "SWFT carries only plain variables round a loop",
                    "Give each item a variable of its own.",
                    op.place,
                )

    def assign(self) -> None:
        """At the end of an arm, sets the storage of each name that it rebound, all at once."""
        self._refuse_carried_items()
        moves: dict[Value, Value] = {}
        for name, local in self._locals().items():
            if not self._is_rebound(name, local):
                continue
            storage = self._storage_for(name, local)
            self._assigned.setdefault(name, []).append(local)
            if isinstance(local, Tensor) and local.dims != storage.use().dims:
                local = local.relabelled(shape=storage.use().dims, multi_core=False)
            moves[storage.use()] = local.use()
        for to, value in moves.items():
            if any(shared in moves for shared in value.lineage()):
                moves[to] = value.blank()
                self._stage.ops.append(assignment(moves[to], value, self._place))
        self._stage.ops += [assignment(to, value, self._place) for to, value in moves.items()]

    def rewind(self) -> None:
        """Before an `else`. A name that the first arm brought in stays, as it does in SWFT."""
        new = self._assigned.keys() - self._stand_ins.keys()
        self._seen = self._stand_ins | {name: self._result(name) for name in sorted(new)}
        self._bind(self._seen)

    def _result(self, name: str) -> Local:
        """The name's storage, described as what was last put there."""
        last = self._assigned[name][-1]
        storage = self._storage[name, _kind_of(last)]
        if not isinstance(last, Tensor) or not isinstance(storage, Tensor):
            return storage
        extents: list[Extent] = list(last.extents)
        others = [] if self._repeats else [storage, *self._assigned[name]]
        for other in others:
            if isinstance(other, Tensor) and other.dims == last.dims:
                for axis, bound in enumerate(last.bounds):
                    if not same_extent(other.extents[axis], last.extents[axis]):
                        extents[axis] = _ExtentByPath.holding(Value("INT32"), bound)
        if last.dims != storage.dims:
            storage = storage.relabelled(shape=last.dims, multi_core=False)
        result = last.with_value(storage.use())
        result.extents = tuple(extents)
        return result

    def finish(self) -> None:
        """After the region, each name holds its storage, or else what it held before."""
        names = {}
        for name, stand_in in self._stand_ins.items():
            original = self._originals[name]
            if isinstance(stand_in, Scalar) and isinstance(original, Scalar):
                original.was_read |= stand_in.was_read
            if self._frame is not None and self._frame.f_locals.get(name) is stand_in:
                names[name] = original
        self._bind(names | {name: self._result(name) for name in self._assigned})
