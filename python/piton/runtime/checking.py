"""Running a launch of any front end under the checker (docs/how-to/check.md)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import torch

from piton import _core, runtime
from piton.errors import MemoryFault

# For each argument, the address and the length that it may reach.
Spans: TypeAlias = dict[int, tuple[int, int]]

# Why a chip touches lanes that the source masks off, and how to avoid it.
_CAUSES = {
    _core.StrayKind.masked_lane: (
        "The real compiler's lowering touches masked-off lanes unless the mask is a box: a range "
        "plus scalars on the left of <, <=, >= or ==. Write the mask in that form, or clamp the "
        "index"
    ),
    _core.StrayKind.masked_scalar: (
        "The real compiler's lowering loads a scalar whatever its mask is, and then selects. Put "
        "the load under an `if`, or clamp the index"
    ),
    _core.StrayKind.masked_atomic: (
        "The real compiler's lowering ignores an atomic's mask if that is a scalar, so a chip "
        "makes this update. Put the atomic under an `if`"
    ),
}


class Runs(NamedTuple):
    """The programs that check one launch, each with the spans of its arguments.

    `plain` is what an unchecked launch runs, and gives the values. The others are dry runs.
    `vendor` is the real compiler's lowering with a block for each program, if `plain` is not that.
    `tracked` follows undefined values, if there can be any.
    """

    plain: tuple[_core.Kernel, Spans]
    vendor: tuple[_core.Kernel, Spans] | None = None
    tracked: tuple[_core.TrackedKernel, Spans] | None = None


def run_checked(
    runs: Runs,
    grid: runtime.Grid,
    args: Sequence[Any],
    uninitialised: Sequence[_core.WrittenBytes] = (),
) -> _core.Remarks:
    """Computes the values, and raises the stray accesses, or else a race or an undefined value.

    A row gather that reads past its tensor is only returned, to become a warning. No mask prevents
    that, and the ways round it give up either the gather or its speed.
    """
    device, launch = runtime.current().device, (grid, args, torch.get_num_threads())
    reports: list[_core.Remarks] = []
    vendor = tracked = None
    if runs.vendor is not None:
        vendor = _core.Checker(*runs.vendor, [])
        reports.append(device.dry_run(runs.vendor[0], *launch, vendor, values=True))
    if runs.tracked is not None:
        tracked = _core.Checker(*runs.tracked, uninitialised)
        device.dry_run(runs.tracked[0].binary, *launch, tracked, values=False)
        # Only that run can tell which lanes of a store are written back unchanged.
        uninitialised = tracked.unmarked()
    plain = _core.Checker(*runs.plain, uninitialised, between_programs=vendor is None)
    reports.append(device.run(runs.plain[0], *launch, plain))
    long_rows: list[_core.Stray] = []
    for _, strays in filter(None, reports):
        if faults := [stray for stray in strays if stray.kind is not _core.StrayKind.rest_of_row]:
            raise _stray_fault(faults)
        long_rows += strays
    for checker in (vendor, plain, tracked):
        if checker is not None:
            checker.raise_finding()
    printed = reports[-1][0] if reports[-1] else ""
    return (printed, long_rows) if printed or long_rows else None


def _stray_fault(strays: Sequence[_core.Stray]) -> MemoryFault:
    """One error, at the first of the lines, that names them all."""
    first = strays[0]
    sentences = []
    for stray in strays:
        sentence = stray.what + (", in a lane that is masked off" if stray.kind in _CAUSES else "")
        if stray is not first:
            is_near = stray.file == first.file
            place = f"On line {stray.line}" if is_near else f"At {stray.file}:{stray.line}"
            sentence = f"{place}, {sentence}"
        sentences.append(sentence)
    kinds = {stray.kind for stray in strays}
    sentences += [cause for kind, cause in _CAUSES.items() if kind in kinds]
    return MemoryFault(". ".join(sentences), None, first.file, first.line)
