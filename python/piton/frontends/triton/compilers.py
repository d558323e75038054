"""Chooses between the vendor's compiler and the built-in one, for a Triton kernel.

docs/how-to/vendor-compiler.md has a table of what `auto`, `vendor` and `builtin` do.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import NamedTuple

from piton import _core, runtime
from piton.errors import (
    CapacityError,
    Error,
    FallbackWarning,
    InvalidInputError,
    RefusalError,
    TimeLimitError,
    ToolchainError,
    UnsupportedError,
)
from piton.frontends.triton.vendor_program import VendorProgram, compile_with_vendor, text_of_stage
from piton.runtime.calls import ORIGIN, Provenance
from piton.runtime.settings import Settings
from piton.vendor import VENDOR_STAGES
from piton.vendor.source import Source
from piton.vendor.targets import NoVendorTargetError


class Programs(NamedTuple):
    """A kernel's programs. `runtime.Launchable` explains the fields."""

    binary: _core.Kernel
    values_binary: _core.Kernel
    provenance: Provenance
    batches_above: int | None = None


class Compilation:
    """One kernel, in the forms that the two compilers take.

    `options` returns a new object each time. `dump_file` is the vendor's IR, if the user gave any.
    """

    def __init__(
        self,
        tile_ir: _core.Function,
        options: Callable[[], _core.Options],
        source: Source,
        dump_file: str | None,
        settings: Settings,
    ) -> None:
        self._tile_ir, self._options = tile_ir, options
        self._source, self._dump_file, self._settings = source, dump_file, settings
        self._target = settings.target
        self._vendor: VendorProgram | None = None
        self._fallback_reason = ""
        self._may_overflow = False

    def run(self, title: str, on_overflow: Callable[[CapacityError, str], None]) -> Programs:
        """Compiles the kernel. `on_overflow` gets the compiler's name, and raises unless the
        overflow is allowed.
        """
        self._options()  # An invalid option is an error under any compiler.
        try:
            if self._settings.compiler != "builtin":
                self._ask_vendor(on_overflow)
            elif self._dump_file:
                raise InvalidInputError(f"the built-in compiler cannot use {self._dump_file}")
        finally:
            runtime.current().announce_compile(title, self._dump_after, self._provenance)
        if self._vendor is None:
            builtin = self._compile_builtin(on_overflow)
            return Programs(builtin, builtin, self._provenance)
        timed = self._vendor.binary
        if self._dump_file and timed.parameter_types != self.builtin.parameter_types:
            raise InvalidInputError(f"{self._dump_file} has other parameters than this launch")
        values = self._builtin_or(timed) if self._settings.compiler == "auto" else timed
        return Programs(timed, values, self._provenance, self._vendor.batches_above)

    @functools.cached_property
    def builtin(self) -> _core.Kernel:
        """The built-in compiler's program, whether it fits or not."""
        return self._compile_builtin(lambda error, compiler: None)

    @property
    def _provenance(self) -> Provenance:
        if self._vendor:
            return self._vendor.provenance
        if self._settings.compiler == "builtin" or self._fallback_reason:
            return Provenance.of_builtin(self._target, self._fallback_reason)
        return Provenance("vendor", "the vendor's compiler, which gave no program")

    def _ask_vendor(self, on_overflow: Callable[[CapacityError, str], None]) -> None:
        """Gets the vendor's program, or else the reason why the built-in one may run instead."""
        settings = self._settings
        try:
            self._vendor = compile_with_vendor(self._source, self._dump_file, settings.time_limit)
        except CapacityError as error:
            on_overflow(error, "vendor")
            self._may_overflow = True
            self._fallback_reason = f"it overflows {error.memory} in the vendor's compiler"
        except Error as error:
            if (
                settings.compiler == "vendor"
                or self._dump_file
                or isinstance(error, TimeLimitError)
                or (isinstance(error, RefusalError) and runtime.current().thread.raises_refusals)
            ):
                raise
            self._announce_fallback(error)
            self._fallback_reason = error.reason

    def _compile_builtin(self, on_overflow: Callable[[CapacityError, str], None]) -> _core.Kernel:
        options = self._options()
        try:
            return _core.compile(self._tile_ir, self._target.core, options)
        except CapacityError as error:
            if not self._may_overflow:
                on_overflow(error, "builtin")
        options.allow_overflow = True
        return _core.compile(self._tile_ir, self._target.core, options)

    def _builtin_or(self, vendors: _core.Kernel) -> _core.Kernel:
        try:
            return self.builtin
        except UnsupportedError as error:
            self._warn(
                error,
                "So the values come from the vendor's program, and nothing checks them for that "
                "compiler's bugs",
            )
            return vendors

    def _announce_fallback(self, error: Error) -> None:
        """Tells the user why `auto` does not use the vendor's compiler."""
        active = runtime.current()
        if isinstance(error, NoVendorTargetError) or active.thread.hides_compiles:
            return
        if isinstance(error, ToolchainError):
            if active.warn_once.is_first(error.reason):
                print(f"piton: using the built-in compiler, since {error.reason}", file=sys.stderr)
        # Users cannot change the kernels of torch.compile. A profile still records the reason.
        elif ORIGIN.get() is None:
            outlook = "A board may refuse it too. " if isinstance(error, RefusalError) else ""
            self._warn(error, f"{outlook}The built-in compiler's program runs instead")

    def _warn(self, error: Error, consequence: str) -> None:
        file, line = error.file or self._source.file, error.line or self._source.line
        if runtime.current().warn_once.is_first((file, line, error.reason)):
            FallbackWarning.issue(f"{error.reason}. {consequence}", self._source.name, file, line)

    def _dump_after(self, name: str) -> str:
        """Returns the IR after a pass or a stage, or the listing of the program that is timed."""
        if name in VENDOR_STAGES:
            return text_of_stage(self._source, name, self._dump_file, self._settings.time_limit)
        if name == _core.LISTING and self._provenance.compiler == "vendor":
            if self._vendor is None:
                raise Error("the vendor's compiler gave no program")
            return str(self._vendor.binary)
        return _core.dump_after(self._tile_ir, self._target.core, self._options(), name)
