"""Implements the ops that allocate, view, resize and copy npu memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from piton.compat.torch import dispatcher
from piton.errors import UnsupportedError
from piton.npu import accounting, recorded_ops, storage
from piton.npu.allocation import require_capacity
from piton.npu.storage import CPU, adopt, host_view, on_npu
from piton.npu.uninitialised import note_empty, note_written
from piton.runtime import recording
from piton.runtime.pins import pinned

_METADATA_ONLY = (
    "_reshape_alias",
    "as_strided",
    "is_set_to",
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
    require_capacity(math.prod(size) * dtype.itemsize)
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
    """Allocates real zeros in place of autograd's zero tensors, which have no memory to view."""
    return adopt(torch.zeros(size, dtype=options.get("dtype"), device=CPU))


def _resize(
    tensor: torch.Tensor, size: Sequence[int], memory_format: torch.memory_format | None = None
) -> torch.Tensor:
    if tensor.shape == tuple(size) and memory_format is None:
        return tensor
    layout = torch.empty(size, device=_META, memory_format=memory_format)
    return _set(
        tensor, tensor.untyped_storage(), int(tensor.storage_offset()), size, layout.stride()
    )


def _set(
    tensor: torch.Tensor,
    memory: torch.UntypedStorage,
    offset: int,
    size: Sequence[int],
    stride: Sequence[int] = (),
) -> torch.Tensor:
    """Makes the tensor a view of `memory`, which grows if it is too small."""
    if memory.device != tensor.device:
        raise RuntimeError(
            f'Attempted to set the storage of a tensor on device "{tensor.device}" to a storage '
            f'on different device "{memory.device}"'
        )
    if stride:
        layout = torch.empty_strided(size, stride, dtype=tensor.dtype, device=_META)
    else:
        layout = torch.empty(size, dtype=tensor.dtype, device=_META)
    needed_bytes = offset * tensor.element_size() + layout.untyped_storage().nbytes()
    if layout.numel() and needed_bytes > memory.nbytes():
        storage.resize(memory, needed_bytes)
    return storage.set_view(tensor, memory, offset, layout)


def _set_to_storage(tensor: torch.Tensor, memory: torch.UntypedStorage) -> torch.Tensor:
    return _set(tensor, memory, 0, (memory.nbytes() // tensor.element_size(),))


def _set_to_tensor(tensor: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    offset = int(source.storage_offset())
    return _set(tensor, source.untyped_storage(), offset, source.shape, source.stride())


def _on_host(tensor: Any, writes: bool = False) -> Any:
    # Python sees a scalar operand as a number, although the schema says Tensor.
    return (
        host_view(tensor, writes) if isinstance(tensor, torch.Tensor) and on_npu(tensor) else tensor
    )


def _read_first(source: Any, target: torch.Tensor) -> Any:
    """Returns a copy's source on the host, as it is before any of the target is written.

    The CPU refuses contiguous views that overlap, but copies strided ones element by element. A
    board gathers those into a buffer first, so `x[:, 1:] = x[:, :-1]` shifts each row.
    """
    values = _on_host(source)
    may_overlap = (
        isinstance(source, torch.Tensor)
        and source.untyped_storage() is target.untyped_storage()
        and not (source.is_contiguous() and target.is_contiguous())
    )
    return values.clone() if may_overlap else values


def _copy(target: torch.Tensor, source: Any, non_blocking: bool = False) -> torch.Tensor:
    if into := recording.current():
        return recorded_ops.record_copy(into, _copy, target, source, non_blocking)
    with pinned():
        _on_host(target, writes=True).copy_(_read_first(source, target))
        note_written(target)
    if isinstance(source, torch.Tensor) and on_npu(source) and on_npu(target):
        accounting.report("aten::copy_", (source, target))
    return target


def _to_copy(source: torch.Tensor, **options: Any) -> torch.Tensor:
    _check_options(options | {"pin_memory": False})
    if into := recording.current():
        return recorded_ops.record_conversion(into, _copy, source, options)
    device = options.get("device") or source.device
    stays_off_device = device.type != "npu"
    copy: torch.Tensor = _on_host(source).to(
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
    """Permits `parameter.data = parameter.npu()`, which is how Module.to keeps weights tied."""
    return all(
        t.layout == torch.strided
        and t.device.type in ("cpu", "npu")
        and not (t.is_quantized or t.is_nested)
        for t in (tensor, source)
    )


KERNELS: dict[str, dispatcher.Kernel] = {
    **{overload: dispatcher.cpu_kernel(overload) for overload in _METADATA_ONLY},
    "_efficientzerotensor": _zeros,
    "_lazy_clone": torch.clone,
    "_local_scalar_dense": lambda tensor: _on_host(tensor).item(),
    # False keeps nn.TransformerEncoder from using nested tensors, which the device lacks.
    "_nested_tensor_from_mask_left_aligned": lambda tensor, mask: False,
    "_to_copy": _to_copy,
    "copy_": _copy,
    "empty.memory_format": _empty,
    "empty_strided": _empty_strided,
    "record_stream": lambda tensor, stream: None,
    "resize_": _resize,
    "set_": lambda tensor: _set_to_storage(tensor, storage.allocate(0)),
    "set_.source_Storage": _set_to_storage,
    "set_.source_Storage_storage_offset": _set,
    "set_.source_Tensor": _set_to_tensor,
}


def register() -> None:
    for overload, kernel in KERNELS.items():
        dispatcher.register_kernel(overload, kernel)
    dispatcher.register_above_autograd("_has_compatible_shallow_copy_type", _can_swap_data)
