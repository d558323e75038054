"""Run, check and profile Ascend NPU kernels with no NPU.

Importing this package changes nothing; `install` is what adds the `npu` device.
"""

from __future__ import annotations

from piton.api import install, profile
from piton.errors import (
    CapacityError,
    CapacityWarning,
    DeadlockError,
    Error,
    HostMemoryError,
    InternalError,
    InvalidInputError,
    KernelAssertionError,
    LimitError,
    MemoryFault,
    PartialTimeWarning,
    RaceError,
    SemanticsWarning,
    ShortInputWarning,
    StrayLoadWarning,
    TimeLimitError,
    TimeLimitWarning,
    UndefinedValueError,
    UnsupportedError,
)
from piton.profiling.rows import Launch
from piton.report.profile import Profile

__version__ = "0.1.0"

__all__ = [
    "CapacityError",
    "CapacityWarning",
    "DeadlockError",
    "Error",
    "HostMemoryError",
    "InternalError",
    "InvalidInputError",
    "KernelAssertionError",
    "Launch",
    "LimitError",
    "MemoryFault",
    "PartialTimeWarning",
    "Profile",
    "RaceError",
    "SemanticsWarning",
    "ShortInputWarning",
    "StrayLoadWarning",
    "TimeLimitError",
    "TimeLimitWarning",
    "UndefinedValueError",
    "UnsupportedError",
    "install",
    "profile",
]
