"""The vendor profiler's interface. The profiled code runs, but nothing is collected here."""

from __future__ import annotations

import enum
import functools
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torch.profiler import ProfilerAction
from torch.profiler import schedule as _torch_schedule

if TYPE_CHECKING:
    from typing import Self

__all__ = [
    "AiCMetrics",
    "ExportType",
    "ProfilerAction",
    "ProfilerActivity",
    "ProfilerLevel",
    "_ExperimentalConfig",
    "profile",
    "schedule",
    "supported_activities",
    "tensorboard_trace_handler",
]

ProfilerActivity = enum.Enum("ProfilerActivity", "CPU NPU")
ProfilerLevel = enum.Enum("ProfilerLevel", "Level_none Level0 Level1 Level2")
ExportType = enum.Enum("ExportType", "Text Db")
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


def schedule(
    wait: int, active: int, warmup: int = 0, repeat: int = 0, skip_first: int = 0
) -> Callable[[int], ProfilerAction]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch advises a warm-up, which means nothing here.
        return _torch_schedule(
            wait=wait, warmup=warmup, active=active, repeat=repeat, skip_first=skip_first
        )


def tensorboard_trace_handler(
    dir_name: str | None = None, *args: Any, **options: Any
) -> Callable[[profile], None]:
    return lambda profiler: None


@functools.cache
def _warn_once() -> None:
    warnings.warn(
        "torch_npu.profiler writes no files under Piton; `piton profile SCRIPT` does",
        stacklevel=1,
    )


class profile:
    """Counts steps. No trace ever becomes ready, so `on_trace_ready` is never called."""

    def __init__(
        self, *, schedule: Callable[[int], ProfilerAction] | None = None, **options: Any
    ) -> None:
        self.step_num = 0
        self._schedule = schedule or (lambda step: ProfilerAction.RECORD)

    @property
    def current_action(self) -> ProfilerAction:
        return self._schedule(self.step_num)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def start(self) -> None:
        _warn_once()

    def step(self) -> None:
        self.step_num += 1

    def stop(self) -> None:
        pass

    def add_metadata(self, key: str, value: str) -> None:
        pass

    def export_chrome_trace(self, output_path: str) -> None:
        pass

    add_metadata_json = add_metadata
