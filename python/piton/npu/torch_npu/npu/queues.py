"""Holds the work of streams that cannot run it yet: in a capture, or behind an `ExternalEvent`."""

from __future__ import annotations

import collections
from collections.abc import Iterable
from typing import NoReturn

import torch

from piton.compat.torch import dispatcher
from piton.runtime import recording
from piton.runtime.recording import Step


class Flag:
    """The state of an `ExternalEvent`. As a step, it holds up its stream until it is set."""

    def __init__(self) -> None:
        self.is_set = False

    def __call__(self) -> None:
        """Does nothing, since a stream reaches this step only once the flag is set."""

    def set(self) -> None:
        self.is_set = True

    def clear(self) -> None:
        self.is_set = False


class Queue:
    """A recording of the work on some streams."""

    is_replayed = True

    def __init__(self, stream: torch.Stream) -> None:
        self.origin = stream
        self.streams = {stream}
        self.steps: collections.deque[Step] = collections.deque()

    def takes_work(self) -> bool:
        return torch.npu.current_stream() in self.streams  # type: ignore[attr-defined]

    def add(self, step: Step) -> None:
        self.steps.append(step)

    def refuse(self, action: str) -> NoReturn:
        raise RuntimeError(
            f"{action} makes the host wait for the device, which is not allowed while a graph is "
            "captured. A board fails with error 107027 or 107030. Move it out of the capture"
        )


class _Backlog(Queue):
    """The work of a stream that waits for an `ExternalEvent`."""

    is_replayed = False

    def takes_work(self) -> bool:
        # Autograd's own thread has no current stream of the script's.
        return dispatcher.is_in_backward_pass() or super().takes_work()

    def refuse(self, action: str) -> NoReturn:
        raise RuntimeError(
            f"{action} would wait for ever: the stream waits for an ExternalEvent that has not "
            "been recorded. Update the graph, or record the event, first"
        )

    def advance(self) -> bool:
        """Runs steps until one has to wait. Returns whether any has run."""
        waiting = len(self.steps)
        recording.opened.remove(self)  # A step may hand work to autograd's thread.
        with recording.suspended():
            while self.steps and (not isinstance(self.steps[0], Flag) or self.steps[0].is_set):
                self.steps.popleft()()
        if self.steps:
            recording.opened.insert(0, self)
        return len(self.steps) < waiting


def queue_of(stream: torch.Stream) -> Queue | None:
    queues = (each for each in reversed(recording.opened) if isinstance(each, Queue))
    return next((queue for queue in queues if stream in queue.streams), None)


def issue(stream: torch.Stream, steps: Iterable[Step]) -> None:
    """Puts steps on a stream, and runs all work that need not wait, on any stream."""
    if (queue := queue_of(stream)) is None:
        queue = _Backlog(stream)
        recording.opened.insert(0, queue)
    for step in steps:
        queue.add(step)
    while any(each.advance() for each in recording.opened[:] if isinstance(each, _Backlog)):
        pass


def before_waiting_for(stream: torch.Stream | None, action: str) -> None:
    """Raises if the stream, or with None any stream, has work that cannot finish."""
    for queue in recording.opened:
        if stream is None or (isinstance(queue, Queue) and stream in queue.streams):
            queue.refuse(action)
