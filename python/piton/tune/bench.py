"""Compiles, times and checks the configs of one captured launch. Each worker has one bench.

It has a device of its own, on which every trial finds the same addresses and the same L2.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import signal
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import triton

import piton
from piton import _core, runtime
from piton.arguments import tensor_of
from piton.capture import Capture
from piton.chips import Chip, Figure
from piton.errors import CapacityError, CapacityWarning, Error, LimitError, MemoryFault
from piton.timing_only import memory_of
from piton.tune.outputs import TOLERANCES, Output
from piton.tune.records import measures_of
from piton.tune.space import Point

_POISON = 0xFF  # NaN in every float type
_MOST_KERNELS_KEPT = 64


@dataclasses.dataclass(frozen=True)
class Setup:
    """All that a worker needs, in a form that can be sent to it."""

    capture: Capture
    chip_name: str
    chip_figures: dict[str, Figure]
    l2: str
    tolerance: float | None
    timeout_s: float
    time_limit: float = dataclasses.field(
        default_factory=lambda: runtime.current().settings.time_limit
    )


class _TimedOut(Exception):  # noqa: N818
    pass


class Bench:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self.chip = Chip(setup.chip_name, setup.chip_figures)
        self._device = _core.Device()
        self._before = [torch.from_numpy(np.require(s, None, "W")) for s in setup.capture.storages]
        self._memory = [torch.empty_like(storage) for storage in self._before]
        for storage in filter(len, self._memory):
            self._device.attach(storage.data_ptr(), len(storage))
        self.function, self._given = setup.capture.rebuild(self._memory.__getitem__)
        self._compiles = 0

        self.original = self._compile_original()
        used = memory_of(self.original)
        # What is only written starts as poison, or a config could pass by leaving it alone.
        is_output = used.writes - used.reads if used.is_known else set()
        self._poisoned = [storage.data_ptr() in is_output for storage in self._memory]
        self._written = [
            index
            for index, storage in enumerate(self._memory)
            if len(storage) and (storage.data_ptr() in used.writes or not used.is_known)
        ]
        self._steering = [i for i, s in enumerate(self._memory) if s.data_ptr() in used.steers]
        self._reset(range(len(self._memory)))
        self._original_strays = self._simulate(self.original)[0] is not None

    def steering_digest(self) -> str:
        """Of the inputs that the times depend on."""
        digest = hashlib.sha256()
        for index in self._steering:
            digest.update(self._before[index].numpy().data)
        return digest.hexdigest()

    def time(self, point: Point) -> dict[str, Any]:
        """The measures of a trial, or the `reason` and `message` of its rejection."""
        try:
            with self._deadline():
                call = self._compile(point)
                stray, timing = self._simulate(call)
        except Exception as error:  # Triton's front end raises all kinds.
            return _rejection(error)
        if stray is not None and not self._original_strays:
            return {"reason": "out-of-bounds", "message": stray}
        if timing is None:
            return {"reason": "empty-grid", "message": "the grid has no programs"}
        return measures_of(call, timing, self.chip)

    def check(self, point: Point) -> dict[str, Any]:
        """Runs it in full. Returns nothing if its outputs are right, or else why it is rejected."""
        expected = self._outputs
        try:
            self._run(self._compile(point))
            differences = (
                output.difference(self._typed(index), self.tolerance)
                for index, output in expected.items()
            )
            difference = next(filter(None, differences), None)
        except (Error, triton.TritonError) as error:
            return _rejection(error)
        finally:
            self._reset(self._written)
        return {} if difference is None else {"reason": "wrong-output", "message": difference}

    @functools.cached_property
    def tolerance(self) -> float:
        dtypes = {getattr(arg, "dtype", None) for arg in self.original.args}
        usual = max((share for dtype, share in TOLERANCES.items() if dtype in dtypes), default=0.0)
        return usual if self._setup.tolerance is None else self._setup.tolerance

    @functools.cached_property
    def changed_bytes(self) -> int:
        """No config that writes fewer can be right."""
        changed = 0
        for index, output in self._outputs.items():
            size = output.expected.element_size()
            words = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64}[size]
            before = self._typed(index).view(torch.uint8).numpy().view(words)
            after = output.expected.view(torch.uint8).numpy().view(words)
            # An update in place may be small enough for another order of additions to lose it.
            if self._poisoned[index]:
                changed += int(np.count_nonzero(before != after)) * size
        return changed

    @functools.cached_property
    def _outputs(self) -> dict[int, Output]:
        self._run(self.original)
        outputs = {i: Output(self._owner(i)[0], self._typed(i).clone()) for i in self._written}
        self._reset(self._written)
        return outputs

    def _owner(self, index: int) -> tuple[str, torch.dtype]:
        address = self._memory[index].data_ptr()
        for name, given in self._given.items():
            for arg in given if isinstance(given, tuple) else [given]:
                tensor = tensor_of(arg)
                if tensor is not None and tensor.untyped_storage().data_ptr() == address:
                    return name, tensor.dtype
        return f"storage {index}", torch.uint8

    def _typed(self, index: int) -> torch.Tensor:
        dtype, storage = self._owner(index)[1], self._memory[index]
        dtype = torch.uint8 if dtype == torch.bool or dtype.is_complex else dtype
        return storage[: len(storage) // dtype.itemsize * dtype.itemsize].view(dtype)

    def _reset(self, indices: Any) -> None:
        for index in indices:
            storage = self._memory[index]
            storage.fill_(_POISON) if self._poisoned[index] else storage.copy_(self._before[index])

    def _settings(self, **changes: Any) -> contextlib.AbstractContextManager[None]:
        return runtime.current().settings_stack.override_in_thread(
            chip=self.chip, loop_over_grid=self._setup.capture.loops_over_grid, **changes
        )

    def _compile_original(self) -> runtime.Call:
        """It gives the outputs to reproduce even if it is too large for the chip."""
        active = runtime.current()
        x, y, z, *_ = *self._setup.capture.grid, 1, 1
        try:
            with (
                warnings.catch_warnings(),
                self._settings(allow_overflow=True),
                active.collecting() as calls,
            ):
                warnings.simplefilter("ignore", CapacityWarning)
                self.function[x, y, z](**self._given)
                kernel, grid, args = calls[0]
                if x * y * z > self.chip.number("launch.max_blocks"):
                    kernel = kernel.variant(args, self.chip, {"loop_over_grid": True})
        finally:
            self.function.device_caches.clear()
        return runtime.Call(kernel, grid, args)

    def _compile(self, point: Point) -> runtime.Call:
        active = runtime.current()
        self._compiles += 1
        if self._compiles % _MOST_KERNELS_KEPT == 0:
            self.function.device_caches.clear()
        with self._settings(), active.autotune_trial(), active.collecting() as calls:
            self.function[point.grid](**self._given | point.args | point.options)
        return calls[0]

    def _simulate(self, call: runtime.Call) -> tuple[str | None, _core.Timing | None]:
        """The first load outside a tensor, and the time."""
        kernel, grid, args = call
        l2, leaves = _core.L2Start[self._setup.l2], _core.Leaves.nothing
        remarks, timing = self._device.simulate(
            kernel.binary, grid, kernel.core_args(args), 1, l2, leaves
        )
        return remarks[1][0].what if remarks and remarks[1] else None, timing

    def _run(self, call: runtime.Call) -> None:
        kernel, grid, args = call
        # A run with values places the tensors, and trials must go on finding them unplaced.
        device = _core.Device()
        for storage in filter(len, self._memory):
            device.attach(storage.data_ptr(), len(storage))
        device.run(kernel.binary, grid, kernel.core_args(args), torch.get_num_threads())

    @contextlib.contextmanager
    def _deadline(self) -> Iterator[None]:
        """Some sizes make a loop endless."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return

        def expire(*_: object) -> None:
            raise _TimedOut(f"simulating it took over {self._setup.timeout_s:g} s")

        before = signal.signal(signal.SIGVTALRM, expire)
        signal.setitimer(signal.ITIMER_VIRTUAL, self._setup.timeout_s)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            signal.signal(signal.SIGVTALRM, before)


def _rejection(error: BaseException) -> dict[str, Any]:
    if isinstance(error, CapacityError):
        message = (
            f"{error.memory} overflow: {error.needed} bytes needed, {error.available} available"
        )
        return {"reason": "overflow", "message": message}
    reasons = {
        piton.TimeLimitError: "timeout",
        LimitError: "limit",
        MemoryFault: "out-of-bounds",
        _TimedOut: "timeout",
        triton.CompilationError: "does-not-compile",
    }
    reason = next((name for kind, name in reasons.items() if isinstance(error, kind)), "error")
    while isinstance(error, triton.CompilationError) and error.__cause__ is not None:
        error = error.__cause__
    message = getattr(error, "reason", None) or getattr(error, "error_message", None) or str(error)
    return {"reason": reason, "message": (str(message).strip() or repr(error)).splitlines()[-1]}
