"""Ops that torch splits into pieces above the device, and that a real NPU runs as one."""

from __future__ import annotations

import functools
from typing import Any

import torch

from piton.npu import host_kernel, torch_private

# Split up, attention would also hold the whole score matrix, which the CPU's kernel avoids.
_OVERLOADS = ("scaled_dot_product_attention", "rms_norm")


def _run_whole_if_possible(op: torch_private.Op, /, *args: Any, **kwargs: Any) -> Any:
    tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor)]
    needs_gradient = torch.is_grad_enabled() and any(t.requires_grad for t in tensors)
    if needs_gradient or not all(map(torch_private.is_plain, tensors)):
        return op.decompose(*args, **kwargs)
    return host_kernel.run(op, *args, **kwargs)


def register() -> None:
    for overload in _OVERLOADS:
        kernel = functools.partial(_run_whole_if_possible, torch_private.aten_op(overload))
        torch_private.register_above_autograd(overload, kernel)
