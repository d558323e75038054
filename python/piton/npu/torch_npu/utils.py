"""These functions concern the vendor's SDK and its threads, neither of which exists here."""

from __future__ import annotations

from collections.abc import Sequence


def get_cann_version(module: str = "CANN") -> str:
    """Returns an empty string, as torch_npu does when it cannot find the version."""
    return ""


def set_thread_affinity(core_range: Sequence[int] | None = None) -> None:
    pass


def reset_thread_affinity() -> None:
    pass
