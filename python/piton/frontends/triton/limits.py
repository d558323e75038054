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
import triton.language as tl

from piton import _core
from piton.compat import triton_private
from piton.errors import Error, LimitError
from piton.frontends.triton import library_folders
from piton.support.locks import Lock

MOST_STATEMENTS = 1 << 15
MOST_TILE_ELEMENTS = 1 << 20

# The front end changes the filters of `warnings` and Triton's knobs, which all threads share.
_TURNS = Lock()


class TileLimitError(LimitError, triton.CompilationError):
    """Triton has the same limit, so code that catches its error catches this."""

    src = node = None

    def __reduce__(self) -> tuple[Any, ...]:
        return LimitError, (self.reason,), vars(self)


@dataclasses.dataclass
class _Statement:
    node: ast.stmt
    file: str
    line: int
    times: int  # that it is translated, as far as the loops directly around it tell
    trips: int = 2  # the body of a run-time loop is translated once more, to find its variables


class _Translation:
    def __init__(self) -> None:
        self.open: list[_Statement] = []
        self._count = 0
        self._stopper = _core.Stopper("compile")
        self._library = tuple(library_folders())

    def enter(self, node: ast.stmt, file: str, line: int) -> None:
        """Loops are judged by their trip counts, so that a refusal does not wait for the work."""
        times = 1
        if self.open and isinstance(loop := self.open[-1].node, ast.For | ast.While):
            times = self.open[-1].times * self.open[-1].trips
            self._require(times * len(loop.body))
        self.open.append(_Statement(node, file, line, times))
        self._count += 1
        self._require(self._count)
        self._stopper.check(*self.place())

    def place(self) -> tuple[str, int]:
        own = (each for each in reversed(self.open) if not each.file.startswith(self._library))
        statement = next(own, self.open[0])
        return statement.file, statement.line

    def _require(self, statements: int) -> None:
        if statements > MOST_STATEMENTS:
            message = f"the kernel has more than {MOST_STATEMENTS} statements once it is unrolled"
            error = LimitError(message, None, *self.place())
            error.fix = "Use range in place of tl.static_range, or nest fewer loops."
            raise error


class _ThreadState(threading.local):
    translation: _Translation | None = None


_thread = _ThreadState()


@contextlib.contextmanager
def translating() -> Iterator[None]:
    """For one run of the front end."""
    with _TURNS:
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
        # Triton would keep only the text of any other class.
        raise triton.CompilationError(None, node) from error
    try:
        yield
    finally:
        translation.open.pop()


def _check_tile(shape: list[int]) -> None:
    elements = math.prod(extent for extent in shape if isinstance(extent, int))
    if elements > MOST_TILE_ELEMENTS and (translation := _thread.translation) and translation.open:
        message = f"numel ({elements}) exceeds triton maximum tensor numel ({MOST_TILE_ELEMENTS})"
        error = TileLimitError(message, None, *translation.place())
        error.fix = "Use smaller tiles, and loop over them."
        raise error


def install() -> None:
    start_range = tl.static_range.__init__

    def note_trips(self: Any, *args: Any, **kwargs: Any) -> None:
        start_range(self, *args, **kwargs)
        start, end, step = map(triton_private.unwrap, (self.start, self.end, self.step))
        if (translation := _thread.translation) and translation.open and step:
            translation.open[-1].trips = -((start - end) // step)

    tl.static_range.__init__ = note_trips
    triton_private.around_statements(_statement)
    triton_private.before_tiles(_check_tile)
