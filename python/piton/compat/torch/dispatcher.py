"""Inspects ATen ops and tensors, and registers kernels with PyTorch's dispatcher."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from piton.compat.torch import native, untyped_torch

_Key = native.DispatchKey
_CPU_KEYS = native.DispatchKeySet(_Key.CPU)
_AUTOCAST_KEYS = native.DispatchKeySet(_Key.AutocastCPU).add(_Key.AutocastPrivateUse1)

_frames = native._dynamo.eval_frame
_SKIP_WITH_CALLEES = _frames._FrameExecStrategy(
    _frames._FrameAction.SKIP, _frames._FrameAction.SKIP
)

Op = Any  # An overload, such as torch.ops.aten.add.Tensor.
Kernel = Callable[..., Any]
F = TypeVar("F", bound=Kernel)

# Registrations last only as long as their library object.
_aten_library = untyped_torch.library.Library("aten", "IMPL")
_fallback_library = untyped_torch.library.Library("_", "IMPL")


@dataclass(frozen=True)
class Parameter:
    """One parameter in an op's schema."""

    name: str
    type: str
    keyword_only: bool
    written: bool
    is_out: bool


@dataclass(frozen=True)
class Signature:
    name: str  # "aten::add", without the overload
    parameters: tuple[Parameter, ...]


_UPDATE_RUNNING_STATISTICS = ("aten::batch_norm_update_stats",)  # SchemaInfo knows of the others.


def signature(op: Op) -> Signature:
    # The schema alone does not say that batch norm updates its running statistics.
    is_mutable = torch._C._SchemaInfo(op._schema).is_mutable
    updates_statistics = op._schema.name in _UPDATE_RUNNING_STATISTICS

    def is_written(name: str) -> bool:
        return is_mutable(name) or (updates_statistics and name.startswith("running_"))

    parameters = tuple(
        Parameter(a.name, str(a.type), a.kwarg_only, is_written(a.name), a.is_out)
        for a in op._schema.arguments
    )
    return Signature(op._schema.name, parameters)


def aten_op(overload: str) -> Op:
    """Looks up an ATen overload by a name such as "add.Tensor" or "mm"."""
    name, _, variant = overload.partition(".")
    return getattr(getattr(torch.ops.aten, name), variant or "default")


def composite_overloads() -> Iterator[str]:
    """Yields the ATen ops, except views, whose device-independent kernel bypasses a fallback."""
    registered = native._dispatch_get_registrations_for_dispatch_key
    keys = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
    for qualified in {
        name for key in keys for name in registered(key) if name.startswith("aten::")
    }:
        name, _, variant = qualified.partition(".")
        returns = native._get_schema(name, variant).returns
        if not any(r.alias_info and not r.alias_info.is_write for r in returns):
            yield qualified.removeprefix("aten::")


def decomposed_overloads(name: str) -> Iterator[str]:
    """Yields the overloads of an ATen op that torch decomposes before they reach a device."""
    for schema in native._jit_get_schemas_for_operator(f"aten::{name}"):
        overload = f"{name}.{schema.overload_name}".removesuffix(".")
        qualified = f"aten::{overload}"
        if native._dispatch_has_kernel(qualified) and native._dispatch_has_kernel_for_dispatch_key(
            qualified, "CompositeImplicitAutograd"
        ):
            yield overload


def has_cpu_kernel(op: Op) -> bool:
    return bool(native._dispatch_has_computed_kernel_for_dispatch_key(op.name(), "CPU"))


def register_kernel(overload: str, kernel: Kernel, key: str = "PrivateUse1") -> None:
    # Library.impl does bookkeeping that is too slow for some 1400 registrations at start-up.
    _aten_library.m.impl(overload, key, hidden_from_dynamo(kernel), False)


def register_above_autograd(overload: str, kernel: Kernel) -> None:
    """Registers a kernel that calls other ops, from which autograd derives its gradients."""
    register_kernel(overload, kernel, "AutogradPrivateUse1")
    register_kernel(overload, kernel)  # Inference mode skips the key above.


def register_fallback(kernel: Kernel, key: str = "PrivateUse1") -> None:
    _fallback_library.fallback(hidden_from_dynamo(kernel), key)


def hidden_from_dynamo(function: F) -> F:
    """Keeps torch.compile from tracing `function` and its callees.

    Dynamo would otherwise compile the device's own code when it runs an op at a graph break.
    """
    code = getattr(getattr(function, "func", function), "__code__", None)
    if code is not None:
        _frames.set_code_exec_strategy(code, _SKIP_WITH_CALLEES)
    return function


def cpu_kernel(overload: str) -> Kernel:
    """Returns an op's CPU kernel. The kernels of views touch no data, so they serve any device."""
    return functools.partial(aten_op(overload)._handle.redispatch_boxed, _CPU_KEYS)


def entry_point(op: Op) -> Kernel:
    """Returns the native callable of `op`, which avoids the cost of its Python wrapper."""
    return op._op  # type: ignore[no-any-return]


def without_autocast() -> Any:
    return native._ExcludeDispatchKeyGuard(_AUTOCAST_KEYS)


def without_modes() -> Any:
    """Hides ops from dispatch modes, such as the one that makes fake tensors."""
    return native._DisableTorchDispatch()


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether no subclass, functorch transform or tracer intercepts the ops on `tensor`."""
    return not (
        native._dispatch_isTensorSubclassLike(tensor) or native._are_functorch_transforms_active()
    )


def is_traced(tensor: torch.Tensor) -> bool:
    """Whether `tensor` is a fake or functional tensor, such as torch.compile traces with."""
    return bool(
        native._dispatch_keys(tensor).has(_Key.Python)
    ) or untyped_torch._is_functional_tensor(tensor)


def has_forward_gradients() -> bool:
    return bool(untyped_torch.autograd.forward_ad._current_level >= 0)


def generator_identity(generator: torch.Generator) -> int:
    """Returns an id that all Python wrappers of one generator share. Kernels get new wrappers."""
    return int(generator._cdata)  # type: ignore[attr-defined]


def is_profiling() -> bool:
    return bool(untyped_torch.autograd.profiler._is_profiler_enabled)


def version_of(tensor: torch.Tensor) -> int:
    """Returns the counter that PyTorch increments at each of its writes to the tensor."""
    return tensor._version


def is_in_backward_pass() -> bool:
    return bool(native._current_graph_task_id() >= 0)


def flatten(tree: Any) -> tuple[list[Any], Callable[[Any], Any]]:
    """Returns the leaves of nested containers, and a function that puts others in their places."""
    leaves, structure = untyped_torch.utils._pytree.tree_flatten(tree)
    return leaves, structure.unflatten


def replaced_overloads() -> frozenset[str]:
    """Returns the ATen ops that another library has given an npu kernel, with `torch.library`."""
    return _among(frozenset(untyped_torch.library._impls))


@functools.lru_cache(maxsize=4)
def _among(registrations: frozenset[str]) -> frozenset[str]:
    parts = (key.split("/") for key in registrations)
    return frozenset(
        part[1].removesuffix(".default")
        for part in parts
        if (part[0], part[-1]) == ("aten", "PrivateUse1")
    )


def call_npu_kernel(op: Op, /, *args: Any, **kwargs: Any) -> Any:
    """Calls the npu's kernel of an op directly, without the keys above it."""
    return op.redispatch(native.DispatchKeySet(_Key.PrivateUse1), *args, **kwargs)
