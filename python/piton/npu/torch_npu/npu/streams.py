"""Provides streams and events. All work runs in issue order on one timeline, in any stream."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch

from piton.compat.torch import registration
from piton.npu import runtime
from piton.npu.storage import NPU
from piton.runtime import recording

from . import queues
from .utils import DeviceLike, check_device

if TYPE_CHECKING:
    from typing import Self

__all__ = [
    "Event",
    "ExternalEvent",
    "Stream",
    "StreamContext",
    "current_stream",
    "default_stream",
    "is_current_stream_capturing",
    "set_stream",
    "stream",
]

_handles = itertools.count()


class Capture(queues.Queue):
    """The capture of a graph. A stream joins it by waiting for one that is already in it."""

    def __init__(self, stream: torch.Stream) -> None:
        super().__init__(stream)
        self.unjoined: set[torch.Stream] = set()  # those that nothing has waited for since

    def note_wait(self, waiter: torch.Stream, awaited: torch.Stream) -> None:
        if waiter not in self.streams:
            self.streams.add(waiter)
            self.unjoined.add(waiter)
        elif waiter != awaited:
            self.unjoined.discard(awaited)


class Event:
    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> None:
        self.device = NPU
        self._timed = enable_timing
        self._recorded = False
        self._mark: object = None
        self._stream: Stream | None = None
        self._queue: queues.Queue | None = None  # where its last record had to wait, if it did

    def record(self, stream: Stream | None = None) -> None:
        self._stream = stream or current_stream()
        self._queue = queues.queue_of(self._stream)
        if self._queue is None:
            self._reach()
        else:
            self._queue.add(self._reach)

    def _reach(self) -> None:
        self._recorded = True
        if self._timed:
            self._mark = runtime.active.mark()

    def elapsed_time(self, end_event: Event) -> float:
        """Returns the simulated milliseconds between the two events."""
        if not (self._timed and end_event._timed):
            raise RuntimeError("Both events must be created with enable_timing=True")
        if not (self._recorded and end_event._recorded):
            raise RuntimeError("Both events must be recorded before calculating elapsed time")
        return runtime.active.elapsed_ms(self._mark, end_event._mark)

    def query(self) -> bool:
        return self._queue not in recording.opened

    def wait(self, stream: Stream | None = None) -> None:
        if self._stream is not None and not self.query():
            (stream or current_stream()).wait_stream(self._stream)

    def synchronize(self) -> None:
        if not self.query():
            queues.before_waiting_for(self._stream, "Event.synchronize")


class ExternalEvent:
    """An event that a stream can wait for before it is recorded, even from inside a graph."""

    def __init__(self) -> None:
        self._flag = queues.Flag()

    def record(self, stream: Stream | None = None) -> None:
        queues.issue(stream or current_stream(), [self._flag.set])

    def wait(self, stream: Stream | None = None) -> None:
        queues.issue(stream or current_stream(), [self._flag])

    def reset(self, stream: Stream | None = None) -> None:
        queues.issue(stream or current_stream(), [self._flag.clear])


class Stream(torch.Stream):
    """A stream of the npu. It derives from torch.Stream so that Tensor.record_stream takes it."""

    npu_stream: int
    priority: int

    def __new__(cls, device: DeviceLike = None, priority: int = 0, **options: object) -> Self:
        check_device(device)
        handle = next(_handles)
        self = super().__new__(
            cls, stream_id=handle, device_index=0, device_type=registration.NPU_DEVICE_TYPE
        )
        self.npu_stream = handle
        self.priority = priority
        return self

    def __enter__(self) -> Self:
        _thread.entered.append(_thread.current)
        _thread.current = self
        return self

    def __exit__(self, *exception: object) -> None:
        _thread.current = _thread.entered.pop()

    def record_event(self, event: Event | None = None) -> Event:  # type: ignore[override]
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:  # type: ignore[override]
        event.wait(self)

    def wait_stream(self, stream: torch.Stream) -> None:
        queue = queues.queue_of(stream)
        if isinstance(queue, Capture):
            queue.note_wait(self, stream)
        elif queue is not None:
            queue.streams.add(self)

    def query(self) -> bool:
        return queues.queue_of(self) is None

    def synchronize(self) -> None:
        queues.before_waiting_for(self, "Stream.synchronize")


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.current: Stream | None = None
        self.entered: list[Stream | None] = []


_thread = _ThreadState()


def default_stream(device: DeviceLike = None) -> Stream:
    check_device(device)
    return _DEFAULT


def current_stream(device: DeviceLike = None) -> Stream:
    check_device(device)
    return _thread.current or _DEFAULT


def set_stream(stream: Stream | None) -> None:
    if stream is not None:
        _thread.current = stream


@contextmanager
def stream(stream: Stream | None) -> Iterator[None]:
    with stream or current_stream():
        yield


StreamContext = stream


def is_current_stream_capturing() -> bool:
    return any(isinstance(each, Capture) and each.takes_work() for each in recording.opened)


_DEFAULT = Stream()
