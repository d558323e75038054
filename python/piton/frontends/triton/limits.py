"""Bounds the work of Triton's front end, which unrolls in Python (docs/reference/limits.md)."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import math
import threading
from collections.abc import Iterator
from typing import Any

import triton

from piton import _core
from piton.compat.triton import front_end
from piton.errors import Error, LimitError
from piton.frontends.triton.library import library_folders
from piton.support.locks import Lock

MAX_STATEMENTS = 1 << 15
MAX_TILE_ELEMENTS = 1 << 20

# The front end changes the filters of `warnings` and Triton's knobs, which all threads share.
_FRONT_END_LOCK = Lock()


class TileLimitError(LimitError, triton.CompilationError):
    """A tile is too large. Triton has the same limit, so code that catches its error gets this."""

    src = node = None

    def __reduce__(self) -> tuple[Any, ...]:
        return LimitError, (self.reason,), vars(self)


@dataclasses.dataclass
class _Statement:
    """A statement that is being translated."""

    node: ast.stmt
    file: str
    line: int
    times: int  # how often it is translated, judging by the loops directly around it
    trips: int = 2  # the body of a run-time loop is translated once more, to find its variables


class _Translation:
    """Counts the statements that one run of the front end translates."""

    def __init__(self) -> None:
        self.stack: list[_Statement] = []
        self._count = 0
        self._stopper = _core.Stopper("compile")
        self._library = tuple(library_folders())

    def enter(self, node: ast.stmt, file: str, line: int) -> None:
        """Counts a statement. Trip counts are checked up front, so that a refusal is quick."""
        times = 1
        if self.stack and isinstance(loop := self.stack[-1].node, ast.For | ast.While):
            times = self.stack[-1].times * self.stack[-1].trips
            self._require(times * len(loop.body))
        self.stack.append(_Statement(node, file, line, times))
        self._count += 1
        self._require(self._count)
        self._stopper.check(*self.location())

    def location(self) -> tuple[str, int]:
        """Returns the file and line of the innermost statement that the user wrote."""
        own = (each for each in reversed(self.stack) if not each.file.startswith(self._library))
        statement = next(own, self.stack[0])
        return statement.file, statement.line

    def _require(self, statements: int) -> None:
        if statements > MAX_STATEMENTS:
            message = f"the kernel has more than {MAX_STATEMENTS} statements once it is unrolled"
            error = LimitError(message, None, *self.location())
            error.fix = "Use range in place of tl.static_range, or nest fewer loops."
            raise error


class _ThreadState(threading.local):
    translation: _Translation | None = None


_thread = _ThreadState()


@contextlib.contextmanager
def translating() -> Iterator[None]:
    """Holds the front end's lock, and applies the limits, for one run of the front end."""
    with _FRONT_END_LOCK:
        before, _thread.translation = _thread.translation, _Translation()
        try:
            yield
        finally:
            _thread.translation = before


@contextlib.contextmanager
def _statement(node: ast.stmt, file: str, line: int) -> Iterator[None]:
    if (translation := _thread.translation) is None:
        yield
        return
    try:
        translation.enter(node, file, line)
    except Error as error:
        # Triton would keep only the text of an exception of any other class.
        raise triton.CompilationError(None, node) from error
    try:
        yield
    finally:
        translation.stack.pop()


def _check_tile(shape: list[int]) -> None:
    elements = math.prod(extent for extent in shape if isinstance(extent, int))
    if elements > MAX_TILE_ELEMENTS and (translation := _thread.translation) and translation.stack:
        message = f"numel ({elements}) exceeds triton maximum tensor numel ({MAX_TILE_ELEMENTS})"
        error = TileLimitError(message, None, *translation.location())
        error.fix = "Use smaller tiles, and loop over them."
        raise error


def _note_trips(trips: int) -> None:
    if (translation := _thread.translation) and translation.stack:
        translation.stack[-1].trips = trips


def install() -> None:
    front_end.on_static_range(_note_trips)
    front_end.around_statements(_statement)
    front_end.on_tile_shape(_check_tile)
