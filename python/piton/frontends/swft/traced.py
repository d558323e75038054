"""What tensors and scalars share: a name, and the value that stands for them in a stage."""

from __future__ import annotations

import copy
import linecache
import re
from typing import Any, Self, TypeVar

from piton.frontends.swft import trace
from piton.frontends.swft.errors import user_place, wrong

_ASSIGNMENT = re.compile(r"\s*(\w+)\s*(?::[^=]*)?=(?!=)")

F = TypeVar("F")


class Traced:
    """One that the host made has no stage, and becomes a parameter of each stage that uses it."""

    dtype: str
    _lost_in = ""  # the list or dict in which a branch that has ended put it

    def __init__(self) -> None:
        self._stage = trace.tracer.stage
        self._value: trace.Value | None = None
        self._name = ""

    def _take_name_from_source(self) -> None:
        """A launch finds its files by the variable that the constructor's line assigns."""
        found = _ASSIGNMENT.match(linecache.getline(*user_place()))
        self._name = found[1] if found else ""

    def get_name(self) -> str:
        return self._name

    def update_name(self, name: str) -> None:
        self._name = name

    def _as_param(self, name: str) -> trace.Param:
        raise NotImplementedError

    def as_argument(self, name: str) -> Self:
        """The host's object as the current stage sees it."""
        stage = trace.current()
        if self._stage is not None:
            raise wrong(
                "scope",
                f"this {type(self).__name__} belongs to the call of kernel {self._stage.name}",
                "Pass data from one kernel to the next through a GM tensor that the host made.",
            )
        param = next((each for each in stage.params if each.argument is self), None)
        if param is None:
            stage.params.append(param := self._as_param(name))
        return self.with_value(param.value)

    def with_value(self, value: trace.Value) -> Self:
        other = copy.copy(self)
        other._stage, other._value = trace.current(), value
        return other

    def left_by_branch(self, container: str) -> Self:
        other = copy.copy(self)
        other._lost_in = container
        return other

    def use(self) -> trace.Value:
        """The value, as an operand of the current stage."""
        if self._lost_in:
            raise wrong(
                "control-flow",
                f"a run-time branch replaced this item of `{self._lost_in}`, but SWFT carries "
                "only plain variables out of a branch",
                "Give each item a variable of its own.",
            )
        own = self if self._stage is trace.current() else self.as_argument(self._name or "global")
        assert own._value is not None
        return own._value

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def name_tensor(function: F) -> F:
    """SWFT's helpers wear this to name their results. Piton reads the names from the frame."""
    return function
