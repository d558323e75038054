"""`piton opt`, which runs compiler passes on a file of IR."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from piton.api import DEFAULT_CHIP
from piton.cli.compile import print_to
from piton.cli.options import ChipOption
from piton.errors import InvalidInputError
from piton.support.reading import MIB, read_text
from piton.support.spelling import suggestion

if TYPE_CHECKING:
    from piton import _core

_MAX_BYTES = 256 * MIB
_MAX_COUNT = 64  # of iterations in flight, or of pieces


def opt(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Tile IR, buffer IR or HIVM.")],
    passes: Annotated[
        list[str] | None,
        typer.Option("--pass", metavar="PASS", help="Run this pass. It can be repeated."),
    ] = None,
    first: Annotated[
        str | None, typer.Option("--from", metavar="PASS", help="Run the pipeline from this pass.")
    ] = None,
    last: Annotated[
        str | None, typer.Option("--to", metavar="PASS", help="Run the pipeline up to this pass.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Set an option of the passes."),
    ] = None,
    chip: ChipOption = DEFAULT_CHIP,
) -> None:
    """Verify a file of IR, run compiler passes on it, and print the result."""
    from piton import _core
    from piton.target import load_target

    if passes and (first or last):
        raise InvalidInputError("give either --pass, or --from and --to")
    options = pass_options(settings or [])
    text = read_text(file, _MAX_BYTES)
    names = [_dashed(name) for name in passes or []]
    # A file's name may hold bytes that are not UTF-8, which the core does not take.
    shown = str(file).encode(errors="replace").decode()
    core = load_target(chip).core
    result = _core.run_passes(text, shown, core, options, names, _dashed(first), _dashed(last))
    print_to(sys.stdout, result.removesuffix("\n"))


def _dashed(name: str | None) -> str:
    return (name or "").replace("_", "-")


def pass_options(settings: list[str]) -> _core.Options:
    """Returns the passes' default options, changed by each NAME=VALUE in `settings`."""
    from piton import _core

    options = _core.Options()
    names = [
        name
        for name in dir(options)
        if not name.startswith("_") and isinstance(getattr(options, name), int)
    ]
    for setting in settings:
        name, _, value = setting.partition("=")
        if name not in names:
            raise InvalidInputError(
                f"unknown option '{name}'{suggestion(name, names)}: "
                f"the options are {', '.join(names)}"
            )
        if isinstance(getattr(options, name), bool):
            if value not in ("true", "false"):
                raise InvalidInputError(f"{name} is true or false, not '{value}'")
            setattr(options, name, value == "true")
        elif value in map(str, range(1, _MAX_COUNT + 1)):
            setattr(options, name, int(value))
        else:
            raise InvalidInputError(f"{name} is a number from 1 to {_MAX_COUNT}, not '{value}'")
    return options
