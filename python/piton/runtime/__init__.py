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
from piton.profiling import channels
from piton.profiling.parents import ParentProfiles
from piton.profiling.recorder import ORIGIN, ProfileOptions, Recording, Simulated, Watch
from piton.runtime.deferred import SkippedLaunches
from piton.runtime.pins import pinned
from piton.runtime.settings import Settings, SettingsStack
from piton.support import inheritance
from piton.support.locks import Lock

Grid = tuple[int, int, int]


class Launchable(Protocol):
    """What a front end tells the runtime about a compiled kernel."""

    name: str
    file: str
    line: int
    chip: Chip  # the one that `binary` is compiled for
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
        self._parents = ParentProfiles(inheritance.profile_folders())
        self.settings_stack = SettingsStack(chip, self._parents.settings)
        # Held from a launch's simulation to its record, and for an autotuner's whole trial.
        self.turns = Lock()
        self._books = Lock()  # for short updates, inside which nothing waits
        # The first open profile makes the folder of channels, and the last one removes it.
        self._folder_lock = Lock()
        self.device = _core.Device()
        self.attach = self.device.attach
        self.detach = self.device.detach
        self.on_compile: Callable[[str, Callable[[str], str]], None] | None = None
        self._recordings: list[Recording] = []
        self._timers = 0  # while there is one, every launch is simulated
        self.skipped = SkippedLaunches()
        self._thread = _ThreadState()
        self._kernel_us = 0.0
        self._host_ops: Counter[str] = Counter()
        self._host_roofline_us = 0.0
        self._said: set[object] = set()
        self._name_profile_folder()

    def _name_profile_folder(self) -> None:
        self._profile_folder = channels.new_folder_name()
        inheritance.export_profile_folders([*self._parents.folders, self._profile_folder])

    def become_child(self) -> None:
        """After a fork, the open profiles are the parent's, and launches are sent to them."""
        self._parents.add(self._profile_folder)
        self._recordings = []
        self.settings_stack.end_overrides()
        self._name_profile_folder()

    def ignore_parents_chip(self) -> None:
        self._parents.ignore_chips()

    @property
    def settings(self) -> Settings:
        return self.settings_stack.current()

    @property
    def chip(self) -> Chip:
        return self.settings_stack.current().chip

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

    def on_chip(self, chip: Chip) -> contextlib.AbstractContextManager[None]:
        """Changes the chip for this thread alone."""
        return self.settings_stack.override_in_thread(chip=chip)

    @contextlib.contextmanager
    def recording(self, options: ProfileOptions) -> Iterator[Recording]:
        """Opens a profile, which takes the launches of this process and its descendants."""
        with self.turns:
            with self._folder_lock:
                channel = channels.Channel.create(self._profile_folder, vars(options))
            recording = Recording(options, channel, self.chip.name)
            if not self._recordings:
                self.device.flush_l2()
            with self._books:
                self._recordings = [*self._recordings, recording]
        try:
            yield recording
        finally:
            with self._books:
                self._recordings = [other for other in self._recordings if other is not recording]
            with self._folder_lock:
                recording.close()

    def _open_recordings(self) -> list[Recording]:
        if not self._parents.folders:
            return self._recordings
        return [*self._parents.recordings(), *self._recordings]

    @contextlib.contextmanager
    def timing(self) -> Iterator[None]:
        with self._books:
            self._timers += 1
        try:
            yield
        finally:
            with self._books:
                self._timers -= 1

    def timing_only(self, wanted: bool = True) -> contextlib.AbstractContextManager[None]:
        """Recorded launches are computed only when something needs their values."""
        return self.settings_stack.override(timing_only=wanted)

    @contextlib.contextmanager
    def autotune_trial(self, without_values: str | None = None) -> Iterator[None]:
        """PyTorch ops in a trial only reset its tensors, so they count for nothing.

        The kernel that `without_values` names is timed, but changes no tensor. An overflow is
        always an error in a trial, so that the autotuner skips the config.
        """
        state = self._thread
        before = state.in_trial, state.without_values
        state.in_trial, state.without_values = True, without_values or state.without_values
        try:
            with self.turns, self.settings_stack.override_in_thread(allow_overflow=False):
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
        settings, recordings = self.settings_stack.current(), self._open_recordings()
        try:
            if settings.check or recordings or self._timers:
                with self.turns, pinned():
                    remarks = self._launch_observed(call, settings, recordings)
            else:
                with pinned():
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

    def _launch_observed(
        self, call: Call, settings: Settings, recordings: list[Recording]
    ) -> _core.Remarks:
        kernel, grid, args = call
        is_timed = bool(recordings or self._timers)
        if settings.check and not self.in_trial:
            # The checker does not simulate, so the time comes from a run without values.
            if is_timed:
                self._simulate(call, recordings, _core.Leaves.time)
            self.skipped.prepare(call, for_values=True)
            return kernel.run_checked(grid, args)
        if not is_timed:
            return self._run(call)
        is_on_trial = kernel.name == self._thread.without_values
        waits = settings.timing_only and not is_on_trial and self.skipped.can_wait(call)
        leaves = _core.Leaves.time if is_on_trial or waits else _core.Leaves.values
        return self._simulate(call, recordings, leaves, postpones=waits)

    def _simulate(
        self, call: Call, recordings: list[Recording], leaves: _core.Leaves, postpones: bool = False
    ) -> _core.Remarks:
        kernel, grid, args = call
        self.skipped.prepare(call, for_values=leaves is _core.Leaves.values)
        watch = Watch(recordings, kernel, grid, args, self.in_trial)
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
        self._kernel_us += round(timing.cycles) / kernel.chip.mhz
        run = Simulated(kernel, grid, args, timing, kernel.chip, watch.l2, self.in_trial)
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
        chip = chip or kernel.chip
        try:
            kernel = kernel.variant(args, chip, options or {})
            self.skipped.prepare(Call(kernel, grid, args), for_values=False)
            with pinned():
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

    def _pass_on(self, kernel: Launchable, printed: str, strays: Sequence[_core.Stray]) -> None:
        sys.stdout.write(printed)
        for stray in strays:
            # The kernels of torch.compile are not the user's to change, and never reach a chip.
            if stray.kind is _core.StrayKind.rest_of_row and ORIGIN.get() is not None:
                continue
            if not self._is_news((stray.file, stray.line, stray.is_store, stray.kind)):
                continue
            fate = "are dropped" if stray.is_store else "read as zero"
            reason = f"; such lanes {fate} here, but not on a chip"
            if stray.kind is _core.StrayKind.rest_of_row:
                reason = (
                    ", in a lane that is masked off. The real compiler's lowering gathers whole "
                    "rows of the tile, whatever the mask on its columns is. Leave room for that "
                    "at the end of the tensor, or make the tile as wide as the row, or load one "
                    "row at a time in a loop"
                )
            message = f"in kernel {kernel.name}: {stray.what}{reason}"
            warnings.warn_explicit(message, StrayLoadWarning, stray.file, stray.line)

    def _is_news(self, topic: object) -> bool:
        with self._books:
            is_news = topic not in self._said
            self._said.add(topic)
        return is_news

    def host_op(self, name: str, nbytes: int, flops: int) -> None:
        if self.in_trial:
            return
        roofline_us = self.chip.roofline_us(nbytes, flops)
        for recording in self._open_recordings():
            recording.add_host_op(name)
        with self._books:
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
    _runtime = Runtime(chip)
    _core.count_interrupts()
    # From autograd's own thread, one Ctrl-C would reach the script twice.
    torch.autograd.set_multithreading_enabled(False)
    # Launches and npu ops start OpenMP's threads, for which a forked child would wait forever.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
    os.register_at_fork(after_in_child=_runtime.become_child)
    return _runtime


def is_started() -> bool:
    return _runtime is not None


def current() -> Runtime:
    if _runtime is None:
        raise Error("call piton.install() first")
    return _runtime
