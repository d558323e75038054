"""`piton profile`."""

from __future__ import annotations

import enum
import sys
from pathlib import Path
from typing import Annotated

import typer

import piton
from piton.api import DEFAULT_CHIP
from piton.cli.options import ChipOption, OverflowOption, Words, stderr_console
from piton.cli.script import Script, install_for_children_too
from piton.report.summary import print_summary


class L2(enum.StrEnum):
    CARRY = "carry"
    COLD = "cold"
    WARM = "warm"


def profile_script(
    script: Script, output: Path | None, kernel: str = "*", l2: str = "carry"
) -> int:
    from piton import runtime

    runtime.current().tell_children_ofprofile_script()
    with piton.profile(kernel=kernel, l2=l2) as recorded:
        if output is not None:
            output.mkdir(parents=True, exist_ok=True)
        status = script.run()
    sys.stdout.flush()
    console = stderr_console()
    print_summary(recorded, console)
    if output is not None:
        console.print(f"Wrote {recorded.save(output)}", soft_wrap=True)
    return status


def profile(
    words: Words = None,
    chip: ChipOption = DEFAULT_CHIP,
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="DIR", help="Where profile.json goes.")
    ] = Path("piton-profile"),
    kernel: Annotated[
        str, typer.Option(metavar="GLOB", help="Record only the kernels with such names.")
    ] = "*",
    l2: Annotated[L2, typer.Option("--l2", help="What L2 holds at each launch.")] = L2.CARRY,
    allow_overflow: OverflowOption = False,
) -> None:
    """Run a script, and simulate each of its launches."""
    script = Script.from_words(words or [])
    install_for_children_too(chip, allow_overflow)
    # The script may change the working directory.
    raise typer.Exit(profile_script(script, output.absolute(), kernel, l2.value))
