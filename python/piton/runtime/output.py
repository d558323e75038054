"""Shows the user a launch's output: what the kernel printed, and its out-of-bounds accesses."""

from __future__ import annotations

import sys

from piton import _core
from piton.errors import StrayLoadWarning, StrayStoreWarning
from piton.runtime.calls import ORIGIN, Launchable
from piton.support.locks import Lock

_ROW_GATHER = (
    ", in a lane that is masked off. The real compiler's lowering gathers whole rows of the tile, "
    "whatever the mask on its columns is. Leave room for that at the end of the tensor, or make "
    "the tile as wide as the row, or load one row at a time in a loop"
)


class WarnOnce:
    """Remembers which messages have been shown, so that a loop does not repeat them."""

    def __init__(self) -> None:
        self._shown: set[object] = set()
        self._lock = Lock()

    def is_first(self, key: object) -> bool:
        with self._lock:
            is_first = key not in self._shown
            self._shown.add(key)
        return is_first


def show_output(kernel: Launchable, output: _core.LaunchOutput, warn_once: WarnOnce) -> None:
    sys.stdout.write(output.printed)
    for access in output.out_of_bounds:
        # Users cannot change the kernels of torch.compile, and those never run on a chip.
        if access.kind is _core.OutOfBoundsKind.rest_of_row and ORIGIN.get() is not None:
            continue
        if warn_once.is_first((access.file, access.line, access.is_store, access.kind)):
            reason = access.description + _consequence(access)
            warning = StrayStoreWarning if access.is_store else StrayLoadWarning
            warning.issue(reason, kernel.name, access.file, access.line)


def _consequence(access: _core.OutOfBounds) -> str:
    if access.kind is _core.OutOfBoundsKind.rest_of_row:
        return _ROW_GATHER
    effect = "are dropped" if access.is_store else "read as zero"
    return f"; such lanes {effect} here, but not on a chip"
