"""Every touch of Inductor's and Dynamo's private names, for the one version that is checked here.

The rest of Piton sees the records of `graph`, SymPy expressions and buffer names. The one other
thing that it shares with Inductor is the set of method names in `tracing.Tracer`.
"""

from __future__ import annotations

import importlib
from typing import Any

import torch

from piton.compat.environment import TORCH_SERIES
from piton.errors import UnsupportedError

if not torch.__version__.startswith(TORCH_SERIES + "."):
    raise UnsupportedError(
        f"torch.compile on the npu needs torch {TORCH_SERIES}, and this is {torch.__version__}"
    )


def module(name: str) -> Any:
    """Private names have no dependable types."""
    return importlib.import_module(f"torch.{name}")


def on_npu(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(on_npu, value))
    return isinstance(value, torch.Tensor) and value.device.type == "npu"
