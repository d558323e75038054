"""Reports to the runtime each PyTorch op that the host computed, with its bytes and flops."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from piton.npu import runtime
from piton.runtime import recording


class _ThreadState(threading.local):
    muted = False


_thread = _ThreadState()


@contextmanager
def muted() -> Iterator[None]:
    """Stops reporting this thread's ops, because they are steps of one op or not device work."""
    previous, _thread.muted = _thread.muted, True
    try:
        yield
    finally:
        _thread.muted = previous


def is_muted() -> bool:
    return _thread.muted


def report(name: str, tensors: Iterable[torch.Tensor], flops: int = 0) -> None:
    """Reports an op that read or wrote each of `tensors` once."""
    if _thread.muted:
        return
    nbytes = sum(map(_footprint_bytes, tensors))
    if into := recording.current():
        into.add(lambda: runtime.active.host_op(name, nbytes, flops))
    else:
        runtime.active.host_op(name, nbytes, flops)


def _footprint_bytes(tensor: torch.Tensor) -> int:
    # A broadcast operand's elements share bytes, so its storage may be smaller than `nbytes`.
    return min(tensor.nbytes, tensor.untyped_storage().nbytes())


FlopCounter = Callable[[Sequence[Any], Any], int]


def _product(left: int) -> FlopCounter:
    """Returns the flop counter of a product whose left factor is argument number `left`."""
    return lambda args, result: int(2 * result.numel() * args[left].shape[-1])


def _summed_batch_product(args: Sequence[Any], result: Any) -> int:
    return int(2 * args[1].numel() * args[2].shape[-1])


def _convolution(args: Sequence[Any], result: Any) -> int:
    source, weight, transposed = args[0], args[1], args[6]
    return int(2 * (source if transposed else result).numel() * math.prod(weight.shape[1:]))


def _convolution_backward(args: Sequence[Any], result: Any) -> int:
    gradient, source, weight, transposed, wanted = args[0], args[1], args[2], args[7], args[10]
    forward = 2 * (source if transposed else gradient).numel() * math.prod(weight.shape[1:])
    return int(forward * sum(wanted[:2]))


def _attention(args: Sequence[Any], result: Any) -> int:
    query, key = args[:2]
    return int(2 * (query.numel() + result.numel()) * key.shape[-2])


FLOP_COUNTERS: dict[str, FlopCounter] = {
    **{f"aten::{name}": _product(0) for name in ("mm", "bmm", "mv", "dot", "vdot", "_int_mm")},
    **{f"aten::{name}": _product(1) for name in ("addmm", "addmv", "baddbmm", "_addmm_activation")},
    "aten::addbmm": _summed_batch_product,
    "aten::convolution": _convolution,
    "aten::convolution_backward": _convolution_backward,
    "aten::scaled_dot_product_attention": _attention,
}
