"""Every touch of Inductor's private names, so that a new PyTorch release is one file to review.

The rest of this package sees `Group`s of fused `Loop`s, SymPy expressions and buffer names. The one
other thing that it shares with Inductor is the set of method names in `tracing.Tracer`.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol
from unittest import mock

import sympy
import torch
from sympy import Expr

from piton.errors import UnsupportedError

TORCH_SERIES = "2.10"

if not torch.__version__.startswith(TORCH_SERIES + "."):
    raise UnsupportedError(
        f"torch.compile on the npu needs torch {TORCH_SERIES}, and this is {torch.__version__}"
    )


def _module(name: str) -> Any:
    return importlib.import_module(f"torch.{name}")


_common = _module("_inductor.codegen.common")
_compile_fx = _module("_inductor.compile_fx")
_config = _module("_inductor.config")
_dependencies = _module("_inductor.dependencies")
_functions = _module("utils._sympy.functions")
_ir = _module("_inductor.ir")
_lowering = _module("_inductor.lowering")
_scheduler = _module("_inductor.scheduler")
_V = _module("_inductor.virtualized").V

FloorDiv = _functions.FloorDiv
Identity = _functions.Identity
ModularIndexing = _functions.ModularIndexing
MODULOS = (_functions.Mod, _functions.PythonMod, sympy.Mod)

Op = Any  # An overload, such as torch.ops.aten.mm.default.

_SETTINGS = {
    # Its rewrites aim at vendor libraries and at a GPU's memory.
    "pattern_matcher": False,
    "layout_optimization": False,
    "comprehensive_padding": False,
    "online_softmax": False,
    "prologue_fusion": False,
    "triton.cudagraphs": False,
    "triton.mix_order_reduction": False,
    # These rewrite loops after they are fused, or time candidates on the host.
    "loop_ordering_after_fusion": False,
    "loop_index_inversion_in_fusion": False,
    "benchmark_fusion": False,
    "combo_kernels": False,
    "coordinate_descent_tuning": False,
    # There is nothing for a pool of compiler processes to do.
    "compile_threads": 1,
}
_UNBACKED_HINT = 1024


# Sizes.


def hint(size: Expr | int) -> int:
    """The value for the inputs that are being compiled for, or a guess if data decides it."""
    return int(_V.graph.sizevars.size_hint(size, fallback=_UNBACKED_HINT))


def is_known(claim: Any) -> bool:
    return bool(_V.graph.sizevars.statically_known_true(claim))


def holds(claim: Any) -> bool:
    """Whether it holds for these inputs. Inputs for which that changes are compiled again."""
    return bool(_V.graph.sizevars.guard_or_false(claim))


def canonical(size: Expr | int) -> Expr:
    return _V.graph.sizevars.simplify(size)


def on_host(size: Expr | int) -> str:
    """Python that computes it where kernels are launched."""
    return str(_V.graph.wrapper_code.codegen_python_sizevar(sympy.sympify(size)))


def is_traced_known(claim: Any) -> bool:
    """As `is_known`, for the sizes of tensors that are being traced."""
    return bool(_module("fx.experimental.symbolic_shapes").statically_known_true(claim))


# Buffers.


class Buffer(NamedTuple):
    name: str
    dtype: torch.dtype
    is_host_scalar: bool


def buffer(name: str) -> Buffer:
    """The memory that a name stands for: each write in place gives that memory another name."""
    name = _V.graph.scheduler.mutation_real_name.get(name, name)
    device = _V.graph.get_buffer(name).get_device()
    return Buffer(name, _V.graph.get_dtype(name), device.type == "cpu")


class View(NamedTuple):
    """A strided tensor in a buffer."""

    name: str
    dtype: torch.dtype
    sizes: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    offset: Expr
    reference: str  # Python that gives it where kernels are launched


def _view(node: Any) -> View:
    layout = node.get_layout()
    sizes, strides = (tuple(map(canonical, each)) for each in (layout.size, layout.stride))
    offset = canonical(layout.offset)
    return View(node.get_name(), layout.dtype, sizes, strides, offset, node.codegen_reference())


# What the scheduler has fused.


class Loop(NamedTuple):
    """One loop nest. `replay(handler, index, reduced_index)` calls the handler for each op."""

    sizes: tuple[Expr, ...]
    reduced: tuple[Expr, ...]
    is_scan: bool
    replay: Callable[[Any, Sequence[Expr], Sequence[Expr]], None]


def traced_value(result: Any) -> Any:
    """What a handler returned, out of the wrapper that gives it operators."""
    return _module("_inductor.virtualized").OpsWrapper._unwrap(result)


class Template(NamedTuple):
    """A call of one of the ops given to `lower_as_template`."""

    op: Op
    args: tuple[Any, ...]  # with a View for each tensor
    out: View


@dataclasses.dataclass(frozen=True)
class Group:
    """The work of one kernel: loops, perhaps as the epilogue of a template."""

    template: Template | None
    loops: list[Loop]


class Source(NamedTuple):
    """A node of the traced graph, and where it came from."""

    op: str
    module: str
    module_type: str
    stack: str


class Kernel(NamedTuple):
    """In `definitions` and `launcher`, `NAME` stands for the name that the kernel will get."""

    kind: str
    definitions: str
    launcher: str
    args: list[str]


NAME = "KERNEL_NAME"


class Backend(Protocol):
    IMPORTS: str
    HOST_DTYPES: Collection[torch.dtype]

    def can_fuse(self, group: Group) -> bool: ...

    def write(self, group: Group, unneeded: Collection[str]) -> Kernel:
        """Nothing outside the group reads the `unneeded` buffers, and they have no memory."""

    def describe(
        self, main: Sequence[Source], fused: Sequence[Source], backward: bool
    ) -> dict[str, Any]: ...

    def split_reduction(self, outputs: int, reduced: Sequence[int], along_rows: bool) -> int: ...

    def has_op(self, name: str) -> bool: ...

    def compiling(self) -> contextlib.AbstractContextManager[None]: ...

    def cache_key(self, sources: Sequence[Source]) -> str: ...


class _TemplateBuffer(_ir.TemplateBuffer):  # type: ignore[name-defined]
    def __init__(self, layout: Any, op: Op, args: Sequence[Any]) -> None:
        tensors = [arg for arg in args if isinstance(arg, _ir.IRNode)]
        super().__init__(layout, tensors, None)
        self.op, self.args, self.source = op, args, _V.graph.current_node

    def template(self) -> Template:
        inputs = iter(self.inputs)
        args = [_view(next(inputs)) if isinstance(a, _ir.IRNode) else a for a in self.args]
        return Template(self.op, tuple(args), _view(self))


def _loop(node: Any) -> Loop:
    def replay(handler: Any, index: Sequence[Expr], reduced_index: Sequence[Expr]) -> None:
        with _V.set_ops_handler(handler):
            node._body(index, reduced_index)

    sizes, reduced = (tuple(map(canonical, each)) for each in node.get_ranges())
    return Loop(sizes, reduced, isinstance(node.node.data, _ir.Scan), replay)


def _group(nodes: Sequence[Any]) -> Group:
    template = nodes[0].node.template() if nodes[0].is_template() else None
    return Group(template, [_loop(node) for node in nodes if not node.is_template()])


def _source(node: Any) -> Source:
    meta = node.meta
    modules = meta.get("nn_module_stack") or meta.get("fwd_nn_module_stack") or {}
    path, kind = next(reversed(modules.values()), ("", ""))
    op = getattr(meta.get("original_aten"), "_opname", "")
    return Source(op, path, getattr(kind, "__name__", kind), meta.get("stack_trace") or "")


def _sources(nodes: Sequence[Any]) -> list[Source]:
    origins = sorted(
        {
            origin
            for node in nodes
            for origin in ([node.node.source] if node.is_template() else node.node.origins)
        }
    )
    is_view = _module("_inductor.utils").is_view
    return [
        _source(origin)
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
        """A launch has finished when it returns."""

    def flush(self) -> None:
        """Each kernel is written at once."""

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
        main = [_source(nodes[0].node.source)] if nodes[0].is_template() else sources
        origin = self.backend.describe(main, sources, _V.graph.is_backward)
        args = ", ".join([*kernel.args, f"origin={origin!r}"])
        _V.graph.wrapper_code.writeline(f"{self._define(kernel, origin['ops'])}({args})")
        self.free_buffers_in_scheduler()

    def _define(self, kernel: Kernel, ops: Sequence[str]) -> str:
        """Kernels with the same source, as in a model's layers, are one kernel."""
        wrapper = _V.graph.wrapper_code
        key = kernel.definitions + kernel.launcher
        if key not in wrapper.src_to_kernel:
            words = dict.fromkeys([kernel.kind, *(op.strip("_") for op in ops[:3])])
            name = wrapper.src_to_kernel[key] = "_".join([*words, wrapper.next_kernel_suffix()])
            wrapper.add_import_once(self.backend.IMPORTS)
            launcher, definitions = (
                text.replace(NAME, name) for text in (kernel.launcher, kernel.definitions)
            )
            wrapper.define_kernel(name, launcher, definitions, gpu=False)
        return str(wrapper.src_to_kernel[key])


# Lowering.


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


def _leave_to_host(backend: Backend) -> None:
    """Ops that no kernel can compute run as in eager mode, and so count as not modelled."""
    is_unsupported = _lowering.unsupported_input_tensor
    _lowering.unsupported_input_tensor = lambda tensor, node=None: (
        is_unsupported(tensor, node) or (_on_npu(tensor) and tensor.dtype in backend.HOST_DTYPES)
    )

    def on_host_for_npu(op: Op) -> None:
        lower = _lowering.lowerings[op]
        fall_back = _lowering.fallback_handler(op, add_to_fallback_set=False)
        _lowering.lowerings[op] = lambda *args, **kwargs: (
            fall_back if _on_npu(_V.graph.current_node.meta.get("val")) else lower
        )(*args, **kwargs)

    special = _common.pointwise_overrides_data
    for name in ["frexp", *(op.name for key, op in special.items() if not backend.has_op(key))]:
        packet = getattr(torch.ops.aten, name, None)
        for overload in packet.overloads() if packet else ():
            if getattr(packet, overload) in _lowering.lowerings:
                on_host_for_npu(getattr(packet, overload))


def _split_reductions(backend: Backend) -> None:
    num_splits = _ir.Reduction.num_splits

    def for_device(device: torch.device, *args: Any, **kwargs: Any) -> Any:
        return (for_npu if device.type == "npu" else num_splits)(device, *args, **kwargs)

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
            with mock.patch.object(_ir.FlexibleLayout, "allow_indexing", True):
                accesses = _dependencies.extract_read_writes(inner_fn, ranges, reduction_ranges)
            kept = sum(size != 1 for size in ranges)
            along_rows = any(
                read.index.coeff(variable) == 1
                for read in accesses.reads
                for variable in getattr(read, "var_names", ())[kept:]
            )
            outputs, reduced = hint(sympy.prod(ranges)), list(map(hint, reduction_ranges))
            parts = backend.split_reduction(outputs, reduced, along_rows)
        return _ir.ReductionHint.DEFAULT, parts

    _ir.Reduction.num_splits = staticmethod(for_device)


# Registration.

_compiling_for_npu = ContextVar("compiling_for_npu", default=False)


def _on_npu(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(_on_npu, value))
    return isinstance(value, torch.Tensor) and value.device.type == "npu"


def replace_above_autograd(op: Op, replacement: Callable[..., Any]) -> None:
    """For an op that autograd splits up. The replacement may return NotImplemented."""

    def choose(*args: Any, **kwargs: Any) -> Any:
        result = replacement(*args, **kwargs) if _compiling_for_npu.get() else NotImplemented
        return op.decompose(*args, **kwargs) if result is NotImplemented else result

    op.py_impl(torch._C.DispatchKey.AutogradPrivateUse1)(choose)


def _with_decompositions(
    ours: Mapping[Op, Callable[..., Any]], theirs: Mapping[Op, Callable[..., Any]]
) -> dict[Op, Callable[..., Any]]:
    def decompose(op: Op, *args: Any, **kwargs: Any) -> Any:
        result = ours[op](*args, **kwargs) if _on_npu(args) else NotImplemented
        return theirs[op](*args, **kwargs) if result is NotImplemented and op in theirs else result

    return {**theirs, **{op: functools.partial(decompose, op) for op in ours}}


def _wrap_compile_fx(backend: Backend, decompositions: Mapping[Op, Callable[..., Any]]) -> None:
    """Graphs with no npu tensor compile as if Piton were not there."""
    stock = _compile_fx.compile_fx

    @contextlib.contextmanager
    def for_npu(key: str) -> Iterator[None]:
        token = _compiling_for_npu.set(True)
        try:
            with backend.compiling(), torch.compiler.config.patch(cache_key_tag=key):  # type: ignore[attr-defined]
                yield
        finally:
            _compiling_for_npu.reset(token)

    @functools.wraps(stock)
    def compile_fx(
        graph: Any,
        inputs: Sequence[Any],
        inner_compile: Any = _compile_fx.compile_fx_inner,
        config_patches: dict[str, Any] | None = None,
        decompositions: Any = None,
        **kwargs: Any,
    ) -> Any:
        nodes = graph.graph.nodes if isinstance(graph, torch.fx.GraphModule) else ()
        values = [*inputs, *(node.meta.get("example_value") for node in nodes)]
        if _compiling_for_npu.get() or not _on_npu(values):
            return stock(graph, inputs, inner_compile, config_patches, decompositions, **kwargs)
        if (config_patches or {}).get("cpp_wrapper", _config.cpp_wrapper):
            raise UnsupportedError("torch.compile on the npu has no C++ wrapper")
        key = torch.compiler.config.cache_key_tag + backend.cache_key(list(map(_source, nodes)))
        with for_npu(key):
            return stock(
                graph,
                inputs,
                for_npu(key)(inner_compile),  # the backward graph is compiled when it first runs
                (config_patches or {}) | _SETTINGS,
                _with_decompositions(ours, decompositions or _compile_fx.select_decomp_table()),
                **kwargs,
            )

    ours = decompositions
    _compile_fx.compile_fx = compile_fx


def register(backend: Backend, decompositions: Mapping[Op, Callable[..., Any]]) -> None:
    _Scheduling.backend = backend
    wrapper = _module("_inductor.codegen.wrapper").PythonWrapperCodegen
    _common.register_backend_for_device("npu", _Scheduling, wrapper)
    # Looking one up first loads the stock devices. The npu needs no guards and no streams.
    _common.register_device_op_overrides("npu", _common.get_device_op_overrides("cpu"))
    _leave_to_host(backend)
    _split_reductions(backend)
    _wrap_compile_fx(backend, decompositions)
