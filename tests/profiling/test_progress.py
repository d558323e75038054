"""The progress bar, on a terminal and off one."""

import io

import pytest

from piton.support.progress import ProgressBar

ERASE_LINE, SHOW_CURSOR, HIDE_CURSOR = "\x1b[2K", "\x1b[?25h", "\x1b[?25l"


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_the_bar_keeps_text_as_text_and_erases_itself(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    bar = ProgressBar(terminal := Terminal())
    bar.show("[/bold] \x07 {0}", 0.5)
    shown = terminal.getvalue()
    assert "[/bold] \\x07 {0}" in shown and "\n" not in shown
    assert shown.rfind(SHOW_CURSOR) > shown.rfind(HIDE_CURSOR)
    bar.hide()
    assert terminal.getvalue().endswith(ERASE_LINE)


@pytest.mark.parametrize(("stream_type", "term"), [(io.StringIO, "xterm"), (Terminal, "dumb")])
def test_nothing_is_drawn_in_a_pipe_or_on_a_dumb_terminal(monkeypatch, stream_type, term):
    monkeypatch.setenv("TERM", term)
    monkeypatch.setenv("FORCE_COLOR", "1")
    bar = ProgressBar(stream := stream_type())
    bar.show("working")
    bar.hide()
    assert stream.getvalue() == ""
