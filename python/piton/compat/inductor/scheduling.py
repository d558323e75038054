"""Connects Inductor's scheduler to a `Backend`, which decides fusion and generates kernels."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Collection, Iterator, Sequence
from typing import Any, Protocol

import sympy
import torch
from sympy import Expr

from piton.compat import patching
from piton.compat.inductor import module
from piton.compat.inductor.graph import (
    NAME,
    Group,
    Kernel,
    Loop,
    Source,
    canonical,
    hint,
    source_of,
)

_common = module("_inductor.codegen.common")
_config = module("_inductor.config")
_dependencies = module("_inductor.dependencies")
_interfaces = module("_dynamo.device_interface")
_ir = module("_inductor.ir")
_npu = torch.get_device_module("npu")
_scheduler = module("_inductor.scheduler")
_V = module("_inductor.virtualized").V


class Backend(Protocol):
    """The code generator for the npu, in terms that do not depend on Inductor's classes."""

    IMPORTS: str  # the source of the imports that generated kernels need

    def can_fuse(self, group: Group) -> bool:
        """Whether the group can become one kernel."""

    def write(self, group: Group, unneeded: Collection[str]) -> Kernel:
        """Generates a kernel. The `unneeded` buffers are local to it, and are not allocated."""

    def describe(
        self, main: Sequence[Source], fused: Sequence[Source], backward: bool
    ) -> dict[str, Any]:
        """Returns the module, source line and ops to which a profile attributes the kernel."""

    def split_reduction(self, outputs: int, reduced: Sequence[int], along_rows: bool) -> int:
        """Returns the number of parts into which a reduction should be split."""


def _loop(node: Any) -> Loop:
    def replay(handler: Any, index: Sequence[Expr], reduced_index: Sequence[Expr]) -> None:
        with _V.set_ops_handler(handler):
            node._body(index, reduced_index)

    sizes, reduced = (tuple(map(canonical, each)) for each in node.get_ranges())
    return Loop(sizes, reduced, isinstance(node.node.data, _ir.Scan), replay)


def _group(nodes: Sequence[Any]) -> Group:
    template = nodes[0].node.template() if nodes[0].is_template() else None
    return Group(template, [_loop(node) for node in nodes if not node.is_template()])


def _sources(nodes: Sequence[Any]) -> list[Source]:
    origins = sorted(
        {
            origin
            for node in nodes
            for origin in ([node.node.source] if node.is_template() else node.node.origins)
        }
    )
    is_view = module("_inductor.utils").is_view
    return [
        source_of(origin)
        for origin in origins
        if isinstance(origin.target, torch._ops.OpOverload) and not is_view(origin.target)
    ]


class _Scheduling(_scheduler.BaseScheduling):  # type: ignore[name-defined]
    backend: Backend

    def get_backend_features(self, device: torch.device) -> set[Any]:
        features = _common.BackendFeature
        # Loops then keep the order of their result, and reductions that of their input's axes.
        return {features.PREFER_STORE_LOOP_ORDER, features.SCAN, features.TUPLE_REDUCTION}

    def group_fn(self, sizes: Sequence[Sequence[Expr]]) -> tuple[Expr, ...]:
        return tuple(canonical(sympy.prod(each)) for each in sizes)

    def can_fuse_vertical(self, first: Any, second: Any) -> bool:
        nodes = [*first.get_nodes(), *second.get_nodes()]
        return not second.is_template() and self.backend.can_fuse(_group(nodes))

    def can_fuse_horizontal(self, first: Any, second: Any) -> bool:
        return not first.is_template() and self.can_fuse_vertical(first, second)

    def codegen_node(self, node: Any) -> None:
        self._generate(node.get_nodes())

    def codegen_template(self, template: Any, epilogue: Any, prologue: Any) -> None:
        self._generate([template, *epilogue])

    def codegen_sync(self) -> None:
        """Emits nothing, because a launch has finished when it returns."""

    def flush(self) -> None:
        """Does nothing, because no kernel is held back."""

    def _generate(self, nodes: Sequence[Any]) -> None:
        fused = {node.get_name() for node in nodes}
        unneeded = [
            name
            for node in nodes
            for name in node.get_buffer_names()
            if self.scheduler.can_buffer_be_removed_through_fusion(name, fused)
        ]
        kernel = self.backend.write(_group(nodes), unneeded)
        _V.graph.removed_buffers.update(unneeded)
        for node in nodes:
            node.mark_run()

        sources = _sources(nodes)
        main = [source_of(nodes[0].node.source)] if nodes[0].is_template() else sources
        origin = self.backend.describe(main, sources, _V.graph.is_backward)
        args = ", ".join([*kernel.args, f"origin={origin!r}"])
        _V.graph.wrapper_code.writeline(f"{self._define(kernel, origin['ops'])}({args})")
        self.free_buffers_in_scheduler()

    def _define(self, kernel: Kernel, ops: Sequence[str]) -> str:
        """Returns the kernel's name, and emits its definition unless an identical
        kernel has one.
        """
        wrapper = _V.graph.wrapper_code
        key = kernel.definitions + kernel.launcher
        if key not in wrapper.src_to_kernel:
            words = dict.fromkeys([kernel.kind, *ops[:3]])
            name = wrapper.src_to_kernel[key] = "_".join([*words, wrapper.next_kernel_suffix()])
            wrapper.add_import_once(self.backend.IMPORTS)
            launcher, definitions = (
                text.replace(NAME, name) for text in (kernel.launcher, kernel.definitions)
            )
            wrapper.define_kernel(name, launcher, definitions, gpu=False)
        return str(wrapper.src_to_kernel[key])


@contextlib.contextmanager
def _indexing_flexible_layouts() -> Iterator[None]:
    """Allows reads from buffers whose layout Inductor has not fixed yet."""
    before = _ir.FlexibleLayout.allow_indexing
    _ir.FlexibleLayout.allow_indexing = True
    try:
        yield
    finally:
        _ir.FlexibleLayout.allow_indexing = before


def _split_reductions(backend: Backend) -> None:
    """Patches Inductor to let `backend` choose how npu reductions are split."""

    def for_device(stock: Any, device: torch.device, *args: Any, **kwargs: Any) -> Any:
        return (for_npu if device.type == "npu" else stock)(device, *args, **kwargs)

    def for_npu(
        device: Any,
        dst_dtype: Any,
        src_dtype: Any,
        inner_fn: Any,
        ranges: Sequence[Expr],
        reduction_ranges: Sequence[Expr],
        reduction_type: str,
        reduction_numel: Any,
        input_node: Any = None,
    ) -> tuple[Any, int]:
        parts = 1
        if reduction_type not in ("argmax", "argmin", "scan") and _config.split_reductions:
            with _indexing_flexible_layouts():
                accesses = _dependencies.extract_read_writes(inner_fn, ranges, reduction_ranges)
            kept = sum(size != 1 for size in ranges)
            along_rows = not any(
                read.index.coeff(variable) == 1
                for read in accesses.reads
                for variable in getattr(read, "var_names", ())[:kept]
                if read.index.has(*read.var_names[kept:])
            )
            outputs, reduced = hint(sympy.prod(ranges)), list(map(hint, reduction_ranges))
            parts = backend.split_reduction(outputs, reduced, along_rows)
        return _ir.ReductionHint.DEFAULT, parts

    parameters = " ".join(inspect.signature(for_npu).parameters)
    patching.wrap(_ir.Reduction, "num_splits", parameters, for_device)


class _Interface(_interfaces.DeviceInterface):  # type: ignore[name-defined]
    """Dynamo's view of the device. Inductor uses it to resolve "npu" without an index."""

    current_device = staticmethod(_npu.current_device)
    device_count = staticmethod(_npu.device_count)
    is_available = staticmethod(_npu.is_available)
    synchronize = staticmethod(_npu.synchronize)
    Worker = _npu


def register(backend: Backend) -> None:
    _Scheduling.backend = backend
    wrapper = module("_inductor.codegen.wrapper").PythonWrapperCodegen
    _common.register_backend_for_device("npu", _Scheduling, wrapper)
    # The look-up first registers the stock devices. Like the CPU, the npu needs no device guards
    # and no streams.
    _common.register_device_op_overrides("npu", _common.get_device_op_overrides("cpu"))
    _interfaces.register_interface_for_device("npu", _Interface)
    _split_reductions(backend)
