"""`piton run`."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from piton.api import DEFAULT_CHIP
from piton.cli.capture import CaptureOption, LaunchOption, capturing
from piton.cli.diagnostics import JsonOption, reporting
from piton.cli.options import (
    ChipOption,
    CompilerOption,
    IrOption,
    OverflowOption,
    StrayStoresOption,
    TimeLimitOption,
    Words,
)
from piton.cli.script import Script, install_for_children_too


def run(
    words: Words = None,
    chip: ChipOption = DEFAULT_CHIP,
    compiler: CompilerOption = None,
    ir: IrOption = None,
    check: Annotated[
        bool,
        typer.Option("--check", help="Stop at out-of-bounds accesses, races and undefined values."),
    ] = False,
    allow_overflow: OverflowOption = False,
    allow_stray_stores: StrayStoresOption = False,
    capture: CaptureOption = None,
    kernel: Annotated[
        str, typer.Option(metavar="GLOB", help="Capture only from the kernels with such names.")
    ] = "*",
    launch: LaunchOption = None,
    as_json: JsonOption = False,
    time_limit: TimeLimitOption = None,
) -> None:
    """Run a script like python, with an `npu` device."""
    with reporting(sys.stderr if as_json else None) as report:
        script = Script.from_words(words or [])
        install_for_children_too(
            chip, allow_overflow, check, time_limit, compiler, ir, allow_stray_stores
        )
        with capturing(capture, kernel, launch):
            report.run(script, to_exit=True)
