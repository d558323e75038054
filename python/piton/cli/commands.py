from __future__ import annotations

import contextlib
import enum
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

import piton
from piton.api import DEFAULT_CHIP
from piton.cli.script import Script, install_for_children_too
from piton.errors import Error, InvalidInputError
from piton.report.summary import print_summary

_USAGE_ERROR = 2
_DEMOS = Path(piton.__file__).parent / "demos"
# Whatever follows the script's name is the script's, even if it looks like one of our options.
_PASS_THROUGH = {"ignore_unknown_options": True, "allow_interspersed_args": False}

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class L2(enum.StrEnum):
    CARRY = "carry"
    COLD = "cold"
    WARM = "warm"


ChipOption = Annotated[
    str, typer.Option("--chip", metavar="C", help="A name from `piton chips`, or a chip file.")
]
OverflowOption = Annotated[
    bool,
    typer.Option("--allow-overflow", help="Warn of an overflow, and still compute the values."),
]
Words = Annotated[
    list[str] | None, typer.Argument(metavar="(SCRIPT | -m MODULE) [ARGS]...", show_default=False)
]


def _stderr() -> Console:
    return Console(stderr=True, highlight=False, markup=False, emoji=False)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"piton {piton.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Run and profile Ascend NPU kernels with no NPU. All times are simulated."""


@app.command(context_settings=_PASS_THROUGH)
def run(
    words: Words = None, chip: ChipOption = DEFAULT_CHIP, allow_overflow: OverflowOption = False
) -> None:
    """Run a script like python, with an `npu` device."""
    script = Script.from_words(words or [])
    install_for_children_too(chip, allow_overflow)
    raise typer.Exit(script.run())


def _profile(script: Script, output: Path | None, kernel: str = "*", l2: str = "carry") -> int:
    from piton import runtime

    runtime.current().tell_children_of_profile()
    with piton.profile(kernel=kernel, l2=l2) as recorded:
        if output is not None:
            output.mkdir(parents=True, exist_ok=True)
        status = script.run()
    sys.stdout.flush()
    console = _stderr()
    print_summary(recorded, console)
    if output is not None:
        console.print(f"Wrote {recorded.save(output)}", soft_wrap=True)
    return status


@app.command(context_settings=_PASS_THROUGH)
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
    raise typer.Exit(_profile(script, output.absolute(), kernel, l2.value))


@app.command("compile", context_settings=_PASS_THROUGH)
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


@app.command()
def chips(
    name: Annotated[
        str | None, typer.Argument(help="Show each figure of this chip, with its source.")
    ] = None,
) -> None:
    """List the chips."""
    from piton import chips as chip_files

    table = Table(box=None, pad_edge=False)
    if name is not None:
        for heading in ("figure", "value", "basis", "source"):
            table.add_column(heading, overflow="fold")
        for key, figure in chip_files.load(name).figures.items():
            value = figure.value if isinstance(figure.value, str) else f"{figure.value:.12g}"
            table.add_row(key, value, figure.basis, figure.source)
    else:
        table.add_column("chip")
        for heading in (
            "Cube",
            "Vector",
            "MHz",
            "UB KiB",
            "L2 MiB",
            "HBM GiB",
            "HBM GB/s",
            "TFLOP/s",
        ):
            table.add_column(heading, justify="right")
        for chip in map(chip_files.load, chip_files.names()):
            sizes = (
                chip.number("memories.UB.bytes") / 2**10,
                chip.number("l2.bytes") / 2**20,
                chip.number("hbm.bytes") / 2**30,
            )
            figures = (
                chip.cube_cores,
                chip.vector_cores,
                chip.mhz,
                *sizes,
                chip.number("hbm.gb_per_s"),
                chip.cube_tflops,
            )
            table.add_row(
                chip.name + " *" * (chip.name == DEFAULT_CHIP),
                *(f"{figure:.0f}" for figure in figures),
            )
        table.caption = "* the default. HBM GB/s is sustained; TFLOP/s is the Cube's fp16 peak."
    Console(highlight=False, markup=False, emoji=False).print(table)


@app.command(context_settings={"ignore_unknown_options": True, "allow_extra_args": True})
def demo(
    context: typer.Context,
    name: Annotated[str, typer.Argument()] = "softmax",
    chip: ChipOption = DEFAULT_CHIP,
) -> None:
    """Check and profile a built-in add, softmax or matmul."""
    demos = sorted(path.stem for path in _DEMOS.glob("[!_]*.py"))
    if name not in demos:
        raise InvalidInputError(f"unknown demo '{name}': the demos are {', '.join(demos)}")
    piton.install(chip)
    raise typer.Exit(_profile(Script(f"piton.demos.{name}", True, context.args), None))


def main() -> None:
    try:
        app(prog_name="piton")
    except (Error, OSError) as error:
        print(f"piton: {error}", file=sys.stderr)
        sys.exit(_USAGE_ERROR)
