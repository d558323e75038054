"""This module has the few names of the vendor's native module that other projects import."""

from __future__ import annotations


class _NPUTaskGroupHandle:
    """This class belongs to graph capture. It exists because type annotations name it."""


def _npu_getCurrentRawStream(device: int) -> int:  # noqa: N802
    return 0
