"""Patches `compile_fx` to use Piton's settings, decompositions and cache keys for npu graphs."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import torch

from piton.compat import patching
from piton.compat.inductor import cache, module, on_npu, releases
from piton.compat.inductor.graph import Op
from piton.errors import UnsupportedError

_compile_fx = module("_inductor.compile_fx")
_config = module("_inductor.config")

_SETTINGS = {
    # These rewrites are meant for vendor libraries and for a GPU's memory system.
    "pattern_matcher": False,
    "layout_optimization": False,
    "comprehensive_padding": False,
    "online_softmax": False,
    "prologue_fusion": False,
    "triton.cudagraphs": False,
    "triton.mix_order_reduction": False,
    # This pass folds indices as if none wrapped or were negative. `builder` folds them instead.
    "constant_and_index_propagation": False,
    # These rewrite loops after they are fused, or time candidates on the host.
    "loop_ordering_after_fusion": False,
    "loop_index_inversion_in_fusion": False,
    "benchmark_fusion": False,
    "combo_kernels": False,
    "coordinate_descent_tuning": False,
    # A pool of compiler processes would have no work to do.
    "compile_threads": 1,
    **releases.SETTINGS,
}
_UNCACHED = {"fx_graph_cache": False, "fx_graph_remote_cache": False}
_compiling_for_npu = ContextVar("compiling_for_npu", default=False)


def replace_above_autograd(op: Op, replacement: Callable[..., Any]) -> None:
    """Replaces an op before autograd decomposes it, while an npu graph is being compiled.

    If `replacement` returns NotImplemented, the op is decomposed as usual.
    """

    def choose(*args: Any, **kwargs: Any) -> Any:
        result = replacement(*args, **kwargs) if _compiling_for_npu.get() else NotImplemented
        return op.decompose(*args, **kwargs) if result is NotImplemented else result

    if not op._can_decompose():
        raise patching.unknown(str(op), "autograd does not decompose it")
    op.py_impl(torch._C.DispatchKey.AutogradPrivateUse1)(choose)


class _Decompositions(dict[Op, Callable[..., Any]]):
    """A table that is left out of cache keys, which already cover Piton's source and PyTorch's.

    Later releases pickle the table into the key, and silently skip the cache if they cannot.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, ()


def _with_decompositions(
    ours: Mapping[Op, Callable[..., Any]], theirs: Mapping[Op, Callable[..., Any]]
) -> dict[Op, Callable[..., Any]]:
    """Merges two decomposition tables. For npu tensors, `ours` is tried before `theirs`."""

    def decompose(op: Op, *args: Any, **kwargs: Any) -> Any:
        result = ours[op](*args, **kwargs) if on_npu(args) else NotImplemented
        return theirs[op](*args, **kwargs) if result is NotImplemented and op in theirs else result

    return _Decompositions({**theirs, **{op: functools.partial(decompose, op) for op in ours}})


def _nodes(graph: torch.nn.Module) -> list[torch.fx.Node]:
    """Returns the nodes of a graph and of its subgraphs, such as an
    `autograd.Function`'s passes.
    """
    graphs = [each for each in graph.modules() if isinstance(each, torch.fx.GraphModule)]
    return [node for each in graphs for node in each.graph.nodes]


def _forget_streams(nodes: Sequence[torch.fx.Node]) -> None:
    """Removes the stream that Dynamo notes on each node, since the npu has one timeline.

    Inductor would otherwise switch streams with CUDA's calls.
    """
    for node in nodes:
        node.meta.get("custom", {}).pop("stream", None)


def register(
    ours: Mapping[Op, Callable[..., Any]],
    cache_key: Callable[[object], str],
    while_compiling: Callable[[], contextlib.AbstractContextManager[None]],
) -> None:
    """Patches `compile_fx`. Graphs with no npu tensor compile as if Piton were not installed.

    `ours` holds the npu's decompositions, and `cache_key` adds Piton's state to a cache key. Each
    npu graph is compiled inside the context `while_compiling()`.
    """
    cache.repair_damaged_files()

    @contextlib.contextmanager
    def for_npu(key: str) -> Iterator[None]:
        token = _compiling_for_npu.set(True)
        try:
            with while_compiling(), torch.compiler.config.patch(cache_key_tag=key):  # type: ignore[attr-defined]
                yield
        finally:
            _compiling_for_npu.reset(token)

    def compile_fx(
        stock: Any,
        graph: Any,
        inputs: Sequence[Any],
        inner_compile: Any = _compile_fx.compile_fx_inner,
        config_patches: dict[str, Any] | None = None,
        decompositions: Any = None,
        **kwargs: Any,
    ) -> Any:
        nodes = _nodes(graph)
        values = [*inputs, *(node.meta.get("example_value") for node in nodes)]
        if _compiling_for_npu.get() or not on_npu(values):
            return stock(graph, inputs, inner_compile, config_patches, decompositions, **kwargs)
        if (config_patches or {}).get("cpp_wrapper", _config.cpp_wrapper):
            raise UnsupportedError("torch.compile on the npu has no C++ wrapper")
        _forget_streams(nodes)
        key = torch.compiler.config.cache_key_tag + cache_key(cache.missing_from_keys(nodes))
        is_cached = releases.CAN_CACHE and not decompositions and cache.is_cacheable(nodes)
        settings = _SETTINGS if is_cached else _SETTINGS | _UNCACHED
        with for_npu(key):
            return stock(
                graph,
                inputs,
                for_npu(key)(inner_compile),  # the backward graph is compiled when it first runs
                (config_patches or {}) | settings,
                _with_decompositions(ours, decompositions or _compile_fx.select_decomp_table()),
                **kwargs,
            )

    parameters = "model_ example_inputs_ inner_compile config_patches decompositions"
    parameters += " ignore_shape_env [compile_region_name]"
    patching.wrap(_compile_fx, "compile_fx", parameters, compile_fx)
