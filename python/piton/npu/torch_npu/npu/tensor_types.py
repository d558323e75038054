"""Provides the old constructors, such as `torch.npu.FloatTensor`, which Megatron still calls."""

from __future__ import annotations

from typing import Any

import torch

from piton.npu.storage import NPU

_KINDS = "BFloat16 Bool Byte Char Double Float Half Int Long Short"


class _TensorType(type):
    """A class whose instances are the npu tensors of one dtype."""

    dtype: torch.dtype

    def __call__(cls, *args: Any, device: torch.device | str | None = None) -> torch.Tensor:
        if len(args) == 1 and isinstance(args[0], cls):
            return args[0]
        on_cpu: torch.Tensor = getattr(torch, cls.__name__)(*args)
        return on_cpu.to(device or NPU)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch.Tensor) and (value.device, value.dtype) == (NPU, cls.dtype)


BY_NAME = {
    name: _TensorType(name, (), {"dtype": getattr(torch, name).dtype, "__module__": "torch.npu"})
    for name in (f"{kind}Tensor" for kind in _KINDS.split())
}
