"""Implements the vendor's quantised and grouped matrix products."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from piton.errors import UnsupportedError
from piton.npu.recorded_ops import values_are_real

from .arguments import FLOATS, dtype_of, refuse_options, require_among, require_dtype, require_shape
from .fused import fused_counting_flops

_QUANTIZED_RESULTS = (torch.int8, torch.int32, torch.float16, torch.bfloat16, torch.float32)
# A grouped int8 product has these dtypes of result, each of which needs one dtype of scale.
_GROUPED_SCALES = {torch.int32: None, torch.float16: torch.float32, torch.bfloat16: torch.bfloat16}


@fused_counting_flops
def npu_quant_matmul(
    x1: torch.Tensor,
    x2: torch.Tensor,
    scale: torch.Tensor,
    *,
    pertoken_scale: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    output_dtype: int | None = None,
    **others: Any,
) -> tuple[torch.Tensor, int]:
    """Multiplies int8 matrices. An int32 bias is added before scaling, and a float one after."""
    refuse_options("npu_quant_matmul", **others)
    dtype = torch.int8 if output_dtype is None else dtype_of("npu_quant_matmul", output_dtype)
    if dtype not in _QUANTIZED_RESULTS:
        raise UnsupportedError(f"npu_quant_matmul: output_dtype={dtype} is not supported")
    has_float_bias = bias is not None and bias.is_floating_point()
    if dtype == torch.int32 and (pertoken_scale is not None or has_float_bias):
        raise ValueError("an int32 result is not scaled: it takes no pertoken_scale or float bias")
    if {x1.dtype, x2.dtype} != {torch.int8} or not scale.is_floating_point():
        raise UnsupportedError("npu_quant_matmul supports int8 operands with a float scale")
    require_dtype([torch.float32, torch.bfloat16], scale=scale)
    require_dtype([torch.float32], pertoken_scale=pertoken_scale)
    require_shape((1,) if scale.numel() == 1 else x2.shape[-1:], scale=scale)
    require_shape(x1.shape[-2:-1], pertoken_scale=pertoken_scale)
    total = x1.double() @ x2.double()
    flops = 2 * total.numel() * x1.shape[-1]
    if bias is not None and not bias.is_floating_point():
        total, bias = total + bias, None
    if dtype != torch.int32:
        total = total * scale * (1 if pertoken_scale is None else pertoken_scale[..., None])
    if bias is not None:
        total = total + bias
    if dtype == torch.int8:
        total = total.round().clamp(-128, 127)
    return total.to(dtype), flops


@fused_counting_flops
def npu_transpose_batchmatmul(
    input: torch.Tensor,
    weight: torch.Tensor,
    *,
    perm_x1: Sequence[int] | None = None,
    perm_x2: Sequence[int] | None = None,
    perm_y: Sequence[int] | None = None,
    batch_split_factor: int | None = 1,
    **others: Any,
) -> tuple[torch.Tensor, int]:
    """Multiplies [B, M, K], or [M, B, K], by [B, K, N]. Unless split, the result is [M, B, N]."""
    refuse_options("npu_transpose_batchmatmul", **others)
    require_among((None, [0, 1, 2], [1, 0, 2]), perm_x1=perm_x1)
    require_among((None, [0, 1, 2]), perm_x2=perm_x2)
    require_among((None, [1, 0, 2]), perm_y=perm_y)
    require_dtype(FLOATS, input=input)
    require_dtype([input.dtype], weight=weight)
    require_shape((None, None, None), input=input)
    left = input.permute(*perm_x1 or (0, 1, 2))
    batches, rows, depth = left.shape
    require_shape((batches, depth, None), weight=weight)
    if depth % 16 or weight.shape[2] % 16:
        raise ValueError(f"K and N must be multiples of 16, not {depth} and {weight.shape[2]}")
    if depth * (batches if perm_x1 == [1, 0, 2] else 1) >= 2**16:
        raise ValueError("K, or B * K if input is transposed, must be less than 65536")
    result, parts = (left @ weight).transpose(0, 1), batch_split_factor or 1
    if parts < 1 or batches * weight.shape[2] % parts:
        raise ValueError(f"batch_split_factor must divide B * N, but is {parts}")
    if parts > 1:
        result = result.reshape(rows, parts, -1).transpose(0, 1)
    return result.contiguous(), 2 * result.numel() * depth


def _groups(
    x: Sequence[torch.Tensor], group_list: torch.Tensor | Sequence[int], holds_lengths: bool
) -> list[torch.Tensor]:
    ends = [int(n) for n in group_list]
    ends = list(itertools.accumulate(ends)) if holds_lengths else ends
    bounds = list(itertools.pairwise([0, *ends]))
    if len(x) > 1:
        lengths = [end - begin for begin, end in bounds]
        if values_are_real() and lengths != [len(rows) for rows in x]:
            raise ValueError(f"the groups end at {ends}, which is not where the tensors of x do")
        return list(x)
    if any(not begin <= end <= len(x[0]) for begin, end in bounds):
        raise ValueError(f"the groups end at {ends}, which must rise to at most {len(x[0])} rows")
    return [x[0][begin:end] for begin, end in bounds]


def _per_group(rows: Sequence[torch.Tensor] | None, groups: int) -> list[torch.Tensor | None]:
    """Returns each group's bias or scale, which come as a list or as the rows of one matrix."""
    return list(rows[0] if rows[0].dim() == 2 else rows) if rows else [None] * groups


def _float_product(
    rows: torch.Tensor, matrix: torch.Tensor, bias: torch.Tensor | None, *, dtype: torch.dtype
) -> torch.Tensor:
    require_dtype(FLOATS, x=rows)
    require_dtype([rows.dtype], weight=matrix)
    require_among([rows.dtype], output_dtype=dtype)
    require_dtype([torch.float32 if dtype == torch.bfloat16 else dtype], bias=bias)
    require_shape((matrix.shape[1],), bias=bias)
    return (rows.float() @ matrix.float() + (0 if bias is None else bias)).to(dtype)


def _int8_product(
    rows: torch.Tensor,
    matrix: torch.Tensor,
    bias: torch.Tensor | None,
    scale: torch.Tensor | None,
    row_scales: torch.Tensor | None,
    *,
    dtype: torch.dtype,
) -> torch.Tensor:
    if dtype == torch.int8 or (scale is not None and not scale.is_floating_point()):
        raise UnsupportedError("npu_grouped_matmul: an int8 result or int64 scale is not supported")
    scale_dtype = None if scale is None else scale.dtype
    if (dtype, scale_dtype) not in _GROUPED_SCALES.items():
        raise ValueError(
            "an int8 product gives bf16 with a bf16 scale, fp16 with an fp32 scale, or int32 with "
            f"none, not {dtype} with {scale_dtype}"
        )
    if scale is None and row_scales is not None:
        raise ValueError("per_token_scale needs scale")
    require_dtype([torch.int32], bias=bias)
    require_shape((matrix.shape[1],), bias=bias, scale=scale)
    if not rows.numel():  # Most experts have no rows when decoding, and widening them is slow.
        return rows.new_zeros((*rows.shape[:-1], matrix.shape[1]), dtype=dtype)
    total = rows.double() @ matrix.double() + (0 if bias is None else bias)
    total = total if scale is None else total * scale
    return (total if row_scales is None else total * row_scales[..., None]).to(dtype)


@fused_counting_flops
def npu_grouped_matmul(
    x: Sequence[torch.Tensor],
    weight: Sequence[torch.Tensor],
    *,
    bias: Sequence[torch.Tensor] | None = None,
    scale: Sequence[torch.Tensor] | None = None,
    per_token_scale: Sequence[torch.Tensor] | None = None,
    group_list: torch.Tensor | Sequence[int] | None = None,
    split_item: int | None = 0,
    group_type: int | None = None,
    group_list_type: int | None = 0,
    tuning_config: Sequence[int] | None = None,
    output_dtype: int | torch.dtype | None = None,
    **others: Any,
) -> tuple[list[torch.Tensor], int]:
    """Multiplies groups of rows. `group_list` holds their ends or, with type 1, their lengths."""
    refuse_options("npu_grouped_matmul", **others)
    require_among((None, -1, 0, 2), group_type=group_type)
    if not x or not weight:
        raise ValueError("x and weight must each hold a tensor")
    is_float = all(matrix.is_floating_point() for matrix in (*x, *weight))
    is_int8 = all(matrix.dtype == torch.int8 for matrix in (*x, *weight))
    is_by_rows = group_type in (None, -1, 0) and group_list_type in (None, 0, 1)
    if not is_by_rows or not (is_float or is_int8):
        raise UnsupportedError("npu_grouped_matmul supports floats or int8, in groups of rows")
    if not isinstance(group_list, list) and group_type is None:
        raise ValueError("npu_grouped_matmul needs a group_type unless group_list is a list")
    if split_item not in (None, 0, 1, 2, 3):
        raise ValueError(f"split_item must be 0, 1, 2 or 3, not {split_item}")
    if isinstance(group_list, torch.Tensor):
        require_dtype([torch.int64], group_list=group_list)
        require_shape((None,), group_list=group_list)
        if group_type == -1:
            raise ValueError("group_type=-1 takes no group_list")

    def grouped(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        if group_list is None:
            return list(tensors)
        return _groups(tensors, group_list, group_list_type == 1)

    weights = list(weight[0] if len(weight) == 1 and weight[0].dim() == 3 else weight)
    groups, biases = grouped(x), _per_group(bias, len(weights))
    if not len(groups) == len(biases) == len(weights):
        raise ValueError(
            f"each of the {len(weights)} weights needs one group of rows, and one bias if any has, "
            f"but there are {len(groups)} groups"
        )
    for rows, matrix in zip(groups, weights, strict=True):
        require_shape((rows.shape[-1], None), weight=matrix)
    dtype = x[0].dtype if output_dtype is None else dtype_of("npu_grouped_matmul", output_dtype)
    if is_float:
        refuse_options("npu_grouped_matmul on floats", scale=scale, per_token_scale=per_token_scale)
        products = [
            _float_product(*operands, dtype=dtype)
            for operands in zip(groups, weights, biases, strict=True)
        ]
    else:
        if isinstance(group_list, list):
            raise UnsupportedError("npu_grouped_matmul: int8 needs a tensor as group_list")
        for rows, factors in zip(x, per_token_scale or (), strict=bool(per_token_scale)):
            require_dtype([torch.float32], per_token_scale=factors)
            require_shape(rows.shape[:-1], per_token_scale=factors)
        scales = _per_group(scale, len(weights))
        row_scales = grouped(per_token_scale) if per_token_scale else [None] * len(groups)
        products = [
            _int8_product(*operands, dtype=dtype)
            for operands in zip(groups, weights, biases, scales, row_scales, strict=True)
        ]
    flops = sum(2 * y.numel() * rows.shape[-1] for y, rows in zip(products, groups, strict=True))
    if split_item not in (2, 3):
        return products, flops
    whole = torch.cat(products)
    return [torch.nn.functional.pad(whole, (0, 0, 0, sum(map(len, x)) - len(whole)))], flops
