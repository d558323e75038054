"""Turns the npu device's ops into the steps of a recording.

An op that is recorded computes nothing. Its results get their memory at once and hold zeros, and
its step fills them each time that it runs.
"""

from __future__ import annotations

import contextlib
import dataclasses
import threading
from collections.abc import Iterator
from typing import Any

import torch

from piton.compat.torch import dispatcher
from piton.npu import accounting, generator, storage, uninitialised
from piton.npu.storage import CPU, NPU, on_npu
from piton.npu.widening import tensors_in
from piton.runtime import recording
from piton.runtime.pins import pinned
from piton.runtime.recording import Recording, frozen, map_leaves

Kernel = dispatcher.Kernel

_META = torch.device("meta")
_READS_VALUES = (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)
# The meta kernels of these families give other shapes or dtypes than their CPU kernels do.
_UNLIKE_META = ("batch_norm", "embedding_bag", "group_norm", "layer_norm")


class _ThreadState(threading.local):
    is_rehearsing = False


_thread = _ThreadState()


def values_are_real() -> bool:
    """Whether an op may judge its operands' values. In a capture, many are not computed yet."""
    return not _thread.is_rehearsing


@dataclasses.dataclass
class OpStep:
    """A call of an op, whose results go to the tensors that the script got while it recorded."""

    function: Kernel
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[torch.Tensor | None]  # None stands for a view of an operand.
    name: str = ""
    is_muted: bool = dataclasses.field(default_factory=accounting.is_muted)
    in_inference: bool = dataclasses.field(default_factory=torch.is_inference_mode_enabled)

    def __call__(self) -> None:
        with self._as_recorded():
            _deliver(self.name, self.compute(), self.results)

    def compute(self) -> Any:
        return self.function(*self.args, **self.kwargs)

    @contextlib.contextmanager
    def _as_recorded(self) -> Iterator[None]:
        muted = accounting.muted() if self.is_muted else contextlib.nullcontext()
        with muted, torch.inference_mode(self.in_inference), torch.no_grad():
            yield


def _deliver(name: str, computed: Any, results: list[torch.Tensor | None]) -> None:
    for value, result in zip(tensors_in(computed), results, strict=True):
        if result is None:
            continue
        if value.shape != result.shape:
            raise RuntimeError(
                f"{name} now gives the shape {list(value.shape)}, but gave "
                f"{list(result.shape)} when it was captured"
            )
        with pinned():
            storage.host_view(result).copy_(storage.host_view(value, writes=False))
            uninitialised.note_written(result)


def _unwritten_like(layout: torch.Tensor) -> torch.Tensor:
    blank = torch.empty_like(layout, device=CPU, requires_grad=False).zero_()
    return uninitialised.note_empty(storage.adopt(blank))


class _Rehearsal:
    """Finds the shapes of an op's results, by calling it on stand-ins for its operands.

    The stand-ins are meta tensors, or else copies, for an op that needs values.
    """

    def __init__(self, has_values: bool) -> None:
        self._has_values = has_values
        self._memories: dict[torch.UntypedStorage, torch.UntypedStorage] = {}
        self._operands: list[tuple[torch.Tensor, torch.Tensor]] = []  # each with its stand-in
        self.results: list[torch.Tensor | None] = []

    def run(self, function: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Returns the op's result, in which each new tensor is still unwritten."""
        with recording.suspended(), accounting.muted(), dispatcher.without_autocast():
            offset, _thread.is_rehearsing = generator.default.get_offset(), True
            try:
                args, kwargs = map_leaves((args, kwargs), self._stand_in)
                result = function(*args, **kwargs)
            finally:
                _thread.is_rehearsing = False
                generator.default.set_offset(offset)
            for operand, stand_in in self._operands:
                if operand.shape != stand_in.shape:
                    operand.resize_(stand_in.shape)
            return map_leaves(result, self._real)

    def _stand_in(self, value: Any) -> Any:
        if isinstance(value, torch.Generator):
            return None
        if isinstance(value, torch.device) and value.type == "npu" and not self._has_values:
            return _META
        if not (isinstance(value, torch.Tensor) and on_npu(value)):
            return value
        memory = value.untyped_storage()
        if memory not in self._memories:
            self._memories[memory] = self._copy_of(memory)
        stand_in = torch.empty(0, dtype=value.dtype, device=NPU if self._has_values else _META)
        stand_in.set_(self._memories[memory], value.storage_offset(), value.shape, value.stride())
        self._operands.append((value, stand_in.requires_grad_(self._needs_gradient(value))))
        return stand_in

    def _needs_gradient(self, operand: torch.Tensor) -> bool:
        return self._has_values and torch.is_grad_enabled() and operand.requires_grad

    def _copy_of(self, memory: torch.UntypedStorage) -> torch.UntypedStorage:
        if not self._has_values:
            return torch.empty(memory.nbytes(), dtype=torch.uint8, device=_META).untyped_storage()
        host = storage.host_storage(memory, writes=False)
        return storage.adopt_storage(host.clone())  # type: ignore[no-untyped-call]

    def _real(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        for operand, stand_in in self._operands:
            if value.untyped_storage() is stand_in.untyped_storage():
                self.results.append(None)
                is_same = value is stand_in
                return operand if is_same else storage.view_like(value, operand.untyped_storage())
        result = _unwritten_like(value)
        self.results.append(result.detach())
        return result.requires_grad_(value.requires_grad)


def record_op(
    into: Recording, op: dispatcher.Op, kernel: Kernel, args: tuple[Any, ...], kwargs: Any
) -> Any:
    """Records a PyTorch op, which `kernel` computes."""
    name = dispatcher.signature(op).name
    if (device := kwargs.get("device")) is not None and device.type != "npu":
        with recording.suspended():  # It makes a tensor elsewhere, and only looks at a shape.
            return kernel(*args, **kwargs)
    needs_values = any(family in name for family in _UNLIKE_META)
    if not needs_values:
        try:
            rehearsal = _Rehearsal(has_values=False)
            result = rehearsal.run(op, args, kwargs)
        except Exception:
            if any(tag in op.tags for tag in _READS_VALUES):
                into.refuse(f"{name}, whose result depends on values on the device,")
            # The op has no meta kernel, or its own kernel will say what is wrong with the call.
            needs_values = True
    if needs_values:
        rehearsal = _Rehearsal(has_values=True)
        with torch.no_grad():
            result = rehearsal.run(kernel, args, kwargs)
    into.add(OpStep(kernel, frozen(args), frozen(kwargs), rehearsal.results, name))
    return result


def record_copy(
    into: Recording, kernel: Kernel, target: torch.Tensor, source: Any, non_blocking: bool
) -> torch.Tensor:
    """Records `target.copy_(source)`. A transfer uses the host's memory as it is at each replay."""
    is_number = not isinstance(source, torch.Tensor)
    is_transfer = not is_number and on_npu(source) != on_npu(target)
    if is_transfer and not non_blocking:
        into.refuse(f"A blocking copy from {source.device} to {target.device}")
    operands = (target.detach(), source if is_number else source.detach())
    into.add(OpStep(kernel, operands, {}, [None]))
    return target


def record_conversion(
    into: Recording, copy: Kernel, source: torch.Tensor, options: dict[str, Any]
) -> torch.Tensor:
    """Records `source.to(...)` as a new tensor, and a copy into it."""
    device = options.get("device") or source.device
    layout = {name: options.get(name) for name in ("dtype", "memory_format")}
    target = torch.empty_like(source, device=_META, **layout)
    if device.type == "meta":
        return target
    target = (
        _unwritten_like(target) if device.type == "npu" else torch.zeros_like(target, device=CPU)
    )
    return record_copy(into, copy, target, source, bool(options.get("non_blocking")))


@dataclasses.dataclass
class _TrainingStep(OpStep):
    """A fused op whose gradients are wanted. It keeps autograd's graph for the backward step."""

    wanted: list[bool] = dataclasses.field(default_factory=list)

    def compute(self) -> Any:
        wanted = iter(self.wanted)

        def leaf(value: Any) -> Any:
            is_tensor = isinstance(value, torch.Tensor)
            return value.detach().requires_grad_(next(wanted)) if is_tensor else value

        args, kwargs = map_leaves((self.args, self.kwargs), leaf)
        self._leaves = [t for t in tensors_in((*args, *kwargs.values())) if t.requires_grad]
        with torch.enable_grad():
            self._outputs = list(tensors_in(self.function(*args, **kwargs)))
        return self._outputs

    def gradients(self, *seeds: torch.Tensor | None) -> tuple[torch.Tensor, ...]:
        used = [(y, g) for y, g in zip(self._outputs, seeds, strict=True) if g is not None]
        outputs, given = zip(*used, strict=True)
        return torch.autograd.grad(
            outputs, self._leaves, given, retain_graph=True, materialize_grads=True
        )


class _RecordedGradients(torch.autograd.Function):
    """Connects a recorded fused op's results to its operands."""

    @staticmethod
    def forward(ctx: Any, step: _TrainingStep, results: Any, *operands: torch.Tensor) -> Any:
        ctx.step, ctx.operands = step, frozen(operands)
        ctx.set_materialize_grads(False)
        plain = [result.detach() for result in results]
        pairs = zip(plain, results, strict=True)
        ctx.mark_non_differentiable(*(each for each, result in pairs if not result.requires_grad))
        return tuple(plain)

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor | None) -> Any:
        if into := recording.current():
            gradients = tuple(map(_unwritten_like, ctx.operands))
            into.add(OpStep(ctx.step.gradients, frozen(seeds), {}, list(frozen(gradients))))
        else:
            gradients = ctx.step.gradients(*seeds)
        return None, None, *gradients


def record_fused_op(
    into: Recording, name: str, function: Kernel, args: tuple[Any, ...], kwargs: Any
) -> Any:
    """Records one of the vendor's ops whole, since its parts may read values on the host."""
    rehearsal = _Rehearsal(has_values=True)
    result = rehearsal.run(function, args, kwargs)
    call = (function, frozen(args), frozen(kwargs), rehearsal.results, name)
    operands = list(tensors_in((*args, *kwargs.values())))
    pairs = zip(tensors_in(result), rehearsal.results, strict=True)
    if not any(new is not None and tensor.requires_grad for tensor, new in pairs):
        into.add(OpStep(*call))
        return result
    step = _TrainingStep(*call, wanted=[each.requires_grad for each in operands])
    into.add(step)
    sources = [operand for operand in operands if operand.requires_grad]
    apply: Kernel = _RecordedGradients.apply
    connected = iter(apply(step, list(tensors_in(result)), *sources))
    return map_leaves(result, lambda v: next(connected) if isinstance(v, torch.Tensor) else v)
