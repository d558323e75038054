"""The element types of tensors, over raw bytes. They have the names that the tile IR gives them."""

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
    """A view of the storage's bytes with a signed integer for each element."""
    size = _BYTES[dtype]
    return storage[: len(storage) // size * size].view(f"i{size}")


def decode(elements: Array, dtype: str) -> Array:
    """The values of some words: floats as float32, and integers as they are."""
    if dtype == "bf16":
        return (elements.astype(np.int32) << 16).view(np.float32)
    return elements.view(f"f{_BYTES[dtype]}").astype(np.float32) if is_float(dtype) else elements


def encode(values: Array, dtype: str) -> Array:
    """The words for some floats. It truncates to bf16, which is enough for made-up inputs."""
    size = _BYTES[dtype]
    if dtype == "bf16":
        return (values.astype(np.float32).view(np.int32) >> 16).astype(np.int16)
    return values.astype(f"f{size}").view(f"i{size}")
