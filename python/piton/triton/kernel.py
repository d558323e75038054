"""Compiling a Triton kernel, and the object that Triton then launches."""

from __future__ import annotations

import copy
import functools
import operator
import types
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import triton

from piton import _core, runtime
from piton.arguments import overlapping, plain
from piton.chips import Chip
from piton.errors import CapacityError, CapacityWarning, Error, InvalidInputError, UnsupportedError
from piton.triton import checking, limits, overflow, private
from piton.triton.arguments import Arguments
from piton.triton.backend import codegen_hooks, module_map
from piton.triton.options import LaunchOptions


def _to_tile_ir(
    source: Any, options: LaunchOptions, ignored: list[str]
) -> tuple[str, _core.Function]:
    try:
        with limits.translating():
            text = private.to_generic_ir(source, options, codegen_hooks(ignored), module_map())
    except triton.CompilationError as error:
        # Triton wraps whatever a builtin raises.
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, Error):
            cause = cause.__cause__
        if cause is None:
            raise
        raise cause from None
    return text, _core.import_triton(text, private.library_folders())


_TRANSLATIONS: dict[object, tuple[str, _core.Function, list[str]]] = {}
_MOST_TRANSLATIONS = 512


def _translated(source: Any, options: LaunchOptions) -> tuple[str, _core.Function, list[str]]:
    """The front end takes most of a compile, so trials that differ only in options share it."""
    active, hints = runtime.current(), list[str]()
    if not active.in_trial:
        return *_to_tile_ir(source, options, hints), hints
    key = (source.fn, source.hash(), repr(source.constants), options.debug, active.chip)
    if key not in _TRANSLATIONS:
        if len(_TRANSLATIONS) >= _MOST_TRANSLATIONS:
            _TRANSLATIONS.clear()
        _TRANSLATIONS[key] = *_to_tile_ir(source, options, hints), hints
    return _TRANSLATIONS[key]


class CompiledKernel:
    """Stands in for Triton's class of this name. It compiles again when the chip changes."""

    function = packed_metadata = None
    n_regs = n_spills = 0
    _loops_over_grid: bool | None = None  # None leaves it to the environment
    _may_overflow = True

    def __init__(self, source: Any, options: LaunchOptions) -> None:
        self.src = source
        self.name: str = source.name
        self._runtime = runtime.current()
        self._ttir, self.tile_ir, self._hints = _translated(source, options)
        self.file, self.line = self.tile_ir.file, self.tile_ir.line
        self._arguments = Arguments(source)
        self.core_args = self._arguments.for_core
        self.constants = {
            param.name: plain(private.unwrap(source.constants[(param.num,)]))
            for param in source.fn.params
            if param.is_constexpr and (param.num,) in source.constants
        }
        self._use_options(options, self._runtime.chip)

    def _use_options(self, options: LaunchOptions, chip: Chip) -> None:
        self.ignored = options.ignored() + self._hints
        self.options = options.for_profile()
        self.idle_options = options.without_effect()
        self._launch_options = options
        self._binaries: dict[object, _core.Kernel] = {}
        self._variants: dict[str, CompiledKernel] = {}
        self.binary = self._binary_for(chip, {})
        self._is_mixed = self.binary.kind == "mix"
        self._checked = checking.CheckedKernel(self.tile_ir, options, self.binary.kind != "vector")

    def variant(
        self, args: Sequence[Any], chip: Chip, options: Mapping[str, Any]
    ) -> CompiledKernel:
        if options:
            return self._with_options(options, chip).variant(args, chip, {})
        # One core keeps program order, but several must know when two arguments are one tensor.
        binary = self._binary_for(chip, overlapping(self.core_args(args)) if self._is_mixed else {})
        if binary is self.binary:
            return self
        kernel = copy.copy(self)
        kernel.binary = binary
        return kernel

    def _with_options(self, changes: Mapping[str, Any], chip: Chip) -> CompiledKernel:
        """Ascend's options do not reach the front end, so its work is kept."""
        known = vars(self._launch_options)
        for name in changes.keys() - known.keys() - {"loop_over_grid"}:
            raise InvalidInputError(f"there is no launch option {name!r}")
        key = repr(sorted(changes.items()))
        if key not in self._variants:
            kernel = copy.copy(self)
            vars(kernel).pop("metadata", None)
            kernel._loops_over_grid = changes.get("loop_over_grid", self._loops_over_grid)
            kernel._may_overflow = False
            kernel._use_options(LaunchOptions({**known, **changes}), chip)
            self._variants[key] = kernel
        return self._variants[key]

    def _binary_for(self, chip: Chip, aliases: dict[int, int]) -> _core.Kernel:
        key = (chip, *aliases.items())
        if key not in self._binaries:
            self._binaries[key] = self._compile(chip, aliases)
        return self._binaries[key]

    def _compile(self, chip: Chip, aliases: dict[int, int]) -> _core.Kernel:
        options = self._launch_options.for_core()
        options.aliases = aliases
        if self._loops_over_grid is not None:
            options.loop_over_grid = self._loops_over_grid
        if self._runtime.on_compile is not None:
            title = ", ".join(f"{name}={value}" for name, value in self.constants.items())
            self._runtime.on_compile(
                f"{self.name}[{title}]",
                functools.partial(_core.dump_after, self.tile_ir, chip.core, options),
            )
        try:
            return _core.compile(self.tile_ir, chip.core, options)
        except CapacityError as error:
            explained = overflow.CapacityError(error, self.name, self.constants, self._fits)
            if self._runtime.in_trial or not (self._runtime.allows_overflow and self._may_overflow):
                raise explained from None
            warnings.warn(
                f"a chip would refuse this kernel. {explained}", CapacityWarning, stacklevel=1
            )
            self.ignored.append(f"{error.memory} overflow")
            options.allow_overflow = True
            return _core.compile(self.tile_ir, chip.core, options)
        except Error as error:
            error.kernel = self.name
            raise

    def _fits(self, changes: dict[str, Any]) -> bool:
        """Whether the kernel compiles with other constants, or other options."""
        names = self.src.fn.arg_names
        constants = self.src.constants | {
            (names.index(k),): v for k, v in changes.items() if k in names
        }
        source = type(self.src)(self.src.fn, self.src.signature, constants, self.src.attrs)
        options = LaunchOptions(vars(self._launch_options) | changes)
        try:
            _core.compile(
                _to_tile_ir(source, options, [])[1], self._runtime.chip.core, options.for_core()
            )
        except (Error, triton.TritonError):
            return False
        return True

    @functools.cached_property
    def metadata(self) -> types.SimpleNamespace:
        return types.SimpleNamespace(**vars(self._launch_options), name=self.name, shared=0)

    @property
    def asm(self) -> dict[str, str]:
        return {"ttir": self._ttir, "tile": str(self.tile_ir), "program": str(self.binary)}

    def run_checked(self, grid: runtime.Grid, args: Sequence[Any]) -> _core.Remarks:
        return self._checked.run(grid, self.core_args(args))

    def describe_args(self, args: Sequence[Any]) -> list[dict[str, Any]]:
        return self._arguments.describe(args)

    def launch_metadata(self, grid: Any, stream: Any, *args: Any) -> None:
        return None

    def run(self, x: int, y: int, z: int, *rest: Any) -> None:
        """After the grid come a stream, three handles and two hooks, then the arguments."""
        grid, args = (operator.index(x), operator.index(y), operator.index(z)), rest[6:]
        self._runtime.launch(self.variant(args, self._runtime.chip, {}), grid, args)

    def __getitem__(self, grid: Sequence[int]) -> Callable[..., None]:
        def launch(*args: Any, stream: Any = None) -> None:
            # Callers leave the constexpr arguments out, or pass them all.
            given = iter(args)
            if len(args) < len(self.src.fn.params):
                args = tuple(
                    None if param.is_constexpr else next(given) for param in self.src.fn.params
                )
            self.run(*(*grid, 1, 1)[:3], *[None] * 6, *args)

        return launch


def compile_kernel(
    src: Any, target: Any = None, options: dict[str, Any] | None = None, **_: Any
) -> CompiledKernel:
    """Takes the place of `triton.compile`."""
    if not isinstance(src, triton.compiler.ASTSource):
        raise UnsupportedError("Piton compiles kernels from their Python source, not from IR files")
    try:
        return CompiledKernel(src, LaunchOptions(options or {}))
    except Error as error:
        error.kernel = src.name
        raise
