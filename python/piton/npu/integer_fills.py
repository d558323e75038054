"""Fills integer tensors with values that an NPU converts but PyTorch's CPU kernels refuse."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

_CONSTANT = ("aten::fill_", "aten::scalar_tensor")
_RANDOM = ("aten::normal_", "aten::uniform_", "aten::rand", "aten::randn")
OPS = frozenset(_CONSTANT + _RANDOM)


def wide_type(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> torch.dtype | None:
    """Returns the dtype in which to make the values, or None if the CPU kernel accepts the call."""
    dtype = args[0].dtype if name.endswith("_") else kwargs.get("dtype")
    if dtype is None or dtype.is_floating_point or dtype.is_complex or dtype == torch.bool:
        return None
    if name in _RANDOM:
        return torch.float64
    value, limits = args[-1], torch.iinfo(dtype)
    if not isinstance(value, int | float) or limits.min <= value <= limits.max:
        return None
    if isinstance(value, int):
        return torch.int64 if value < 2**63 else torch.uint64
    if math.isnan(value):
        return torch.float64
    # Converting a float outside int64 depends on the host, so the CPU kernel's error is kept.
    return torch.int64 if math.isfinite(value) and abs(value) < 2**63 else None


def fill(
    name: str,
    call: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    wide: torch.dtype,
) -> Any:
    """Runs the fill in the dtype `wide`, and converts the values to the requested dtype."""
    if name in _CONSTANT and math.isnan(args[-1]):
        return call(*args[:-1], 0, **kwargs)  # This is what the chip's conversion gives.
    if name.endswith("_"):
        return args[0].copy_(call(torch.empty_like(args[0], dtype=wide), *args[1:], **kwargs))
    return call(*args, **kwargs | {"dtype": wide}).to(kwargs["dtype"])
