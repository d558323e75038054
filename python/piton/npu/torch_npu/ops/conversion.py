"""Implements the vendor's ops that change a tensor's dtype or storage format."""

from __future__ import annotations

import torch

from piton.errors import UnsupportedError

from .fused import fused, refuse_options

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
def npu_dtype_cast(
    input: torch.Tensor, dtype: torch.dtype, input_dtype: object = None
) -> torch.Tensor:
    refuse_options("npu_dtype_cast", input_dtype=input_dtype)
    if not isinstance(dtype, torch.dtype):  # `to` would take a number for a device.
        raise UnsupportedError(f"npu_dtype_cast: dtype {dtype} is not supported")
    return input.to(dtype, copy=True)


def npu_format_cast(
    input: torch.Tensor, acl_format: int, customize_dtype: object = None
) -> torch.Tensor:
    refuse_options("npu_format_cast", customize_dtype=customize_dtype)
    # A kernel would see the reordered bytes of any other format, so ignoring it would mislead.
    if int(acl_format) not in _ROW_MAJOR_FORMATS:
        raise UnsupportedError(
            f"npu_format_cast: format {acl_format} is not supported, only {_ROW_MAJOR_FORMATS}"
        )
    return input


npu_format_cast_ = npu_format_cast


def get_npu_format(tensor: torch.Tensor) -> int:
    return _ND


def _lies_along(factors: torch.Tensor, axis: int, rank: int) -> bool:
    shape = [1] * (rank - factors.dim()) + list(factors.shape)
    return shape[axis] == factors.numel()


@fused
def npu_quantize(
    input: torch.Tensor,
    scales: torch.Tensor,
    zero_points: torch.Tensor | None,
    dtype: torch.dtype,
    axis: int = 1,
    div_mode: bool = True,
) -> torch.Tensor:
    """Divides by the scales along `axis`; without `div_mode`, multiplies along the last."""
    if dtype not in _QUANTIZED:
        raise UnsupportedError(f"npu_quantize: {dtype} is not supported")
    whole, axis = _QUANTIZED[dtype], axis if div_mode or axis == -2 else -1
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
    dst_type: torch.dtype | None = None,
    quant_mode: str = "pertoken",
    dst_type_max: float = 0.0,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns symmetrically quantised int8 values, and one fp32 scale for each row."""
    refuse_options("npu_dynamic_quant", dst_type_max=dst_type_max)
    if dst_type not in (None, torch.int8) or quant_mode != "pertoken":
        raise UnsupportedError(
            f"npu_dynamic_quant supports int8 per token, not {dst_type} with {quant_mode!r}"
        )
    rows = input.float().flatten(0, -2)
    if smooth_scales is not None:
        if group_index is not None:  # The row at which each expert's group ends.
            row_numbers = torch.arange(len(rows), device=input.device)
            smooth_scales = smooth_scales[torch.bucketize(row_numbers, group_index, right=True)]
        rows = rows * smooth_scales
    scale = rows.abs().amax(-1, keepdim=True) / _INT8_MAX
    values = torch.where(scale == 0, 0, rows / scale).round().to(torch.int8)
    return values.reshape(input.shape), scale.reshape(input.shape[:-1])
