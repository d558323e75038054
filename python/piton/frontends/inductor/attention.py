"""Compiles scaled dot-product attention to one kernel, which never holds all the scores."""

from __future__ import annotations

import math
from typing import Any

import sympy
import torch

from piton.compat.inductor import graph
from piton.compat.inductor.graph import Kernel, Template
from piton.frontends.inductor import products
from piton.frontends.inductor.source import as_tuple

_MAX_HEAD_WIDTH = 256
_MAX_ROWS = 2**31 - 2**10  # the kernel counts rows in int32, a tile at a time
_MAX_CAUSAL_ROWS = 2**24  # the causal mask compares positions in fp32


@torch.library.custom_op("piton::attention", mutates_args=())
def attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    bias: torch.Tensor | None,
    is_causal: bool,
    scale: float,
) -> torch.Tensor:
    """Computes attention on [batch, heads, rows, columns]. The result has the query's layout."""
    result = torch.nn.functional.scaled_dot_product_attention(
        query, key, value, bias, is_causal=is_causal, scale=scale, enable_gqa=True
    )
    out: torch.Tensor = _empty_result(query, key, value)
    return out.copy_(result)


@attention.register_fake
def _empty_result(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *_: object
) -> torch.Tensor:
    batch, heads, rows, _width = query.shape
    if graph.is_traced_known(query.stride(1) < query.stride(2)):
        return query.new_empty(batch, rows, heads, value.shape[3]).transpose(1, 2)
    return query.new_empty(batch, heads, rows, value.shape[3])


def _save(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.is_causal, ctx.scale = inputs[4:]


def _gradients(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    """Computes the gradients with five matrix products, one of which recomputes the scores.

    Query heads that share a key head are treated as one longer sequence.
    """
    query, key, value, bias = ctx.saved_tensors
    dtype, sequences = query.dtype, key.shape[0] * key.shape[1]
    q, k, v, g = (x.reshape(sequences, -1, x.shape[3]) for x in (query, key, value, gradient))
    scores = products.product(q, k.mT, None, torch.float32).view(*query.shape[:3], -1) * ctx.scale
    if bias is not None:
        scores = scores + bias
    if ctx.is_causal:
        rows, columns = (torch.arange(size, device=q.device) for size in scores.shape[2:])
        scores = scores.masked_fill(columns > rows[:, None], -math.inf)
    # As in the kernel, a row that sees no key has weights of zero.
    weights = (
        scores - scores.amax(-1, keepdim=True).clamp(min=torch.finfo(torch.float32).min)
    ).exp()
    weights = (weights / weights.sum(-1, keepdim=True).clamp(min=1)).view(*q.shape[:2], -1)
    weight_grads = products.product(g, v.mT, None, torch.float32)
    score_grads = (
        weights * (weight_grads - (weights * weight_grads).sum(-1, keepdim=True)) * ctx.scale
    ).to(dtype)
    return (
        products.product(score_grads, k, None, dtype).view(query.shape),
        products.product(score_grads.mT, q, None, dtype).view(key.shape),
        products.product(weights.to(dtype).mT, g, None, dtype).view(value.shape),
        None,
        None,
        None,
    )


attention.register_autograd(_gradients, setup_context=_save)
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
    """Replaces scaled_dot_product_attention with the fused op, where the kernel supports it.

    Other calls, above all those with dropout, are decomposed into two products and a softmax.
    """
    tensors = [each for each in (query, key, value, attn_mask) if each is not None]
    if dropout_p or (attn_mask is not None and attn_mask.requires_grad):
        return NotImplemented
    if query.dtype not in (torch.float16, torch.bfloat16, torch.float32):
        return NotImplemented
    if any(each.dim() != 4 or each.dtype != query.dtype for each in (query, key, value)):
        return NotImplemented
    batch, heads, rows, width = query.shape
    is_supported = (
        key.shape[:3] == value.shape[:3]
        and (key.shape[0], key.shape[3]) == (batch, width)
        and all(each.numel() > 0 for each in tensors)
        and (heads % key.shape[1] == 0 if enable_gqa else heads == key.shape[1])
        and max(int(width), int(value.shape[3])) <= _MAX_HEAD_WIDTH
        and not (is_causal and (attn_mask is not None or rows > _MAX_CAUSAL_ROWS))
        and batch * heads * rows <= _MAX_ROWS
        and key.shape[2] <= _MAX_ROWS
    )
    if not is_supported:
        return NotImplemented
    bias = attn_mask
    if bias is not None:
        if bias.dtype == torch.bool:
            bias = torch.where(bias, 0.0, -math.inf).to(query.dtype)
        bias = bias.expand(*bias.shape[:-1], key.shape[2]).contiguous()
        bias = bias.expand(batch, heads, rows, key.shape[2])
    scale = int(width) ** -0.5 if scale is None else float(scale)
    return attention(query, key, value, bias, is_causal, scale)


def write(template: Template) -> Kernel:
    """Generates the launch of the attention kernel, whose source is `helpers.attention`."""
    query, key, value, bias, is_causal, scale = template.args
    batch, heads, queries, width = query.sizes
    extents = (batch * heads, queries, key.sizes[2], sympy.Max(width, value.sizes[3]))
    views = (query, key, value, bias, template.out)
    sizes = (batch, heads, graph.FloorDiv(heads, key.sizes[1]), queries, key.sizes[2])
    args = [
        as_tuple(map(graph.on_host, extents)),
        *(view.reference if view else "None" for view in views),
        *(as_tuple(map(graph.on_host, view.strides[:3])) if view else "None" for view in views),
        *map(graph.on_host, sizes),
        repr(scale),
        repr(is_causal),
        *map(graph.on_host, (width, value.sizes[3])),
    ]
    static = tuple(bool(extent.is_number) for extent in extents)
    return Kernel("attention", "", f"launch.Attention(helpers.attention, {static})", args)
