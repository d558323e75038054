"""Kernels that allocate, view, resize and copy npu memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from piton.errors import UnsupportedError
from piton.npu import accounting, storage, torch_private
from piton.npu.storage import CPU, adopt, host_view, on_npu
from piton.npu.uninitialised import note_empty, note_written

_METADATA_ONLY = (
    "_reshape_alias",
    "as_strided",
    "is_set_to",
    "set_.source_Storage",
    "set_.source_Storage_storage_offset",
    "set_.source_Tensor",
    "unfold",
    "view",
    "view_as_complex",
    "view_as_real",
)
_META = torch.device("meta")


def _check_options(options: dict[str, Any]) -> None:
    storage.require_device(options.get("device"))
    if options.get("layout") not in (None, torch.strided):
        raise UnsupportedError(f"npu tensors are dense; {options['layout']} is not supported")
    if options.get("pin_memory"):
        raise RuntimeError("Only dense CPU tensors can be pinned")


def _empty(size: Sequence[int], **options: Any) -> torch.Tensor:
    _check_options(options)
    dtype = options.get("dtype") or torch.get_default_dtype()
    storage.require_capacity(math.prod(size) * dtype.itemsize)
    memory_format = options.get("memory_format")
    return note_empty(
        adopt(torch.empty(size, dtype=dtype, device=CPU, memory_format=memory_format))
    )


def _empty_strided(size: Sequence[int], stride: Sequence[int], **options: Any) -> torch.Tensor:
    _check_options(options)
    return note_empty(
        adopt(torch.empty_strided(size, stride, dtype=options.get("dtype"), device=CPU))
    )


def _zeros(size: Sequence[int], **options: Any) -> torch.Tensor:
    """Stands in for autograd's zeros without memory, of which no CPU view could be made."""
    return adopt(torch.zeros(size, dtype=options.get("dtype"), device=CPU))


def _resize(
    tensor: torch.Tensor, size: Sequence[int], memory_format: torch.memory_format | None = None
) -> torch.Tensor:
    if tensor.shape == tuple(size) and memory_format is None:
        return tensor
    strides = torch.empty(size, device=_META, memory_format=memory_format).stride()
    offset = int(tensor.storage_offset())
    memory = tensor.untyped_storage()
    needed_bytes = (offset + math.prod(size)) * tensor.element_size()
    if needed_bytes > memory.nbytes() and all(size):
        old, memory = memory, storage.allocate(needed_bytes)
        storage.host_storage(memory)[: old.nbytes()].copy_(storage.host_storage(old))
    torch_private.set_storage(tensor, memory, offset, size, strides)
    return tensor


def _release(tensor: torch.Tensor) -> torch.Tensor:
    torch_private.set_storage(tensor, storage.allocate(0), 0, (0,), (1,))
    return tensor


def _readable(tensor: Any, writes: bool = False) -> Any:
    # Python sees a scalar operand as a number, although the schema says Tensor.
    return (
        host_view(tensor, writes) if isinstance(tensor, torch.Tensor) and on_npu(tensor) else tensor
    )


def _copy(target: torch.Tensor, source: Any, non_blocking: bool = False) -> torch.Tensor:
    _readable(target, writes=True).copy_(_readable(source))
    note_written(target)
    if isinstance(source, torch.Tensor) and on_npu(source) and on_npu(target):
        accounting.report("aten::copy_", (source, target))
    return target


def _to_copy(source: torch.Tensor, **options: Any) -> torch.Tensor:
    _check_options(options | {"pin_memory": False})
    device = options.get("device") or source.device
    stays_off_device = device.type != "npu"
    copy: torch.Tensor = _readable(source).to(
        device=device if stays_off_device else CPU,
        dtype=options.get("dtype") or source.dtype,
        copy=True,
        memory_format=options.get("memory_format") or torch.preserve_format,
    )
    if stays_off_device:
        return copy
    if on_npu(source):
        accounting.report("aten::_to_copy", (source, copy))
    return adopt(copy)


def _can_swap_data(tensor: torch.Tensor, source: torch.Tensor) -> bool:
    """Permits `parameter.data = parameter.npu()`, by which Module.to keeps tied weights tied."""
    return all(
        t.layout == torch.strided
        and t.device.type in ("cpu", "npu")
        and not (t.is_quantized or t.is_nested)
        for t in (tensor, source)
    )


KERNELS: dict[str, torch_private.Kernel] = {
    **{overload: torch_private.cpu_kernel(overload) for overload in _METADATA_ONLY},
    "_efficientzerotensor": _zeros,
    "_local_scalar_dense": lambda tensor: _readable(tensor).item(),
    # "No" keeps nn.TransformerEncoder from its nested tensors, which the device lacks.
    "_nested_tensor_from_mask_left_aligned": lambda tensor, mask: False,
    "_to_copy": _to_copy,
    "copy_": _copy,
    "empty.memory_format": _empty,
    "empty_strided": _empty_strided,
    "record_stream": lambda tensor, stream: None,
    "resize_": _resize,
    "set_": _release,
}


def register() -> None:
    for overload, kernel in KERNELS.items():
        torch_private.register_kernel(overload, kernel)
    torch_private.register_above_autograd("_has_compatible_shallow_copy_type", _can_swap_data)
