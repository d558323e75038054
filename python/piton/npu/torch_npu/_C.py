"""The few names of the vendor's native module that projects reach for."""

from __future__ import annotations


class _NPUTaskGroupHandle:
    """Part of graph capture, and named in annotations."""


def _npu_getCurrentRawStream(device: int) -> int:  # noqa: N802
    return 0
