"""These modules adapt Inductor's and Dynamo's internals.

The rest of Piton sees only the records of `graph`, SymPy expressions and buffer names. It shares
one more thing with Inductor: the method names of `tracing.Tracer`, which Inductor calls.
"""

from __future__ import annotations

import importlib
from typing import Any

import torch


def module(name: str) -> Any:
    """Imports a private module of torch, untyped because its annotations are not dependable."""
    return importlib.import_module(f"torch.{name}")


def on_npu(value: Any) -> bool:
    """Whether `value` is an npu tensor, or a list or tuple that contains one."""
    if isinstance(value, (list, tuple)):
        return any(map(on_npu, value))
    return isinstance(value, torch.Tensor) and value.device.type == "npu"
