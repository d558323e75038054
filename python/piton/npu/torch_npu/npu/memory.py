"""Reports memory statistics. Nothing is cached or rounded, so reserved equals allocated."""

from __future__ import annotations

from piton.npu import runtime
from piton.npu.allocation import usage

from .utils import DeviceLike, check_device

__all__ = [
    "empty_cache",
    "host_empty_cache",
    "max_memory_allocated",
    "max_memory_cached",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_cached",
    "memory_reserved",
    "memory_stats",
    "memory_summary",
    "reset_accumulated_memory_stats",
    "reset_max_memory_allocated",
    "reset_max_memory_cached",
    "reset_peak_memory_stats",
]


def empty_cache() -> None:
    """Does nothing, because memory goes back to the host as soon as it is freed."""


def memory_allocated(device: DeviceLike = None) -> int:
    check_device(device)
    return usage.current_bytes


def max_memory_allocated(device: DeviceLike = None) -> int:
    check_device(device)
    return usage.peak_bytes


def reset_peak_memory_stats(device: DeviceLike = None) -> None:
    check_device(device)
    usage.peak_bytes = usage.current_bytes


def reset_accumulated_memory_stats(device: DeviceLike = None) -> None:
    """Resets nothing, since no statistic here accumulates."""
    check_device(device)


def mem_get_info(device: DeviceLike = None) -> tuple[int, int]:
    """Returns the free and the total bytes."""
    total = runtime.active.hbm_bytes
    return total - memory_allocated(device), total


def memory_stats(device: DeviceLike = None) -> dict[str, int]:
    totals = {"current": memory_allocated(device), "peak": max_memory_allocated(device)}
    return {
        f"{kind}_bytes.all.{moment}": nbytes
        for kind in ("active", "allocated", "requested", "reserved")
        for moment, nbytes in totals.items()
    }


def memory_summary(device: DeviceLike = None, abbreviated: bool = False) -> str:
    now, peak = (n / 2**20 for n in (memory_allocated(device), max_memory_allocated(device)))
    return f"npu:0 has {now:.2f} MiB allocated, and had at most {peak:.2f} MiB"


host_empty_cache = empty_cache
memory_cached = memory_reserved = memory_allocated
max_memory_cached = max_memory_reserved = max_memory_allocated
reset_max_memory_allocated = reset_max_memory_cached = reset_peak_memory_stats
