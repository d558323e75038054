"""Captures the work on a stream as a graph, and replays it."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from piton.npu import generator as generators
from piton.npu.recorded_ops import OpStep
from piton.runtime import recording
from piton.runtime.recording import Step

from . import queues, streams
from .streams import Capture, ExternalEvent, Stream

__all__ = [
    "NPUGraph",
    "graph",
    "graph_pool_handle",
    "graph_task_group_begin",
    "graph_task_group_end",
    "graph_task_update_begin",
    "graph_task_update_end",
]

Pool = tuple[int, int]

_ERROR_MODES = ("global", "thread_local", "relaxed")
# With `auto_dispatch_capture`, `NPUGraph.update` changes the arguments of these ops.
_UPDATED_OPS = (
    "atb::_npu_paged_attention",
    "npu::npu_fused_infer_attention_score",
    "npu::npu_fused_infer_attention_score_v2",
)
_pool_numbers = itertools.count(1)


def graph_pool_handle() -> Pool:
    """Returns a new pool's token. Graphs share no memory here, whatever their pools."""
    return 0, next(_pool_numbers)


class _GraphCapture(Capture):
    """A capture whose ops may draw only from the generators that its graph has registered."""

    def __init__(self, stream: Stream, registered: list[torch.Generator]) -> None:
        super().__init__(stream)
        self._registered = registered

    def add(self, step: Step) -> None:
        for value in (*step.args, *step.kwargs.values()) if isinstance(step, OpStep) else ():
            is_generator = isinstance(value, torch.Generator)
            if is_generator and generators.owner_of(value) not in self._registered:
                raise RuntimeError(
                    "A captured op draws from a generator that the graph does not know. Pass it "
                    "to NPUGraph.register_generator_state before the capture"
                )
        super().add(step)


class _Updatable(_GraphCapture):
    """A capture in which each attention op waits for the graph's next `update`."""

    def __init__(self, stream: Stream, registered: list[torch.Generator]) -> None:
        super().__init__(stream, registered)
        self.ops: list[tuple[OpStep, ExternalEvent]] = []

    def add(self, step: Step) -> None:
        if isinstance(step, OpStep) and step.name in _UPDATED_OPS:
            event = ExternalEvent()
            event.wait()
            event.reset()
            self.ops.append((step, event))
        super().add(step)


class NPUGraph:
    def __init__(self) -> None:
        self.auto_dispatch_capture = False
        self._capture: Capture | None = None
        self._pool: Pool | None = None
        self._until_closed = contextlib.ExitStack()
        self._generators: list[torch.Generator] = [generators.default]

    def capture_begin(self, pool: Pool | None = None, capture_error_mode: str = "global") -> None:
        stream = streams.current_stream()
        if capture_error_mode not in _ERROR_MODES:
            raise RuntimeError(f"capture_error_mode is one of {_ERROR_MODES}: {capture_error_mode}")
        if self._capture is not None:
            raise RuntimeError("This NPUGraph already owns a graph. Reset it, or make a new one")
        if stream == streams.default_stream():
            raise RuntimeError("NPU graphs must be captured on a non-default stream")
        queues.before_waiting_for(stream, "Beginning a capture")
        kind = _Updatable if self.auto_dispatch_capture else _GraphCapture
        self._capture = kind(stream, self._generators)
        self._pool = pool or graph_pool_handle()
        recording.opened.append(self._capture)
        # This thread then runs its own backward passes, on its streams. Other threads' stay apart.
        self._until_closed.enter_context(torch.autograd.set_multithreading_enabled(False))

    def capture_end(self) -> None:
        capture = self._capture
        if capture is None or capture not in recording.opened:
            raise RuntimeError("capture_end() called before capture_begin()")
        if streams.current_stream() != capture.origin:
            raise RuntimeError("Capture must end on the same stream it began on")
        has_open_group = queues.queue_of(capture.origin) is not capture
        self._close()
        if capture.unjoined or has_open_group:
            self.reset()
            raise RuntimeError(
                "The capture ends inside a task group"
                if has_open_group
                else "The capture ends with a stream that has joined it but was never waited for"
            )

    def replay(self) -> None:
        queues.issue(streams.current_stream(), self._finished("replay").steps)

    def update(self, cpu_update_input: Sequence[Mapping[str, Any]]) -> None:
        """Changes the lengths that the attention ops take: one dict for each, or one for all."""
        capture = self._finished("update")
        if not isinstance(capture, _Updatable):
            raise RuntimeError("Only a graph captured with auto_dispatch_capture=True can update")
        changes = list(cpu_update_input) * (len(capture.ops) if len(cpu_update_input) == 1 else 1)
        if len(changes) != len(capture.ops):
            raise RuntimeError(
                f"The graph has {len(capture.ops)} ops to update, but cpu_update_input has "
                f"{len(changes)} elements"
            )
        for (step, event), changed in zip(capture.ops, changes, strict=True):
            for name in changed.keys() & step.kwargs.keys():
                is_on_host = isinstance(value := changed[name], torch.Tensor) and value.is_cpu
                step.kwargs[name] = value.tolist() if is_on_host else recording.frozen(value)
            event.record(_UPDATE_STREAM)

    def pool(self) -> Pool:
        self._finished("pool")
        assert self._pool is not None
        return self._pool

    def reset(self) -> None:
        self._close()
        self._capture = None

    def register_generator_state(self, generator: torch.Generator) -> None:
        """Lets captured ops draw from a generator other than the default one."""
        if streams.is_current_stream_capturing():
            raise RuntimeError("A generator cannot be registered while a graph is captured")
        self._generators.append(generators.owner_of(generator))

    def _close(self) -> None:
        """Ends the capture, and any task group in it."""
        self._until_closed.close()
        if self._capture is not None and self._capture in recording.opened:
            while queue := queues.queue_of(self._capture.origin):
                recording.opened.remove(queue)

    def _finished(self, method: str) -> Capture:
        if self._capture is None or self._capture in recording.opened:
            raise RuntimeError(f"Called NPUGraph.{method} without a preceding successful capture")
        return self._capture


class graph:
    """A context that captures its work into `npu_graph`, on a side stream."""

    default_capture_stream = Stream()

    def __init__(
        self,
        npu_graph: NPUGraph,
        pool: Pool | None = None,
        stream: Stream | None = None,
        auto_dispatch_capture: bool = False,
        capture_error_mode: str = "global",
    ) -> None:
        self.npu_graph, self.capture_stream = npu_graph, stream or self.default_capture_stream
        self._options = (pool, capture_error_mode)
        npu_graph.auto_dispatch_capture = auto_dispatch_capture

    def __enter__(self) -> None:
        queues.before_waiting_for(None, "Entering torch.npu.graph")
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.capture_stream)
            self.npu_graph.capture_begin(*self._options)
            self._in_stream = stack.pop_all()

    def __exit__(self, error_type: type[BaseException] | None, *error: object) -> None:
        with self._in_stream:
            if error_type is None:
                self.npu_graph.capture_end()
            else:
                self.npu_graph.reset()


class TaskGroup(queues.Queue):
    """Some tasks of a graph, which `graph_task_update_begin` can later replace."""

    def __call__(self) -> None:
        for step in self.steps:
            step()


class _Update(queues.Queue):
    def __init__(self, stream: Stream, group: TaskGroup) -> None:
        super().__init__(stream)
        self.group = group


def graph_task_group_begin(stream: Stream) -> None:
    if not isinstance(capture := queues.queue_of(stream), Capture):
        raise RuntimeError("A task group begins on a stream in a capture, and not in another group")
    group = TaskGroup(stream)
    capture.add(group)
    recording.opened.append(group)


def graph_task_group_end(stream: Stream) -> TaskGroup:
    if not isinstance(group := queues.queue_of(stream), TaskGroup):
        raise RuntimeError("No task group has begun on this stream")
    recording.opened.remove(group)
    return group


def graph_task_update_begin(stream: Stream, handle: TaskGroup) -> None:
    if not isinstance(handle, TaskGroup):
        raise TypeError(f"handle comes from graph_task_group_end, but is {handle!r}")
    queues.before_waiting_for(stream, "Updating a task group on this stream")
    recording.opened.append(_Update(stream, handle))


def graph_task_update_end(stream: Stream) -> None:
    if not isinstance(update := queues.queue_of(stream), _Update):
        raise RuntimeError("No update of a task group has begun on this stream")
    recording.opened.remove(update)
    if len(update.steps) != len(update.group.steps):
        raise RuntimeError(
            f"The update has {len(update.steps)} tasks, but its group has {len(update.group.steps)}"
        )
    update.group.steps = update.steps


_UPDATE_STREAM = Stream()
