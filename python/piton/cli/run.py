"""`piton run`."""

from __future__ import annotations

import typer

from piton.api import DEFAULT_CHIP
from piton.cli.options import ChipOption, OverflowOption, Words
from piton.cli.script import Script, install_for_children_too


def run(
    words: Words = None, chip: ChipOption = DEFAULT_CHIP, allow_overflow: OverflowOption = False
) -> None:
    """Run a script like python, with an `npu` device."""
    script = Script.from_words(words or [])
    install_for_children_too(chip, allow_overflow)
    raise typer.Exit(script.run())
