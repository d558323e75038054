"""Traces run-time loops and branches. Each body is traced once.

`variables` handles the Python variables that a body assigns.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from piton.frontends.swft import trace
from piton.frontends.swft.errors import RuleError, rule_error, user_frame, user_location
from piton.frontends.swft.extents import integer
from piton.frontends.swft.scalar import Scalar, apply, as_scalar
from piton.frontends.swft.trace import Op, Value
from piton.frontends.swft.variables import Variables, assignment


class Region:
    """An open run-time loop or branch.

    `frame` is the Python frame whose variables it tracks. Without one, only `load` changes values.
    """

    repeats = False

    def __init__(self, frame: FrameType | None) -> None:
        self._stage = trace.current()
        self._frame = frame
        self.location = user_location()
        self.variables = Variables(frame, self.location, self.repeats)
        # a guard is the branch that skips the rest of an iteration after `continue`
        self.is_guard = False
        # the loop that a `continue` inside this region belongs to
        self.continued: Loop | None = None
        self._stage.regions.append(self)

    def close_guards(self) -> None:
        """Closes the guards inside this region, and raises if any other region is still open."""
        regions = self._stage.regions
        while regions[-1] is not self:
            if not regions[-1].is_guard:
                raise regions[-1].early_exit_error()
            regions[-1].close()

    def end_arm(self) -> None:
        self.close_guards()
        self.variables.assign()

    def close(self) -> None:
        self._stage.regions.pop()
        self.variables.finish()

    def early_exit_error(self) -> RuleError:
        """Returns the error for a jump out of this region."""
        return rule_error(
            "control-flow",
            f"`break`, `continue` or `return` leaves this run-time {type(self).__name__.lower()}",
            "Only `continue` in a run-time loop can do that. Put the rest of the body under `if`.",
            self.location,
        )


class Branch(Region):
    def __init__(self, condition: Scalar, frame: FrameType | None) -> None:
        test = condition.as_condition()
        super().__init__(frame)
        self._start = len(self._stage.ops)
        trace.emit("if", test)

    def otherwise(self) -> None:
        self.end_arm()
        self.variables.rewind()
        self._stage.ops.append(Op("else", (), self.location))

    def close(self) -> None:
        self.end_arm()
        if len(self._stage.ops) == self._start + 1:
            self._stage.ops.pop()
        else:
            self._stage.ops.append(Op("end_if", (), self.location))
        super().close()
        if self.continued is not None and not self.is_guard:
            self.continued.guard_the_rest()


class Loop(Region):
    """A do-while loop, entered if `condition` holds or is None. `repeat_if` closes it."""

    repeats = True

    def __init__(self, condition: Scalar | None, frame: FrameType | None) -> None:
        super().__init__(frame)
        self._may_be_skipped = condition is not None
        if condition is not None:
            trace.emit("if", condition.as_condition())
        trace.emit("loop")
        self._top = self._stage.insertion_point()
        self._keep_going: Scalar | None = None

    def skip_the_rest(self) -> None:
        """Traces `continue`: clears a flag that guards the rest of the iteration."""
        if self._keep_going is None:
            self._keep_going = Scalar.of_register(Value("BOOL"))
            self._top.append(
                assignment(self._keep_going.use(), Value("BOOL", constant=1), self.location)
            )
        self._keep_going.load(False)
        for region in self._stage.regions[self._stage.regions.index(self) + 1 :]:
            region.continued = self
        self.guard_the_rest()

    def guard_the_rest(self) -> None:
        assert self._keep_going is not None
        Branch(self._keep_going, self._frame).is_guard = True

    def repeat_if(self, again: Scalar) -> None:
        self._stage.ops.append(Op("end_loop", (again.as_condition(),), self.location))
        if self._may_be_skipped:
            self._stage.ops.append(Op("end_if", (), self.location))
        self.close()


def counted_loop(trips: Any, frame: FrameType | None) -> Iterator[Scalar]:
    """Traces a counted loop, by yielding its index once to the Python `for` that is its body."""
    count = integer(trips)
    limit = count.astype("INT32") if isinstance(count, Scalar) else Scalar("INT32", count)
    index = Scalar("INT32", 0).copy()
    loop = Loop(None if isinstance(count, int) and count > 0 else limit > 0, frame)
    yield index
    loop.end_arm()
    trace.emit("math", index.use(), index.use(), Value("INT32", constant=1), text="add")
    loop.repeat_if(index < limit)


def dynamic_loop(loop_size: int | Scalar) -> Iterator[Scalar]:
    """Makes a run-time loop from 0 to `loop_size` - 1. Its body is traced once."""
    return counted_loop(loop_size, user_frame())


def is_run_time(test: Any) -> bool:
    return isinstance(test, Scalar) and not test.has_value()


def _logical(symbol: str, tests: tuple[Any, ...]) -> Scalar:
    result, *others = (Scalar.of_register(as_scalar(t, "BOOL").as_condition()) for t in tests)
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
    """Traces a branch: `with code_block_context("IF", test):`, then optionally `("ELSE")`."""
    stage = trace.current()
    if name == "ELSE" and isinstance(stage.last_condition, Scalar):
        condition = custom_not(stage.last_condition)
    elif name == "IF" and isinstance(cond, Scalar):
        condition = cond.copy()
    else:
        raise rule_error(
            "control-flow",
            f'a code block is ("IF", a Scalar), or "ELSE" after one; this is {name!r}',
            "Write `if` and `while`, and pass the kernel through compile_func.",
        )
    branch = Branch(condition, sys._getframe(2))
    yield
    branch.close()
    stage.last_condition = condition if name == "IF" else None
