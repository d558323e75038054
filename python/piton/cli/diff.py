"""`piton diff`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from piton.errors import InvalidInputError
from piton.report.diff import changes_between, print_diff
from piton.report.profile import Profile
from piton.units import printable

_REGRESSED = 1


def _percent(text: str) -> float:
    try:
        percent = float(text.strip().removesuffix("%"))
    except ValueError:
        percent = -1
    if not percent >= 0:
        raise InvalidInputError(f"--threshold must be a percentage such as 5 or 2.5%, not {text!r}")
    return percent


def diff(
    before: Annotated[Path, typer.Argument(metavar="DIR", help="The profile to compare with.")],
    after: Annotated[Path, typer.Argument(metavar="DIR", help="The new profile.")],
    threshold: Annotated[
        str | None,
        typer.Option(metavar="PERCENT", help="Exit with 1 if a kernel or the total slows by more."),
    ] = None,
) -> None:
    """Compare two profiles, kernel by kernel."""
    limit = None if threshold is None else _percent(threshold)
    profiles = Profile.load(before), Profile.load(after)
    console = Console(highlight=False, markup=False, emoji=False)
    print_diff(*profiles, console, limit or 0)
    if limit is None:
        return
    # A run that stopped early must not be mistaken for a faster one.
    for path, profile in zip((before, after), profiles, strict=True):
        if profile.exit_status != 0:
            raise InvalidInputError(f"{path}: its script ended with status {profile.exit_status}")
        if profile.incomplete:
            raise InvalidInputError(f"{path}: launches may be missing: {profile.incomplete}")
        if not profile.counted:
            raise InvalidInputError(f"{path}: the profile holds no launch")
    slower = [change for change in changes_between(*profiles) if change.exceeds(limit)]
    console.print()
    for change in slower:
        name = printable(f"{change.kernel} {change.tensors}".strip())
        console.print(f"Regression: {name} is {change.percent:.1f}% slower.", style="red")
    if slower:
        raise typer.Exit(_REGRESSED)
    console.print(f"Nothing is more than {limit:g}% slower.")
