"""This module has the few names of the vendor's native module that other projects import."""

from __future__ import annotations

import torch

from .npu.graphs import TaskGroup

_NPUTaskGroupHandle = TaskGroup


def _weak_ref_tensor(tensor: torch.Tensor) -> torch.Tensor:
    """Returns a view. It keeps the memory alive, as the graph that uses that memory does anyway."""
    return tensor.detach()


def _npu_getCurrentRawStream(device: int) -> int:  # noqa: N802
    return 0
