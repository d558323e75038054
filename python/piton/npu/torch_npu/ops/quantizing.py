"""Implements the vendor's ops that end in int8, or that start from it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional

from piton.errors import UnsupportedError
from piton.npu.wide_types import HALF_FLOATS

from . import activation, conversion, normalization
from .arguments import dtype_of, refuse_options, require_among, require_dtype, require_shape
from .fused import fused

_MAX_GROUPED_WIDTH = 10496


def _require_int8(op: str, name: str, dtype: int | torch.dtype | None) -> None:
    if dtype is not None and dtype_of(op, dtype) != torch.int8:
        raise UnsupportedError(f"{op}: {name}={dtype_of(op, dtype)} is not supported, only int8")


def _sum_and_norm(
    x1: torch.Tensor, x2: torch.Tensor, gamma: torch.Tensor, beta: torch.Tensor | None, eps: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the sum, and its normalised form in fp32."""
    require_dtype(HALF_FLOATS, x1=x1)
    require_dtype([x1.dtype], x2=x2, gamma=gamma, beta=beta)
    require_shape(x1.shape, x2=x2)
    require_shape(gamma.shape, beta=beta)
    total = x1 + x2
    normal, _ = normalization.npu_rms_norm(total.float(), gamma, eps)
    return total, normal if beta is None else normal + beta


@fused
def npu_add_rms_norm_quant(
    x1: torch.Tensor,
    x2: torch.Tensor,
    gamma: torch.Tensor,
    scales1: torch.Tensor,
    zero_points1: torch.Tensor | None,
    beta: torch.Tensor | None = None,
    scales2: torch.Tensor | None = None,
    zero_points2: torch.Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-6,
    div_mode: bool = True,
    dst_type: int | None = None,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Returns the norm quantised with each set of scales, and the sum. The chip ignores `axis`."""
    _require_int8("npu_add_rms_norm_quant", "dst_type", dst_type)
    total, normal = _sum_and_norm(x1, x2, gamma, beta, epsilon)
    is_half = x1.dtype == torch.float16
    scales = {"scales1": scales1, "scales2": scales2}
    zero_points = {"zero_points1": zero_points1, "zero_points2": zero_points2}
    require_dtype([torch.float32 if is_half else x1.dtype], **scales)
    require_dtype([torch.int32 if is_half else x1.dtype], **zero_points)
    require_shape(gamma.shape, **scales, **zero_points)

    def quantized(scale: torch.Tensor | None, zero_point: torch.Tensor | None) -> torch.Tensor:
        if scale is None:
            return torch.zeros_like(x1, dtype=torch.int8)
        values = normal / scale if div_mode else normal * scale
        values = values if zero_point is None else values + zero_point
        return values.round().clamp(-128, 127).to(torch.int8)

    return quantized(scales1, zero_points1), quantized(scales2, zero_points2), total


@fused
def npu_add_rms_norm_dynamic_quant(
    x1: torch.Tensor,
    x2: torch.Tensor,
    gamma: torch.Tensor,
    *,
    smooth_scale1: torch.Tensor | None = None,
    smooth_scale2: torch.Tensor | None = None,
    beta: torch.Tensor | None = None,
    epsilon: float = 1e-6,
    output_mask: Sequence[bool] = (),
    y_dtype: torch.dtype | None = None,
) -> tuple[torch.Tensor, ...]:
    """Returns two quantised norms, the sum, and their scales. What is masked off is empty."""
    _require_int8("npu_add_rms_norm_dynamic_quant", "y_dtype", y_dtype)
    smoothing = {"smooth_scale1": smooth_scale1, "smooth_scale2": smooth_scale2}
    require_shape(x1.shape[-1:], gamma=gamma, **smoothing)
    require_dtype([x1.dtype], **smoothing)
    total, normal = _sum_and_norm(x1, x2, gamma, beta, epsilon)
    wanted = output_mask or (True, smooth_scale1 is not None and smooth_scale2 is not None)
    if not any(wanted):
        raise ValueError("output_mask must ask for a result")
    results = []
    for is_wanted, (name, factors) in zip(wanted, smoothing.items(), strict=True):
        if is_wanted:
            results.append(conversion.npu_dynamic_quant(normal, smooth_scales=factors))
        elif factors is not None:
            raise ValueError(f"{name} is given for a result that is not computed")
        else:
            results.append((x1.new_empty(0, dtype=torch.int8), normal.new_empty(0)))
    (first, first_scales), (second, second_scales) = results
    return first, second, total, first_scales, second_scales


@fused
def npu_dequant_swiglu_quant(
    x: torch.Tensor,
    *,
    weight_scale: torch.Tensor | None = None,
    activation_scale: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    quant_scale: torch.Tensor | None = None,
    group_index: torch.Tensor | None = None,
    activate_left: bool = False,
    quant_mode: int = 0,
    dst_type: int | None = None,
    swiglu_mode: int = 0,
    clamp_limit: float = 7.0,
    glu_alpha: float = 1.702,
    glu_bias: float = 1.0,
    **others: Any,
) -> tuple[torch.Tensor, torch.Tensor]:
    """`group_index` counts each expert's rows. The weight's and the smoothing scales are theirs."""
    op = "npu_dequant_swiglu_quant"
    refuse_options(op, **others)
    _require_int8(op, "dst_type", dst_type)
    require_among((0, 1), quant_mode=quant_mode)
    require_among((0, 1, 2), swiglu_mode=swiglu_mode)
    if quant_mode == 0:
        raise UnsupportedError(f"{op}: static quantisation is not supported, only quant_mode=1")
    require_dtype([torch.int32, *HALF_FLOATS], x=x)
    require_dtype([torch.float32], weight_scale=weight_scale, activation_scale=activation_scale)
    require_dtype([torch.int32], bias=bias)
    require_dtype([torch.int64], group_index=group_index)
    require_shape((None, None), x=x)
    width, odd = divmod(x.shape[1], 2)
    if odd:
        raise ValueError(f"{op} halves each row, whose size {x.shape[1]} is odd")
    is_integer = x.dtype == torch.int32
    if is_integer != (activation_scale is not None) or (bias is not None and not is_integer):
        raise ValueError("an int32 x needs activation_scale. Any other takes neither that nor bias")
    counts = [len(x)] if group_index is None else group_index.tolist()
    if group_index is not None and (bias is not None or width % 64 or width > _MAX_GROUPED_WIDTH):
        raise ValueError(f"groups take no bias, and H = 64, 128 and so on to {_MAX_GROUPED_WIDTH}")
    if (used := sum(counts)) > len(x) or min(counts) < 0:
        raise ValueError(f"group_index must count at most the {len(x)} rows of x, not {counts}")

    def for_each_row(scales: torch.Tensor, size: int) -> torch.Tensor:
        repeats = torch.tensor(counts, device=x.device)
        return scales.reshape(len(counts), size).repeat_interleave(repeats, 0)

    rows = (x if bias is None else x + bias)[:used].float()
    if weight_scale is not None:
        rows = rows * for_each_row(weight_scale, 2 * width)
    if activation_scale is not None:
        rows = rows * activation_scale.reshape(len(x), 1)[:used]
    gate, value = activation.halves(rows, interleaved=swiglu_mode == 1)
    if swiglu_mode != 1 and not activate_left:
        gate, value = value, gate
    if swiglu_mode == 0:
        rows = functional.silu(gate) * value
    else:
        rows = activation.clipped_glu(gate, value, glu_alpha, clamp_limit, glu_bias)
    if quant_scale is not None:
        rows = rows * for_each_row(quant_scale, width)
    return conversion.npu_dynamic_quant(functional.pad(rows, (0, 0, 0, len(x) - used)))


@fused
def npu_anti_quant(
    x: torch.Tensor,
    scale: torch.Tensor,
    *,
    offset: torch.Tensor | None = None,
    dst_dtype: int | None = None,
    src_dtype: int | None = None,
) -> torch.Tensor:
    """Adds the offset before it scales."""
    _require_int8("npu_anti_quant", "src_dtype", src_dtype or x.dtype)
    dtype = torch.float16 if dst_dtype is None else dtype_of("npu_anti_quant", dst_dtype)
    require_among(HALF_FLOATS, dst_dtype=dtype)
    require_dtype([torch.int8], x=x)
    require_dtype([torch.float32, torch.bfloat16], scale=scale)
    require_dtype([scale.dtype], offset=offset)
    require_shape((1,) if scale.numel() == 1 else x.shape[-1:], scale=scale, offset=offset)
    return ((x.float() + (0 if offset is None else offset)) * scale).to(dtype)
