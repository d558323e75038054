"""`piton toolchain` installs, adds and lists toolchains of the vendor's compiler."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from piton.errors import ToolchainError
from piton.support.progress import ProgressBar, can_show_progress
from piton.units import printable
from piton.vendor import installing, toolchains, wheels
from piton.vendor.toolchains import Toolchain

app = typer.Typer(help="Install the vendor's compiler.", no_args_is_help=True)

WheelsOption = Annotated[
    Path | None,
    typer.Option("--wheels", metavar="DIR", help="Take the wheels from here, with no network."),
]


@app.command()
def install(
    release: Annotated[
        str, typer.Argument(help=f"One of {', '.join(wheels.RELEASES)}.")
    ] = wheels.DEFAULT_RELEASE,
    wheel_folder: WheelsOption = None,
) -> None:
    """Fetch a release through your package index into Piton's own folder, or repair it."""
    with _showing_progress() as progress:
        toolchain = installing.install(release, wheel_folder, progress)
    _announce(
        toolchain,
        f"{toolchain} and {toolchain.front_end_wheel} are installed in {toolchains.root()}",
    )


@app.command()
def add(
    path: Annotated[Path, typer.Argument(help="A folder that holds bishengir-compile.")],
    wheel_folder: WheelsOption = None,
) -> None:
    """Use a compiler that you already have."""
    with _showing_progress() as progress:
        toolchain = installing.add(path, wheel_folder, progress)
    _announce(toolchain, f"added {toolchain}. Its front end is {toolchain.front_end_wheel}")


@app.command("list")
def list_() -> None:
    """List the toolchains, and check their files."""
    present = toolchains.installed()
    table = Table("toolchain", "state", "front end", box=None, pad_edge=False)
    table.add_column("folder", overflow="fold")
    for name in dict.fromkeys([*present, *wheels.RELEASES]):
        label = f"{name} *" if _is_default(name) else name
        if toolchain := present.get(name):
            folder = printable(str(toolchain.compiler_folder))
            table.add_row(label, _state_of(toolchain), toolchain.front_end_wheel.version, folder)
        else:
            front_end = wheels.FRONT_ENDS[wheels.RELEASES[name].front_end]
            table.add_row(label, "not installed", front_end.version)
    Console(highlight=False, markup=False, emoji=False).print(table)
    print("* the default")


def _state_of(toolchain: Toolchain) -> str:
    try:
        toolchain.require_whole(reads_all=True)
    except ToolchainError:
        return "damaged"
    return "ready"


def _is_default(name: str) -> bool:
    return toolchains.default_name() in (name, name.removesuffix(".0"))


def _announce(toolchain: Toolchain, news: str) -> None:
    print(printable(news))
    if not _is_default(toolchain.name):
        default = toolchains.default_name()
        print(f"The default is still {default}. To use this, set PITON_TOOLCHAIN={toolchain.name}")


@contextlib.contextmanager
def _showing_progress() -> Iterator[Callable[[str, float | None], None]]:
    """Shows a bar on a terminal, and otherwise one line for each step."""
    bar = ProgressBar(sys.stderr)
    logged = set()

    def show(status: str, fraction_done: float | None) -> None:
        bar.show(status, fraction_done)
        if not can_show_progress(sys.stderr) and status not in logged:
            logged.add(status)
            print(f"piton: {status}", file=sys.stderr)

    try:
        yield show
    finally:
        bar.hide()
