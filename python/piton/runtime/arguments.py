"""A launch's arguments, whatever its front end: their tensors, and the memory that those reach."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch


def plain(value: Any) -> Any:
    """A value as JSON can hold it."""
    if (
        value is None
        or isinstance(value, (bool, int, str))
        or (isinstance(value, float) and math.isfinite(value))
    ):
        return value
    return [plain(item) for item in value] if isinstance(value, (tuple, list)) else str(value)


def tensor_of(arg: Any) -> torch.Tensor | None:
    """The tensor that an argument is, or that `triton.reinterpret` or a descriptor wraps."""
    tensor = arg if isinstance(arg, torch.Tensor) else getattr(arg, "base", None)
    return tensor if isinstance(tensor, torch.Tensor) else None


def tensors_among(args: Sequence[Any]) -> dict[int, torch.Tensor]:
    found = enumerate(map(tensor_of, args))
    return {index: tensor for index, tensor in found if tensor is not None}


def span_of(tensor: torch.Tensor) -> tuple[int, int]:
    """The address of a tensor's first element, and the address after its last."""
    last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    length = (last + 1) * tensor.element_size() if tensor.numel() else 0
    return tensor.data_ptr(), tensor.data_ptr() + length


def overlapping(args: Sequence[Any]) -> dict[int, int]:
    """For each tensor that overlaps an earlier one, the index of the first of their group."""
    spans = [(*span_of(arg), index) for index, arg in tensors_among(args).items() if arg.numel()]
    groups: list[list[int]] = []
    reached = -1
    for begin, end, index in sorted(spans):
        if begin >= reached:
            groups.append([])
        groups[-1].append(index)
        reached = max(reached, end)
    return {index: min(group) for group in groups for index in group if index != min(group)}
