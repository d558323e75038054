"""Defines SWFT's element types, memory scopes and formats."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from piton.frontends.swft.errors import rule_error


class DType(NamedTuple):
    bits: int
    fractal_columns: int  # c0: an NZ tensor [..., R, C] is stored as [..., C / c0, R, c0]
    numpy: str | None


DTYPES = {
    "BOOL": DType(1, 16, None),
    "INT4": DType(4, 64, None),
    "INT8": DType(8, 32, "int8"),
    "UINT8": DType(8, 32, "uint8"),
    "INT16": DType(16, 16, "int16"),
    "UINT16": DType(16, 16, "uint16"),
    "INT32": DType(32, 16, "int32"),
    "UINT32": DType(32, 16, "uint32"),
    "FP16": DType(16, 16, "float16"),
    "FP32": DType(32, 16, "float32"),
}
FLOATS = ("FP16", "FP32")
SCALARS = ("BOOL", "INT16", "INT32", "FP16", "FP32")  # in C's order of promotion
_CUBE_INPUTS = ("FP16", "INT8", "UINT8", "INT4")

# This maps each scope to the dtypes that it can hold.
SCOPES: dict[str, Collection[str]] = {
    "GM": [name for name in DTYPES if name != "BOOL"],
    "UB": DTYPES,
    "L1": [name for name in DTYPES if name != "BOOL"],
    "L0A": _CUBE_INPUTS,
    "L0B": _CUBE_INPUTS,
    "L0C": ("FP32", "INT32"),
}
FORMATS = ("ND", "NZ", "NCHW", "NHWC", "NC0HWC1", "FM", "FT")


def bytes_of(dtype: str, dims: Sequence[int]) -> int:
    return -(-math.prod(dims) * DTYPES[dtype].bits // 8)


def either(names: Collection[str]) -> str:
    """Joins names for a message, as in "a, b or c"."""
    *others, last = names
    return f"{', '.join(others)} or {last}" if others else last


def one_of(kind: str, given: object, known: Collection[str]) -> str:
    if not isinstance(given, str) or given not in known:
        raise rule_error(kind, f"{given!r} is not allowed here", f"Use {either(known)}.")
    return given
