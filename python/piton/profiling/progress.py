"""A progress bar for long runs. It draws only on a terminal, and gives way to other output."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any, TextIO

from rich.cells import set_cell_size

from piton import _core
from piton.profiling.recorder import Recording
from piton.units import count, printable

DELAY_SECONDS = 2.0
_PERIOD_SECONDS = 0.2
_WIDTH = 20
_ERASE = "\r\x1b[K"


class _Bar:
    def __init__(self, recording: Recording, terminal: TextIO) -> None:
        self._recording, self._terminal = recording, terminal
        self._progress = recording.progress = _core.Progress()
        self._start = time.monotonic()
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._is_shown = False
        self._is_mid_line = False

    def run(self, stop: threading.Event) -> None:
        pause = DELAY_SECONDS
        while not stop.wait(pause):
            pause = _PERIOD_SECONDS
            with self._lock, contextlib.suppress(OSError, ValueError):
                # Before the first launch, the time is the script's own.
                if self._recording.latest_kernel and not self._is_mid_line:
                    columns = os.get_terminal_size(self._terminal.fileno()).columns or 80
                    self._show(set_cell_size(self._line(), columns - 1).rstrip())

    def _line(self) -> str:
        recording, seconds = self._recording, time.monotonic() - self._start
        finished, blocks, _ = self._progress.read()
        done: float | None
        if (wanted := recording.options.launch_count) is not None:
            last = recording.options.launch_skip + wanted
            done = min(recording.channel.launches_counted / last, 1)
        else:
            done = finished / blocks if 0 < finished < blocks else None
        if done is None:  # nothing says how much is left, so a mark goes round
            at = int(seconds / _PERIOD_SECONDS) % _WIDTH
            bar = "." * at + "#" + "." * (_WIDTH - 1 - at)
        else:
            bar = ("#" * round(done * _WIDTH)).ljust(_WIDTH, ".")
        return (
            f"piton [{bar}] {seconds:.0f} s, {count(len(recording.profile.launches), 'launch')}; "
            f"{printable(recording.latest_kernel)}: {finished}/{blocks} programs"
        )

    def _show(self, line: str) -> None:
        self._terminal.write(_ERASE + line + "\r" * bool(line))
        self._terminal.flush()
        self._is_shown = bool(line)

    def write(self, stream: TextIO, text: str) -> int:
        if os.getpid() != self._process:  # a fork may have copied the lock while it was held
            return stream.write(text)
        with self._lock:
            if self._is_shown:
                self._show("")
            if text:
                self._is_mid_line = not text.endswith("\n")
            return stream.write(text)


class _SharedStream:
    """Erases the bar before the script writes to the same terminal."""

    def __init__(self, stream: TextIO, bar: _Bar) -> None:
        self._stream, self._bar = stream, bar

    def write(self, text: str) -> int:
        return self._bar.write(self._stream, text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def progress_bar(recording: Recording) -> Iterator[None]:
    terminal = sys.stderr
    if not terminal.isatty() or os.environ.get("TERM") == "dumb":
        yield
        return
    bar, stop = _Bar(recording, terminal), threading.Event()
    thread = threading.Thread(target=bar.run, args=[stop], name="piton-progress", daemon=True)
    shared: Any = _SharedStream
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.redirect_stderr(shared(terminal, bar)))
        if sys.stdout.isatty():
            stack.enter_context(contextlib.redirect_stdout(shared(sys.stdout, bar)))
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            bar.write(terminal, "")
