"""The simulated device of this process: its chip, its memory, its clock and who is watching it."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import torch

from piton import _core
from piton.chips import Chip
from piton.errors import Error, PartialTimeWarning, StrayLoadWarning
from piton.recording import Recording, Simulated, Watch
from piton.timing_only import SkippedLaunches
from piton.turns import Turns

_PROFILED_PROCESS = "PITON_PROFILED_PROCESS"

Grid = tuple[int, int, int]


class Launchable(Protocol):
    """What a front end tells the runtime about a compiled kernel."""

    name: str
    file: str
    line: int
    binary: _core.Kernel
    constants: dict[str, Any]
    options: dict[str, Any]
    ignored: list[str]  # options and hints that would change the time, but are not modelled
    idle_options: list[str]  # those that the real compiler would ignore too
    core_args: Callable[[Sequence[Any]], Sequence[Any]]

    def describe_args(self, args: Sequence[Any]) -> list[dict[str, Any]]: ...

    def run_checked(self, grid: Grid, args: Sequence[Any]) -> _core.Remarks:
        """Computes the values under `--check`, and raises what that finds."""

    def variant(self, args: Sequence[Any], chip: Chip, options: Mapping[str, Any]) -> Launchable:
        """The same kernel, compiled for these arguments on `chip`, with some options changed."""


class Call(NamedTuple):
    kernel: Launchable
    grid: Grid
    args: Sequence[Any]


class _ThreadState(threading.local):
    chip: Chip | None = None
    in_trial = False
    without_values: str | None = None  # the kernel that is on trial
    collected: list[Call] | None = None


@dataclasses.dataclass(frozen=True)
class Mark:
    """A point on the device's timeline."""

    kernel_us: float
    host_ops: Counter[str]
    host_roofline_us: float


class Runtime:
    def __init__(self, chip: Chip) -> None:
        self._chips: dict[object, Chip] = {None: chip}  # the last one holds
        self._chip = chip
        # Held from a launch's simulation to its record, and for an autotuner's whole trial.
        self.turns = Turns()
        self._books = Turns()  # for short updates, inside which nothing waits
        self.device = _core.Device()
        self.attach = self.device.attach
        self.detach = self.device.detach
        self.allows_overflow = False
        self.checks = False
        self.time_limit = math.inf
        self.on_compile: Callable[[str, Callable[[str], str]], None] | None = None
        self._recordings: list[Recording] = []
        self._timers = 0  # while there is one, every launch is simulated
        self.skipped = SkippedLaunches()
        self._skips_values = False
        self._thread = _ThreadState()
        self._kernel_us = 0.0
        self._host_ops: Counter[str] = Counter()
        self._host_roofline_us = 0.0
        self._profiled_process = int(os.environ.get(_PROFILED_PROCESS, 0)) or None
        self._said: set[object] = set()

    @property
    def chip(self) -> Chip:
        return self._thread.chip or self._chip

    @chip.setter
    def chip(self, chip: Chip) -> None:
        with self._books:
            self._chip = self._chips[next(reversed(self._chips))] = chip

    @property
    def chip_name(self) -> str:
        return self.chip.name

    @property
    def cube_cores(self) -> int:
        return self.chip.cube_cores

    @property
    def vector_cores(self) -> int:
        return self.chip.vector_cores

    @property
    def hbm_bytes(self) -> int:
        return int(self.chip.number("hbm.bytes"))

    @property
    def l2_bytes(self) -> int:
        return int(self.chip.number("l2.bytes"))

    @property
    def in_trial(self) -> bool:
        return self._thread.in_trial

    @property
    def launches_for_real(self) -> bool:
        return not self._thread.in_trial and self._thread.collected is None

    def limit_time(self, seconds: float) -> None:
        """For each compile and each launch of this process, on any device."""
        self.time_limit = seconds
        _core.set_time_limit(seconds)

    @contextlib.contextmanager
    def on_chip(self, chip: Chip) -> Iterator[None]:
        """For this thread alone."""
        before, self._thread.chip = self._thread.chip, chip
        try:
            yield
        finally:
            self._thread.chip = before

    @contextlib.contextmanager
    def all_threads_on_chip(self, chip: Chip) -> Iterator[None]:
        """The blocks of different threads may end in any order."""
        key = object()
        with self._books:
            self._chip = self._chips[key] = chip
        try:
            yield
        finally:
            with self._books:
                del self._chips[key]
                self._chip = next(reversed(self._chips.values()))

    @contextlib.contextmanager
    def recording(self, recording: Recording) -> Iterator[None]:
        with self.turns:
            if not self._recordings:
                self.device.flush_l2()
            with self._books:
                self._recordings = [*self._recordings, recording]
        try:
            yield
        finally:
            with self._books:
                self._recordings = [other for other in self._recordings if other is not recording]

    def tell_children_of_profile(self) -> None:
        self._profiled_process = os.getpid()
        os.environ[_PROFILED_PROCESS] = str(os.getpid())

    @contextlib.contextmanager
    def timing(self) -> Iterator[None]:
        with self._books:
            self._timers += 1
        try:
            yield
        finally:
            with self._books:
                self._timers -= 1

    @contextlib.contextmanager
    def timing_only(self, wanted: bool = True) -> Iterator[None]:
        """Recorded launches are computed only when something needs their values."""
        before, self._skips_values = self._skips_values, wanted
        try:
            yield
        finally:
            self._skips_values = before

    @contextlib.contextmanager
    def autotune_trial(self, without_values: str | None = None) -> Iterator[None]:
        """PyTorch ops in a trial only reset its tensors, so they count for nothing.

        The kernel that `without_values` names is timed, but changes no tensor.
        """
        state = self._thread
        before = state.in_trial, state.without_values
        state.in_trial, state.without_values = True, without_values or state.without_values
        try:
            with self.turns:
                yield
        finally:
            state.in_trial, state.without_values = before

    @contextlib.contextmanager
    def collecting(self) -> Iterator[list[Call]]:
        """This thread's launches do not run, but go into the list, ready for `rehearse`."""
        calls: list[Call] = []
        before, self._thread.collected = self._thread.collected, calls
        try:
            yield calls
        finally:
            self._thread.collected = before

    def launch(self, kernel: Launchable, grid: Grid, args: Sequence[Any]) -> None:
        call = Call(kernel, grid, args)
        if self._thread.collected is not None:
            return self._thread.collected.append(call)
        if self._profiled_process not in (None, os.getpid()) and self._is_news("child"):
            print("piton: the profile leaves out the launches of child processes", file=sys.stderr)
        try:
            if self.checks or self._recordings or self._timers:
                with self.turns:
                    remarks = self._launch_observed(call)
            else:
                remarks = self._run(call)
        except Error as error:
            _place_in(kernel, error)
            raise
        if remarks is not None:
            self._pass_on(kernel, *remarks)

    def _run(self, call: Call) -> _core.Remarks:
        kernel, grid, args = call
        self.skipped.prepare(call, for_values=True)
        return self.device.run(kernel.binary, grid, kernel.core_args(args), torch.get_num_threads())

    def _launch_observed(self, call: Call) -> _core.Remarks:
        kernel, grid, args = call
        is_timed = bool(self._recordings or self._timers)
        if self.checks and not self.in_trial:
            # The checked program is another one, so the time comes from a run without values.
            if is_timed:
                self._simulate(call, _core.Leaves.time)
            self.skipped.prepare(call, for_values=True)
            return kernel.run_checked(grid, args)
        if not is_timed:
            return self._run(call)
        is_on_trial = kernel.name == self._thread.without_values
        waits = self._skips_values and not is_on_trial and self.skipped.can_wait(call)
        leaves = _core.Leaves.time if is_on_trial or waits else _core.Leaves.values
        return self._simulate(call, leaves, postpones=waits)

    def _simulate(self, call: Call, leaves: _core.Leaves, postpones: bool = False) -> _core.Remarks:
        kernel, grid, args = call
        self.skipped.prepare(call, for_values=leaves is _core.Leaves.values)
        watch = Watch(self._recordings, kernel, grid, args, self.in_trial)
        remarks, timing = self.device.simulate(
            kernel.binary,
            grid,
            kernel.core_args(args),
            torch.get_num_threads(),
            _core.L2Start[watch.l2],
            leaves,
            watch.request,
        )
        if timing is None:
            return remarks
        if postpones:
            self.skipped.postpone(call)
        self._kernel_us += round(timing.cycles) / self.chip.mhz
        run = Simulated(kernel, grid, args, timing, self.chip, watch.l2, self.in_trial)
        watch.record(run, self.rehearse)
        return remarks

    def rehearse(
        self,
        kernel: Launchable,
        grid: Grid,
        args: Sequence[Any],
        *,
        options: Mapping[str, Any] | None = None,
        chip: Chip | None = None,
        l2: str = "cold",
        request: _core.Request | None = None,
    ) -> Simulated | None:
        """Times a launch without values. No tensor, clock, profile or L2 state changes.

        `options` replace some of the kernel's launch options; among them, `loop_over_grid` stands
        for TRITON_ALL_BLOCKS_PARALLEL. `l2` is `cold`, `warm`, or `carry` for L2 as it is now.
        Addresses and branches follow what the tensors hold now. An empty grid gives None.
        """
        chip = chip or self.chip
        try:
            kernel = kernel.variant(args, chip, options or {})
            self.skipped.prepare(Call(kernel, grid, args), for_values=False)
            _, timing = self.device.simulate(
                kernel.binary,
                grid,
                kernel.core_args(args),
                torch.get_num_threads(),
                _core.L2Start[l2],
                _core.Leaves.nothing,
                request,
            )
        except Error as error:
            _place_in(kernel, error)
            raise
        if timing is None:
            return None
        return Simulated(kernel, grid, args, timing, chip, l2, self.in_trial)

    def _pass_on(
        self, kernel: Launchable, printed: str, stray: tuple[str, str, int] | None
    ) -> None:
        sys.stdout.write(printed)
        if stray is not None and self._is_news(stray[1:]):
            what, file, line = stray
            fate = "are dropped" if " stores to " in what else "read as zero"
            message = f"in kernel {kernel.name}: {what}; such lanes {fate} here, but not on a chip"
            warnings.warn_explicit(message, StrayLoadWarning, file, line)

    def _is_news(self, topic: object) -> bool:
        with self._books:
            is_news = topic not in self._said
            self._said.add(topic)
        return is_news

    def host_op(self, name: str, nbytes: int, flops: int) -> None:
        if self.in_trial:
            return
        roofline_us = self.chip.roofline_us(nbytes, flops)
        with self._books:
            for recording in self._recordings:
                recording.profile.host_ops[name] += 1
            self._host_ops[name] += 1
            self._host_roofline_us += roofline_us

    def now(self) -> Mark:
        with self._books:
            return Mark(self._kernel_us, self._host_ops.copy(), self._host_roofline_us)

    def mark(self) -> Mark:
        """An event can be asked for its time at any later point, so timing stays on from here."""
        with self._books:
            self._timers += self._is_news("events")
        return self.now()

    def elapsed_ms(self, start: object, end: object) -> float:
        """The simulated time between two marks, or NaN if PyTorch ops ran between them."""
        assert isinstance(start, Mark) and isinstance(end, Mark)
        if self._is_news("simulated") and not self.in_trial:
            print(f"piton: timers give simulated {self.chip.name} time", file=sys.stderr)
        kernel_us = end.kernel_us - start.kernel_us
        host_ops = end.host_ops - start.host_ops
        if not host_ops or self.in_trial:  # in a trial, they are another thread's
            return round(kernel_us, 6) / 1e3
        warnings.warn(
            f"this time is NaN, because Piton does not simulate {', '.join(host_ops)}. "
            f"The kernels take {kernel_us:.2f} us (simulated); a roofline estimate for the "
            f"PyTorch ops adds at least {end.host_roofline_us - start.host_roofline_us:.2f} us",
            PartialTimeWarning,
            stacklevel=3,
        )
        return math.nan


def _place_in(kernel: Launchable, error: Error) -> None:
    """An error may already name an earlier kernel, whose values this one needed."""
    if error.kernel is None:
        error.kernel = kernel.name
        if error.file is None:
            error.file, error.line = kernel.file, kernel.line


_runtime: Runtime | None = None


def start(chip: Chip) -> Runtime:
    global _runtime
    if _runtime is None:
        _runtime = Runtime(chip)
        _core.count_interrupts()
        # From autograd's own thread, one Ctrl-C would reach the script twice.
        torch.autograd.set_multithreading_enabled(False)
        # Launches and npu ops start OpenMP's threads, for which a forked child would wait forever.
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
    _runtime.chip = chip
    return _runtime


def is_started() -> bool:
    return _runtime is not None


def current() -> Runtime:
    if _runtime is None:
        raise Error("call piton.install() first")
    return _runtime
