"""Sets up torch.compile at installation, without importing Dynamo, which takes seconds."""

from __future__ import annotations

import functools
import importlib.abc
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

import torch
import triton

from piton.compat import patching
from piton.compat.torch import dispatcher, native
from piton.errors import Error

_is_fast_path_enabled = torch.backends.mha.get_fastpath_enabled


class _AfterImport(importlib.abc.MetaPathFinder):
    """An import hook that calls `action` on one module, right after that module is executed."""

    def __init__(self, name: str, action: Callable[[ModuleType], None]) -> None:
        self._name, self._action = name, action
        self._is_searching = False

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name != self._name or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                self._action(module)

            spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec


def _when_imported(name: str, action: Callable[[Any], None]) -> None:
    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, _AfterImport(name, action))


def _refuse(cause: BaseException, *args: Any, **kwargs: Any) -> NoReturn:
    raise Error(f"torch.compile could not be set up in this process: {cause!r}") from cause


def before_first_compile(register: Callable[[], None]) -> None:
    """Arranges for `register` to be called just before Inductor compiles its first graph."""

    def intercept(inductor: Any) -> None:
        stock = inductor.compile_fx

        @functools.wraps(stock)
        def compile_fx(*args: Any, **kwargs: Any) -> Any:
            if inductor.compile_fx is compile_fx:
                inductor.compile_fx = stock
                try:
                    register()
                except BaseException as error:
                    # With only some of the patches, a later graph could give wrong values.
                    inductor.compile_fx = functools.partial(_refuse, error)
                    raise
            return inductor.compile_fx(*args, **kwargs)

        inductor.compile_fx = compile_fx

    _when_imported("torch._inductor.compile_fx", intercept)


def trace_generators_as_objects() -> None:
    """Makes Dynamo treat the npu's generator as it does the CPU's, and break the graph at its use.

    From 2.13, it takes any subclass of `Generator` for an opaque object, whose use is an error.
    """

    def wrap(stock: Any, builder: Any, value: Any) -> Any:
        is_ours = issubclass(type(value), native.Generator) and value.device.type == "npu"
        return builder.wrap_user_defined(value) if is_ours else stock(builder, value)

    _when_imported(
        "torch._dynamo.variables.builder",
        lambda module: patching.wrap(module.VariableBuilder, "_wrap", "self value", wrap),
    )


def break_graphs_at_launches() -> None:
    """Makes a Triton launch a graph break, so that it runs as it would outside, options
    included.
    """
    kinds = [triton.KernelInterface]
    for kind in kinds:
        kinds += kind.__subclasses__()
        if run := vars(kind).get("run"):
            reason = "to keep a Triton kernel in the graph, use torch.library.triton_op"
            vars(run).update(_torchdynamo_disable=True, _torchdynamo_disable_msg=reason)
            dispatcher.hidden_from_dynamo(run)


def _takes_fast_path() -> bool:
    return not torch.compiler.is_compiling() and _is_fast_path_enabled()


def disable_transformer_fast_path() -> None:
    """Makes Dynamo trace the individual ops of nn.TransformerEncoderLayer and MultiheadAttention.

    In inference, their fast path is one opaque op each.
    """
    patching.replace(torch.backends.mha, "get_fastpath_enabled", "", _takes_fast_path)
