"""Run-time loops and branches, and the variables that they carry.

A region's body is traced once. SWFT carries a value out of it, or round it, by the name of the
Python variable. So on entry each local is replaced by a stand-in for itself. Where the body is then
found to rebind the name, the stand-in becomes a variable, which is set before the region and at the
end of the body; the shared passes merge those copies away.

    acc = zeros                          acc = copy zeros
    for i in dynamic_loop(n):      =>    loop
        acc = vadd(acc, row)               sum = add acc, row;  acc = copy sum
"""

from __future__ import annotations

import contextlib
import ctypes
import sys
from collections.abc import Hashable, Iterator
from types import FrameType
from typing import Any

from piton.swft import trace
from piton.swft.errors import RuleError, user_frame, user_place, wrong
from piton.swft.extents import integer
from piton.swft.scalar import Scalar, apply, as_scalar
from piton.swft.tensor import Tensor
from piton.swft.trace import Op, Value

Local = Tensor | Scalar


def _kind_of(local: Local) -> Hashable:
    """Only values of one kind can share a variable; SWFT reuses names freely."""
    if isinstance(local, Scalar):
        return local.dtype
    extents = tuple(n if isinstance(n, int) else (id(n),) for n in local.extents)
    return local.mem_type, local.dtype, extents, local.format, local.multi_core, local.layout


def _is_constant(local: Local) -> bool:
    return isinstance(local, Scalar) and local.has_value()


class Region:
    """With no frame, it carries nothing but what `load` overwrites."""

    repeats = False

    def __init__(self, frame: FrameType | None) -> None:
        self._stage = trace.current()
        self._frame = frame
        self.place = user_place()
        self.entry = self._stage.gap()
        self.is_guard = False
        self.continued: Loop | None = None  # the loop that a `continue` inside it goes on with
        self._originals = self._locals()
        self._stand_ins = {name: self._stand_in(each) for name, each in self._originals.items()}
        self._seen = dict(self._stand_ins)  # what each name held when the arm began
        self._variables: dict[tuple[str, Hashable], Local] = {}
        self._results: dict[str, Local] = {}
        self._bind(self._stand_ins)
        self._stage.regions.append(self)

    def _locals(self) -> dict[str, Local]:
        found = self._frame.f_locals if self._frame else {}
        return {
            name: each
            for name, each in found.items()
            if isinstance(each, Tensor | Scalar) and each._stage is self._stage
        }

    def _bind(self, names: dict[str, Local]) -> None:
        if self._frame is None:
            return
        found = self._frame.f_locals
        for name, local in names.items():
            found[name] = local
        if sys.version_info < (3, 13):  # from there on, `f_locals` writes through
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(self._frame), ctypes.c_int(0))

    @staticmethod
    def _stand_in(local: Local) -> Local:
        if isinstance(local, Scalar) and local.has_value():
            return Scalar(local.dtype, local.value, local.tile)
        value = local.use().blank()
        value.same_as = local.use()
        return local.with_value(value)

    def _assignment(self, to: Value, value: Value) -> Op:
        return Op("copy", (to, value), self.place, (1, 0), only_if_read=True)

    def _variable_for(self, name: str, local: Local) -> Local:
        stand_in = self._stand_ins.get(name)
        if stand_in is not None and _kind_of(stand_in) == _kind_of(local):
            if isinstance(stand_in, Scalar) and stand_in.has_value():
                stand_in = self._variable_from_constant(name, stand_in)
            stand_in.use().same_as = None
            self.entry.append(self._assignment(stand_in.use(), self._originals[name].use()))
            return stand_in
        value = local.use().blank()
        # One arm may read what the other left on an earlier trip of a loop around them.
        before = self if self.repeats else self._stage.regions[0]
        before.entry.append(Op("declare", (value,), self.place, only_if_read=True))
        if not self.repeats:
            self._stage.outlive_loops.add(value)
        return (
            Scalar.holding(value, local.tile)
            if isinstance(local, Scalar)
            else local.with_value(value)
        )

    def _variable_from_constant(self, name: str, constant: Scalar) -> Scalar:
        if self.repeats and constant.was_read:
            raise wrong(
                "control-flow",
                f"the loop reads the constant `{name}` and then assigns to it",
                f"Make `{name}` a variable with .copy(), or pass the kernel through compile_func.",
                self.place,
            )
        return Scalar.holding(Value(constant.dtype), constant.tile)

    def _needs_variable(self, name: str, local: Local) -> bool:
        seen = self._seen.get(name)
        if local is seen:
            return False
        if isinstance(seen, Scalar) and isinstance(local, Scalar):
            return seen._constant is None or seen._constant != local._constant
        lasts = _is_constant(local) or local.use() in self._stage.outlive_loops
        return not (self.repeats and lasts and seen is None)

    def close_guards(self) -> None:
        regions = self._stage.regions
        while regions[-1] is not self:
            if not regions[-1].is_guard:
                raise regions[-1].left_early()
            regions[-1].close()

    def end_arm(self) -> None:
        """Sets each variable whose name the arm has rebound, all at once."""
        self.close_guards()
        moves: dict[Value, Value] = {}
        for name, local in self._locals().items():
            if not self._needs_variable(name, local):
                continue
            key = (name, _kind_of(local))
            if key not in self._variables:
                self._variables[key] = self._variable_for(name, local)
            self._results[name] = self._variables[key]
            moves[self._results[name].use()] = local.use()
        for to, value in moves.items():
            if any(shared in moves for shared in value.lineage()):
                moves[to] = value.blank()
                self._stage.ops.append(self._assignment(moves[to], value))
        self._stage.ops += [self._assignment(to, value) for to, value in moves.items()]

    def close(self) -> None:
        self._stage.regions.pop()
        untouched = {
            name: self._originals[name]
            for name, local in self._locals().items()
            if local is self._stand_ins.get(name)
        }
        for name, stand_in in self._stand_ins.items():
            if isinstance(stand_in, Scalar) and stand_in.was_read:
                self._originals[name].was_read = True  # type: ignore[union-attr]
        self._bind(untouched | self._results)

    def left_early(self) -> RuleError:
        return wrong(
            "control-flow",
            f"`break`, `continue` or `return` leaves this run-time {type(self).__name__.lower()}",
            "Only `continue` in a run-time loop can do that. Put the rest of the body under `if`.",
            self.place,
        )


class Branch(Region):
    def __init__(self, condition: Scalar, frame: FrameType | None) -> None:
        test = condition.as_condition()
        super().__init__(frame)
        self._start = len(self._stage.ops)
        trace.emit("if", test)

    def otherwise(self) -> None:
        self.end_arm()
        self._seen = self._results | self._stand_ins
        self._bind(self._seen)
        self._stage.ops.append(Op("else", (), self.place))

    def close(self) -> None:
        self.end_arm()
        if len(self._stage.ops) == self._start + 1:
            self._stage.ops.pop()
        else:
            self._stage.ops.append(Op("end_if", (), self.place))
        super().close()
        if self.continued is not None and not self.is_guard:
            self.continued.guard_the_rest()


class Loop(Region):
    """Runs if `condition` holds (or always, for None), and again while `again` does."""

    repeats = True

    def __init__(self, condition: Scalar | None, frame: FrameType | None) -> None:
        super().__init__(frame)
        self._may_be_skipped = condition is not None
        if condition is not None:
            trace.emit("if", condition.as_condition())
        trace.emit("loop", attrs=[0])
        self._top = self._stage.gap()
        self._goes_on: Scalar | None = None

    def skip_the_rest(self) -> None:
        """`continue` clears a flag, which guards all that follows in this trip."""
        if self._goes_on is None:
            self._goes_on = Scalar.holding(Value("BOOL"))
            self._top.append(self._assignment(self._goes_on.use(), Value("BOOL", constant=1)))
        self._goes_on.load(False)
        for region in self._stage.regions[self._stage.regions.index(self) + 1 :]:
            region.continued = self
        self.guard_the_rest()

    def guard_the_rest(self) -> None:
        assert self._goes_on is not None
        Branch(self._goes_on, self._frame).is_guard = True

    def repeat_if(self, again: Scalar) -> None:
        self._stage.ops.append(Op("end_loop", (again.as_condition(),), self.place))
        if self._may_be_skipped:
            self._stage.ops.append(Op("end_if", (), self.place))
        self.close()


def counted(trips: Any, frame: FrameType | None) -> Iterator[Scalar]:
    count = integer(trips)
    limit = count.astype("INT32") if isinstance(count, Scalar) else Scalar("INT32", count)
    index = Scalar("INT32", 0).copy()
    loop = Loop(None if isinstance(count, int) and count > 0 else limit > 0, frame)
    yield index
    loop.end_arm()
    trace.emit("math", index.use(), index.use(), Value("INT32", constant=1), text="add")
    loop.repeat_if(index < limit)


def dynamic_loop(loop_size: int | Scalar) -> Iterator[Scalar]:
    """A run-time loop from 0 to `loop_size` - 1. Its body is traced once."""
    return counted(loop_size, user_frame())


def is_run_time(test: Any) -> bool:
    return isinstance(test, Scalar) and not test.has_value()


def _logical(symbol: str, tests: tuple[Any, ...]) -> Scalar:
    result, *others = (Scalar.holding(as_scalar(t, "BOOL").as_condition()) for t in tests)
    for other in others:
        result = apply(symbol, result, other)
    return result


def custom_and(*tests: Any) -> Any:
    if any(map(is_run_time, tests)):
        return _logical("and", tests)
    return next((each for each in tests if not each), tests[-1])


def custom_or(*tests: Any) -> Any:
    if any(map(is_run_time, tests)):
        return _logical("or", tests)
    return next((each for each in tests if each), tests[-1])


def custom_not(test: Any) -> Any:
    return test == 0 if is_run_time(test) else not test


@contextlib.contextmanager
def code_block_context(name: str, cond: Scalar | None = None) -> Iterator[None]:
    """`with code_block_context("IF", test):` and then, optionally, `("ELSE")`."""
    stage = trace.current()
    if name == "ELSE" and stage.last_condition is not None:
        condition = custom_not(stage.last_condition)
    elif name == "IF" and isinstance(cond, Scalar):
        condition = cond.copy()
    else:
        raise wrong(
            "control-flow",
            f'a code block is ("IF", a Scalar), or "ELSE" after one; this is {name!r}',
            "Write `if` and `while`, and pass the kernel through compile_func.",
        )
    branch = Branch(condition, sys._getframe(2))
    yield
    branch.close()
    stage.last_condition = condition if name == "IF" else None
