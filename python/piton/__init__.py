"""Run, check and profile Ascend NPU kernels with no NPU.

Importing this package changes nothing; `install` is what adds the `npu` device.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from piton.api import install, profile
from piton.errors import (
    CapacityError,
    CapacityWarning,
    DeadlockError,
    Error,
    FallbackWarning,
    HostMemoryError,
    InternalError,
    InvalidInputError,
    KernelAssertionError,
    LimitError,
    MemoryFault,
    MiscompileError,
    PartialTimeWarning,
    RaceError,
    RefusalError,
    SemanticsWarning,
    ShortInputWarning,
    StrayLoadWarning,
    StrayStoreWarning,
    TimeLimitError,
    TimeLimitWarning,
    ToolchainError,
    UndefinedValueError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from piton.profiling.rows import Launch
    from piton.report.profile import Profile

__version__ = "0.1.0"

__all__ = [
    "CapacityError",
    "CapacityWarning",
    "DeadlockError",
    "Error",
    "FallbackWarning",
    "HostMemoryError",
    "InternalError",
    "InvalidInputError",
    "KernelAssertionError",
    "Launch",
    "LimitError",
    "MemoryFault",
    "MiscompileError",
    "PartialTimeWarning",
    "Profile",
    "RaceError",
    "RefusalError",
    "SemanticsWarning",
    "ShortInputWarning",
    "StrayLoadWarning",
    "StrayStoreWarning",
    "TimeLimitError",
    "TimeLimitWarning",
    "ToolchainError",
    "UndefinedValueError",
    "UnsupportedError",
    "install",
    "profile",
]


def __getattr__(name: str) -> type:
    """Imports the classes that need msgspec on first use, so that `import piton` needs no package.

    That lets `piton.hisa` run on a board where Piton's dependencies are not installed.
    """
    if name not in ("Launch", "Profile"):
        raise AttributeError(f"module 'piton' has no attribute {name!r}")
    from piton.profiling.rows import Launch
    from piton.report.profile import Profile

    return Launch if name == "Launch" else Profile


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
