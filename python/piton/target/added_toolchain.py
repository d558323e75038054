"""Reads the record that `piton toolchain add` keeps of a user's own compiler."""

from __future__ import annotations

from pathlib import Path

from piton.support.home import home

ADDED = "added"  # the toolchain's name, and that of the file with its path
ADDED_FRONT_END = "added-front-end"


def root() -> Path:
    """Returns the folder of all toolchains."""
    return home() / "toolchains"


def added_front_end() -> str | None:
    """Returns the series of Triton-Ascend that suits the added compiler, if there is one."""
    if not (root() / ADDED).is_file():
        return None
    recorded = root() / ADDED_FRONT_END
    return "3.6" if recorded.is_file() and recorded.read_bytes() == b"3.6" else "3.2"
