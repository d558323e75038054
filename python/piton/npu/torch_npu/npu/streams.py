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

from .utils import DeviceLike, check_device

if TYPE_CHECKING:
    from typing import Self

__all__ = [
    "Event",
    "Stream",
    "current_stream",
    "default_stream",
    "is_current_stream_capturing",
    "set_stream",
    "stream",
]

_handles = itertools.count()


class Event:
    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> None:
        self.device = NPU
        self._timed = enable_timing
        self._recorded = False
        self._mark: object = None

    def record(self, stream: Stream | None = None) -> None:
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
        return True

    def wait(self, stream: Stream | None = None) -> None:
        pass

    def synchronize(self) -> None:
        pass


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
        pass

    def wait_stream(self, stream: torch.Stream) -> None:
        pass

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        pass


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


def is_current_stream_capturing() -> bool:
    return False


_DEFAULT = Stream()
