"""Replaces the parts of PyTorch that a backend written in Python cannot otherwise extend."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from piton.compat import patching
from piton.compat.torch import native, untyped_torch
from piton.compat.torch.dispatcher import Kernel, hidden_from_dynamo
from piton.compat.torch.raw_storage import untyped


def wrap_dlpack_exports(wrap: Callable[[Kernel], Kernel]) -> None:
    """Replaces each function that exports a tensor through DLPack with `wrap(function)`."""
    native._to_dlpack_versioned = wrap(native._to_dlpack_versioned)
    native._to_dlpack = untyped_torch.to_dlpack = untyped_torch.utils.dlpack.to_dlpack = wrap(
        native._to_dlpack
    )


def before_profiling(callback: Callable[[], None]) -> None:
    """Calls `callback` each time that torch's profiler starts."""

    def on_start(start: Callable[[], None]) -> None:
        callback()
        start()

    patching.wrap(torch.autograd.profiler, "_run_on_profiler_start", "", on_start)


def wrap_tensor_printing(readable: Callable[[torch.Tensor], torch.Tensor]) -> None:
    """Makes repr() format the values of `readable(tensor)`."""
    printer = untyped_torch._tensor_str
    format_values = patching.checked(printer, "_tensor_str", "self indent")
    printer._tensor_str = hidden_from_dynamo(
        lambda tensor, indent: format_values(readable(tensor), indent)
    )


def answer_accelerator_queries(npu: ModuleType) -> None:
    """Makes `torch.accelerator` ask `npu`, since C++ knows neither its memory nor its captures."""
    for name in npu.memory.__all__:
        if hasattr(torch.accelerator, name):
            setattr(torch.accelerator, name, getattr(npu, name))
    torch.accelerator.get_memory_info = npu.mem_get_info
    torch.accelerator.synchronize = npu.synchronize


def predict_results_as_on_cpu() -> None:
    """Makes fake tensors predict the layouts that the CPU's kernels give, since npu ops run those.

    For some ops, PyTorch assumes that any other device behaves as CUDA does.
    """

    def device_hint(stock: Kernel, *args: Any, **kwargs: Any) -> Any:
        device = stock(*args, **kwargs)
        return "cpu" if device == "npu" else device

    patching.wrap(untyped_torch._meta_registrations, "device_hint", "tensor [default]", device_hint)


def replace_generator_class(generator: type) -> None:
    untyped_torch.Generator = generator


def wrap_function(owner: Any, name: str, wrap: Callable[[Kernel], Kernel]) -> None:
    """Replaces a Python function in one of torch's modules or classes with `wrap(function)`."""
    function = getattr(owner, name)
    wrapper = wrap(function)
    vars(wrapper)["__prepare_scriptable__"] = lambda: function  # TorchScript compiles the original.
    if isinstance(owner, ModuleType):
        wrapper.__module__ = owner.__name__  # pickle finds a function by its module and name.
    setattr(owner, name, wrapper)


def replace_npu_storage_method(name: str, replacement: Kernel) -> None:
    """Replaces a method of `torch.UntypedStorage`, for npu storages only."""
    original = getattr(torch.UntypedStorage, name)

    @hidden_from_dynamo
    @functools.wraps(original)
    def method(self: torch.UntypedStorage, *args: Any, **kwargs: Any) -> Any:
        chosen = replacement if self.device.type == "npu" else original
        return chosen(self, *args, **kwargs)

    setattr(torch.UntypedStorage, name, method)


def wrap_npu_storage_method(name: str, wrapper: Kernel) -> None:
    """Like `replace_npu_storage_method`, but passes `wrapper` the original method first."""
    original = getattr(torch.UntypedStorage, name)
    replace_npu_storage_method(name, functools.partial(wrapper, original))


def before_storage_copy(callback: Callable[[torch.UntypedStorage], None]) -> None:
    """Calls `callback` on the target and the source of each `UntypedStorage.copy_`."""
    original = torch.UntypedStorage.copy_

    @hidden_from_dynamo
    @functools.wraps(original)
    def copy_(self: torch.UntypedStorage, src: Any, *args: Any, **kwargs: Any) -> Any:
        for memory in (self, src):
            if isinstance(memory, torch.UntypedStorage | torch.TypedStorage):
                callback(untyped(memory))
        return original(self, src, *args, **kwargs)

    untyped_torch.UntypedStorage.copy_ = copy_


def wrap_npu_storage_constructor(
    construct: Callable[[torch.device, Callable[[], Any]], torch.UntypedStorage],
) -> None:
    """Makes `torch.UntypedStorage(..., device="npu")` return `construct(device, on_cpu)`.

    `on_cpu()` builds the requested storage on the CPU. deepcopy and torch.load take this path.
    """
    original = torch.UntypedStorage.__new__

    @hidden_from_dynamo
    def new(cls: type[torch.UntypedStorage], *args: Any, **kwargs: Any) -> torch.UntypedStorage:
        device = kwargs.get("device")
        if device is None or torch.device(device).type != "npu":
            return original(cls, *args, **kwargs)
        on_cpu = functools.partial(original, cls, *args, **kwargs | {"device": torch.device("cpu")})
        return construct(torch.device(device), on_cpu)

    untyped_torch.UntypedStorage.__new__ = staticmethod(new)


def replace_data_ptr(of_storages: Kernel, of_tensors: Kernel) -> None:
    """Replaces the `data_ptr` methods of storages and tensors, on every device."""
    untyped_torch.UntypedStorage.data_ptr = of_storages
    untyped_torch.Tensor.data_ptr = of_tensors
