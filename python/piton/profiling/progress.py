"""Shows a profile's progress while its script runs, without garbling the script's own output."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any, TextIO

from piton import _core
from piton.profiling.recording import Recording
from piton.support.progress import ProgressBar, can_show_progress
from piton.units import count

DELAY_SECONDS = 2.0
_PERIOD_SECONDS = 0.2


class _SharedTerminal:
    """A terminal that the progress bar shares with the script."""

    def __init__(self, recording: Recording, terminal: TextIO) -> None:
        self._recording = recording
        self._progress = recording.progress = _core.Progress()
        self._bar = ProgressBar(terminal)
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._is_mid_line = False  # whether the script's last output lacked a line end

    def draw_until(self, stop: threading.Event) -> None:
        pause = DELAY_SECONDS
        while not stop.wait(pause):
            pause = _PERIOD_SECONDS
            with self._lock, contextlib.suppress(OSError, ValueError):
                # There is no bar before the first launch, since Piton is not the cause of the wait.
                if self._recording.latest_kernel and not self._is_mid_line:
                    self._draw()

    def _draw(self) -> None:
        recording, options = self._recording, self._recording.options
        finished, blocks, _ = self._progress.read()
        fraction = None
        if options.launch_count is not None:
            last = options.launch_skip + options.launch_count
            fraction = min(recording.channel.launches_counted / last, 1)
        elif 0 < finished < blocks:
            fraction = finished / blocks
        launches = count(len(recording.profile.launches), "launch")
        status = f"{launches}; {recording.latest_kernel}: {finished}/{blocks} blocks"
        self._bar.show(status, fraction)

    def write(self, stream: TextIO, text: str) -> int:
        """Erases the bar, and then writes the script's text."""
        # A forked child has no bar, and its copy of the lock may be held forever.
        if os.getpid() != self._process:
            return stream.write(text)
        with self._lock:
            self._bar.hide()
            if text:
                self._is_mid_line = not text.endswith("\n")
            return stream.write(text)


class _SharedStream:
    """Stands in for the script's standard output or error while that is the bar's terminal."""

    def __init__(self, stream: TextIO, terminal: _SharedTerminal) -> None:
        self._stream, self._terminal = stream, terminal

    def write(self, text: str) -> int:
        return self._terminal.write(self._stream, text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def progress_bar(recording: Recording) -> Iterator[None]:
    stderr = sys.stderr
    if not can_show_progress(stderr):
        yield
        return
    terminal, stop = _SharedTerminal(recording, stderr), threading.Event()
    thread = threading.Thread(
        target=terminal.draw_until, args=[stop], name="piton-progress", daemon=True
    )
    shared: Any = _SharedStream
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.redirect_stderr(shared(stderr, terminal)))
        if sys.stdout.isatty():
            stack.enter_context(contextlib.redirect_stdout(shared(sys.stdout, terminal)))
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            terminal.write(stderr, "")
