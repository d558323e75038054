"""`piton validate`: simulated times against measured ones."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.table import Column, Table

from piton.compat import environment
from piton.errors import InvalidInputError
from piton.profiling.model import Profile
from piton.support import ownership
from piton.support.files import write_whole
from piton.units import printable

if TYPE_CHECKING:
    from piton.validation import tables
    from piton.validation.scoring import Result


def validate(
    csv: Annotated[
        Path | None,
        typer.Argument(help="op_summary, kernel_details, or a table like the built-in one."),
    ] = None,
    profile: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A profile of the script that msprof timed.")
    ] = None,
    fit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a chip file that fits the board.")
    ] = None,
    chip: Annotated[
        str | None, typer.Option(help="The chip file that the profile was made with, for --fit.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a scatter plot, as SVG.")
    ] = None,
    rows: Annotated[bool, typer.Option("--rows", help="List every measurement.")] = False,
) -> None:
    """Compare simulated times with public measurements, or with those of your own board."""
    from piton.validation import board, measurements, tables
    from piton.validation.plot import SIGNATURE, scatter

    console = Console(markup=False, highlight=False, emoji=False)
    table = tables.Table(csv, measurements.TIME, *board.DURATIONS) if csv else None
    is_msprof = table is not None and any(map(table.has, board.DURATIONS))
    if is_msprof != (profile is not None) or (fit and not profile):
        raise InvalidInputError(
            "msprof's op_summary or torch_npu's kernel_details (with a column of durations) and "
            "--profile go together, and --fit needs both"
        )
    if fit:
        ownership.require_replaceable(fit, board.FIT_SIGNATURE)
        ownership.require_unedited(fit)
    if plot:
        ownership.require_replaceable(plot, SIGNATURE)
    if fit and plot and fit.resolve() == plot.resolve():
        raise InvalidInputError(f"--fit and --plot both name {fit}")
    if table and profile:
        results = _against_board(console, table, Profile.load(profile), fit, chip)
    else:
        results = _against_table(console, table, rows)
    if plot and results:
        write_whole(plot, scatter(results))
        console.print(f"Wrote {plot}")


def _table(*headers: str, left: int = 1) -> Table:
    columns = (
        Column(header, justify="left" if i < left else "right", overflow="fold")
        for i, header in enumerate(headers)
    )
    return Table(*columns, box=None, pad_edge=False)


def _busiest(ratios: dict[str, float]) -> str:
    pipe = max(ratios, key=ratios.__getitem__, default="")
    return pipe and f"{pipe} {ratios[pipe]:.2f}"


def _list_rows(console: Console, results: Sequence[Result]) -> None:
    table = _table("", "measured us", "simulated us", "error", "busiest there", "busiest here")
    for each in results:
        row = each.measurement
        times = f"{row.time_us:.2f}", f"{each.simulated_us:.2f}", f"{each.error():+.0%}"
        table.add_row(printable(row.id), *times, _busiest(row.ratios), _busiest(each.ratios))
    console.print(table, "")


def _say_pipes(console: Console, results: Sequence[Result]) -> None:
    from piton.validation import scoring

    same, count, gap = scoring.busiest_pipes(results)
    if count:
        console.print(
            f"Busiest pipe: right in {same} of {count}; a ratio is {gap:.3f} off on average"
        )


def _against_board(
    console: Console, csv: tables.Table, profile: Profile, fit: Path | None, chip: str | None
) -> list[Result]:
    from piton.validation import board, scoring

    matches, left_out = board.match(csv, profile)
    results = [result for result, _ in matches]
    errors = scoring.errors(results)
    if errors is None:
        raise InvalidInputError(
            "; ".join([f"{csv.path} has no launch of the profile", *left_out[:5]])
        )
    _list_rows(console, results)
    if any(row.text("basis") == "simulated" for row in csv.rows):
        console.print(f"Piton wrote {csv.path}: its times are simulated too, not measured.")
    for reason in left_out:
        console.print(printable(f"Left out {reason}"))
    console.print(
        f"Median error {errors.median:.1%}; {errors.close:.0%} within {scoring.CLOSE:.0%}"
    )
    _say_pipes(console, results)
    if fit:
        if chip and Path(chip).resolve() == fit.resolve():
            raise InvalidInputError(f"the fit extends {chip}, so it cannot replace that file")
        text, factors = board.fit(matches, chip or profile.chip)
        ownership.keep_if_unverified(fit)
        write_whole(fit, ownership.with_checksum(text))
        changed = ", ".join(f"{part} x{by:g}" for part, by in factors.items() if by != 1)
        console.print(
            f"Wrote {fit} ({changed or 'no change'}). Profile with --chip {fit} to check it."
        )
    return results


def _against_table(console: Console, csv: tables.Table | None, lists_rows: bool) -> list[Result]:
    environment.check()
    from piton.validation import measurements, scoring, simulation

    rows = measurements.times(csv) if csv else measurements.times()
    held_out = {} if csv else {each.measurement.id: each.held_out_us for each in scoring.results()}
    with Console(stderr=True).status("Simulating"):
        results = [
            simulation.result_of(row, held_out.get(row.id))
            for row in rows
            if row.use in ("score", "rank")
        ]
    scored = [each for each in results if each.measurement.use == "score"]
    if lists_rows:
        _list_rows(console, results)

    console.print(f"Median error of the simulated time, and the share within {scoring.CLOSE:.0%}")
    table = _table("", "rows", "as shipped", "family held out", "plain roofline")
    groups: dict[str, list[Result]] = {}
    for field in ("family", "chip"):
        for each in sorted(scored, key=lambda each: getattr(each.measurement, field)):
            groups.setdefault(getattr(each.measurement, field), []).append(each)
    for name, group in [*groups.items(), ("all", scored)]:
        kinds = scoring.simulated, scoring.held_out, scoring.roofline
        found = (scoring.errors(group, kind) for kind in kinds)
        cells = (f"{each.median:.1%} {each.close:5.0%}" if each else "" for each in found)
        table.add_row(
            printable(name), str(len(group)), *cells, style="bold" if group is scored else None
        )
    console.print(table, "")
    (right, count), (all_right, all_count) = scoring.rankings(scored), scoring.rankings(results)
    console.print(
        f"Pairs ranked rightly: {right} of {count} device-timed; {all_right} of {all_count} in all"
    )
    _say_pipes(console, scored)
    if csv is None:
        _say_verdicts(console)
    return scored


def _say_verdicts(console: Console) -> None:
    from piton import chips
    from piton.validation import measurements, simulation

    for title, from_oracle in (("reported by users", False), ("from the real compiler", True)):
        right: dict[bool, list[bool]] = {True: [], False: []}
        for each in measurements.verdicts():
            if (each.id == "oracle") == from_oracle:
                ours = simulation.fits(each.workload, chips.load(each.chip))
                right[each.fits].append(ours == each.fits)
        fits, overflows = (f"{sum(each)} of {len(each)}" for each in right.values())
        console.print(f"Verdicts {title}: {fits} fits and {overflows} overflows agree")
