"""This is Piton's stand-in for Huawei's `torch_npu`, importable after `piton.install()`."""

from typing import NoReturn

import torch

from . import _C, _inductor, contrib, npu, ops, profiler, utils
from .formats import Format, empty_with_format, get_storage_size

__all__ = ["_C", "_inductor", "contrib", "npu", "profiler", "utils"]
__all__ += ["Format", "empty_with_format", "get_storage_size"]
__all__ += ops.BY_NAME
__version__ = f"{torch.__version__.partition('+')[0]}+piton"  # Its releases follow PyTorch's.

globals().update(ops.BY_NAME)

# These numbers are dtypes that only the vendor's ops take. Projects refer to them on import.
int4, hifloat8, float8_e8m0fnu, float4_e2m1fn_x2, float4_e1m2fn_x2 = 285, 290, 293, 296, 297


def __getattr__(name: str) -> NoReturn:
    message = f"module 'torch_npu' has no attribute {name!r}"
    if name.lstrip("_").startswith("npu_"):
        message += f": Piton's stand-in has only these ops: {', '.join(sorted(ops.BY_NAME))}"
    raise AttributeError(message)
