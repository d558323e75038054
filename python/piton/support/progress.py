"""The one-line progress bar that long commands show on a terminal."""

from __future__ import annotations

import os
from typing import TextIO

from rich.console import Console
from rich.control import Control
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.segment import ControlType
from rich.table import Column

from piton.units import printable


def can_show_progress(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


class ProgressBar:
    """A Rich progress bar that is drawn only by calls of `show`, and only on a terminal.

    Rich's own thread is off because callers may fork. Its redirection of standard output is off
    because that would rewrap a script's output and move it to standard error.
    """

    def __init__(self, terminal: TextIO) -> None:
        self._is_enabled = can_show_progress(terminal)
        status = Column(no_wrap=True, overflow="ellipsis", ratio=1)
        self._progress = Progress(
            TextColumn("piton"),
            BarColumn(bar_width=20),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False, table_column=status),
            console=Console(file=terminal),
            expand=True,
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._progress.add_task("", total=None)

    def show(self, status: str, fraction_done: float | None = None) -> None:
        """Draws the bar. Without a fraction, it only shows that work is going on."""
        if not self._is_enabled:
            return
        # `Progress.update` cannot take a known total back to an unknown one.
        (task,) = self._progress.tasks
        task.description = printable(status)
        task.total = None if fraction_done is None else 1
        task.completed = fraction_done or 0
        self._progress.start()
        self._progress.refresh()
        # The cursor stays visible in case the process is killed. It goes to the start of the line,
        # so that the output of another process overwrites the bar.
        self._progress.console.control(
            Control.show_cursor(True), Control(ControlType.CARRIAGE_RETURN)
        )

    def hide(self) -> None:
        if self._progress.live.is_started:
            self._progress.stop()
