"""Piton's stand-in for Huawei's `torch_npu`. It has that name only after `piton.install()`."""

from . import npu

__all__ = ["npu"]
__version__ = "2.10.0+piton"
