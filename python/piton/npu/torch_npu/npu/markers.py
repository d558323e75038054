"""Accepts the marks and ranges that scripts leave for msprof. Piton's profiles do not show them."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Iterator

__all__ = ["mstx"]

_range_numbers = itertools.count(1)


class _ThreadState(threading.local):
    depth = 0


_thread = _ThreadState()


class mstx:
    @staticmethod
    def mark(message: str, stream: object = None, domain: str = "default") -> None:
        pass

    @staticmethod
    def range_start(message: str, stream: object = None, domain: str = "default") -> int:
        return next(_range_numbers)

    @staticmethod
    def range_end(range_id: int, domain: str = "default") -> None:
        pass

    @staticmethod
    def range_push(message: str, stream: object = None, domain: str = "default") -> int:
        """Returns the depth of the new range, from 0."""
        _thread.depth += 1
        return _thread.depth - 1

    @staticmethod
    def range_pop(domain: str = "default") -> int:
        """Returns the depth of the range that ends, or -1 if none is open."""
        ended = _thread.depth - 1
        _thread.depth = max(ended, 0)
        return ended

    @staticmethod
    @contextlib.contextmanager
    def annotate(
        message: str = "", stream: object = None, domain: str = "default"
    ) -> Iterator[None]:
        """Is both a context and a decorator."""
        yield

    mstx_range = annotate
