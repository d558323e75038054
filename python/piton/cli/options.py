"""The options that several commands share."""

from __future__ import annotations

from typing import Annotated

import typer
from rich.console import Console

ChipOption = Annotated[
    str, typer.Option("--chip", metavar="C", help="A name from `piton chips`, or a chip file.")
]
CompilerOption = Annotated[
    str | None,
    typer.Option(
        "--compiler",
        metavar="NAME",
        help="`vendor`, `builtin`, or `auto` (the default) for the vendor's if it is installed.",
    ),
]
IrOption = Annotated[
    list[str] | None,
    typer.Option(
        "--ir",
        metavar="KERNEL=FILE",
        help="Use this Linalg or HIVM in place of a kernel's compile.",
    ),
]
OverflowOption = Annotated[
    bool,
    typer.Option("--allow-overflow", help="Warn of an overflow, and still compute the values."),
]
StrayStoresOption = Annotated[
    bool,
    typer.Option("--allow-stray-stores", help="Drop a store outside its tensor, with a warning."),
]
TimeLimitOption = Annotated[
    float | None,
    typer.Option(
        "--time-limit", metavar="SECONDS", help="Stop a compile or a launch that takes longer."
    ),
]
# The script and its arguments. The brackets look unbalanced because Typer adds the outer pair.
Words = Annotated[
    list[str] | None, typer.Argument(metavar="SCRIPT | -m MODULE] [ARGS", hidden=True)
]


def stderr_console() -> Console:
    return Console(stderr=True, highlight=False, markup=False, emoji=False)
