"""The few parts of torch that a backend made in Python cannot reach through the dispatcher."""

from __future__ import annotations

from types import ModuleType

import torch

from piton.compat import torch_private
from piton.npu import generator, sharing, storage, storage_methods, whole_ops


def _printable(tensor: torch.Tensor) -> torch.Tensor:
    # Formatting computes on the values, which must not count as work on the device.
    is_ours = storage.on_npu(tensor) and torch_private.is_plain(tensor)
    return tensor.cpu() if is_ours else tensor


def _answer_accelerator_memory_queries(npu: ModuleType) -> None:
    """torch.accelerator would put these to the same missing allocator."""
    for name in npu.memory.__all__:
        if hasattr(torch.accelerator, name):
            setattr(torch.accelerator, name, getattr(npu, name))
    torch.accelerator.get_memory_info = npu.mem_get_info


def apply(npu: ModuleType) -> None:
    _answer_accelerator_memory_queries(npu)
    torch_private.print_through(_printable)
    storage_methods.apply()
    sharing.register()
    whole_ops.wrap_python_functions()
    torch.Generator = generator.Generator  # type: ignore[misc]
