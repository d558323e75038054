"""Names the vendor's storage formats. Every tensor here is in ND."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

import torch

from .ops.conversion import npu_format_cast


class Format(enum.IntEnum):
    UNDEFINED = -1
    NCHW = 0
    NHWC = 1
    ND = 2
    NC1HWC0 = 3
    FRACTAL_Z = 4
    NC1HWC0_C04 = 12
    HWCN = 16
    NDHWC = 27
    FRACTAL_NZ = 29
    NCDHW = 30
    NDC1HWC0 = 32
    FRACTAL_Z_3D = 33
    NC = 35
    NCL = 47
    FRACTAL_NZ_C0_16 = 50
    FRACTAL_NZ_C0_32 = 51
    FRACTAL_NZ_C0_2 = 52
    FRACTAL_NZ_C0_4 = 53
    FRACTAL_NZ_C0_8 = 54


def empty_with_format(
    size: Sequence[int], *, acl_format: int = Format.ND, **options: Any
) -> torch.Tensor:
    options.setdefault("device", "npu")
    return npu_format_cast(torch.empty(size, **options), acl_format)


def get_storage_size(tensor: torch.Tensor) -> int:
    """Returns the number of elements in the tensor's storage."""
    return tensor.untyped_storage().nbytes() // tensor.element_size()
