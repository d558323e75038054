"""Tracks the Python variables that a run-time loop or branch assigns.

SWFT carries a value out of a region, or into the next iteration, by its variable's name. So on
entry each local is replaced by a placeholder that aliases it. If the body rebinds the name, the
placeholder becomes storage, which is set before the region and at the end of the body. The shared
passes coalesce those copies.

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
from piton.frontends.swft.errors import Location, rule_error, unsupported
from piton.frontends.swft.extents import Extent, same_extent
from piton.frontends.swft.scalar import Scalar
from piton.frontends.swft.tensor import Tensor
from piton.frontends.swft.trace import Op, Value

Local = Tensor | Scalar
Container = list[Any] | dict[Any, Any]


def assignment(to: Value, value: Value, location: Location) -> Op:
    return Op("copy", (to, value), location, "{fresh}", only_if_read=True)


def _kind_of(local: Local) -> Hashable:
    """Returns a key that values must share to share storage, since SWFT reuses names freely."""
    if isinstance(local, Scalar):
        return local.dtype
    if local.mem_type == "UB" and not local.fractal_columns:
        return local.dtype, local.size, local.is_split
    return local.mem_type, local.dtype, local.dims, local.format, local.is_split, local.layout


def _items_of(container: Container) -> dict[Any, Any]:
    return dict(container if isinstance(container, dict) else enumerate(container))


def _placeholder_for(local: Local) -> Local:
    if isinstance(local, Scalar) and local.has_value():
        return Scalar(local.dtype, local._constant, local.tile)
    value = local.use().blank()
    value.alias_of = local.use()
    return local.with_value(value)


class _BranchDependentExtent(Scalar):
    """An extent that differs between the arms of a branch. Using it is an error."""

    def use(self) -> NoReturn:
        raise unsupported(
            "this tensor's run-time extent depends on which branch made it",
            "Keep the extent in a Scalar of your own, and pass that as slicesize.",
        )


class Variables:
    """The variables of one region, in the Python frame that contains the region."""

    def __init__(self, frame: FrameType | None, location: Location, repeats: bool) -> None:
        self._stage = trace.current()
        self._frame, self._location, self._repeats = frame, location, repeats
        self.entry = self._stage.insertion_point()
        self._start = len(self._stage.ops)
        self._originals = self._locals()
        self._items = {name: (each, _items_of(each)) for name, each in self._containers().items()}
        self._placeholders = {
            name: _placeholder_for(each) for name, each in self._originals.items()
        }
        self._seen = dict(self._placeholders)  # what each name held when the arm began
        self._storage: dict[tuple[str, Hashable], Local] = {}
        self._assigned: dict[str, list[Local]] = {}  # what each arm left under each name
        self._bind(self._placeholders)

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
        outlives_loop = is_constant or local.use() in self._stage.outlive_loops
        return not (self._repeats and outlives_loop and seen is None)

    def _storage_for(self, name: str, local: Local) -> Local:
        key = (name, _kind_of(local))
        if key not in self._storage:
            before = self._placeholders.get(name)
            is_carried = before is not None and _kind_of(before) == key[1]
            self._storage[key] = self._carried(name) if is_carried else self._new(name, local)
        return self._storage[key]

    def _carried(self, name: str) -> Local:
        """Turns a variable's placeholder into storage that starts with the variable's value."""
        placeholder = self._placeholders[name]
        if isinstance(placeholder, Scalar) and placeholder.has_value():
            if self._repeats and placeholder.was_read:
                raise rule_error(
                    "control-flow",
                    f"the loop reads the constant `{name}` and then assigns to it",
                    f"Make `{name}` a variable with .copy(), or use compile_func.",
                    self._location,
                )
            placeholder = Scalar.of_register(Value(placeholder.dtype), placeholder.tile)
        placeholder.use().alias_of = None
        self.entry.append(
            assignment(placeholder.use(), self._originals[name].use(), self._location)
        )
        return placeholder

    def _new(self, name: str, local: Local) -> Local:
        """Declares storage for a variable that had no value of this kind before the region."""
        if self._repeats and isinstance(local, Tensor):
            self._refuse_growth(name, local)
        value = local.use().blank()
        # One arm may read what the other arm stored in an earlier iteration of an outer loop.
        before = self if self._repeats else self._stage.regions[0].variables
        before.entry.append(Op("declare", (value,), self._location, only_if_read=True))
        if not self._repeats:
            self._stage.outlive_loops.add(value)
        if isinstance(local, Scalar):
            return Scalar.of_register(value, local.tile)
        return local.with_value(value)

    def _refuse_growth(self, name: str, local: Tensor) -> None:
        """Raises if an accumulator starts smaller than its terms, which would lose all but one."""
        before = self._placeholders.get(name)
        if not isinstance(before, Tensor) or before.size >= local.size:
            return
        for op in self._stage.ops_from(self._start):
            if op.name == "math" and op.values[0] is local.use() and before.use() in op.values:
                raise rule_error(
                    "shape",
                    f"`{name}` enters the loop as {before} and comes round as {local}",
                    f"Give `{name}` its full shape before the loop.",
                    op.location,
                )

    def _refuse_carried_items(self) -> None:
        """Guards against a region replacing an item of a list or dict, which SWFT would lose."""
        for name, container in self._containers().items():
            original, before = self._items.get(name, (None, {}))
            for key, new in _items_of(container).items():
                old = before.get(key)
                if old is new or not self._is_ours(old):
                    continue
                if self._repeats:
                    self._refuse_reading(name, before[key])
                elif container is original and self._is_ours(new):
                    container[key] = before[key] = new.invalidated(name)

    def _refuse_reading(self, name: str, replaced: Local) -> None:
        for op in self._stage.ops_from(self._start):
            if replaced._value in op.values:
                raise rule_error(
                    "control-flow",
                    f"the loop reads an item of `{name}` and then replaces it, but "
                    "SWFT carries only plain variables round a loop",
                    "Give each item a variable of its own.",
                    op.location,
                )

    def assign(self) -> None:
        """Ends an arm: stores each rebound variable, as one parallel copy."""
        self._refuse_carried_items()
        moves: dict[Value, Value] = {}
        for name, local in self._locals().items():
            if not self._is_rebound(name, local):
                continue
            storage = self._storage_for(name, local)
            self._assigned.setdefault(name, []).append(local)
            if isinstance(local, Tensor) and local.dims != storage.use().dims:
                local = local.reinterpreted(shape=storage.use().dims, multi_core=False)
            moves[storage.use()] = local.use()
        for to, value in moves.items():
            if any(shared in moves for shared in value.aliased_values()):
                moves[to] = value.blank()
                self._stage.ops.append(assignment(moves[to], value, self._location))
        self._stage.ops += [assignment(to, value, self._location) for to, value in moves.items()]

    def rewind(self) -> None:
        """Restores the variables before an `else`. As in SWFT, those new in the first arm stay."""
        new = self._assigned.keys() - self._placeholders.keys()
        self._seen = self._placeholders | {name: self._result(name) for name in sorted(new)}
        self._bind(self._seen)

    def _result(self, name: str) -> Local:
        """Returns a variable's storage, with the description of the last value stored in it."""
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
                        extents[axis] = _BranchDependentExtent.of_register(Value("INT32"), bound)
        if last.dims != storage.dims:
            storage = storage.reinterpreted(shape=last.dims, multi_core=False)
        result = last.with_value(storage.use())
        result.extents = tuple(extents)
        return result

    def finish(self) -> None:
        """Ends the region: binds each name to its storage, or else to what it held before."""
        names = {}
        for name, placeholder in self._placeholders.items():
            original = self._originals[name]
            if isinstance(placeholder, Scalar) and isinstance(original, Scalar):
                original.was_read |= placeholder.was_read
            if self._frame is not None and self._frame.f_locals.get(name) is placeholder:
                names[name] = original
        self._bind(names | {name: self._result(name) for name in self._assigned})
