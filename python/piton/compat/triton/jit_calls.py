"""Observes calls of `@triton.jit` functions, and reads their source, through Triton's internals."""

from __future__ import annotations

import contextlib
import functools
import inspect
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import triton
from triton.compiler.code_generator import CodeGenerator
from triton.runtime.autotuner import Autotuner, Heuristics
from triton.runtime.jit import JITCallable, TensorWrapper

_ERROR_SOURCE = "piton_jit_function"


class JitCall(NamedTuple):
    """A call `function[grid](*args, **kwargs)`, before Triton compiles or launches anything."""

    function: Any
    grid: Any  # a tuple, or a function of the arguments
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


CallHook = Callable[[JitCall], contextlib.AbstractContextManager[None]]

_hooks: list[CallHook] = []


@contextlib.contextmanager
def around_jit_calls(hook: CallHook) -> Iterator[None]:
    """Runs each call of a jit function, on any thread, inside the context `hook(call)`.

    Triton's own hooks cannot do this. They see neither the grid function nor a failed compile.
    """
    _route_calls_through_hooks()
    _hooks.append(hook)
    try:
        yield
    finally:
        _hooks.remove(hook)


@functools.cache
def _route_calls_through_hooks() -> None:
    """Wraps `JITFunction.run` when the first hook is added, so other programs pay nothing."""
    run = triton.JITFunction.run

    def run_in_hooks(function: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        if warmup or not _hooks:
            return run(function, *args, grid=grid, warmup=warmup, **kwargs)
        with contextlib.ExitStack() as stack:
            for hook in tuple(_hooks):
                stack.enter_context(hook(JitCall(function, grid, args, kwargs)))
            return run(function, *args, grid=grid, warmup=warmup, **kwargs)

    triton.JITFunction.run = run_in_hooks


class Decorators(NamedTuple):
    """What the `@triton.heuristics` and `@triton.autotune` above a jit function add to a call."""

    heuristics: dict[str, Callable[[dict[str, Any]], Any]]  # by the argument that each computes
    configs: list[Any]
    pre_hook: Any  # that of the config which the autotuner chose, or None


def decorators_of_call(function: Any) -> Decorators:
    """Describes the decorators through which this thread is now calling `function`.

    A jit function does not know its decorators, so they are found on the call stack.
    """
    entry_points = (Heuristics.run.__code__, Autotuner.run.__code__)
    frames = [frame for frame, _ in traceback.walk_stack(inspect.currentframe())]
    callers = [frame.f_locals["self"] for frame in reversed(frames) if frame.f_code in entry_points]
    heuristics, configs, pre_hook = {}, [], None
    for decorator in callers:
        if not _wraps(decorator, function):
            continue
        if isinstance(decorator, Heuristics):
            heuristics.update(decorator.values)
        else:
            configs += decorator.configs
            if pre_hook is None and hasattr(decorator, "best_config"):
                pre_hook = decorator.best_config.pre_hook
    return Decorators(heuristics, configs, pre_hook)


def _wraps(decorator: Any, function: Any) -> bool:
    return decorator is function or (hasattr(decorator, "fn") and _wraps(decorator.fn, function))


def bind_arguments(call: JitCall) -> dict[str, Any]:
    """Returns the value of each of the function's parameters, by name."""
    function = call.function
    keywords = {name: value for name, value in call.kwargs.items() if name in function.arg_names}
    bound = function.signature.bind(*call.args, **keywords)
    bound.apply_defaults()
    return dict(bound.arguments)


def constexpr_names(function: Any) -> list[str]:
    return [param.name for param in function.params if param.is_constexpr]


def is_jit_callable(value: Any) -> bool:
    """Returns whether the value is a `@triton.jit` or a `@triton.constexpr_function` function."""
    return isinstance(value, JITCallable)


def is_reinterpreted(value: Any) -> bool:
    """Returns whether the value is a result of `triton.reinterpret`."""
    return isinstance(value, TensorWrapper)


class JitSource(NamedTuple):
    """The definition of a jit function."""

    text: str  # from `def` on, without decorators or indentation
    file: str
    line: int  # that of `def`
    python_function: Any
    scope: dict[str, Any]  # the globals and closure variables that it can see


def source_of(function: Any) -> JitSource:
    decorator_lines = next(
        index for index, line in enumerate(function.raw_src) if line.lstrip().startswith("def ")
    )
    return JitSource(
        function.src,
        function.fn.__code__.co_filename,
        function.starting_line_number + decorator_lines,
        function.fn,
        function.get_capture_scope(),
    )


def note_sources_of_errors() -> None:
    """Makes each `CompilationError` remember the jit function in whose source it arose.

    The error itself has only that function's text, and a line number within it.
    """
    visit_module = CodeGenerator.visit_Module

    def visit(generator: Any, node: Any) -> Any:
        try:
            return visit_module(generator, node)
        except triton.CompilationError as error:
            if error.src == generator.jit_fn.src:
                vars(error).setdefault(_ERROR_SOURCE, generator.jit_fn)
            raise

    CodeGenerator.visit_Module = visit


def location_of(error: BaseException) -> tuple[str, int, str] | None:
    """Returns the file, the line and the jit function's name for a `CompilationError`."""
    function = getattr(error, _ERROR_SOURCE, None)
    line = getattr(getattr(error, "node", None), "lineno", None)
    if function is None or line is None:
        return None
    source = source_of(function)
    return source.file, source.line + line - 1, source.python_function.__name__


def jit_keywords(function: Any) -> dict[str, Any] | None:
    """Returns the keywords that `triton.jit` was given, or None for a constexpr function."""
    if not isinstance(function, triton.JITFunction):
        return None
    names = ("debug", "noinline", "do_not_specialize", "do_not_specialize_on_alignment")
    return {name: getattr(function, name) for name in names}
