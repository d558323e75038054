"""Turning simulated launches into the entries of the profiles that are open."""

from __future__ import annotations

import dataclasses
import fnmatch
from collections.abc import Hashable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from piton import _core
from piton.chips import Chip
from piton.errors import InvalidInputError
from piton.findings import Analyst, idle_options
from piton.profiles import TIMELINE_EVENTS, Launch, Profile
from piton.report.details import Details, limits_of

if TYPE_CHECKING:
    from piton.findings.what_if import Rehearse
    from piton.runtime import Grid, Launchable

# Set around a launch by a front end that knows which part of a model the launch stands for.
ORIGIN: ContextVar[dict[str, Any] | None] = ContextVar("origin", default=None)

LEVELS = ("times", "stalls", "full")


@dataclasses.dataclass(eq=False)
class Recording:
    """A profile that is open, and which launches it takes."""

    profile: Profile
    kernels: str
    l2: str | None  # or else that of the profile around it
    detail: str = "full"
    launch_skip: int = 0
    launch_count: int | None = None
    timeline_events: int = TIMELINE_EVENTS
    progress: _core.Progress | None = None
    latest_kernel: str = ""  # for a progress bar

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
        self.matched = 0  # the launches of the chosen kernels so far, trials aside
        self.details = Details(self.profile)
        self.analyst = Analyst()

    def matches(self, kernel: str) -> bool:
        return fnmatch.fnmatchcase(kernel, self.kernels)

    @property
    def is_in_window(self) -> bool:
        taken = self.matched - self.launch_skip
        return taken >= 0 and (self.launch_count is None or taken < self.launch_count)


@dataclasses.dataclass(frozen=True)
class Simulated:
    """A launch that has just been simulated."""

    kernel: Launchable
    grid: Grid
    args: Sequence[Any]
    timing: _core.Timing
    chip: Chip
    l2: str
    in_trial: bool


class Watch:
    """Follows one launch: first what to ask of the simulator, then what to keep of its answer.

    Its thread has the runtime's turn throughout.
    """

    def __init__(
        self,
        recordings: Sequence[Recording],
        kernel: Launchable,
        grid: Grid,
        args: Sequence[Any],
        in_trial: bool,
    ) -> None:
        self.request = _core.Request()
        self.l2 = "carry"
        self._matching = [each for each in recordings if each.matches(kernel.name)]
        self._takers = [each for each in self._matching if each.is_in_window]
        self._explainers = [t for t in self._takers if t.detail != "times" and not in_trial]
        for recording in recordings:
            recording.latest_kernel = kernel.name
            self.l2 = recording.l2 or self.l2
            if recording.progress is not None:
                self.request.progress = recording.progress
        if not self._explainers:
            return
        shapes = (tuple(getattr(arg, "shape", ())) for arg in args)
        self._group: Hashable = (kernel.binary, grid, *shapes)
        self.request.attributes = True
        self.request.timeline_events = max(
            each.timeline_events if each.details.wants(self._group) else 0
            for each in self._explainers
        )

    def record(self, run: Simulated, rehearse: Rehearse) -> None:
        for recording in self._matching:
            recording.matched += not run.in_trial
        if not self._takers:
            return
        launch = describe(run)
        if self._explainers:
            explainer = max(self._explainers, key=lambda each: LEVELS.index(each.detail))
            tables = _core.Tables(run.kernel.binary, run.timing)
            evidence = explainer.analyst.evidence(launch, run, tables)
            launch = evidence.launch
        # The launch has finished, so it is kept even if what follows is interrupted.
        for recording in self._takers:
            profile = recording.profile
            if not profile.launches:  # a front end may bring its own chip
                profile.chip, profile.limits = run.chip.name, limits_of(run.chip)
            profile.launches.append(launch)
        for recording in self._explainers:
            has_timeline = self.request.timeline_events > 0
            recording.details.add(self._group, evidence, tables if has_timeline else None)
        if self._explainers:
            tries = rehearse if explainer.detail == "full" else None
            launch.findings.extend(explainer.analyst.findings(evidence, run, tries))


def describe(run: Simulated) -> Launch:
    """All that a plain simulation tells."""
    kernel, timing, chip = run.kernel, run.timing, run.chip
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
        blocks=timing.blocks,
        block_cycles=round(timing.block_cycles),
        inputs=sorted(inputs),
        outputs=sorted(outputs),
    )
    launch.findings.extend(idle_options(launch, kernel.idle_options))
    return launch
