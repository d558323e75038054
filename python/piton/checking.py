"""Running a launch of any front end under the checker (docs/checking.md)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from piton import _core, runtime
from piton.errors import MemoryFault


def run_watched(
    checked: _core.CheckedKernel, checker: _core.Checker, grid: runtime.Grid, args: Sequence[Any]
) -> _core.Remarks:
    """Raises a stray access, or else the first thing that the checker found."""
    device = runtime.current().device
    remarks = device.run(checked.binary, grid, args, torch.get_num_threads(), checker)
    if remarks is not None and remarks[1] is not None:
        what, file, line = remarks[1]
        raise MemoryFault(what, None, file, line)
    checker.raise_finding()
    return remarks
