"""The interface through which a front end hands a compiled kernel to the runtime."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from piton import _core
from piton.errors import Error
from piton.target import Target

Grid = tuple[int, int, int]

# The part of a model that the current launch computes. torch.compile's front end sets it around
# each of its launches, and it is None for a kernel that the user wrote.
ORIGIN: ContextVar[dict[str, Any] | None] = ContextVar("origin", default=None)


class Launchable(Protocol):
    """A compiled kernel of any front end."""

    name: str
    file: str
    line: int
    target: Target  # the target that `binary` is compiled for
    binary: _core.Kernel
    constants: dict[str, Any]
    options: dict[str, Any]
    ignored: list[str]  # options and hints that would change the time, but are not modelled
    idle_options: list[str]  # options that have no effect in the real compiler either
    # Converts a launch's arguments to the flat list of parameters that `binary` takes.
    core_args: Callable[[Sequence[Any]], Sequence[Any]]

    def describe_args(self, args: Sequence[Any]) -> list[dict[str, Any]]:
        """Returns each argument's name, dtype, shape and strides, for a profile."""

    def run_checked(self, grid: Grid, args: Sequence[Any]) -> _core.LaunchOutput | None:
        """Computes the values under `--check`, and raises any fault that the checker finds."""

    def variant(
        self, args: Sequence[Any], target: Target, options: Mapping[str, Any]
    ) -> Launchable:
        """Returns this kernel compiled for these arguments on `chip`, with some options changed."""


class Call(NamedTuple):
    """Everything that a launch needs: a kernel, a grid and the arguments."""

    kernel: Launchable
    grid: Grid
    args: Sequence[Any]


def attribute_to(kernel: Launchable, error: Error) -> None:
    """Adds the kernel's name and location to an error that has none.

    An error that names a kernel is left alone. It comes from a deferred launch, whose values this
    launch needed.
    """
    if error.kernel is None:
        error.kernel = kernel.name
        if error.file is None:
            error.file, error.line = kernel.file, kernel.line
