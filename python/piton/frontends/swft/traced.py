"""Defines the base class of tensors and scalars, which ties each to its value in a stage."""

from __future__ import annotations

import copy
import linecache
import re
from typing import Any, Self, TypeVar

from piton.frontends.swft import trace
from piton.frontends.swft.errors import rule_error, user_location

_ASSIGNMENT = re.compile(r"\s*(\w+)\s*(?::[^=]*)?=(?!=)")

F = TypeVar("F")


class Traced:
    """A tensor or a scalar. One made on the host becomes a parameter of each stage that uses it."""

    dtype: str
    _stored_in = ""  # the list or dict in which a finished branch stored it, if any

    def __init__(self) -> None:
        self._stage = trace.tracer.stage
        self._value: trace.Value | None = None
        self._name = ""

    def _take_name_from_source(self) -> None:
        """Takes the name of the variable being assigned, by which a launch finds input files."""
        found = _ASSIGNMENT.match(linecache.getline(*user_location()))
        self._name = found[1] if found else ""

    def get_name(self) -> str:
        return self._name

    def update_name(self, name: str) -> None:
        self._name = name

    def element(self) -> Any:
        """Returns the only element of a tensor, as a Scalar."""
        raise NotImplementedError

    def _as_param(self, name: str) -> trace.Param:
        raise NotImplementedError

    def as_argument(self, name: str) -> Self:
        """Returns a copy of this host object that stands for a parameter of the current stage."""
        stage = trace.current()
        if self._stage is not None:
            raise rule_error(
                "scope",
                f"this {type(self).__name__} belongs to the call of kernel {self._stage.name}",
                "Pass data from one kernel to the next through a GM tensor that the host made.",
            )
        param = next((each for each in stage.params if each.argument is self), None)
        if param is None:
            param = self._as_param(name)
            stage.params.append(param)
        return self.with_value(param.value)

    def with_value(self, value: trace.Value) -> Self:
        other = copy.copy(self)
        other._stage, other._value = trace.current(), value
        return other

    def invalidated(self, container: str) -> Self:
        """Returns a copy that raises when it is used, since a branch stored it in `container`."""
        other = copy.copy(self)
        other._stored_in = container
        return other

    def use(self) -> trace.Value:
        """Returns the value that stands for this object as an operand in the current stage."""
        if self._stored_in:
            raise rule_error(
                "control-flow",
                f"a run-time branch replaced this item of `{self._stored_in}`, but SWFT carries "
                "only plain variables out of a branch",
                "Give each item a variable of its own.",
            )
        own = self if self._stage is trace.current() else self.as_argument(self._name or "global")
        assert own._value is not None
        return own._value

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def name_tensor(function: F) -> F:
    """Does nothing. SWFT's decorator names a helper's result, and Piton reads names from frames."""
    return function
