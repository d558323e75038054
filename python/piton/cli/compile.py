"""`piton compile`, which prints each kernel that a script compiles."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Annotated, Any, TextIO

import typer

from piton.api import DEFAULT_CHIP
from piton.cli.diagnostics import JsonOption, output_to_stderr, reporting
from piton.cli.options import ChipOption, OverflowOption, TimeLimitOption, Words
from piton.cli.script import Script, install_for_children_too
from piton.errors import Error, InvalidInputError


def compile_(
    words: Words = None,
    chip: ChipOption = DEFAULT_CHIP,
    compiler: Annotated[
        str, typer.Option(metavar="NAME", help="`builtin`, or `vendor` for the real compiler.")
    ] = "builtin",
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
        if compiler not in ("builtin", "vendor"):
            raise InvalidInputError(f"unknown compiler '{compiler}': give builtin or vendor")
        if compiler == "vendor" and after:
            raise InvalidInputError("--after names a pass of the built-in compiler only")
        wanted = _pass_named(after)
        script = Script.from_words(words or [])
        install_for_children_too(chip, allow_overflow, time_limit=time_limit)
        from piton import _core, runtime
        from piton.cli.vendor_verdicts import Verdicts
        from piton.runtime.events import CompileEvent, Listener

        programs: list[dict[str, Any]] = report.extra.setdefault("programs", [])

        def show(entry: dict[str, Any], text: str) -> None:
            if as_json:
                programs.append(entry)
            else:
                print_to(listing, text)

        class Printer(Listener):
            def on_compile(self, event: CompileEvent) -> None:
                # If the kernel does not compile, the launch itself raises that error, with advice.
                with contextlib.suppress(Error):
                    text = event.dump_after(wanted if after else _core.LISTING)
                    entry = {"kernel": event.title, "after": wanted, "text": text}
                    show(entry, f"// {event.title}, after {wanted}\n{text}")

        verdicts = Verdicts(show) if compiler == "vendor" else None
        runtime.current().events.subscribe(verdicts or Printer())
        with output_to_stderr() if as_json else contextlib.redirect_stdout(sys.stderr):
            report.run(script, to_exit=True)
        if verdicts:
            print(f"piton: {verdicts.summary()}", file=sys.stderr)
            report.status = report.status or verdicts.exit_status()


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
