"""The few parts of torch that a backend made in Python cannot reach through the dispatcher."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import torch

from piton.npu import generator, storage, torch_private


def _printable(tensor: torch.Tensor) -> torch.Tensor:
    # Formatting computes on the values, which must not count as work on the device.
    is_ours = storage.on_npu(tensor) and torch_private.is_plain(tensor)
    return tensor.cpu() if is_ours else tensor


def _construct_storages_on_npu() -> None:
    """deepcopy and torch.load build storages directly, for which torch wants a C++ allocator."""
    construct = torch.UntypedStorage.__new__

    @torch_private.hidden_from_dynamo
    def new(cls: type[torch.UntypedStorage], *args: Any, **kwargs: Any) -> torch.UntypedStorage:
        device = kwargs.get("device")
        if device is None or torch.device(device).type != "npu":
            return construct(cls, *args, **kwargs)
        storage.require_device(torch.device(device))
        return storage.adopt_storage(construct(cls, *args, **kwargs | {"device": storage.CPU}))

    torch.UntypedStorage.__new__ = staticmethod(new)  # type: ignore[assignment]


def _answer_accelerator_memory_queries(npu: ModuleType) -> None:
    """torch.accelerator would put these to the same missing allocator."""
    for name in npu.memory.__all__:
        if hasattr(torch.accelerator, name):
            setattr(torch.accelerator, name, getattr(npu, name))
    torch.accelerator.get_memory_info = npu.mem_get_info


def apply(npu: ModuleType) -> None:
    _answer_accelerator_memory_queries(npu)
    torch_private.print_through(_printable)
    _construct_storages_on_npu()
    torch.Generator = generator.Generator  # type: ignore[misc]
