"""Lowers the ops that are not loops: Piton's templates, users' kernels, and host fallbacks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch

from piton.compat import patching
from piton.compat.inductor import module, on_npu
from piton.compat.inductor.graph import Op, Template, holds, view_of

_common = module("_inductor.codegen.common")
_ir = module("_inductor.ir")
_lowering = module("_inductor.lowering")
_side_table = module("_higher_order_ops.triton_kernel_wrap").kernel_side_table
_V = module("_inductor.virtualized").V

# Inductor's lowerings of these hold a size or a position as an int32 constant.
_INDEXED_IN_INT32 = (
    "select_scatter",
    "max_pool2d_with_indices_backward",
    "avg_pool2d_backward",
    "avg_pool3d_backward",
)


class _TemplateBuffer(_ir.TemplateBuffer):  # type: ignore[name-defined]
    """The result of an op that Piton generates from a template, as a node of Inductor's IR."""

    def __init__(self, layout: Any, op: Op, args: Sequence[Any]) -> None:
        tensors = [arg for arg in args if isinstance(arg, _ir.IRNode)]
        super().__init__(layout, tensors, None)
        self.op, self.args, self.source = op, args, _V.graph.current_node

    def template(self) -> Template:
        inputs = iter(self.inputs)
        args = [view_of(next(inputs)) if isinstance(a, _ir.IRNode) else a for a in self.args]
        return Template(self.op, tuple(args), view_of(self))


def lower_as_template(op: Op, dense_axes: Mapping[int, Sequence[int] | None]) -> None:
    """Makes each call of `op` a kernel of its own.

    Argument `i` will have stride 1 along one of `dense_axes[i]`, or be contiguous if that is None.
    """

    def in_memory(arg: Any, axes: Sequence[int] | None) -> Any:
        if not isinstance(arg, _ir.IRNode):
            return arg
        if axes is not None and _is_in_memory(arg):
            arg = _ir.ExternKernel.realize_input(arg)
            arg.freeze_layout()
            if any(arg.get_stride()[axis] == 1 or arg.get_size()[axis] == 1 for axis in axes):
                return arg
        return _ir.ExternKernel.realize_input(_ir.ExternKernel.require_contiguous(arg))

    def lower(*args: Any) -> Any:
        result = _V.graph.current_node.meta["val"]
        sizes, strides = map(_ir.convert_shape_to_inductor, (result.shape, result.stride()))
        layout = _ir.FixedLayout(result.device, result.dtype, sizes, strides)
        operands = [in_memory(arg, dense_axes.get(i)) for i, arg in enumerate(args)]
        return _ir.TensorBox.create(_TemplateBuffer(layout, op, operands))

    _lowering.register_lowering(op, type_promotion_kind=None)(lower)


def _is_in_memory(tensor: Any) -> bool:
    """Whether it is a view of a buffer, or will be one once its layout is chosen."""
    tensor.realize()
    return isinstance(tensor.data, _ir.BaseView) or bool(_ir.is_storage_and_layout(tensor))


def fall_back_to_host(dtypes: Collection[torch.dtype], known_ops: Collection[str]) -> None:
    """Makes ops that no kernel can compute run as in eager mode, where they count as not modelled.

    Those are the ops on any of `dtypes`, and the special functions that are not in `known_ops`.
    """

    def is_unsupported(stock: Any, tensor: torch.Tensor, node: Any = None) -> bool:
        return stock(tensor, node) or (on_npu(tensor) and tensor.dtype in dtypes)

    patching.wrap(_lowering, "unsupported_input_tensor", "t node", is_unsupported)

    def on_host_for_npu(name: str, when: Callable[[Any], bool] = lambda result: True) -> None:
        def choose(lower: Any, fall_back: Any, *args: Any, **kwargs: Any) -> Any:
            result = _V.graph.current_node.meta.get("val")
            return (fall_back if on_npu(result) and when(result) else lower)(*args, **kwargs)

        packet = getattr(torch.ops.aten, name, None)
        if packet is None:
            return
        for overload in packet.overloads():
            op = getattr(packet, overload)
            if op in _lowering.lowerings:
                fall_back = _lowering.fallback_handler(op, add_to_fallback_set=False)
                _lowering.lowerings[op] = functools.partial(
                    choose, _lowering.lowerings[op], fall_back
                )

    special = _common.pointwise_overrides_data
    for name in ["frexp", *(op.name for key, op in special.items() if key not in known_ops)]:
        on_host_for_npu(name)
    # Kernels compute in fp32, and the next fp32 number rounds back to the same 16-bit one.
    on_host_for_npu("nextafter", lambda result: result.dtype.itemsize < 4)
    for name in _INDEXED_IN_INT32:
        on_host_for_npu(name, _has_long_axis)


def _has_long_axis(tensor: torch.Tensor) -> bool:
    sizes = _ir.convert_shape_to_inductor(tensor.shape)
    return any(holds(size > torch.iinfo(torch.int32).max) for size in sizes)


def launch_users_kernels_as_written() -> None:
    """Makes compiled graphs launch a `torch.library.triton_op`'s kernel through Triton itself.

    Inductor would otherwise copy the kernel's source into its own autotuner.
    """

    def codegen(stock: Any, self: Any, wrapper: Any) -> None:
        if self.device.type != "npu":
            return stock(self, wrapper)  # type: ignore[no-any-return]
        wrapper.add_import_once(f"from {__name__} import launch_users_kernel")
        args = (f"{name}={wrapper.val_to_arg_str(arg)}" for name, arg in self.kwargs.items())
        grids = ", ".join(map(wrapper.codegen_python_shape_tuple, self.grid))
        wrapper.writeline(f"launch_users_kernel({self.kernel_idx}, [{grids}], {', '.join(args)})")

    patching.wrap(_ir.UserDefinedTritonKernel, "codegen", "self wrapper", codegen)


def launch_users_kernel(number: int, grids: Sequence[Sequence[int]], /, **args: Any) -> None:
    """Launches a user's kernel for generated code.

    `grids` has an entry for each autotune config.
    """
    kernel = _side_table.get_kernel(number)
    settings = [config.kwargs for config in getattr(kernel, "configs", ())] or [{}]

    def grid(chosen: Mapping[str, Any]) -> Sequence[int]:
        return next(
            grid
            for each, grid in zip(settings, grids, strict=True)
            if all(chosen.get(name, value) == value for name, value in each.items())
        )

    kernel[grid](**args)
