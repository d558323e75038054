"""The table of commands. Each has a module of its own."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

import piton
from piton.cli import chips, compile, demo, diff, opt, profile, run, toolchain, tune, validate
from piton.errors import Error

_USAGE_ERROR = 2
# Whatever follows the script's name is the script's, even if it looks like one of our options.
_PASS_THROUGH = {"ignore_unknown_options": True, "allow_interspersed_args": False}

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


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
    """Run, profile and tune Ascend NPU kernels with no NPU. All times are simulated."""


app.command(context_settings=_PASS_THROUGH)(run.run)
app.command(context_settings=_PASS_THROUGH)(profile.profile)
app.command(context_settings=_PASS_THROUGH)(tune.tune)
app.command("compile", context_settings=_PASS_THROUGH)(compile.compile_)
app.command()(opt.opt)
app.command()(diff.diff)
app.command()(chips.chips)
app.add_typer(toolchain.app, name="toolchain")
app.command()(validate.validate)
app.command(context_settings={"ignore_unknown_options": True, "allow_extra_args": True})(demo.demo)


def main() -> None:
    try:
        app(prog_name="piton")
    except (Error, OSError) as error:
        # `str` would put "[Errno N]" before an OSError's message. One that has no file name is
        # Piton's own, and its message is complete without that.
        is_own_os_error = isinstance(error, OSError) and error.strerror and not error.filename
        print(f"piton: {error.args[1] if is_own_os_error else error}", file=sys.stderr)
        sys.exit(_USAGE_ERROR)
