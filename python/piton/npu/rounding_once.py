"""Runs a function of several ops on 16-bit tensors in fp32, so that only its results are rounded.

Its gradients are rounded once too. Autograd saves the 16-bit operands and no fp32 copy of them, so
the backward pass recomputes the function.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from piton.compat.torch import dispatcher
from piton.npu import accounting, host_kernel, storage, wide_types
from piton.npu.storage import CPU, NPU
from piton.npu.wide_types import HALF_FLOATS
from piton.npu.widening import deciding_dtypes, tensors_in
from piton.runtime import recording

_SLOT = object()  # a placeholder for a tensor in a call's arguments
_WITH_RUNNING_STATISTICS = ("aten::batch_norm", "aten::instance_norm")


def _replace(value: Any, replace: Callable[[Any], Any]) -> Any:
    if isinstance(value, list | tuple):
        items = [_replace(item, replace) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return replace(value)


@dataclass(frozen=True)
class _Call:
    """A call with placeholders for its tensors, because only autograd may keep those alive."""

    values: Sequence[Any]  # the positional arguments, then those by keyword
    keywords: Sequence[str]
    narrow: torch.dtype

    def bind(self, tensors: Sequence[torch.Tensor]) -> tuple[Sequence[Any], dict[str, Any]]:
        given = iter(tensors)
        values = _replace(self.values, lambda value: next(given) if value is _SLOT else value)
        if not any(tensor.dtype == self.narrow for tensor in tensors):  # They have been widened.
            values = [torch.float32 if value is self.narrow else value for value in values]
        positional = len(values) - len(self.keywords)
        return values[:positional], dict(zip(self.keywords, values[positional:], strict=True))


class RoundingOnce:
    """Wraps `function`, which calls other ops, so that it rounds 16-bit results only once.

    If `aten_op` is given, the function is that op: it runs on the host and is reported as one op.
    Otherwise its parts run on the device, and each is reported.

    Autograd saves copies of the operands, since a program may change them before the backward pass,
    as it may change the logits of a loss. `keeps_operands` skips the copies, for an op whose
    PyTorch version saves its operands and so forbids such changes.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        aten_op: dispatcher.Op | None = None,
        is_random: bool = False,
        keeps_operands: bool = False,
    ) -> None:
        self._function, self._aten_op, self._is_random = function, aten_op, is_random
        self._keeps_operands = keeps_operands
        self._name = "" if aten_op is None else dispatcher.signature(aten_op).name
        stem = self._name.removeprefix("aten::")
        self._takes_float32 = stem in (*wide_types.MIXED_PRECISION, "scaled_dot_product_attention")

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        values = (*args, *kwargs.values())
        tensors = list(tensors_in(values))
        narrow = self._narrow_type(tensors)
        # A `dtype`, autocast, torch.compile or a tensor subclass chooses the parts' precision.
        if (
            narrow is None
            or any(isinstance(value, torch.dtype) and value != narrow for value in values)
            or torch.is_autocast_enabled("npu")
            or any(map(dispatcher.is_traced, tensors))
        ):
            return self._function(*args, **kwargs)
        if (out := kwargs.get("out")) is not None:
            result = self.call(*args, **kwargs | {"out": None})
            return out.resize_(result.shape).copy_(result)
        blanked = _replace(values, lambda v: _SLOT if isinstance(v, torch.Tensor) else v)
        call = _Call(blanked, list(kwargs), narrow)
        is_transformed = not all(map(dispatcher.is_plain, tensors))
        if self._is_random or is_transformed or dispatcher.has_forward_gradients():
            return self._through_casts(call, tensors)
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            if not self._keeps_operands:
                with accounting.muted():
                    tensors = [tensor.clone() for tensor in tensors]
            return _Recomputed.apply(self, call, *tensors)  # type: ignore[no-untyped-call, unused-ignore]
        return self.forward(call, tensors)

    def _narrow_type(self, tensors: list[torch.Tensor]) -> torch.dtype | None:
        """Returns the 16-bit dtype in which the call would compute, or None if there is none."""
        if not any(tensor.dtype in HALF_FLOATS and storage.on_npu(tensor) for tensor in tensors):
            return None
        floats = [t for t in tensors if t.is_floating_point() or t.is_complex()]
        dtypes = deciding_dtypes(floats)
        if self._takes_float32 and floats[0].dtype in HALF_FLOATS:
            dtypes.discard(torch.float32)
        narrow = dtypes.pop()
        return narrow if narrow in HALF_FLOATS and not dtypes else None

    def forward(self, call: _Call, tensors: Sequence[torch.Tensor]) -> Any:
        if self._aten_op is None:
            return self._through_casts(call, tensors)
        args, kwargs = call.bind(tensors)
        return host_kernel.run(self._aten_op, *args, **kwargs)

    def _through_casts(self, call: _Call, tensors: Sequence[torch.Tensor]) -> Any:
        """Runs the function on fp32 copies, and casts its results back to the 16-bit dtype."""
        with accounting.muted():
            wide = [t.float() if t.dtype == call.narrow else t for t in tensors]
        args, kwargs = call.bind(wide)
        result = self._function(*args, **kwargs)
        with accounting.muted():
            if self._name in _WITH_RUNNING_STATISTICS:
                _write_back_changes(tensors, wide)
            return _replace(result, lambda value: _narrowed(value, call.narrow))

    def backward(
        self,
        call: _Call,
        tensors: Sequence[torch.Tensor],
        wanted: Sequence[bool],
        gradients: Sequence[torch.Tensor | None],
    ) -> list[torch.Tensor | None]:
        """Computes the gradients with differentiable ops, so that higher derivatives work."""
        device = NPU if self._aten_op is None or recording.current() else CPU
        keeps_graph = torch.is_grad_enabled()
        with accounting.muted(), dispatcher.without_autocast():
            wide = [_widened_copy(tensor, device) for tensor in tensors]
            sources = [
                t.requires_grad_() for t, is_wanted in zip(wide, wanted, strict=True) if is_wanted
            ]
            args, kwargs = call.bind(wide)
            with torch.enable_grad():
                results = list(tensors_in((self._aten_op or self._function)(*args, **kwargs)))
            pairs = zip(results, gradients, strict=True)
            used = [(y, _widened_copy(g, device)) for y, g in pairs if g is not None]
        used = [(y, gradient) for y, gradient in used if y.requires_grad]
        if not used:
            return [None] * len(tensors)
        outputs, seeds = zip(*used, strict=True)
        found = iter(
            torch.autograd.grad(
                outputs, sources, seeds, create_graph=keeps_graph, allow_unused=True
            )
        )
        answers: list[torch.Tensor | None] = []
        with accounting.muted():
            for tensor, is_wanted in zip(tensors, wanted, strict=True):
                answer = next(found) if is_wanted else None
                answers.append(None if answer is None else answer.to(tensor.device, tensor.dtype))
        if self._aten_op is not None:
            count_flops = accounting.FLOP_COUNTERS.get(self._name)
            flops = 2 * count_flops(args, results[0]) if count_flops else 0
            touched = filter(dispatcher.is_plain, tensors_in([tensors, gradients, answers]))
            accounting.report(f"{self._name}_backward", touched, flops)
        return answers


def _write_back_changes(tensors: Sequence[torch.Tensor], copies: Sequence[torch.Tensor]) -> None:
    for tensor, copy in zip(tensors[1:], copies[1:], strict=True):
        if dispatcher.is_plain(tensor) and not torch.equal(tensor.to(copy.dtype), copy):
            tensor.detach().copy_(copy.detach())


def _widened_copy(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Returns an fp32 copy. It always copies, since each run of batch norm updates statistics."""
    dtype = torch.float32 if tensor.dtype in HALF_FLOATS else tensor.dtype
    return tensor.to(device if storage.on_npu(tensor) else tensor.device, dtype, copy=True)


def _narrowed(value: Any, narrow: torch.dtype) -> Any:
    is_wide = isinstance(value, torch.Tensor) and value.dtype == torch.float32
    return value.to(narrow) if is_wide else value


class _Recomputed(torch.autograd.Function):
    """The autograd function that saves 16-bit operands and recomputes in the backward pass."""

    @staticmethod
    def forward(ctx: Any, owner: RoundingOnce, call: _Call, *tensors: torch.Tensor) -> Any:
        ctx.owner, ctx.call = owner, call
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        results = owner.forward(call, tensors)
        return tuple(results) if isinstance(results, list) else results

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> Any:
        wanted = ctx.needs_input_grad[2:]
        return None, None, *ctx.owner.backward(ctx.call, ctx.saved_tensors, wanted, gradients)
