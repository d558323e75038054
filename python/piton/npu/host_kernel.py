"""The kernel behind every computing op: the CPU's own, run in place on the device's memory."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch

from piton.errors import UnsupportedError
from piton.npu import accounting, generator, storage, torch_private, uninitialised, widening
from piton.npu.storage import CPU, NPU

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
    "aten::index": ("indices",),
    "aten::index_put": ("indices",),
}
# How a Python number reaches the device, as in `x[0] = 1`: a transfer rather than a computation.
_UNREPORTED = frozenset({"aten::scalar_tensor"})
_FILLS = frozenset(f"aten::{name}_" for name in ("fill", "normal", "random", "uniform", "zero"))
# Most CPUs multiply 16-bit floats tens of times slower than fp32, in which the Cube accumulates.
_PRODUCTS = accounting.FLOP_COUNTERS.keys() - {"aten::scaled_dot_product_attention"}
_HALF_FLOATS = (torch.float16, torch.bfloat16)


class _Operands:
    """The CPU views of one call's tensors, and the way back from them to the device."""

    def __init__(self, op_name: str, fresh_outputs: bool) -> None:
        self.op_name = op_name
        self.fresh_outputs = fresh_outputs
        self.pairs: list[tuple[torch.Tensor, torch.Tensor]] = []  # (the caller's, on the CPU)
        self.written: list[tuple[torch.Tensor, torch.Tensor]] = []
        self.read: list[torch.Tensor] = []
        self.left_on_cpu: list[torch.Tensor] = []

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
        if parameter.is_out and (self.fresh_outputs or not value.numel()):
            view = torch.empty(0, dtype=value.dtype, device=CPU)  # Resizable, unlike a view.
        else:
            view = storage.host_view(value, parameter.written)
        self.pairs.append((value, view))
        if parameter.written:
            self.written.append((value, view))
        if not parameter.is_out:
            self.read.append(view)
        return view

    def follow_resizes(self) -> None:
        """Gives each written tensor the shape and memory that the op left its view with."""
        for tensor, view in self.written:
            if view.untyped_storage() is not storage.host_storage(tensor.untyped_storage()):
                storage.host_view(tensor.resize_(view.shape)).copy_(view)
                continue
            torch_private.copy_lazy_signs(view, tensor)
            if view.shape != tensor.shape or view.stride() != tensor.stride():
                memory, offset = tensor.untyped_storage(), int(view.storage_offset())
                torch_private.set_storage(tensor, memory, offset, view.shape, view.stride())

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
        self._has_out = any(parameter.is_out for parameter in signature.parameters)
        self._writes_lists = any(p.written and "List" in p.type for p in signature.parameters)

        stem = self._name.removesuffix("_")
        self._cpu_arguments = _CPU_ARGUMENTS.get(stem, ())
        self._count_flops = accounting.FLOP_COUNTERS.get(stem)
        self._is_product = stem in _PRODUCTS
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
        with torch_private.without_autocast():
            try:
                return self._run(args, kwargs, fresh_outputs=False)
            except RuntimeError as error:
                if not (self._has_out and "not resizable" in str(error)):
                    raise
            return self._run(args, kwargs, fresh_outputs=True)

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any], fresh_outputs: bool) -> Any:
        operands = _Operands(self._name, fresh_outputs)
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

        if self._borrows_cpu_stream and not leaves_device:
            with generator.lent_to_cpu():
                host_result = self._compute(host_args, host_kwargs, operands)
        else:
            host_result = self._compute(host_args, host_kwargs, operands)
        if leaves_device:
            return host_result

        operands.follow_resizes()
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
        def widened(narrow: torch.dtype) -> Any:
            written = [view for _, view in operands.written]
            return widening.call_widened(self._name, self._call, args, kwargs, narrow, written)

        try:
            if self._is_product and (narrow := _shared_half_float(operands.pairs)):
                return widened(narrow)
            return self._call(*args, **kwargs)
        except RuntimeError as error:
            if "with arguments from the 'CPU' backend" in str(error):
                raise UnsupportedError(
                    f"{self._name} is not supported: npu ops run PyTorch's CPU kernels, and this "
                    "form of it has none"
                ) from None
            if widening.is_integer_fill(self._name, error):
                return widening.fill_integers(self._name, self._call, args, kwargs)
            if narrow := widening.missing_dtype(error):
                # If this fails too, the first error is the one that names the user's dtype.
                with contextlib.suppress(NotImplementedError):
                    return widened(narrow)
            raise


def _shared_half_float(pairs: list[tuple[torch.Tensor, torch.Tensor]]) -> torch.dtype | None:
    dtype = pairs[0][1].dtype
    shared = dtype in _HALF_FLOATS and all(view.dtype == dtype for _, view in pairs)
    return dtype if shared else None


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
