"""These decorators report a function of several PyTorch ops as one of the vendor's fused ops."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch

from piton.compat.torch import dispatcher
from piton.npu import accounting, recorded_ops
from piton.npu.widening import tensors_in
from piton.runtime import recording

P = ParamSpec("P")
R = TypeVar("R")


def reported_as(name: str, function: Callable[P, tuple[R, int]]) -> Callable[P, R]:
    """Like `fused_counting_flops`, under a name that is not the function's."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        operands = list(tensors_in((*args, *kwargs.values())))
        if any(map(dispatcher.is_traced, operands)):
            return function(*args, **kwargs)[0]
        for operand in operands:
            if operand.device.type != "npu":
                raise RuntimeError(f"{name} takes npu tensors, but got one on {operand.device}")
        if into := recording.current():
            return recorded_ops.record_fused_op(into, name, call, args, kwargs)  # type: ignore[no-any-return]
        with accounting.muted(), torch.autocast("npu", enabled=False):
            result, flops = function(*args, **kwargs)
        results = list(tensors_in(result))
        accounting.report(name, operands + results, flops)
        return result

    return call


def fused_counting_flops(function: Callable[P, tuple[R, int]]) -> Callable[P, R]:
    """Like `fused`, for a function that also returns the flops of its matrix products."""
    return reported_as(f"npu::{function.__name__}", function)


def fused(function: Callable[P, R]) -> Callable[P, R]:
    """Makes `function` take only npu tensors, and reports each call as one op."""

    @functools.wraps(function)
    def without_flops(*args: P.args, **kwargs: P.kwargs) -> tuple[R, int]:
        return function(*args, **kwargs), 0

    return fused_counting_flops(without_flops)
