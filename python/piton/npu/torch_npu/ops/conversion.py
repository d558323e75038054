"""Implements the vendor's ops that change a tensor's dtype or storage format."""

from __future__ import annotations

from typing import Any

import torch

from piton.errors import UnsupportedError

from .arguments import dtype_of, refuse_options
from .fused import fused

_ND = 2
_ROW_MAJOR_FORMATS = {0: "NCHW", _ND: "ND"}
_QUANTIZED = {
    torch.qint8: torch.int8,
    torch.int8: torch.int8,
    torch.quint8: torch.uint8,
    torch.uint8: torch.uint8,
}
_INT8_MAX = 127


@fused
def npu_dtype_cast(input: torch.Tensor, dtype: int, input_dtype: int | None = None) -> torch.Tensor:
    refuse_options("npu_dtype_cast", input_dtype=input_dtype)
    return input.to(dtype_of("npu_dtype_cast", dtype), copy=True)


def npu_format_cast(
    input: torch.Tensor, acl_format: int | torch.Tensor, **others: Any
) -> torch.Tensor:
    """Takes the format as a number, or as a tensor that has it."""
    refuse_options("npu_format_cast", **others)
    # A kernel would see the reordered bytes of any other format, so ignoring it would mislead.
    if isinstance(acl_format, int) and acl_format not in _ROW_MAJOR_FORMATS:
        raise UnsupportedError(
            f"npu_format_cast: format {acl_format} is not supported, only {_ROW_MAJOR_FORMATS}"
        )
    return input


def npu_format_cast_(
    input: torch.Tensor, acl_format: int | torch.Tensor, **others: Any
) -> torch.Tensor:
    if isinstance(acl_format, torch.Tensor):
        raise UnsupportedError("npu_format_cast_: src is not supported")
    return npu_format_cast(input, acl_format, **others)


def get_npu_format(input: torch.Tensor) -> int:
    return _ND


def _lies_along(factors: torch.Tensor, axis: int, rank: int) -> bool:
    shape = [1] * (rank - factors.dim()) + list(factors.shape)
    return shape[axis] == factors.numel()


@fused
def npu_quantize(
    input: torch.Tensor,
    scales: torch.Tensor,
    zero_points: torch.Tensor | None,
    dtype: int,
    axis: int = 1,
    div_mode: bool = True,
) -> torch.Tensor:
    """Divides by the scales along `axis`; without `div_mode`, multiplies along the last."""
    if (wanted := dtype_of("npu_quantize", dtype)) not in _QUANTIZED:
        raise UnsupportedError(f"npu_quantize: {wanted} is not supported")
    whole, axis = _QUANTIZED[wanted], axis if div_mode or axis == -2 else -1
    for factors in (scales, zero_points):
        if (
            factors is not None
            and factors.dim() > 1
            and not _lies_along(factors, axis, input.dim())
        ):
            raise ValueError(f"the shape {tuple(factors.shape)} does not lie along axis {axis}")
    values = input.float().movedim(axis, -1)
    values = values / scales.flatten() if div_mode else values * scales.flatten()
    values = values if zero_points is None else values + zero_points.flatten()
    limits = torch.iinfo(whole)
    return values.round().clamp(limits.min, limits.max).to(whole).movedim(-1, axis).contiguous()


@fused
def npu_dynamic_quant(
    input: torch.Tensor,
    *,
    smooth_scales: torch.Tensor | None = None,
    group_index: torch.Tensor | None = None,
    dst_type: int | None = None,
    quant_mode: str = "pertoken",
    dst_type_max: float = 0.0,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns symmetrically quantised int8 values, and one fp32 scale for each row."""
    refuse_options("npu_dynamic_quant", dst_type_max=dst_type_max)
    wanted = torch.int8 if dst_type is None else dtype_of("npu_dynamic_quant", dst_type)
    if wanted != torch.int8 or quant_mode != "pertoken":
        raise UnsupportedError(
            f"npu_dynamic_quant supports int8 per token, not {wanted} with {quant_mode!r}"
        )
    if input.dim() < 2:
        raise ValueError(f"input must have at least 2 axes, not {input.dim()}")
    rows = input.float().flatten(0, -2)
    if smooth_scales is not None:
        if group_index is not None:  # The row at which each expert's group ends.
            row_numbers = torch.arange(len(rows), device=input.device)
            smooth_scales = smooth_scales[torch.bucketize(row_numbers, group_index, right=True)]
        rows = rows * smooth_scales
    scale = rows.abs().amax(-1, keepdim=True) / _INT8_MAX
    values = torch.where(scale == 0, 0, rows / scale).round().to(torch.int8)
    return values.reshape(input.shape), scale.reshape(input.shape[:-1])
