"""Stores the switches of the vendor's operator library. None of them changes a result here."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from types import SimpleNamespace

__all__ = [
    "CubeMathType",
    "aclnn",
    "config",
    "conv",
    "is_jit_compile_false",
    "matmul",
    "set_compile_mode",
    "set_deterministic_level",
    "set_op_timeout_ms",
    "set_option",
]

CubeMathType = enum.IntEnum(
    "CubeMathType", "KEEP_DTYPE ALLOW_FP32_DOWN_PRECISION USE_FP16 USE_HF32 USE_FP32_ADD", start=0
)

# HF32 is a permission to round, so full fp32 is a valid result with it on or off.
matmul = SimpleNamespace(allow_hf32=False, cube_math_type=None)
conv = SimpleNamespace(allow_hf32=True)
aclnn = SimpleNamespace(allow_hf32=True)
config = SimpleNamespace(allow_internal_format=False)

_options: dict[str, object] = {"jit_compile": False}


def set_compile_mode(jit_compile: bool = False) -> None:
    _options["jit_compile"] = jit_compile


def is_jit_compile_false() -> bool:
    return not _options["jit_compile"]


def set_option(option: Mapping[str, object]) -> None:
    _options.update(option)


def set_deterministic_level(level: int) -> None:
    _options["deterministic_level"] = level


def set_op_timeout_ms(timeout: int) -> None:
    _options["op_timeout_ms"] = timeout
