"""Stores the switches of the vendor's operator library. None of them changes a result here."""

from __future__ import annotations

from collections.abc import Mapping
from types import SimpleNamespace

__all__ = [
    "aclnn",
    "config",
    "conv",
    "is_jit_compile_false",
    "matmul",
    "set_compile_mode",
    "set_option",
]

# HF32 is a permission to round, so full fp32 is a valid result with it on or off.
matmul = SimpleNamespace(allow_hf32=False)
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
