"""Handles input files shorter than their tensors, which SWFT accepts, leaving the rest unset."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from piton import _core, runtime
from piton.errors import MemoryFault, ShortInputWarning, StrayLoadWarning
from piton.frontends.swft.errors import user_location
from piton.frontends.swft.launch import CompiledStage
from piton.frontends.swft.memory import DeviceArray


class ShortInput(NamedTuple):
    path: Path
    file_bytes: int
    declared: str  # such as "FP32[64] in GM"
    declared_bytes: int

    def __str__(self) -> str:
        return (
            f"{self.path} has {self.file_bytes} bytes, but {self.declared} takes "
            f"{self.declared_bytes}"
        )

    def warn(self) -> None:
        message = f"{self}. Was it saved in the dtype and the shape that were declared?"
        warnings.warn_explicit(message, ShortInputWarning, *user_location())

    def report_read(self, kernel: str | None, file: str, line: int) -> None:
        """Reports a read of the missing part: as an error under `--check`, else as a warning."""
        what = f"it reads past the end of its input: {self}"
        if runtime.current().settings.check:
            raise MemoryFault(what, kernel, file, line)
        reason = f"{what}; such lanes read as zero here, but not on a chip"
        StrayLoadWarning.issue(reason, kernel, file, line)


def check_stage(
    stage: CompiledStage, held: Sequence[Any], short: dict[DeviceArray, ShortInput]
) -> None:
    """Reports the lines of a stage that read the missing part of an input.

    If the stage stores to that part, it is removed from `short`, so later stages may read it.
    """
    for array in [each for each in short if each in held]:
        accesses = _out_of_bounds(stage, held, {array: short[array]}) - _out_of_bounds(
            stage, held, {}
        )
        for file, line, is_store in sorted(accesses):
            if not is_store:
                short[array].report_read(stage.name, file, line)
        if any(is_store for _, _, is_store in accesses):
            del short[array]


def _out_of_bounds(
    stage: CompiledStage, held: Sequence[Any], short: dict[DeviceArray, ShortInput]
) -> set[tuple[str, int, bool]]:
    """Returns a dry run's out-of-bounds accesses, with each short tensor ending at its
    file's end.
    """
    device = _core.Device()
    for array in {each for each in held if isinstance(each, DeviceArray)}:
        device.attach(
            array.address, short[array].file_bytes if array in short else len(array.bytes)
        )
    output, _ = device.simulate(
        stage.binary,
        (stage.blocks, 1, 1),
        stage.addresses(held),
        torch.get_num_threads(),
        _core.L2Start.carry,
        _core.LaunchMode.dry_run,
    )
    accesses = output.out_of_bounds if output else []
    return {(access.file, access.line, access.is_store) for access in accesses}
