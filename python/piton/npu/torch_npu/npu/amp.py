"""Provides PyTorch's mixed precision under its per-device names, as `torch.npu.amp`."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.amp import autocast_mode, grad_scaler


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


class autocast(autocast_mode.autocast):
    def __init__(
        self, enabled: bool = True, dtype: torch.dtype = torch.float16, cache_enabled: bool = True
    ) -> None:
        super().__init__("npu", dtype=dtype, enabled=enabled, cache_enabled=cache_enabled)


class GradScaler(grad_scaler.GradScaler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("npu", *args, **kwargs)


custom_fwd = functools.partial(autocast_mode.custom_fwd, device_type="npu")
custom_bwd = functools.partial(autocast_mode.custom_bwd, device_type="npu")
