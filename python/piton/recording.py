"""Turning simulated launches into the entries of the profiles that are open."""

from __future__ import annotations

import dataclasses
import fnmatch
from collections.abc import Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from piton import _core
from piton.chips import Chip
from piton.errors import InvalidInputError
from piton.findings import findings_of
from piton.profiles import Launch, Profile

if TYPE_CHECKING:
    from piton.runtime import Grid, Launchable

# Set around a launch by a front end that knows which part of a model the launch stands for.
ORIGIN: ContextVar[dict[str, Any] | None] = ContextVar("origin", default=None)


@dataclasses.dataclass(frozen=True)
class Recording:
    profile: Profile
    kernels: str
    l2: str

    def __post_init__(self) -> None:
        if self.l2 not in _core.L2Start.__members__:
            raise InvalidInputError(f"l2 must be carry, cold or warm, not {self.l2!r}")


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


def record(recordings: Sequence[Recording], run: Simulated) -> None:
    profiles = [r.profile for r in recordings if fnmatch.fnmatchcase(run.kernel.name, r.kernels)]
    if profiles:
        launch = describe(run)
        for profile in profiles:
            profile.launches.append(launch)


def describe(run: Simulated) -> Launch:
    kernel, timing, chip = run.kernel, run.timing, run.chip
    cycles = round(timing.cycles)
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
    )
    launch.findings.extend(findings_of(launch, chip, timing.blocks, kernel.idle_options))
    return launch
