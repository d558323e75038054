"""Implements `torch_npu.profiler`. It writes the vendor's files, with simulated times."""

from __future__ import annotations

import contextlib
import datetime
import enum
import os
import socket
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch.profiler import ProfilerAction
from torch.profiler import schedule as _torch_schedule

from piton.errors import InvalidInputError, PartialTimeWarning
from piton.profiling.options import ProfileOptions
from piton.report import msprof, trace
from piton.report.profile import Profile, open_profile
from piton.support.files import write_together, write_whole
from piton.support.ownership import keep_if_foreign

if TYPE_CHECKING:
    from typing import Self

__all__ = [
    "AiCMetrics",
    "ExportType",
    "HostSystem",
    "ProfilerAction",
    "ProfilerActivity",
    "ProfilerLevel",
    "_ExperimentalConfig",
    "analyse",
    "profile",
    "schedule",
    "supported_activities",
    "supported_ai_core_metrics",
    "supported_export_type",
    "supported_profiler_level",
    "tensorboard_trace_handler",
]

ProfilerActivity = enum.Enum("ProfilerActivity", "CPU NPU")
ProfilerLevel = enum.Enum("ProfilerLevel", "Level_none Level0 Level1 Level2")
ExportType = enum.Enum("ExportType", "Text Db")
HostSystem = enum.Enum("HostSystem", "CPU MEM DISK NETWORK OSRT NUMA")
AiCMetrics = enum.Enum(
    "AiCMetrics",
    "AiCoreNone PipeUtilization ArithmeticUtilization Memory MemoryL0 MemoryUB MemoryAccess "
    "ResourceConflictRatio L2Cache",
)


class _ExperimentalConfig:
    def __init__(self, *args: Any, **options: Any) -> None:
        vars(self).update(options)


def supported_activities() -> set[ProfilerActivity]:
    return set(ProfilerActivity)


def supported_ai_core_metrics() -> set[AiCMetrics]:
    return set(AiCMetrics)


def supported_export_type() -> set[ExportType]:
    return set(ExportType)


def supported_profiler_level() -> set[ProfilerLevel]:
    return set(ProfilerLevel)


def analyse(profiler_path: str, max_process_number: int = 1, export_type: object = None) -> None:
    """Only checks the folder, since the trace handler has already written the tables."""
    if not any(Path(profiler_path).glob("**/PROF_simulated")):
        raise InvalidInputError(f"{profiler_path} holds no profile of Piton's, so none to analyse")


def schedule(
    wait: int, active: int, warmup: int = 0, repeat: int = 0, skip_first: int = 0
) -> Callable[[int], ProfilerAction]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch advises a warm-up, which means nothing here.
        return _torch_schedule(
            wait=wait, warmup=warmup, active=active, repeat=repeat, skip_first=skip_first
        )


def tensorboard_trace_handler(
    dir_name: str | None = None, worker_name: str | None = None, *args: Any, **options: Any
) -> Callable[[profile], None]:
    root = Path(dir_name or ".").absolute()

    def write(profiler: profile) -> None:
        worker = worker_name or f"{socket.gethostname()}_{os.getpid()}"
        stamp = datetime.datetime.now().strftime("%Y%m%d%H%M%S%f")
        profiler.write(root / f"{worker}_simulated_{stamp}_ascend_pt")

    return write


class profile:
    """Records the steps that its schedule makes active, and calls `on_trace_ready` per cycle."""

    def __init__(
        self,
        *,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[[profile], None] | None = None,
        **options: Any,
    ) -> None:
        self.step_num = 0
        self._schedule = schedule
        self._on_trace_ready = on_trace_ready
        self._session = contextlib.ExitStack()
        self._cycle = contextlib.ExitStack()
        self._is_started = self._is_recording = False
        self._recorded: Profile | None = None
        self._steps: list[int] = []  # the step of each launch in the cycle, trials included

    @property
    def current_action(self) -> ProfilerAction:
        return self._schedule(self.step_num) if self._schedule else ProfilerAction.RECORD

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def start(self) -> None:
        # This profile matches no kernel. It is open so that steps that are not recorded warm L2.
        self._session.enter_context(open_profile(ProfileOptions(kernel="")))
        self._is_started = True
        self._begin_step()

    def step(self) -> None:
        self._end_step(is_last=self.current_action is not ProfilerAction.RECORD)
        self.step_num += 1
        self._begin_step()

    def stop(self) -> None:
        self._is_started = False
        with self._session:
            self._end_step(is_last=True)

    def _begin_step(self) -> None:
        is_active = self.current_action in (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE)
        if self._is_started and is_active and not self._is_recording:
            self._recorded = self._cycle.enter_context(open_profile(ProfileOptions()))
            self._is_recording, self._steps = True, []

    def _end_step(self, is_last: bool) -> None:
        if not self._is_recording or self._recorded is None:
            return
        self._steps += [self.step_num] * (len(self._recorded.launches) - len(self._steps))
        if is_last:
            self._is_recording = False
            self._cycle.close()
            if self._on_trace_ready is not None:
                self._on_trace_ready(self)

    def write(self, folder: Path) -> None:
        """Writes the latest cycle in torch_npu's formats, beside Piton's own files."""
        recorded = self._latest()
        if recorded.host_ops:
            warnings.warn(
                f"the profiler's files leave out {', '.join(recorded.host_ops)}, which Piton does "
                "not simulate",
                PartialTimeWarning,
                stacklevel=1,
            )
        recorded.save(folder / "PROF_simulated" / "mindstudio_profiler_output")
        launches = zip(self._steps, recorded.launches, strict=False)
        steps = [step for step, launch in launches if not launch.autotune_trial]
        files = {
            "kernel_details.csv": msprof.kernel_details(
                recorded, steps if self._schedule else None
            ),
            "op_statistic.csv": msprof.op_statistic(recorded),
            "trace_view.json": trace.to_trace(recorded, bare=True),
        }
        write_together(folder / "ASCEND_PROFILER_OUTPUT", files.items())

    def export_chrome_trace(self, output_path: str) -> None:
        path = Path(output_path)
        path.parent.mkdir(parents=True, exist_ok=True)
        keep_if_foreign(path, trace.SIGNATURE)
        write_whole(path, trace.to_trace(self._latest(), bare=True))

    def _latest(self) -> Profile:
        if self._recorded is None:
            raise InvalidInputError("the profiler's schedule has had no active step")
        return self._recorded

    def add_metadata(self, key: str, value: str) -> None:
        pass

    add_metadata_json = add_metadata


# Scripts import `analyse` from a module of this name, inside the vendor's package.
profiler = sys.modules[f"{__name__}.profiler"] = sys.modules[__name__]
