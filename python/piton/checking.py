"""Running a launch of any front end under the checker (docs/checking.md)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import torch

from piton import _core, runtime
from piton.errors import MemoryFault

# For each argument, the address and the length that it may reach.
Spans: TypeAlias = dict[int, tuple[int, int]]

_MASKED_OFF = (
    "The real compiler's lowering touches masked-off lanes unless the mask is a box: a range plus "
    "scalars on the left of <, <=, >= or ==. Write the mask in that form, or clamp the index"
)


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
    """Computes the values, and raises the stray accesses, or else a race or an undefined value."""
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
    for remarks in reports:
        if remarks is not None and remarks[1]:
            raise _stray_fault(remarks[1])
    for checker in (vendor, plain, tracked):
        if checker is not None:
            checker.raise_finding()
    return reports[-1]


def _stray_fault(strays: Sequence[_core.Stray]) -> MemoryFault:
    """One error, at the first of the lines, that names them all."""
    first = strays[0]
    sentences = []
    for stray in strays:
        sentence = stray.what + (", in a lane that is masked off" if stray.is_masked_off else "")
        if stray is not first:
            is_near = stray.file == first.file
            place = f"On line {stray.line}" if is_near else f"At {stray.file}:{stray.line}"
            sentence = f"{place}, {sentence}"
        sentences.append(sentence)
    if any(stray.is_masked_off for stray in strays):
        sentences.append(_MASKED_OFF)
    return MemoryFault(". ".join(sentences), None, first.file, first.line)
