"""These decompositions prepare a scatter's target. NotImplemented leaves an op to Inductor."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from piton.compat.inductor import graph

aten = torch.ops.aten


def _summed_in_fp32(op: graph.Op, target: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Accumulates 16-bit floats in fp32. In bf16, a sum of ones would stop at 256."""
    if target.dtype not in (torch.float16, torch.bfloat16):
        return NotImplemented
    is_float = [isinstance(arg, Tensor) and arg.is_floating_point() for arg in args]
    widened = [arg.float() if widens else arg for arg, widens in zip(args, is_float, strict=True)]
    return op(target.float(), *widened, **kwargs).to(target.dtype)


def _overlaps(tensor: Tensor) -> bool:
    """Whether a stride is zero, as after `expand`, or two axes interleave, as after `unfold`."""
    is_known = graph.is_traced_known
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    long_axes = [(size, stride) for size, stride in axes if not is_known(size <= 1)]
    return any(is_known(stride == 0) for _, stride in long_axes) or any(
        is_known(inner <= outer) and is_known(outer <= (size - 1) * inner)
        for (size, inner), (_, outer) in itertools.permutations(long_axes, 2)
    )


def _index_put(
    op: graph.Op, target: Tensor, indices: Any, values: Tensor, accumulate: bool = False
) -> Any:
    """Copies a target that overlaps itself, which Inductor would otherwise write in place."""
    if not graph.is_traced_known(target.numel() == 0) and _overlaps(target):
        return op(target.contiguous(), indices, values, accumulate)
    return _summed_in_fp32(op, target, indices, values, True) if accumulate else NotImplemented


_PUTS = (aten.index_put.default, graph.UNSAFE_INDEX_PUT)
_SUMS = (
    aten.index_add.default,
    aten.scatter_add.default,
    aten.scatter.reduce,
    aten.scatter.value_reduce,
    aten.scatter_reduce.two,
    graph.UNSAFE_MASKED_INDEX_ADD,
)
DECOMPOSITIONS: dict[graph.Op, Callable[..., Any]] = {
    **{op: functools.partial(_index_put, op) for op in _PUTS},
    **{op: functools.partial(_summed_in_fp32, op) for op in _SUMS},
}
