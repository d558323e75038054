"""Implements `compile_func`, which rewrites a kernel's AST to trace `if`, `while` and `continue`.

A test that turns out to be a Python value or a constant runs in Python. Lines keep their numbers.
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Self

from piton.frontends.swft import trace
from piton.frontends.swft.errors import rule_error, unsupported, user_frame
from piton.frontends.swft.kernels import Kernel
from piton.frontends.swft.regions import (
    Branch,
    Loop,
    Region,
    custom_and,
    custom_not,
    custom_or,
    is_run_time,
)
from piton.frontends.swft.scalar import Scalar, as_scalar

_HELPERS = "__swft__"


class _Statement:
    """A context around an `if` or a `while`, which detects a jump out of its run-time region."""

    region: Region | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is None and self.region is not None:
            raise self.region.early_exit_error()


class If(_Statement):
    """The state of one rewritten `if`. With a run-time test, both arms are traced."""

    region: Branch | None

    def __init__(self, test: Any) -> None:
        self._holds = is_run_time(test) or bool(test)
        if is_run_time(test):
            self.region = Branch(test, user_frame())

    def then(self) -> bool:
        return self._holds

    def otherwise(self) -> bool:
        if self.region is None:
            return not self._holds
        self.region.otherwise()
        return True

    def end(self) -> None:
        if self.region is not None:
            self.region.close()
            self.region = None


class While(_Statement):
    """The state of one rewritten `while`."""

    region: Loop | None

    def holds(self, test: Any) -> bool:
        """Whether to run the body. A run-time test is traced before the body, and once after it."""
        if self.region is None:
            if is_run_time(test):
                self.region = Loop(test, user_frame())
            return self.region is not None or bool(test)
        again = as_scalar(test, "BOOL").copy()
        self.region.end_arm()
        self.region.repeat_if(again)
        self.region = None
        return False

    def end_of_body(self) -> None:
        if self.region is not None:
            self.region.close_guards()

    def continues_in_python(self) -> bool:
        if self.region is not None:
            self.region.skip_the_rest()
        return self.region is None


def continue_dynamic_loop() -> None:
    open_regions = reversed(trace.current().regions)
    next(each for each in open_regions if isinstance(each, Loop)).skip_the_rest()


def _called(node: ast.AST) -> str:
    """Returns the name of the function or method that a node calls, or "" if it is not a call."""
    callee = node.func if isinstance(node, ast.Call) else None
    return getattr(callee, "id", "") or getattr(callee, "attr", "")


def _parsed(template: str, at: ast.AST, **parts: ast.expr | list[ast.stmt]) -> Any:
    """Parses a one-statement template at the line of `at`, and substitutes `parts` by name."""

    class Filler(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> Any:
            return parts.get(node.id, node)

        def visit_Expr(self, node: ast.Expr) -> Any:
            part = parts.get(getattr(node.value, "id", ""))
            return part if isinstance(part, list) else self.generic_visit(node)

    statement = ast.parse(template).body[0]
    for node in ast.walk(statement):
        ast.copy_location(node, at)
        if hasattr(node, "end_lineno"):
            node.end_lineno, node.end_col_offset = node.lineno, node.col_offset  # type: ignore[attr-defined]
    return Filler().visit(statement)


class _Rewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self._variables: set[str] = set()
        self._continues: list[str] = []  # for each open loop, what `continue` becomes

    def visit_If(self, node: ast.If) -> Any:
        self.generic_visit(node)
        name = f"__if_{node.lineno}__"
        otherwise = f"\n if {name}.otherwise(): ORELSE" if node.orelse else ""
        return _parsed(
            f"with {_HELPERS}.If(TEST) as {name}:\n"
            f" if {name}.then(): BODY{otherwise}\n {name}.end()",
            node,
            TEST=node.test,
            BODY=node.body,
            ORELSE=node.orelse,
        )

    def _visit_loop(self, node: ast.For | ast.While, on_continue: str) -> None:
        orelse, node.orelse = node.orelse, []
        self._continues.append(on_continue)
        self.generic_visit(node)
        self._continues.pop()
        node.orelse = [self.visit(statement) for statement in orelse]

    def visit_For(self, node: ast.For) -> Any:
        is_dynamic = _called(node.iter) == "dynamic_loop"
        self._visit_loop(node, f"{_HELPERS}.continue_dynamic_loop()" if is_dynamic else "continue")
        return node

    def visit_While(self, node: ast.While) -> Any:
        name = f"__while_{node.lineno}__"
        self._visit_loop(node, f"if {name}.continues_in_python(): continue")
        rewritten = _parsed(
            f"with {_HELPERS}.While() as {name}:\n"
            f" while {name}.holds(TEST):\n  BODY\n  {name}.end_of_body()",
            node,
            TEST=node.test,
            BODY=node.body,
        )
        rewritten.body[0].orelse = node.orelse
        return rewritten

    def visit_Continue(self, node: ast.Continue) -> Any:
        return _parsed(self._continues[-1], node)

    def _call(self, helper: str, node: ast.expr, args: list[ast.expr]) -> Any:
        call = _parsed(f"{_HELPERS}.{helper}()", node).value
        call.args = [self.visit(arg) for arg in args]
        return call

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        helper = "custom_and" if isinstance(node.op, ast.And) else "custom_or"
        return self._call(helper, node, node.values)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return self._call("custom_not", node, [node.operand])
        return self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> Any:
        """Makes a name that is assigned a new Scalar a run-time variable from then on."""
        self.generic_visit(node)
        target, value = node.targets[0], node.value
        if len(node.targets) > 1 or not isinstance(target, ast.Name):
            return node
        if target.id in self._variables:
            template = f"{target.id} = {_HELPERS}.assigned(VALUE, {target.id!r})"
            return _parsed(template, node, VALUE=value)
        made_by = _called(value)
        if made_by == "Scalar":
            node.value = _parsed("VALUE.copy()", node, VALUE=value).value
        copied = getattr(getattr(value, "func", None), "value", value)
        if made_by in ("Scalar", "move_to_scalar") or (
            made_by == "copy" and _called(copied) == "Scalar"
        ):
            self._variables.add(target.id)
        return node


def assigned(value: Any, name: str) -> Any:
    """Returns a scalar variable's value after an assignment, which keeps its dtype and tile."""
    before = user_frame().f_locals.get(name)
    if isinstance(before, Scalar) and isinstance(value, Scalar | int | float):
        return Scalar.of_register(
            as_scalar(value, before.dtype).converted(before.dtype), before.tile
        )
    return value.copy() if isinstance(value, Scalar) else value


# Rewritten code calls these.
_CALLED = (If, While, assigned, continue_dynamic_loop, custom_and, custom_not, custom_or)
_NAMESPACE = SimpleNamespace(**{each.__name__: each for each in _CALLED})


def _rewritten(function: Callable[..., Any], names: dict[str, Any]) -> Callable[..., Any]:
    """Returns the rewritten function, compiled with `names` as its globals."""
    try:
        lines, first_line = inspect.getsourcelines(function)
        # A header lets a nested function parse with its indentation unchanged.
        header = "if 1:" if lines[0][0].isspace() else ""
        top = ast.parse(header + "\n" + "".join(lines)).body[0]
        definition = top.body[0] if isinstance(top, ast.If) else top
    except (OSError, TypeError, SyntaxError):
        definition = None
    if not isinstance(definition, ast.FunctionDef):
        raise rule_error(
            "argument",
            f"compile_func cannot read the source of {function!r}",
            "Pass a function that is defined with `def` in a file.",
        )
    ast.increment_lineno(definition, first_line - 2)
    # The original function has already evaluated these, in a scope that may be gone.
    definition.decorator_list, definition.returns, definition.args.defaults = [], None, []
    definition.args.kw_defaults = [None] * len(definition.args.kwonlyargs)
    for arg in ast.walk(definition.args):
        if isinstance(arg, ast.arg):
            arg.annotation = None
    enclosed = inspect.getclosurevars(function).nonlocals
    factory = _parsed(
        f"def factory({', '.join([_HELPERS, *enclosed])}):\n BODY\n return {definition.name}",
        definition,
        BODY=[_Rewriter().visit(definition)],
    )
    made: dict[str, Any] = {}
    module = ast.fix_missing_locations(ast.Module([factory], []))
    exec(compile(module, function.__code__.co_filename, "exec"), names, made)
    result: Callable[..., Any] = made["factory"](_NAMESPACE, *enclosed.values())
    result.__defaults__, result.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    return result


def compile_func(
    func: Callable[..., Any], globalv: dict[str, Any], dynamic_dims: object = None
) -> Callable[..., Any]:
    """Returns the kernel or helper with run-time `if`, `while`, `continue` and variables."""
    if dynamic_dims:
        raise unsupported(
            "dynamic_dims belongs to the MindSpore bridge", "Pass the extents as Scalar arguments."
        )
    if isinstance(func, Kernel):
        return type(func)(_rewritten(func.function, globalv), func.blocks)
    return _rewritten(func, globalv)
