"""`piton compile`."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from piton.api import DEFAULT_CHIP
from piton.cli.options import ChipOption, OverflowOption, Words
from piton.cli.script import Script, install_for_children_too
from piton.errors import Error, InvalidInputError


def compile_(
    words: Words = None,
    chip: ChipOption = DEFAULT_CHIP,
    after: Annotated[
        str | None, typer.Option(metavar="PASS", help="Print the kernel as this pass leaves it.")
    ] = None,
    allow_overflow: OverflowOption = False,
) -> None:
    """Run a script, and print each kernel's AI Core program. The script's output goes to stderr."""
    from piton import _core

    passes = _core.pass_names()
    wanted = (after or passes[-1]).replace("_", "-")
    if wanted not in passes:
        raise InvalidInputError(f"unknown pass '{after}': the passes are {', '.join(passes)}")
    script = Script.from_words(words or [])
    install_for_children_too(chip, allow_overflow)
    from piton import runtime

    listing = sys.stdout

    def show(title: str, dump_after: Callable[[str], str]) -> None:
        # The compile that follows raises the same error, with its explanation.
        with contextlib.suppress(Error):
            print(f"// {title}, after {wanted}\n{dump_after(wanted)}", file=listing)

    runtime.current().on_compile = show
    with contextlib.redirect_stdout(sys.stderr):
        raise typer.Exit(script.run())
