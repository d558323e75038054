"""`piton profile`."""

from __future__ import annotations

import contextlib
import enum
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

import piton
from piton.api import DEFAULT_CHIP
from piton.cli.capture import CaptureOption, LaunchOption, capturing
from piton.cli.options import (
    ChipOption,
    CompilerOption,
    IrOption,
    OverflowOption,
    StrayStoresOption,
    TimeLimitOption,
    Words,
    stderr_console,
)
from piton.cli.script import Script, install_for_children_too
from piton.profiling.options import TIMELINE_EVENTS
from piton.report.summary import print_summary
from piton.units import count


class L2(enum.StrEnum):
    CARRY = "carry"
    COLD = "cold"
    WARM = "warm"


class Detail(enum.StrEnum):
    TIMES = "times"
    STALLS = "stalls"
    FULL = "full"


@contextlib.contextmanager
def _exiting_cleanly_on(*signals: signal.Signals) -> Iterator[None]:
    """Turns fatal signals into SystemExit, so that a cancelled job still saves its profile."""
    fatal = [each for each in signals if signal.getsignal(each) is signal.SIG_DFL]
    process = os.getpid()

    def unwind(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        if os.getpid() != process:  # A forked child keeps the default action.
            signal.raise_signal(number)
        raise SystemExit(128 + number)

    for each in fatal:
        signal.signal(each, unwind)
    try:
        yield
    finally:
        for each in fatal:
            signal.signal(each, signal.SIG_DFL)


def _timing_only_notice(deferred: int) -> str:
    return (
        f"TIMING ONLY: OUTPUTS WERE NOT COMPUTED for {count(deferred, 'launch')}. Any other "
        "ran in full, because the script or a later launch needed its values. Cycles are those of "
        "a full run."
    )


def profile_script(script: Script, output: Path | None, **settings: Any) -> int:
    """Profiles a script with the keywords of `piton.profile`, and returns its exit status."""
    from piton.cli.leftovers import wait_for_descendants
    from piton.report import files

    process = os.getpid()
    with piton.profile(progress=True, **settings) as recorded:
        if output is not None:
            files.prepare(output, recorded.is_op_level)
        with _exiting_cleanly_on(signal.SIGTERM, signal.SIGHUP):
            recorded.exit_status = script.run(to_exit=True)
            if os.getpid() == process and recorded.exit_status == 0:
                try:
                    recorded.incomplete = wait_for_descendants() or recorded.incomplete
                except (KeyboardInterrupt, SystemExit):
                    recorded.incomplete = "the wait for child processes was interrupted"
    if os.getpid() != process:  # The script forked, and this is its child.
        return recorded.exit_status
    console = stderr_console()
    try:
        if output is not None:
            recorded.save(output)
    finally:  # The summary is printed even if the profile cannot be saved.
        sys.stdout.flush()
        print_summary(recorded, console)
        if (deferred := recorded.outputs_not_computed) is not None:
            console.print(_timing_only_notice(deferred), style="bold yellow")
    if output is not None:
        beside = "beside profile.json, trace.json and msprof's files"
        console.print(f"Wrote {output / 'report.html'}, {beside}", soft_wrap=True)
    return recorded.exit_status


def profile(
    words: Words = None,
    chip: ChipOption = DEFAULT_CHIP,
    compiler: CompilerOption = None,
    ir: IrOption = None,
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="DIR", help="Where the profile's files go.")
    ] = Path("piton-profile"),
    kernel: Annotated[
        str | None,
        typer.Option(metavar="GLOB", help="Record only these kernels, and add files by core."),
    ] = None,
    launch_skip: Annotated[
        int, typer.Option(metavar="N", help="Leave out their first N launches.")
    ] = 0,
    launch_count: Annotated[
        int | None, typer.Option(metavar="N", help="Then record only N launches.")
    ] = None,
    l2: Annotated[L2, typer.Option("--l2", help="What L2 holds at each launch.")] = L2.CARRY,
    detail: Annotated[
        Detail, typer.Option(help="`stalls` skips the what-ifs, and `times` all analysis.")
    ] = Detail.FULL,
    timeline_events: Annotated[
        int, typer.Option(metavar="N", help="The events of each core that a timeline keeps.")
    ] = TIMELINE_EVENTS,
    timing_only: Annotated[
        bool,
        typer.Option(
            "--timing-only",
            help="Compute a launch's values only if the script or a later launch needs them.",
        ),
    ] = False,
    capture: CaptureOption = None,
    launch: LaunchOption = None,
    allow_overflow: OverflowOption = False,
    allow_stray_stores: StrayStoresOption = False,
    time_limit: TimeLimitOption = None,
) -> None:
    """Run a script, and simulate each of its launches."""
    script = Script.from_words(words or [])
    install_for_children_too(
        chip,
        allow_overflow,
        time_limit=time_limit,
        compiler=compiler,
        ir=ir,
        allow_stray_stores=allow_stray_stores,
    )
    with capturing(capture, kernel or "*", launch):
        status = profile_script(
            script,
            output.absolute(),  # The script may change the working directory.
            kernel=kernel,
            launch_skip=launch_skip,
            launch_count=launch_count,
            l2=l2.value,
            detail=detail.value,
            timeline_events=timeline_events,
            timing_only=timing_only,
        )
    raise typer.Exit(status)
