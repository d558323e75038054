"""Turning simulated launches into the entries of the profiles that are open."""

from __future__ import annotations

import dataclasses
import fnmatch
import math
import os
import threading
from collections.abc import Callable, Hashable, Sequence

from piton import _core
from piton.chips import Chip
from piton.errors import InvalidInputError
from piton.profiling.channels import Channel, Message
from piton.profiling.details import Details, Sources, limits_of
from piton.profiling.findings import Analyst, idle_options
from piton.profiling.findings.what_if import DryRun
from piton.profiling.model import TIMELINE_EVENTS, Launch, Profile, Row
from piton.runtime.calls import ORIGIN
from piton.runtime.events import LaunchEvent, SimulatedLaunch

LEVELS = ("times", "stalls", "full")
_CUT_SHORT = "a child process could not finish sending a launch"


@dataclasses.dataclass(frozen=True)
class ProfileOptions:
    """The arguments of `piton.profile` that child processes must follow too."""

    chip: str | None = None
    kernel: str | None = None
    l2: str | None = None  # or else that of the profile around it
    detail: str = "full"
    launch_skip: int = 0
    launch_count: int | None = None
    timeline_events: int = TIMELINE_EVENTS

    def __post_init__(self) -> None:
        if self.l2 not in (None, *_core.L2Start.__members__):
            raise InvalidInputError(f"l2 must be carry, cold or warm, not {self.l2!r}")
        if self.detail not in LEVELS:
            raise InvalidInputError(f"detail must be times, stalls or full, not {self.detail!r}")
        for name, least in (("launch_skip", 0), ("launch_count", 1), ("timeline_events", 1)):
            value = getattr(self, name)
            if (name, value) != ("launch_count", None) and (
                type(value) is not int or not least <= value < 1 << 62
            ):
                raise InvalidInputError(
                    f"{name} must be a whole number from {least}, not {value!r}"
                )


class Recording:
    """A profile that is open in this process."""

    def __init__(self, options: ProfileOptions, channel: Channel, chip: str) -> None:
        self.options, self.channel = options, channel
        self.profile = Profile(chip, is_op_level=options.kernel is not None)
        self.details = Details(self.profile)
        self.sources = Sources(self.profile)
        self.analyst = Analyst()
        self.progress: _core.Progress | None = None
        self.latest_kernel = ""  # for a progress bar
        self._launches, self._host_ops = self.profile.launches, self.profile.host_ops
        self._chips: list[str] = []
        self._process = os.getpid()
        self._lock = threading.RLock()
        self.profile.before_read = self.collect

    def takes(self, kernel: str, in_trial: bool) -> bool:
        """Counts a launch that is about to run, unless it is a trial, and says if it is wanted."""
        options = self.options
        if options.kernel is not None and not fnmatch.fnmatchcase(kernel, options.kernel):
            return False
        if options.launch_skip == 0 and options.launch_count is None:
            return True
        with self._lock:
            number = self.channel.launches_counted if in_trial else self.channel.count_launch()
        return 0 <= number - options.launch_skip < (options.launch_count or math.inf)

    def add(self, launch: Launch, chip: Chip) -> int:
        """Returns the launch's index in the profile."""
        with self._lock:
            self.collect()
            return self._append(launch, lambda: limits_of(chip))

    def add_detail(self, group: Hashable, index: int, detail: Callable[[], Row] | None) -> None:
        with self._lock:
            self.details.add(group, index, self._launches[index].cycles, detail)

    def finish_launch(self, index: int) -> None:
        """Called once the launch's record is complete."""

    def add_host_op(self, name: str) -> None:
        with self._lock:
            self._host_ops[name] += 1

    def collect(self) -> None:
        """Takes in what child processes have sent."""
        if os.getpid() != self._process:
            return
        with self._lock:
            for message in self.channel.receive():
                self._take(message)

    def close(self) -> None:
        if os.getpid() != self._process:  # a forked child has left its parent's `with` block
            return
        self.channel.remove()
        self.profile.before_read = None
        self.collect()
        if self.channel.ends_in_part_of_a_message:
            self.profile.incomplete = _CUT_SHORT

    def _append(self, launch: Launch, limits: Callable[[], Row]) -> int:
        # A front end or a nested profile may bring its own chip.
        if not self._chips:
            self.profile.limits = limits()
        if launch.chip not in self._chips:
            self._chips.append(launch.chip)
            self.profile.chip = " and ".join(self._chips)
        self._launches.append(launch)
        return len(self._launches) - 1

    def _take(self, message: Message) -> None:
        if "host_op" in message:
            self._host_ops[message["host_op"]] += 1
        elif "launch" in message:
            launch = Launch(**message["launch"])
            index = self._append(launch, lambda: message["limits"])
            for file, lines in message["sources"].items():
                self.profile.sources.setdefault(file, {}).update(lines)
            if launch.critical_path:
                detail = message["detail"]
                group = repr((launch.kernel, launch.file, launch.grid, launch.constants))
                shapes = repr([arg["shape"] for arg in launch.args])
                self.add_detail((group, shapes), index, detail and (lambda: detail))
        else:
            self.profile.incomplete = _CUT_SHORT


class LaunchRecorder:
    """Records one launch in the profiles that want it.

    Before the launch, it asks the simulator for the detail that those profiles need.
    """

    def __init__(
        self, recordings: Sequence[Recording], event: LaunchEvent, dry_run: DryRun
    ) -> None:
        kernel, grid, args = event.call
        in_trial = event.in_trial
        self.request, self._dry_run = event.request, dry_run
        is_empty = 0 in grid
        self._takers = [r for r in recordings if not is_empty and r.takes(kernel.name, in_trial)]
        self._explainers = [r for r in self._takers if r.options.detail != "times" and not in_trial]
        for recording in recordings:
            recording.latest_kernel = kernel.name
            event.l2 = recording.options.l2 or event.l2
            if recording.progress is not None:
                self.request.progress = recording.progress
        if not self._explainers:
            return
        shapes = (tuple(getattr(arg, "shape", ())) for arg in args)
        self._group: Hashable = (kernel.binary, grid, *shapes)
        self.request.attributes = True
        self.request.timeline_events = max(
            each.options.timeline_events if each.details.wants(self._group) else 0
            for each in self._explainers
        )

    def record(self, run: SimulatedLaunch) -> None:
        if not self._takers:
            return
        launch = describe(run)
        if self._explainers:
            explainer = max(self._explainers, key=lambda each: LEVELS.index(each.options.detail))
            tables = _core.Tables(run.kernel.binary, run.timing)
            evidence = explainer.analyst.evidence(launch, run, tables)
            launch = evidence.launch

            def detail() -> Row:
                return {
                    "lines": evidence.lines,
                    "buffers": tables.buffers(),
                    "cores": tables.cores(),
                    "timeline": tables.timeline(),
                }

        # The launch has finished, so it is kept even if what follows is interrupted.
        indices = {recording: recording.add(launch, run.kernel.chip) for recording in self._takers}
        try:
            has_timeline = self.request.timeline_events > 0
            for recording in self._explainers:
                recording.sources.add(evidence)
                recording.add_detail(
                    self._group, indices[recording], detail if has_timeline else None
                )
            if self._explainers:
                tries = self._dry_run if explainer.options.detail == "full" else None
                launch.findings.extend(explainer.analyst.findings(evidence, run, tries))
        finally:
            for recording, index in indices.items():
                recording.finish_launch(index)


def describe(run: SimulatedLaunch) -> Launch:
    """All that a plain simulation tells."""
    kernel, timing, chip = run.kernel, run.timing, run.kernel.chip
    cycles = round(timing.cycles)
    inputs, outputs = _core.tensors_of(kernel.binary)
    launch = Launch(
        kernel=kernel.name,
        file=kernel.file,
        line=kernel.line,
        kind=kernel.binary.kind,
        grid=[int(extent) for extent in run.grid],
        cores=timing.cores,
        args=kernel.describe_args(run.args),
        constants=kernel.constants,
        options=kernel.options,
        cycles=cycles,
        duration_us=cycles / chip.mhz,
        basis="simulated",
        uncalibrated=sorted(timing.uncalibrated.union(kernel.ignored)),
        bytes={
            "gm_read": timing.gm_read_bytes,
            "gm_write": timing.gm_write_bytes,
            "workspace": timing.workspace_bytes,
        },
        traffic={
            "l2": timing.l2_bytes,
            "hbm_read": timing.hbm_read_bytes,
            "hbm_write": timing.hbm_write_bytes,
        },
        flops={"cube": timing.cube_flops, "vector": timing.vector_flops},
        memory=kernel.binary.memory,
        pipes={
            pipe: {"busy": busy, "waits": waits} for pipe, (busy, waits) in timing.pipes.items()
        },
        findings=[],
        l2=run.l2,
        autotune_trial=run.in_trial,
        origin=ORIGIN.get(),
        chip=chip.name,
        blocks=timing.blocks,
        block_cycles=round(timing.block_cycles),
        inputs=sorted(inputs),
        outputs=sorted(outputs),
    )
    launch.findings.extend(idle_options(launch, kernel.idle_options))
    return launch
