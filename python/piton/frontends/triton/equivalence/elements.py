"""Reads and writes tensor elements in raw bytes. The dtypes have the tile IR's names."""

from __future__ import annotations

from typing import Any

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]

_BYTES = {"i1": 1, "i8": 1, "i16": 2, "i32": 4, "i64": 8, "f16": 2, "bf16": 2, "f32": 4}
# The distance from 1 to the next float.
EPSILON = {"f16": 2.0**-10, "bf16": 2.0**-7, "f32": 2.0**-23}
SMALLEST_NORMAL = {"f16": 2.0**-14, "bf16": 2.0**-126, "f32": 2.0**-126}


def is_float(dtype: str) -> bool:
    return dtype in EPSILON


def size_of(dtype: str) -> int:
    return _BYTES[dtype]


def words(storage: Array, dtype: str) -> Array:
    """Views a storage's bytes as words: one signed integer of the dtype's size for each element."""
    size = _BYTES[dtype]
    return storage[: len(storage) // size * size].view(f"i{size}")


def decode(elements: Array, dtype: str) -> Array:
    """Converts words to values: floats become float32, and integers stay as they are."""
    if dtype == "bf16":
        return (elements.astype(np.int32) << 16).view(np.float32)
    return elements.view(f"f{_BYTES[dtype]}").astype(np.float32) if is_float(dtype) else elements


def encode(values: Array, dtype: str) -> Array:
    """Converts floats to words. It truncates to bf16, which is good enough for generated inputs."""
    size = _BYTES[dtype]
    if dtype == "bf16":
        return (values.astype(np.float32).view(np.int32) >> 16).astype(np.int16)
    return values.astype(f"f{size}").view(f"i{size}")
