"""Patches PyTorch so that a script that asks for CUDA gets the NPU, for `transfer_to_npu`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

_TORCH_FUNCTIONS = (
    "arange as_tensor asarray empty empty_like empty_strided eye full full_like linspace logspace "
    "ones ones_like rand rand_like randint randint_like randn randn_like randperm scalar_tensor "
    "set_default_device tensor tril_indices triu_indices zeros zeros_like"
)
_TENSOR_METHODS = "new_empty new_empty_strided new_full new_ones new_tensor new_zeros to"


def _on_npu(value: Any) -> Any:
    if isinstance(value, torch.device) and value.type == "cuda":
        return torch.device("npu", value.index)
    if isinstance(value, str) and value.partition(":")[0] == "cuda":
        return "npu" + value.removeprefix("cuda")
    return value


def _redirected(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*map(_on_npu, args), **{k: _on_npu(v) for k, v in kwargs.items()})

    return call


def _redirect(owner: object, names: str) -> None:
    for name in names.split():
        setattr(owner, name, _redirected(getattr(owner, name)))


def _alias(owner: object, cuda_name: str, npu_name: str) -> None:
    setattr(owner, cuda_name, getattr(owner, npu_name))


def redirect_cuda(npu: ModuleType) -> None:
    """Redirects device arguments, `.cuda()` and `torch.cuda` to the device module `npu`."""
    _redirect(torch, _TORCH_FUNCTIONS)
    _redirect(torch.Tensor, _TENSOR_METHODS + " npu")
    _redirect(torch.nn.Module, "to to_empty")
    _redirect(torch.autocast, "__init__")
    _redirect(torch.GradScaler, "__init__")
    _redirect(type(torch.Generator), "__call__")
    _redirect(npu.device, "__init__")
    _alias(torch.Tensor, "cuda", "npu")
    _alias(torch.Tensor, "is_cuda", "is_npu")
    _alias(torch.nn.Module, "cuda", "npu")
    for name, value in vars(npu).items():
        if callable(value) and not name.startswith("_") and hasattr(torch.cuda, name):
            setattr(torch.cuda, name, value if isinstance(value, type) else _redirected(value))
