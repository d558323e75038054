"""Runs and extends Triton's front end, which translates a kernel's Python into Triton IR."""

from __future__ import annotations

import ast
import copy
import importlib
import re
import urllib.parse
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import triton
import triton.language as tl

from piton.compat.triton import dialect


def libtriton_ir() -> Any:
    return importlib.import_module("triton._C.libtriton").ir


def unwrap(value: Any) -> Any:
    """Returns the value of a `tl.constexpr`. Any other value is returned as it is."""
    return tl.core._unwrap_if_constexpr(value)


def use_semantic(semantic: type) -> None:
    """Makes Triton's front end build ops through `semantic`, and accept tiles of any size."""
    # The code generator imports from `triton.language`, and must get the stock names.
    importlib.import_module("triton.compiler.code_generator")
    tl.semantic.TritonSemantic = semantic
    # Ascend's tiles have any size, which MLIR's verifier would refuse. Piton verifies them itself.
    triton._utils.is_power_of_two = lambda extent: True
    ir = libtriton_ir()
    ir.module.verify = ir.OpState.verify = lambda self: True


def to_generic_ir(
    source: Any, options: Any, codegen: dict[str, Any], modules: dict[str, Any]
) -> str:
    """Runs Triton's front end, and prints its module in MLIR's generic form, with locations.

    The text is in Triton 3.6's dialect, whichever version is installed.
    """
    ir = libtriton_ir()
    # Reading the key records the globals that the kernel uses, so that Triton detects changes.
    _ = source.fn.cache_key
    context = ir.context()
    ir.load_dialects(context)
    with triton.knobs.compilation.scope(), warnings.catch_warnings():
        triton.knobs.compilation.disable_line_info = False
        # Triton-Ascend accepts `and` and `or` on tiles without a warning.
        warnings.filterwarnings("ignore", "Logical operators 'and' and 'or'")
        try:
            module = source.make_ir(None, options, codegen, modules, context)
        except Exception as error:
            triton.compiler.compiler.filter_traceback(error)
            raise
    # MLIR prints an invalid module in generic form. An attribute with no dialect makes it invalid.
    module.set_attr("generic", ir.builder(context).get_unit_attr())
    return dialect.as_triton_36(str(module))


def current_line(semantic: Any) -> tuple[str | None, int | None]:
    """Returns the file and line that the front end is translating."""
    found = re.search(r'"([^"]*)":(\d+):\d+', str(semantic.builder.get_loc()))
    if not found:
        return None, None
    # MLIR writes a quote, and each byte that is not ASCII, as a backslash and two hex digits.
    escapes = r"\\(\\|[0-9A-F]{2})"
    quoted = re.sub(escapes, lambda m: "%" + m[1].replace("\\", "5C"), found[1].replace("%", "%25"))
    return urllib.parse.unquote(quoted), int(found[2])


def loop_like_range(iterator: type, mark: Callable[[], None]) -> None:
    """Lets a kernel loop over `iterator` as over `tl.range`, and starts the body with `mark()`."""
    generator = importlib.import_module("triton.compiler.code_generator").CodeGenerator
    visit_for = generator.visit_For

    def visit(self: Any, node: ast.For) -> Any:
        call = node.iter
        if any(keyword.arg == "loop_unroll_factor" for keyword in getattr(call, "keywords", ())):
            self.builder.codegen_fns["ignored"].append("hint loop_unroll_factor")
        if isinstance(call, ast.Call) and self.visit(call.func) is iterator:
            self.gscope["__range"] = tl.range
            self.gscope["__mark_loop"] = mark
            kept = [k for k in call.keywords if k.arg not in ("bind_sub_block", "num_stages")]
            marker = ast.Expr(ast.Call(ast.Name("__mark_loop", ast.Load()), [], []))
            ast.fix_missing_locations(ast.copy_location(marker, node))
            node = copy.copy(node)
            node.iter = ast.Call(ast.Name("__range", ast.Load()), call.args, kept)
            node.body = [marker, *node.body]
        return visit_for(self, node)

    generator.visit_For = visit


class InlineFunction(triton.JITFunction):
    """A builtin that stands in for one of Triton's `triton.jit` functions.

    A kernel can pass such a function on, or put it in a tuple, which it cannot do with a builtin.
    """

    @property
    def cache_key(self) -> str:
        """The body is Python and not a kernel's, so Triton must not search it for globals."""
        return str(self.src)


def expand_inline_functions() -> None:
    """Makes the front end call an `InlineFunction` as it calls a builtin.

    It also lets a kernel pass a `tl.PropagateNan` to a jit function, as Triton-Ascend does.
    """
    generator = importlib.import_module("triton.compiler.code_generator").CodeGenerator
    call_jit_function = generator.call_JitFunction

    def constant(arg: Any) -> Any:
        return tl.constexpr(arg) if isinstance(arg, tl.PropagateNan) else arg

    def call(self: Any, fn: Any, args: Any, kwargs: Any, caller_context: Any = None) -> Any:
        if isinstance(fn, InlineFunction):
            return fn.fn(*args, **kwargs, _semantic=self.semantic, _generator=self)
        args = [constant(arg) for arg in args]
        kwargs = {name: constant(arg) for name, arg in kwargs.items()}
        return call_jit_function(self, fn, args, kwargs, caller_context)

    generator.call_JitFunction = call


def around_statements(context: Callable[[ast.stmt, str, int], Any]) -> None:
    """Makes the front end translate each statement inside `context(statement, file, line)`."""
    generator = importlib.import_module("triton.compiler.code_generator").CodeGenerator
    visit_block = generator.visit_compound_statement

    def visit(self: Any, block: Any) -> None:
        for statement in block if isinstance(block, list | tuple) else [block]:
            with context(statement, self.file_name, self.begin_line + statement.lineno):
                visit_block(self, [statement])
            if isinstance(statement, ast.Return):
                break

    generator.visit_compound_statement = visit


class Call(NamedTuple):
    """A call in a kernel's source. A method's tensor is the first of its `args`."""

    function: Any
    args: list[Any]
    kwargs: dict[str, Any]

    def argument(self, position: int, name: str) -> Any:
        """Returns an argument without any `tl.constexpr` around it, or None if it is not given."""
        return unwrap(self.args[position] if position < len(self.args) else self.kwargs.get(name))


def watch_source(
    on_call: Callable[[Call, Any], None],
    on_attribute: Callable[[Any, str, Any], None],
    library: tuple[str, ...],
) -> None:
    """Reports each call and each attribute that a kernel uses, with the semantic object.

    Code in the `library` folders is left out.
    """
    generator = importlib.import_module("triton.compiler.code_generator").CodeGenerator
    call_function, get_attribute = generator.call_Function, generator.get_Attribute

    def call(self: Any, node: ast.AST, fn: Any, args: Any, kwargs: Any) -> Any:
        if isinstance(node, ast.Call) and not self.file_name.startswith(library):
            owner = getattr(fn, "__self__", None)
            if isinstance(owner, tl.tensor):
                on_call(Call(fn.__func__, [owner, *args], kwargs), self.semantic)
            else:
                on_call(Call(fn, args, kwargs), self.semantic)
        return call_function(self, node, fn, args, kwargs)

    def attribute(self: Any, owner: Any, name: str) -> Any:
        if not self.file_name.startswith(library):
            on_attribute(owner, name, self.semantic)
        return get_attribute(self, owner, name)

    generator.call_Function, generator.get_Attribute = call, attribute


def call_again(generator: Any, function: Any, args: Any, kwargs: Any) -> Any:
    """Lets a builtin pass its call on to a builtin or a jit function."""
    # The node is not an `ast.Call`, so `watch_source` does not report this call.
    node = ast.copy_location(ast.Pass(), generator.cur_node)
    return generator.call_Function(node, function, list(args), kwargs)


def on_static_range(callback: Callable[[int], None]) -> None:
    """Calls `callback` with the trip count of each `tl.static_range` that a kernel creates."""
    construct = tl.static_range.__init__

    def construct_and_report(self: Any, *args: Any, **kwargs: Any) -> None:
        construct(self, *args, **kwargs)
        start, end, step = map(unwrap, (self.start, self.end, self.step))
        if step:
            callback(-((start - end) // step))

    tl.static_range.__init__ = construct_and_report


def on_tile_shape(check: Callable[[list[int]], None]) -> None:
    """Calls `check` with the shape of each tile, before Triton validates that shape."""
    validate = tl.core.validate_block_shape

    def validate_both(shape: list[int]) -> Any:
        check(shape)
        return validate(shape)

    tl.core.validate_block_shape = validate_both


def update_variables(generator: Any, change: Callable[[Any], Any]) -> None:
    """Rebinds each variable of the function being translated to `change(value)`."""
    for name, value in list(generator.lscope.items()):
        if (changed := change(value)) is not value:
            generator.set_value(name, changed)


def carry_every_assigned_variable() -> None:
    """Makes every variable that a loop assigns a loop-carried value.

    Triton treats a variable as unchanged if the loop assigns it an alias of its initial value. So
    each such variable first gets a distinct SSA value, through a select that always picks it.
    """
    generator = importlib.import_module("triton.compiler.code_generator").CodeGenerator
    find_carries = generator._find_carries

    def with_aliases_apart(
        self: Any, node: ast.AST, liveins: dict[str, Any], *args: Any, **kwargs: Any
    ) -> Any:
        assigned = {
            n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
        }
        handles = Counter(
            value.handle.id() for value in liveins.values() if isinstance(value, tl.tensor)
        )
        for name in sorted(assigned & liveins.keys()):
            value = liveins[name]
            if isinstance(value, tl.tensor) and handles[value.handle.id()] > 1:
                same = self.builder.create_select(
                    self.builder.get_int1(True), value.handle, value.handle
                )
                liveins[name] = self.lscope[name] = tl.tensor(same, value.type)
        return find_carries(self, node, liveins, *args, **kwargs)

    generator._find_carries = with_aliases_apart
