"""Defines the decorators that make a Python function a SWFT kernel."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Iterator
from numbers import Number
from types import FunctionType, NoneType
from typing import Any

from piton import runtime
from piton.frontends.swft import trace
from piton.frontends.swft.errors import Location, rule_error
from piton.frontends.swft.extents import integer
from piton.frontends.swft.launch import CompiledStage
from piton.frontends.swft.scalar import Scalar
from piton.frontends.swft.tensor import Tensor

Decorator = Callable[[Callable[..., Any]], "Kernel"]

# The repr of these types says all that a compiled kernel depends on.
_CACHEABLE_TYPES = (Tensor, Scalar, Number, str, NoneType, FunctionType)


class Kernel:
    """A `@sub_kernel` function. Each call traces one more stage for `compile_kernel`."""

    def __init__(self, function: Callable[..., Any], core_num: int) -> None:
        blocks = integer(core_num)
        if not isinstance(blocks, int) or blocks < 1:
            raise rule_error("argument", f"core_num is {core_num!r}", "Give a positive integer.")
        self.function, self.blocks = function, blocks
        functools.update_wrapper(self, function)

    def _arguments(self, *args: Any, **kwargs: Any) -> inspect.BoundArguments:
        try:
            return inspect.signature(self.function).bind(*args, **kwargs)
        except TypeError as error:
            name = self.function.__name__
            raise rule_error("argument", f"{name}: {error}", "Pass each parameter once.") from None

    def _trace(self, given: inspect.BoundArguments) -> trace.Stage:
        code = self.function.__code__
        stage = trace.Stage(
            code.co_name, Location(code.co_filename, code.co_firstlineno), self.blocks
        )
        with trace.tracing(stage):
            for name, arg in given.arguments.items():
                if isinstance(arg, Tensor) or (isinstance(arg, Scalar) and not arg.has_value()):
                    given.arguments[name] = arg.as_argument(name)
                elif isinstance(arg, Scalar):
                    stage.constants[name] = arg.value
                    given.arguments[name] = Scalar(arg.dtype, arg)
                elif isinstance(arg, int | float | str):
                    stage.constants[name] = arg
            self.function(*given.args, **given.kwargs)
        return stage

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        trace.tracer.finished.append(self._trace(self._arguments(*args, **kwargs)))


class JitKernel(Kernel):
    """A `@native_jit` function. Each call launches at once, on the tensors' own memory."""

    def __init__(self, function: Callable[..., Any], core_num: int) -> None:
        super().__init__(function, core_num)
        self._compiled: dict[Hashable, tuple[CompiledStage, list[Any]]] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        given = self._arguments(*args, **kwargs)
        actual = list(_leaves(given.arguments))
        # A tensor that is passed twice is one parameter.
        first: dict[int, int] = {}
        first_uses = [first.setdefault(id(arg), at) for at, arg in enumerate(actual)]
        key = (runtime.current().settings.compile_key, repr(given.arguments), *first_uses)
        stage, traced = self._compiled.get(key) or (CompiledStage(self._trace(given)), actual)
        # Any other object's repr may not show its contents, so it cannot be part of a cache key.
        if all(isinstance(arg, _CACHEABLE_TYPES) for arg in actual):
            self._compiled[key] = stage, traced
        now = {id(before): arg for before, arg in zip(traced, actual, strict=True)}
        stage.launch(stage.arguments(lambda given: _on_device(now.get(id(given), given))))


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value


def _on_device(argument: Tensor | Scalar) -> Any:
    return argument.on_device() if isinstance(argument, Tensor) else argument.value


def _decorator(name: str, kind: type[Kernel], core_num: int) -> Decorator:
    if callable(core_num):
        raise rule_error("argument", f"{name} must be called", f"Write @{name}(core_num=8).")
    return lambda function: kind(function, core_num)


def sub_kernel(core_num: int = 1) -> Decorator:
    """Makes a function a kernel with `core_num` blocks, which the chip's cores share."""
    return _decorator("sub_kernel", Kernel, core_num)


def native_jit(core_num: int = 1) -> Decorator:
    return _decorator("native_jit", JitKernel, core_num)


def sync_kernel() -> Decorator:
    """Makes a function a one-block stage. Every stage has a grid barrier on both sides here."""
    return sub_kernel(1)
