"""Helpers about the vendor's SDK and its threads, neither of which exists here."""

from __future__ import annotations

from collections.abc import Sequence


def get_cann_version(module: str = "CANN") -> str:
    """Empty, as on a machine where the version cannot be found."""
    return ""


def set_thread_affinity(core_range: Sequence[int] | None = None) -> None:
    pass


def reset_thread_affinity() -> None:
    pass
