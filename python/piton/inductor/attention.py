"""Scaled dot-product attention as one kernel, which never holds the whole matrix of scores."""

from __future__ import annotations

import math
from typing import Any

import sympy
import torch

from piton.inductor import private
from piton.inductor.private import Kernel, Template
from piton.inductor.source import as_tuple

_WIDEST_HEAD = 256


@torch.library.custom_op("piton::attention", mutates_args=())
def attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    bias: torch.Tensor | None,
    is_causal: bool,
    scale: float,
) -> torch.Tensor:
    """All are [batch, heads, rows, columns]. The result lies in memory as the query does."""
    result = torch.nn.functional.scaled_dot_product_attention(
        query, key, value, bias, is_causal=is_causal, scale=scale, enable_gqa=True
    )
    return _empty_result(query, key, value).copy_(result)


@attention.register_fake
def _empty_result(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *_: object
) -> torch.Tensor:
    batch, heads, rows, _width = query.shape
    if private.is_traced_known(query.stride(1) < query.stride(2)):
        return query.new_empty(batch, rows, heads, value.shape[3]).transpose(1, 2)
    return query.new_empty(batch, heads, rows, value.shape[3])


ATTENTION = torch.ops.piton.attention.default


def as_one_kernel(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """What this leaves, gradients and dropout above all, runs as two products and a softmax."""
    tensors = [each for each in (query, key, value, attn_mask) if each is not None]
    if dropout_p or (torch.is_grad_enabled() and any(each.requires_grad for each in tensors)):
        return NotImplemented
    if query.dtype not in (torch.float16, torch.bfloat16, torch.float32):
        return NotImplemented
    if any(each.dim() != 4 or each.dtype != query.dtype for each in (query, key, value)):
        return NotImplemented
    batch, heads, rows, width = query.shape
    is_plain = (
        key.shape[:3] == value.shape[:3]
        and (key.shape[0], key.shape[3]) == (batch, width)
        and all(each.numel() > 0 for each in tensors)
        and (heads % key.shape[1] == 0 if enable_gqa else heads == key.shape[1])
        and max(int(width), int(value.shape[3])) <= _WIDEST_HEAD
        and not (is_causal and attn_mask is not None)
    )
    if not is_plain:
        return NotImplemented
    bias = attn_mask
    if bias is not None:
        if bias.dtype == torch.bool:
            bias = torch.zeros_like(bias, dtype=query.dtype).masked_fill(~bias, -math.inf)
        bias = bias.expand(*bias.shape[:-1], key.shape[2]).contiguous()
        bias = bias.expand(batch, heads, rows, key.shape[2])
    scale = int(width) ** -0.5 if scale is None else float(scale)
    return attention(query, key, value, bias, is_causal, scale)


def write(template: Template) -> Kernel:
    query, key, value, bias, is_causal, scale = template.args
    batch, heads, queries, width = query.sizes
    extents = (batch * heads, queries, key.sizes[2], sympy.Max(width, value.sizes[3]))
    views = (query, key, value, bias, template.out)
    sizes = (batch, heads, heads // key.sizes[1], queries, key.sizes[2])
    args = [
        as_tuple(map(private.on_host, extents)),
        *(view.reference if view else "None" for view in views),
        *(as_tuple(map(private.on_host, view.strides[:3])) if view else "None" for view in views),
        *map(private.on_host, sizes),
        repr(scale),
        repr(is_causal),
        *map(private.on_host, (width, value.sizes[3])),
    ]
    static = tuple(bool(extent.is_number) for extent in extents)
    return Kernel("attention", "", f"launch.Attention(helpers.attention, {static})", args)
