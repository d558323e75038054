"""Describes the graph being compiled: its sizes, its buffers, and the work of each kernel."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from sympy import Expr

from piton.compat.inductor import module, releases

_functions = module("utils._sympy.functions")
_V = module("_inductor.virtualized").V

FloorDiv = _functions.FloorDiv
Identity = _functions.Identity
Max = _functions.Max
Min = _functions.Min
ModularIndexing = _functions.ModularIndexing
MODULOS = (_functions.Mod, _functions.PythonMod, sympy.Mod)

Op = Any  # An overload, such as torch.ops.aten.mm.default.

# These operators are private to PyTorch, but appear in the graphs that it traces.
INT_MM = torch.ops.aten._int_mm.default
PAD_CIRCULAR = torch.ops.aten._pad_circular.default
UNSAFE_INDEX_PUT = torch.ops.aten._unsafe_index_put.default
UNSAFE_MASKED_INDEX_ADD = torch.ops.aten._unsafe_masked_index_put_accumulate.default

# Dynamo's paths to a module pass through these attributes, which users do not write.
MODULE_WRAPPER_ATTRIBUTES = ("_modules", "_orig_mod")

_UNBACKED_HINT = 1024  # the assumed value of a size that depends on data


# Sizes.


def hint(size: Expr | int) -> int:
    """Returns a size's value for the example inputs, or a guess if the size depends on data."""
    return int(releases.size_hint(_V.graph.sizevars, size, _UNBACKED_HINT))


def is_known(claim: Any) -> bool:
    """Whether a condition on sizes provably holds for all inputs. No guard is added."""
    return bool(_V.graph.sizevars.statically_known_true(claim))


def holds(claim: Any) -> bool:
    """Whether a condition on sizes holds for the example inputs, or False if it depends on data.

    This adds a guard, so inputs for which the answer differs are compiled again.
    """
    return bool(_V.graph.sizevars.guard_or_false(sympy.sympify(claim)))


def may_hold(claim: Any) -> bool:
    """Like `holds`, but returns True if the condition depends on data."""
    return bool(_V.graph.sizevars.guard_or_true(sympy.sympify(claim)))


def canonical(size: Expr | int) -> Expr:
    return _V.graph.sizevars.simplify(size)


def on_host(size: Expr | int) -> str:
    """Returns Python source that computes a size in the wrapper code, which launches
    the kernels.
    """
    return str(_V.graph.wrapper_code.codegen_python_sizevar(sympy.sympify(size)))


def is_traced_known(claim: Any) -> bool:
    """Like `is_known`, but for the sizes of fake tensors while a decomposition is traced."""
    return bool(module("fx.experimental.symbolic_shapes").statically_known_true(claim))


# Buffers.


class Buffer(NamedTuple):
    """A block of memory that Inductor allocates or receives as an input."""

    name: str
    dtype: torch.dtype
    is_host_scalar: bool
    size: Expr  # in elements


def buffer(name: str) -> Buffer:
    """Looks up a buffer by any of its names. Inductor renames a buffer at each in-place write."""
    name = _V.graph.scheduler.mutation_real_name.get(name, name)
    node = _V.graph.get_buffer(name)
    size = canonical(node.get_layout().storage_size())
    return Buffer(name, _V.graph.get_dtype(name), node.get_device().type == "cpu", size)


class View(NamedTuple):
    """A strided tensor in a buffer."""

    name: str
    dtype: torch.dtype
    sizes: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    offset: Expr
    reference: str  # Python source for this tensor in the wrapper code


def view_of(node: Any) -> View:
    layout = node.get_layout()
    sizes, strides = (tuple(map(canonical, each)) for each in (layout.size, layout.stride))
    offset = canonical(layout.offset)
    return View(node.get_name(), layout.dtype, sizes, strides, offset, node.codegen_reference())


# The groups of loops that the scheduler has fused.


class Loop(NamedTuple):
    """One loop nest. `replay(handler, index, reduced_index)` calls the handler for each op."""

    sizes: tuple[Expr, ...]
    reduced: tuple[Expr, ...]
    is_scan: bool
    replay: Callable[[Any, Sequence[Expr], Sequence[Expr]], None]


def traced_value(result: Any) -> Any:
    """Unwraps a handler's result from the proxy in which Inductor overloads its operators."""
    return module("_inductor.virtualized").OpsWrapper._unwrap(result)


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


def source_of(node: Any) -> Source:
    meta = node.meta
    modules = meta.get("nn_module_stack") or meta.get("fwd_nn_module_stack") or {}
    path, kind = next(reversed(modules.values()), ("", ""))
    op = getattr(meta.get("original_aten"), "_opname", "")
    return Source(op, path, getattr(kind, "__name__", kind), meta.get("stack_trace") or "")


class Kernel(NamedTuple):
    """The generated source of one kernel, and the arguments of its launch.

    In `definitions` and `launcher`, `NAME` is a placeholder for the name that the kernel will get.
    """

    kind: str
    definitions: str
    launcher: str
    args: list[str]


NAME = "KERNEL_NAME"
