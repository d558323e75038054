"""Runs an op on the npu device by calling PyTorch's CPU kernel on the device's memory."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from piton.compat.torch import dispatcher, raw_storage
from piton.errors import UnsupportedError
from piton.npu import (
    accounting,
    generator,
    integer_fills,
    recorded_ops,
    storage,
    uninitialised,
    widening,
)
from piton.npu.storage import CPU, NPU
from piton.runtime import recording
from piton.runtime.pins import pinned

# These arguments may be CPU tensors, whatever their rank.
_CPU_ARGUMENTS = {
    "aten::_ctc_loss": ("input_lengths", "target_lengths"),
    "aten::_ctc_loss_backward": ("input_lengths", "target_lengths"),
    "aten::_foreach_addcdiv": ("scalars",),
    "aten::_foreach_addcmul": ("scalars",),
    "aten::_index_put_impl": ("indices",),
    "aten::_unsafe_index": ("indices",),
    "aten::_unsafe_index_put": ("indices",),
    "aten::copy": ("src",),
    "aten::ctc_loss": ("input_lengths", "target_lengths"),
    "aten::index": ("indices",),
    "aten::index_put": ("indices",),
}
# This op takes a Python number to the device, as in `x[0] = 1`. That is a transfer, not work.
_UNREPORTED = frozenset({"aten::scalar_tensor"})
_FILLS = frozenset(f"aten::{name}_" for name in ("fill", "normal", "random", "uniform", "zero"))


class _Operands:
    """Maps one call's npu tensors to CPU views, and maps the results back to the device."""

    def __init__(self, op_name: str, exposes: bool) -> None:
        self.op_name = op_name
        self.exposes = exposes
        self.pairs: list[tuple[torch.Tensor, torch.Tensor]] = []  # (the caller's, its CPU view)
        self.written: list[tuple[torch.Tensor, torch.Tensor]] = []
        self.read: list[torch.Tensor] = []
        self.left_on_cpu: list[torch.Tensor] = []
        self.dtypes: set[torch.dtype] = set()
        # Each storage that the op may grow: (npu storage, CPU alias, address before the op).
        self.growable: list[tuple[torch.UntypedStorage, torch.UntypedStorage, int]] = []

    def to_host(self, value: Any, parameter: dispatcher.Parameter, cpu_allowed: bool) -> Any:
        if not isinstance(value, torch.Tensor):
            if isinstance(value, list | tuple):
                return [self.to_host(item, parameter, cpu_allowed) for item in value]
            return value
        if value.device != NPU:
            if not value.is_cpu or parameter.written or (value.dim() and not cpu_allowed):
                raise RuntimeError(
                    "Expected all tensors to be on the same device, but found at least two "
                    f"devices, npu:0 and {value.device}! (argument {parameter.name!r} of "
                    f"{self.op_name})"
                )
            self.left_on_cpu.append(value)
            return value
        if self.exposes:
            storage.expose(value.untyped_storage())
        view = storage.host_view(value, parameter.written)
        self.dtypes.add(view.dtype)
        self.pairs.append((value, view))
        if parameter.written:
            self.written.append((value, view))
        if not parameter.is_out:
            self.read.append(view)
        return view

    def allow_growth(self) -> None:
        """Lets the CPU kernel resize its outputs, and any operand that shares their storage."""
        memories = {tensor.untyped_storage() for tensor, _ in self.written}
        for memory in filter(storage.is_resizable, memories):
            alias = raw_storage.growable_alias(storage.host_storage(memory))
            self.growable.append((memory, alias, raw_storage.address_of(alias)))
            for tensor, view in self.pairs:
                if tensor.untyped_storage() is memory:
                    view.set_(alias, view.storage_offset(), view.shape, view.stride())

    def follow_resizes(self, given: list[torch.UntypedStorage]) -> None:
        """Gives each written tensor the shape and memory that its CPU view has after the op."""
        for memory, alias, address in self.growable:
            if raw_storage.address_of(alias) != address:
                storage.resize_to(memory, alias)
        for (tensor, view), alias in zip(self.written, given, strict=True):
            if view.untyped_storage() is not alias:
                storage.host_view(tensor.resize_(view.shape)).copy_(view)
                continue
            raw_storage.copy_conj_and_neg_bits(view, tensor)
            if view.shape != tensor.shape or view.stride() != tensor.stride():
                storage.set_view(tensor, tensor.untyped_storage(), int(view.storage_offset()), view)

    def to_device(self, result: Any, created: list[torch.Tensor]) -> Any:
        """Converts the CPU kernel's result to npu tensors, and appends new ones to `created`."""
        if not isinstance(result, torch.Tensor):
            if isinstance(result, list | tuple):
                items = [self.to_device(item, created) for item in result]
                return items if isinstance(result, list) else tuple(items)
            return result
        if result.layout != torch.strided or result.is_quantized or result.is_nested:
            raise UnsupportedError(f"{self.op_name} is not supported: npu tensors are dense")
        memory = result.untyped_storage()
        for tensor, view in self.written:
            if result is view:
                return tensor
        for tensor, view in self.pairs:
            if memory is view.untyped_storage():
                return storage.view_like(result, tensor.untyped_storage())
        if any(memory is operand.untyped_storage() for operand in self.left_on_cpu):
            result = result.clone()
        tensor = storage.adopt(result)
        self.pairs.append((tensor, result))
        created.append(result)
        return tensor


class HostKernel:
    """Runs one op for the npu device, and reports it to the runtime."""

    def __init__(self, op: dispatcher.Op) -> None:
        signature = dispatcher.signature(op)
        self._op, self._name = op, signature.name
        self._call = dispatcher.entry_point(op)
        self._parameters = signature.parameters
        self._by_name = {parameter.name: parameter for parameter in signature.parameters}
        self._has_cpu_kernel = dispatcher.has_cpu_kernel(op)
        self._writes = any(parameter.written for parameter in signature.parameters)
        # Any output may be resized, but `addbmm_` is the only in-place op that resizes `self`.
        has_outputs = any(p.written and p.name != "self" for p in signature.parameters)
        self._may_resize = has_outputs or self._name == "aten::addbmm_"
        # Another library's kernel may keep an operand, or write one that its schema says it reads.
        self._exposes = not self._name.startswith("aten::")
        self._widening = widening.Widening(signature)
        self._fills_integers = self._name in integer_fills.OPS
        self._writes_lists = any(p.written and "List" in p.type for p in signature.parameters)

        stem = self._name.removesuffix("_")
        self._cpu_arguments = _CPU_ARGUMENTS.get(stem, ())
        self._count_flops = accounting.FLOP_COUNTERS.get(stem)
        takes_only_shape = stem.endswith("_like") or stem.startswith("aten::new_")
        self._reads_nothing = takes_only_shape or self._name in _FILLS

        self._takes_generator = "generator" in self._by_name
        self._borrows_cpu_stream = False
        if torch.Tag.nondeterministic_seeded in op.tags and not self._takes_generator:
            if seeded := _overload_with_generator(op):
                self._call = dispatcher.entry_point(seeded)
                self._takes_generator = True
            else:
                self._borrows_cpu_stream = True

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self._has_cpu_kernel:
            raise UnsupportedError(
                f"{self._name} is not supported: npu ops run PyTorch's CPU kernels, and this "
                "form of it has none"
            )
        if recording.opened and (into := recording.current()):
            return recorded_ops.record_op(into, self._op, self, args, kwargs)
        with dispatcher.without_autocast():
            if not self._writes:
                return self._run(args, kwargs)
            with pinned():
                return self._run(args, kwargs)

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        operands = _Operands(self._name, self._exposes)
        to_host, allowed = operands.to_host, self._cpu_arguments
        host_args = [
            to_host(value, parameter, parameter.name in allowed)
            for value, parameter in zip(args, self._parameters, strict=False)
        ]
        host_kwargs = {
            name: to_host(value, self._by_name[name], False) for name, value in kwargs.items()
        }
        device = host_kwargs.get("device")
        leaves_device = device is not None and device.type != "npu"
        if device is not None and not leaves_device:
            storage.require_device(device)
            host_kwargs["device"] = CPU
        if self._takes_generator and not leaves_device:
            self._choose_generator(host_args, host_kwargs)
        if self._may_resize:
            operands.allow_growth()
        given = [view.untyped_storage() for _, view in operands.written]

        if self._borrows_cpu_stream and not leaves_device:
            with generator.as_cpu_default():
                host_result = self._compute(host_args, host_kwargs, operands)
        else:
            host_result = self._compute(host_args, host_kwargs, operands)
        if leaves_device:
            return host_result

        operands.follow_resizes(given)
        for tensor, _ in operands.written:
            uninitialised.note_written(tensor)
        if self._writes_lists:  # torch leaves this to the kernel when the operand is a list.
            torch.autograd.graph.increment_version([tensor for tensor, _ in operands.written])
        touched = [view for _, view in operands.written]
        result = operands.to_device(host_result, touched)
        if self._name not in _UNREPORTED:
            flops = self._count_flops(host_args, host_result) if self._count_flops else 0
            if not self._reads_nothing:
                touched += operands.read
            accounting.report(self._name, touched, flops)
        return result

    def _choose_generator(self, args: list[Any], kwargs: dict[str, Any]) -> None:
        parameter = self._by_name.get("generator")
        position = self._parameters.index(parameter) if parameter else len(args)
        if position < len(args):
            args[position] = generator.for_op(args[position])
        else:
            kwargs["generator"] = generator.for_op(kwargs.get("generator"))

    def _compute(self, args: list[Any], kwargs: dict[str, Any], operands: _Operands) -> Any:
        """Calls the CPU's kernel once: an op that fails may already have changed its operands."""
        if self._fills_integers and (wide := integer_fills.wide_type(self._name, args, kwargs)):
            return integer_fills.fill(self._name, self._call, args, kwargs, wide)
        if self._widening.may_apply(operands.dtypes, kwargs):
            return self._widening.call(self._call, args, kwargs)
        return self._call(*args, **kwargs)


def _overload_with_generator(op: dispatcher.Op) -> dispatcher.Op | None:
    """Finds the overload that differs from `op` only by a `generator` keyword, as for randn."""
    wanted = dispatcher.signature(op).parameters
    for name in op.overloadpacket.overloads():
        other = getattr(op.overloadpacket, name)
        parameters = dispatcher.signature(other).parameters
        rest = tuple(p for p in parameters if not (p.name == "generator" and p.keyword_only))
        if rest == wanted != parameters:
            return other
    return None


kernel_for: Callable[[dispatcher.Op], HostKernel] = functools.cache(HostKernel)


def run(op: dispatcher.Op, /, *args: Any, **kwargs: Any) -> Any:
    return kernel_for(op)(*args, **kwargs)


def run_named(overload: str, /, *args: Any, **kwargs: Any) -> Any:
    return _kernel_named(overload)(*args, **kwargs)


@functools.cache
def _kernel_named(overload: str) -> HostKernel:
    return kernel_for(dispatcher.aten_op(overload))
