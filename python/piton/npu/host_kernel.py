"""The kernel behind every computing op: the CPU's own, run in place on the device's memory."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from piton.compat import torch_private
from piton.errors import UnsupportedError
from piton.npu import (
    accounting,
    generator,
    integer_fills,
    storage,
    uninitialised,
    widening,
)
from piton.npu.storage import CPU, NPU
from piton.runtime.pins import pinned

# Arguments that may stay on the CPU, whatever their rank.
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
# How a Python number reaches the device, as in `x[0] = 1`: a transfer rather than a computation.
_UNREPORTED = frozenset({"aten::scalar_tensor"})
_FILLS = frozenset(f"aten::{name}_" for name in ("fill", "normal", "random", "uniform", "zero"))


class _Operands:
    """The CPU views of one call's tensors, and the way back from them to the device."""

    def __init__(self, op_name: str, exposes: bool) -> None:
        self.op_name = op_name
        self.exposes = exposes
        self.pairs: list[tuple[torch.Tensor, torch.Tensor]] = []  # (the caller's, on the CPU)
        self.written: list[tuple[torch.Tensor, torch.Tensor]] = []
        self.read: list[torch.Tensor] = []
        self.left_on_cpu: list[torch.Tensor] = []
        self.dtypes: set[torch.dtype] = set()
        # The storages that the op may grow: (the npu's, the CPU's, its address before the op).
        self.growable: list[tuple[torch.UntypedStorage, torch.UntypedStorage, int]] = []

    def to_host(self, value: Any, parameter: torch_private.Parameter, cpu_allowed: bool) -> Any:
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
        """Lets the CPU's kernel resize its outputs, and so any operand that shares a storage."""
        memories = {tensor.untyped_storage() for tensor, _ in self.written}
        for memory in filter(storage.is_resizable, memories):
            twin = torch_private.growable_twin(storage.host_storage(memory))
            self.growable.append((memory, twin, torch_private.address_of(twin)))
            for tensor, view in self.pairs:
                if tensor.untyped_storage() is memory:
                    view.set_(twin, view.storage_offset(), view.shape, view.stride())

    def follow_resizes(self, given: list[torch.UntypedStorage]) -> None:
        """Gives each written tensor the shape and memory that the op left its view with."""
        for memory, twin, address in self.growable:
            if torch_private.address_of(twin) != address:
                storage.resize_to(memory, twin)
        for (tensor, view), twin in zip(self.written, given, strict=True):
            if view.untyped_storage() is not twin:
                storage.host_view(tensor.resize_(view.shape)).copy_(view)
                continue
            torch_private.copy_lazy_signs(view, tensor)
            if view.shape != tensor.shape or view.stride() != tensor.stride():
                storage.point(tensor, tensor.untyped_storage(), int(view.storage_offset()), view)

    def to_device(self, result: Any, created: list[torch.Tensor]) -> Any:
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
                return storage.place(result, tensor.untyped_storage())
        if any(memory is operand.untyped_storage() for operand in self.left_on_cpu):
            result = result.clone()
        tensor = storage.adopt(result)
        self.pairs.append((tensor, result))
        created.append(result)
        return tensor


class HostKernel:
    """Runs one op for the npu device, and reports it to the runtime."""

    def __init__(self, op: torch_private.Op) -> None:
        signature = torch_private.signature(op)
        self._name = signature.name
        self._call = torch_private.entry_point(op)
        self._parameters = signature.parameters
        self._by_name = {parameter.name: parameter for parameter in signature.parameters}
        self._has_cpu_kernel = torch_private.has_cpu_kernel(op)
        self._writes = any(parameter.written for parameter in signature.parameters)
        # Any output may be resized, but of the ops in place only one resizes `self`.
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
                self._call = torch_private.entry_point(seeded)
                self._takes_generator = True
            else:
                self._borrows_cpu_stream = True

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self._has_cpu_kernel:
            raise UnsupportedError(
                f"{self._name} is not supported: npu ops run PyTorch's CPU kernels, and this "
                "form of it has none"
            )
        with torch_private.without_autocast():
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
            with generator.lent_to_cpu():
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


def _overload_with_generator(op: torch_private.Op) -> torch_private.Op | None:
    """The overload that differs from `op` only by a `generator` keyword, as randn has."""
    wanted = torch_private.signature(op).parameters
    for name in op.overloadpacket.overloads():
        other = getattr(op.overloadpacket, name)
        parameters = torch_private.signature(other).parameters
        rest = tuple(p for p in parameters if not (p.name == "generator" and p.keyword_only))
        if rest == wanted != parameters:
            return other
    return None


kernel_for: Callable[[torch_private.Op], HostKernel] = functools.cache(HostKernel)


def run(op: torch_private.Op, /, *args: Any, **kwargs: Any) -> Any:
    return kernel_for(op)(*args, **kwargs)


def run_named(overload: str, /, *args: Any, **kwargs: Any) -> Any:
    return _kernel_named(overload)(*args, **kwargs)


@functools.cache
def _kernel_named(overload: str) -> HostKernel:
    return kernel_for(torch_private.aten_op(overload))
