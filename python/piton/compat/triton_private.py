"""Every touch of a name that Triton does not promise to keep. All of it is for one pinned version.

The rest of this package uses Triton's backend interface, its semantic class and its IR builder,
which the same version check covers.
"""

from __future__ import annotations

import ast
import copy
import importlib
import inspect
import linecache
import os
import re
import traceback
import urllib.parse
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import triton
import triton.language as tl

from piton.compat import environment
from piton.errors import UnsupportedError
from piton.runtime.settings import Settings


def check_version() -> None:
    environment.check()
    if triton.knobs.runtime.interpret:
        raise UnsupportedError("TRITON_INTERPRET=1 would run kernels past Piton: unset it")


def libtriton_ir() -> Any:
    return importlib.import_module("triton._C.libtriton").ir


def unwrap(value: Any) -> Any:
    """A constexpr's value, or anything else as it is."""
    return tl.core._unwrap_if_constexpr(value)


def use_backend(backend: type, driver: type, compile_kernel: Callable[..., Any]) -> None:
    """Kernels compile in memory: that is quicker than finding them in Triton's cache on disk."""
    triton.backends.backends["ascend"] = triton.backends.Backend(backend, driver)
    triton.runtime.driver.set_active(driver())
    triton.runtime.driver._default = triton.runtime.driver.active
    pack_args = triton.JITFunction._pack_args

    def without_stream(self: Any, backend: Any, kwargs: dict[str, Any], *rest: Any) -> Any:
        """Triton-Ascend takes a `stream`, which changes nothing where work runs in order."""
        return pack_args(self, backend, {k: v for k, v in kwargs.items() if k != "stream"}, *rest)

    triton.JITFunction._pack_args = without_stream
    triton.compile = triton.compiler.compile = triton.compiler.compiler.compile = compile_kernel
    generator: Any = importlib.import_module("triton.compiler.code_generator")
    generator.get_jit_fn_file_line = _place_of


def extend_cache_key(settings: Callable[[], Settings]) -> None:
    """Adds the settings to the key under which a jit function keeps each compiled kernel."""
    jit: Any = importlib.import_module("triton.runtime.jit")
    compute = jit.compute_cache_key
    jit.compute_cache_key = lambda cache, specialization, options: (
        compute(cache, specialization, options) + settings().compile_key
    )


def _place_of(function: Any) -> tuple[str, int]:
    """MLIR takes only Unicode, and a path from an archive made on Windows is often in GBK."""
    file, line = importlib.import_module("triton.runtime.jit").get_jit_fn_file_line(function)
    shown = os.fsencode(file).decode(errors="backslashreplace")
    if shown != file:
        linecache.cache[shown] = (0, None, linecache.getlines(file), shown)
    return shown, line


def use_semantic(semantic: type) -> None:
    # The code generator borrows from `triton.language` as it loads, so it must see the stock names.
    importlib.import_module("triton.compiler.code_generator")
    tl.semantic.TritonSemantic = semantic
    # Ascend's tiles have any size. MLIR's verifier would refuse them; Piton's own takes its place.
    triton._utils.is_power_of_two = lambda extent: True
    ir = libtriton_ir()
    ir.module.verify = ir.OpState.verify = lambda self: True


def to_generic_ir(
    source: Any, options: Any, codegen: dict[str, Any], modules: dict[str, Any]
) -> str:
    """Runs Triton's front end, and prints its module in MLIR's generic form, with locations."""
    ir = libtriton_ir()
    _ = source.fn.cache_key  # notes the globals that it uses, so that Triton sees one change later
    context = ir.context()
    ir.load_dialects(context)
    with triton.knobs.compilation.scope(), warnings.catch_warnings():
        triton.knobs.compilation.disable_line_info = False
        # Triton-Ascend has no quarrel with `and` and `or` on tiles.
        warnings.filterwarnings("ignore", "Logical operators 'and' and 'or'")
        try:
            module = source.make_ir(None, options, codegen, modules, context)
        except Exception as error:
            triton.compiler.compiler.filter_traceback(error)
            raise
    # MLIR prints an invalid module in generic form, and an attribute with no dialect makes it so.
    module.set_attr("generic", ir.builder(context).get_unit_attr())
    return str(module)


def current_line(semantic: Any) -> tuple[str | None, int | None]:
    """The line that the front end is translating."""
    found = re.search(r'"([^"]*)":(\d+):\d+', str(semantic.builder.get_loc()))
    if not found:
        return None, None
    # MLIR writes a quote, and each byte that is not ASCII, as a backslash and two hex digits.
    escapes = r"\\(\\|[0-9A-F]{2})"
    quoted = re.sub(escapes, lambda m: "%" + m[1].replace("\\", "5C"), found[1].replace("%", "%25"))
    return urllib.parse.unquote(quoted), int(found[2])


def flat_arg_paths(source: Any) -> list[tuple[int, ...]]:
    """Where in a launch's arguments each parameter of the compiled kernel is, tuples included."""
    types = [source.signature.get(name, "constexpr") for name in source.fn.arg_names]
    paths = triton._utils.find_paths_if(types, lambda _, kind: kind != "constexpr")
    return [path for path in paths if path not in source.constants]


def accept_dtypes(function: Any, names: list[str]) -> None:
    """Widens the list of types that a function of `tl.math` checks its arguments against."""
    while function is not None:
        inspect.getclosurevars(function).nonlocals.get("dtypes", []).extend(names)
        function = getattr(function, "__wrapped__", None)


def replace_in_language(name: str, function: Any) -> None:
    """Replaces a function of `triton.language`, in its home module and as a method of tensors."""
    for module in (tl, tl.core, tl.standard, tl.math):
        if module is tl or hasattr(module, name):
            setattr(module, name, function)
    if hasattr(tl.tensor, name):
        setattr(tl.tensor, name, function)


def loop_like_range(iterator: type, stages_marker: int) -> None:
    """Lets a kernel loop over `iterator` as over `tl.range`, and marks such loops in the IR."""
    generator = importlib.import_module("triton.compiler.code_generator").CodeGenerator
    visit_for = generator.visit_For

    def visit(self: Any, node: ast.For) -> Any:
        call = node.iter
        if any(keyword.arg == "loop_unroll_factor" for keyword in getattr(call, "keywords", ())):
            self.builder.codegen_fns["ignored"].append("hint loop_unroll_factor")
        if isinstance(call, ast.Call) and self.visit(call.func) is iterator:
            self.gscope["__range"] = tl.range
            kept = [k for k in call.keywords if k.arg not in ("bind_sub_block", "num_stages")]
            marker = ast.keyword("num_stages", ast.Constant(stages_marker))
            node = copy.copy(node)
            node.iter = ast.Call(ast.Name("__range", ast.Load()), call.args, [*kept, marker])
        return visit_for(self, node)

    generator.visit_For = visit


def around_statements(context: Callable[[ast.stmt, str, int], Any]) -> None:
    """Each statement is translated inside `context(statement, file, line)`."""
    generator = importlib.import_module("triton.compiler.code_generator").CodeGenerator
    visit_block = generator.visit_compound_statement

    def visit(self: Any, block: Any) -> None:
        for statement in block if isinstance(block, list | tuple) else [block]:
            with context(statement, self.file_name, self.begin_line + statement.lineno):
                visit_block(self, [statement])
            if isinstance(statement, ast.Return):
                break

    generator.visit_compound_statement = visit


def before_tiles(check: Callable[[list[int]], None]) -> None:
    """`check` sees the shape of each tile before Triton judges it."""
    validate = tl.core.validate_block_shape

    def validate_both(shape: list[int]) -> Any:
        check(shape)
        return validate(shape)

    tl.core.validate_block_shape = validate_both


def update_variables(generator: Any, change: Callable[[Any], Any]) -> None:
    """Assigns anew each variable of the function being translated that `change` replaces."""
    for name, value in list(generator.lscope.items()):
        if (changed := change(value)) is not value:
            generator.set_value(name, changed)


def carry_every_assigned_variable() -> None:
    """Triton takes a variable for unchanged if a loop assigns it an alias of its first value."""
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


def around_autotune_trials(context: Callable[[], Any]) -> None:
    autotuner = triton.runtime.Autotuner
    bench = autotuner._bench

    def trial(self: Any, *args: Any, **kwargs: Any) -> Any:
        with context():
            return bench(self, *args, **kwargs)

    autotuner._bench = trial


class JitLaunch(NamedTuple):
    """A launch of a jit function, as the user's code and the decorators above it have made it."""

    function: Any
    arguments: dict[str, Any]  # all, in the order of the parameters
    options: dict[str, Any]
    grid: Any
    heuristics: dict[str, Callable[[dict[str, Any]], Any]]


def launch_in_progress(function: Any) -> JitLaunch | None:
    """The launch that is compiling `function` in this thread, if any is.

    It is read from Triton's frames, so that launches which do not fail pay nothing for it.
    """
    jit: Any = importlib.import_module("triton.runtime.jit")
    heuristics = importlib.import_module("triton.runtime.autotuner").Heuristics
    launch = None
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code.co_name != "run" or not frame.f_globals.get("__name__", "").startswith(
            "triton.runtime."
        ):
            continue
        names = frame.f_locals
        owner = names.get("self")
        if launch is None and frame.f_globals is vars(jit):
            if owner is not function or names["warmup"]:
                return None
            arguments = dict(names["bound_args"])
            options = {k: v for k, v in names["kwargs"].items() if k not in arguments}
            launch = JitLaunch(function, arguments, options, names["grid"], {})
        elif launch and isinstance(owner, heuristics) and owner.arg_names is function.arg_names:
            launch = launch._replace(heuristics=owner.values | launch.heuristics)
    return launch


class CarriedGrid(tuple[int, ...]):
    """A grid among a launch's keywords. It takes the place of the one in the brackets."""

    __slots__ = ()


def accept_carried_grids() -> None:
    def with_grid(kernel: Any, grid: Any) -> Callable[..., Any]:
        def launch(*args: Any, **kwargs: Any) -> Any:
            if type(kwargs.get("grid")) is CarriedGrid:
                return kernel.run(*args, warmup=False, **kwargs)
            return kernel.run(*args, grid=grid, warmup=False, **kwargs)

        return launch

    triton.runtime.KernelInterface.__getitem__ = with_grid


def summarize_times(times: list[float], quantiles: Any, return_mode: str) -> Any:
    return triton.testing._summarize_statistics(times, quantiles, return_mode)
