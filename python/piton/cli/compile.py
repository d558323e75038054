"""`piton compile`, which prints each kernel that a script compiles."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable
from typing import Annotated, TextIO

import typer

from piton.api import DEFAULT_CHIP
from piton.cli.diagnostics import JsonOption, output_to_stderr, reporting
from piton.cli.options import ChipOption, OverflowOption, TimeLimitOption, Words
from piton.cli.script import Script, install_for_children_too
from piton.errors import Error, InvalidInputError


def compile_(
    words: Words = None,
    chip: ChipOption = DEFAULT_CHIP,
    after: Annotated[
        str | None, typer.Option(metavar="PASS", help="Print the IR that this pass leaves.")
    ] = None,
    allow_overflow: OverflowOption = False,
    as_json: JsonOption = False,
    time_limit: TimeLimitOption = None,
) -> None:
    """Run a script, and print each kernel's AI Core program. The script's output goes to stderr."""
    listing = sys.stdout
    with reporting(listing if as_json else None) as report:
        wanted = _pass_named(after)
        script = Script.from_words(words or [])
        install_for_children_too(chip, allow_overflow, time_limit=time_limit)
        from piton import _core, runtime
        from piton.runtime.events import CompileEvent, Listener

        programs: list[dict[str, str]] = report.extra.setdefault("programs", [])

        def show(title: str, dump_after: Callable[[str], str]) -> None:
            # If the kernel does not compile, the launch itself raises that error, with advice.
            with contextlib.suppress(Error):
                text = dump_after(wanted if after else _core.LISTING)
                if as_json:
                    programs.append({"kernel": title, "after": wanted, "text": text})
                else:
                    print_to(listing, f"// {title}, after {wanted}\n{text}")

        class Printer(Listener):
            def on_compile(self, event: CompileEvent) -> None:
                show(event.title, event.dump_after)

        runtime.current().events.subscribe(Printer())
        with output_to_stderr() if as_json else contextlib.redirect_stdout(sys.stderr):
            report.run(script, to_exit=True)


def print_to(listing: TextIO, text: str) -> None:
    """Prints, and ignores a reader that closes the pipe early, as `head` does."""
    try:
        print(text, file=listing, flush=True)
    except BrokenPipeError:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), listing.fileno())


def _pass_named(name: str | None) -> str:
    from piton import _core

    passes = _core.pass_names()
    wanted = (name or passes[-1]).replace("_", "-")
    if wanted not in passes:
        raise InvalidInputError(f"unknown pass '{name}': the passes are {', '.join(passes)}")
    return wanted
