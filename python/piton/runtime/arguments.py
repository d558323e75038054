"""Helpers for the arguments of any front end's launch: their tensors, and where those lie."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch


def plain(value: Any) -> Any:
    """Converts a value to one that JSON can hold. An unknown type becomes its `str`."""
    if (
        value is None
        or isinstance(value, (bool, int, str))
        or (isinstance(value, float) and math.isfinite(value))
    ):
        return value
    return [plain(item) for item in value] if isinstance(value, (tuple, list)) else str(value)


def tensor_of(arg: Any) -> torch.Tensor | None:
    """Returns the argument if it is a tensor, or the tensor that it wraps, as a descriptor does."""
    tensor = arg if isinstance(arg, torch.Tensor) else getattr(arg, "base", None)
    return tensor if isinstance(tensor, torch.Tensor) else None


def tensors_among(args: Sequence[Any]) -> dict[int, torch.Tensor]:
    found = enumerate(map(tensor_of, args))
    return {index: tensor for index, tensor in found if tensor is not None}


def span_of(tensor: torch.Tensor) -> tuple[int, int]:
    """Returns the address of a tensor's first element, and the address after its last."""
    last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    length = (last + 1) * tensor.element_size() if tensor.numel() else 0
    return tensor.data_ptr(), tensor.data_ptr() + length


def overlapping(args: Sequence[Any]) -> dict[int, int]:
    """Groups the tensors that overlap, and maps the index of each to the first of its group."""
    spans = [(*span_of(arg), index) for index, arg in tensors_among(args).items() if arg.numel()]
    groups: list[list[int]] = []
    reached = -1
    for begin, end, index in sorted(spans):
        if begin >= reached:
            groups.append([])
        groups[-1].append(index)
        reached = max(reached, end)
    return {index: min(group) for group in groups for index in group if index != min(group)}
