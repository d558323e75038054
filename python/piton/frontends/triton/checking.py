"""Compiles the extra programs with which `--check` runs a Triton kernel (docs/how-to/check.md)."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from piton import _core, runtime
from piton.errors import Error, FallbackWarning, MiscompileError, RaceError, UnsupportedError
from piton.frontends.triton.equivalence.miscompiles import find_hazard, find_miscompile
from piton.frontends.triton.library import library_folders
from piton.npu import uninitialised
from piton.runtime.arguments import overlapping, span_of, tensors_among
from piton.runtime.calls import ORIGIN
from piton.runtime.checking import Runs, Spans, run_checked
from piton.target import Target

_UNKNOWN_ORIGIN = -1  # stands for an address that the kernel loads, or chooses at run time


class CheckedKernel:
    """Checks the launches of `binary`, which was compiled from `tile_ir` with `options()`.

    `ttir` is the Triton IR that `tile_ir` came from, and `options` returns a new object each time.
    The checker's own programs are compiled on first use.
    """

    def __init__(
        self,
        ttir: str,
        tile_ir: _core.Function,
        binary: _core.Kernel,
        target: Target,
        options: Callable[[], _core.Options],
    ) -> None:
        self._ttir = ttir
        self._tile_ir = tile_ir
        self._binary = binary
        self._target = target
        self._options = options
        self._aliases = options().aliases
        self._has_dot = binary.kind != "vector"
        self._tracked: dict[object, _core.TrackedKernel | None] = {}

    def run(
        self, grid: runtime.Grid, args: Sequence[Any], *, is_dry_run: bool = False
    ) -> _core.LaunchOutput | None:
        """Computes the launch's values, and raises the first fault that the checker finds."""
        tensors = tensors_among(args)
        with_gaps = uninitialised.with_gaps()
        unwritten = {index for index, tensor in tensors.items() if uninitialised.has_gaps(tensor)}
        if with_gaps:
            unwritten.add(_UNKNOWN_ORIGIN)
        # The launch's own aliases are not enough: shadow tiles can give a Cube kernel Vector work.
        aliases = overlapping(args) if self._has_dot else {}
        tracked = self._tracked_for(aliases, unwritten)
        runs = Runs(
            (self._binary, _spans(tensors, self._aliases)),
            None if self._vendor is None else (self._vendor, _spans(tensors, {})),
            None if tracked is None else (tracked, _spans(tensors, aliases)),
        )
        return run_checked(runs, grid, args, with_gaps, is_dry_run=is_dry_run)

    @functools.cached_property
    def unsplit(self) -> CheckedKernel:
        """The same checks, with no guess at how the real compiler splits the Vector work."""

        def options() -> _core.Options:
            chosen = self._options()
            chosen.subtile = False
            return chosen

        return CheckedKernel(self._ttir, self._tile_ir, self._binary, self._target, options)

    @functools.cached_property
    def _vendor(self) -> _core.Kernel | None:
        return _core.compile_as_vendor(
            self._tile_ir, self._target.core, self._binary, self._options()
        )

    def _tracked_for(
        self, aliases: dict[int, int], unwritten: set[int]
    ) -> _core.TrackedKernel | None:
        """Returns the kernel that tracks unwritten data, cached by the set of unwritten
        arguments.
        """
        key = (frozenset(unwritten), *aliases.items())
        if key not in self._tracked:
            options = self._options()
            options.aliases = aliases
            marked = _core.import_triton(self._ttir, library_folders(), marks_outside=True)
            self._tracked[key] = _core.compile_tracked(
                marked, self._target.core, options, unwritten
            )
        return self._tracked[key]


def run_with_vendors(call: runtime.Call, builtin: CheckedKernel) -> _core.LaunchOutput | None:
    """Checks a launch that has a program from each compiler, and computes its values.

    A fault of the kernel's own is raised first, since it can make the two programs differ.
    """
    kernel, grid, args = call
    core_args = kernel.core_args(args)
    try:
        output = builtin.run(grid, core_args, is_dry_run=True)
    except RaceError:
        # A race between the Vector cores rests on a guess, which the vendor's program can refute.
        if kernel.binary.kind != "mix" or not _has_no_hazard(call):
            raise
        output = builtin.unsplit.run(grid, core_args, is_dry_run=True)
    if 0 not in grid:
        require_same_values(call)
        _raise_found(find_hazard, call, "flags")
    device = runtime.current().device
    device.run(kernel.values_binary, grid, core_args, torch.get_num_threads())
    return output


def _has_no_hazard(call: runtime.Call) -> bool:
    try:
        return find_hazard(call) is None
    except Error:
        return False


def require_same_values(call: runtime.Call) -> None:
    """Raises if the vendor's program gives other values than the built-in one."""
    _raise_found(find_miscompile, call, "values")


def _raise_found(
    find: Callable[[runtime.Call], MiscompileError | None], call: runtime.Call, what: str
) -> None:
    """Raises what `find` finds in the vendor's program, or warns that it cannot look."""
    kernel = call.kernel
    try:
        miscompile = find(call)
    except UnsupportedError as error:
        if runtime.current().warn_once.is_first((kernel.file, kernel.line, "not checked", what)):
            reason = f"the {what} of the vendor's program were not checked: {error.reason}"
            FallbackWarning.issue(reason, kernel.name, kernel.file, kernel.line)
        return
    if miscompile is None:
        return
    # Users cannot change a kernel of torch.compile, and no board runs it. So its miscompile matters
    # only if that program computes the values.
    if ORIGIN.get() is None or kernel.values_binary is kernel.binary:
        raise miscompile
    if runtime.current().warn_once.is_first((kernel.file, kernel.line, "miscompiled")):
        reason = f"{miscompile.reason}. The values come from the built-in compiler's program"
        FallbackWarning.issue(reason, kernel.name, kernel.file, kernel.line)


def _spans(tensors: dict[int, torch.Tensor], aliases: dict[int, int]) -> Spans:
    """Returns each tensor's address and length. The first of a group of aliases covers them all."""
    spans = {index: span_of(tensor) for index, tensor in tensors.items()}
    for index, first in aliases.items():
        (begin, end), (other_begin, other_end) = spans[index], spans[first]
        spans[first] = min(begin, other_begin), max(end, other_end)
    return {index: (begin, end - begin) for index, (begin, end) in spans.items()}
