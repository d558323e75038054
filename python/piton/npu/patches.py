"""Installs the device's behaviour in the parts of torch that the dispatcher does not reach."""

from __future__ import annotations

from types import ModuleType

import torch

from piton.compat.torch import dispatcher, torch_patches
from piton.npu import generator, sharing, storage, storage_methods, whole_ops


def _printable(tensor: torch.Tensor) -> torch.Tensor:
    # Formatting computes on the values, which must not count as work on the device.
    is_ours = storage.on_npu(tensor) and dispatcher.is_plain(tensor)
    return tensor.cpu() if is_ours else tensor


def apply(npu: ModuleType) -> None:
    torch_patches.answer_accelerator_queries(npu)
    torch_patches.wrap_tensor_printing(_printable)
    torch_patches.predict_results_as_on_cpu()
    storage_methods.apply()
    sharing.register()
    whole_ops.wrap_python_functions()
    torch_patches.replace_generator_class(generator.Generator)
