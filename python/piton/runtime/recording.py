"""Recordings, which collect the device's work instead of doing it, as in a graph's capture."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Protocol

import torch

Step = Callable[[], object]


class Recording(Protocol):
    is_replayed: bool  # Otherwise its work is only delayed, and runs once.

    def takes_work(self) -> bool:
        """Whether the work that this thread now issues belongs to the recording."""

    def add(self, step: Step) -> None: ...

    def refuse(self, action: str) -> NoReturn:
        """Raises the error for an action with which the host would wait for the recorded work."""


# These are the open recordings, innermost last. Hot paths test the list before they call `current`.
opened: list[Recording] = []


class _ThreadState(threading.local):
    is_suspended = False


_thread = _ThreadState()


def current() -> Recording | None:
    """Returns the recording that takes this thread's work, or None if the work is to be done."""
    if not opened or _thread.is_suspended:
        return None
    return next((each for each in reversed(opened) if each.takes_work()), None)


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """Has this thread's work done at once, even if a recording is open."""
    before, _thread.is_suspended = _thread.is_suspended, True
    try:
        yield
    finally:
        _thread.is_suspended = before


def before_host_waits(action: str) -> None:
    """Raises if this thread's work is being recorded, since the host cannot wait for that."""
    if recording := current():
        recording.refuse(action)


def map_leaves(value: Any, replace: Callable[[Any], Any]) -> Any:
    """Returns new lists, dicts and tuples like those in `value`, with each leaf replaced."""
    if isinstance(value, dict):
        return {name: map_leaves(item, replace) for name, item in value.items()}
    if isinstance(value, list):
        return [map_leaves(item, replace) for item in value]
    if isinstance(value, tuple):
        return getattr(type(value), "_make", tuple)(map_leaves(item, replace) for item in value)
    return replace(value)


def frozen(value: Any) -> Any:
    """Returns an argument as it is now: a view of the same device memory, or a copy of the rest."""
    return map_leaves(value, _frozen_leaf)


def _frozen_leaf(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return value.detach().clone() if value.is_cpu else value.detach()
