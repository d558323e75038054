"""Compiling a Triton kernel for `--check` (docs/checking.md)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from piton import _core, runtime
from piton.arguments import overlapping, span_of, tensors_among
from piton.checking import run_watched
from piton.npu import uninitialised
from piton.triton.options import LaunchOptions

_UNKNOWN_ORIGIN = -1  # of an address that the kernel loads, or chooses at run time


class CheckedKernel:
    """Compiles once for each set of arguments that are not all written, since most are."""

    def __init__(self, tile_ir: _core.Function, options: LaunchOptions, has_dot: bool) -> None:
        self._tile_ir = tile_ir
        self._options = options
        self._has_dot = has_dot
        self._compiled: dict[object, _core.CheckedKernel] = {}

    def run(self, grid: runtime.Grid, args: Sequence[Any]) -> _core.Remarks:
        """Computes the launch's values, and raises the first thing that is wrong with it."""
        tensors = tensors_among(args)
        with_gaps = uninitialised.with_gaps()
        unwritten = {index for index, tensor in tensors.items() if uninitialised.has_gaps(tensor)}
        if with_gaps:
            unwritten.add(_UNKNOWN_ORIGIN)
        # Not the launch's own aliases: its shadow tiles can give a Cube kernel Vector work too.
        aliases = overlapping(args) if self._has_dot else {}
        checked = self._compile(aliases, unwritten)
        checker = _core.Checker(checked, _spans(tensors, aliases), with_gaps)
        return run_watched(checked, checker, grid, args)

    def _compile(self, aliases: dict[int, int], unwritten: set[int]) -> _core.CheckedKernel:
        chip = runtime.current().chip
        key = (chip, frozenset(unwritten), *aliases.items())
        if key not in self._compiled:
            options = self._options.for_core(runtime.current().settings.loop_over_grid)
            options.aliases = aliases
            self._compiled[key] = _core.compile_checked(
                self._tile_ir, chip.core, options, unwritten
            )
        return self._compiled[key]


def _spans(tensors: dict[int, torch.Tensor], aliases: dict[int, int]) -> dict[int, tuple[int, int]]:
    """The address and length that each argument may reach. The first of aliases stands for all."""
    spans = {index: span_of(tensor) for index, tensor in tensors.items()}
    for index, first in aliases.items():
        (begin, end), (other_begin, other_end) = spans[index], spans[first]
        spans[first] = min(begin, other_begin), max(end, other_end)
    return {index: (begin, end - begin) for index, (begin, end) in spans.items()}
