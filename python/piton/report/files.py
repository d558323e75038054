"""The files of a profile's directory."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from piton.files import write_together
from piton.profiles import Profile
from piton.report import msprof, msprof_op
from piton.report.details import MOST_OP_LEVEL_LAUNCHES
from piton.report.page import to_page
from piton.report.trace import to_trace

_OP_LEVEL_FILES = ("OpBasicInfo.csv", "PipeUtilization.csv", "Memory.csv")
_OP_LEVEL_FOLDERS = (".", *(f"launches/{n}" for n in range(1, MOST_OP_LEVEL_LAUNCHES)))


def write_all(profile: Profile, directory: Path) -> Path:
    """Returns the path of `profile.json`."""
    detailed = sorted(profile.details)[: len(_OP_LEVEL_FOLDERS)] if profile.is_op_level else []

    def tidy() -> None:
        for folder in _OP_LEVEL_FOLDERS[len(detailed) :]:
            _remove_earlier_run(directory / folder)
        for folder in (*_OP_LEVEL_FOLDERS[1:], "launches"):
            with contextlib.suppress(OSError):
                (directory / folder).rmdir()

    write_together(directory, _files(profile, detailed), then=tidy)
    return directory / "profile.json"


def _files(profile: Profile, detailed: list[int]) -> Iterator[tuple[str, str]]:
    yield "profile.json", profile.to_json()
    yield "report.html", to_page(profile)
    yield "trace.json", to_trace(profile)
    # msprof ends these names with a time, so scripts look for `op_summary_*.csv`.
    yield "op_summary_simulated.csv", msprof.op_summary(profile)
    yield "op_statistic_simulated.csv", msprof.op_statistic(profile)
    for folder, index in zip(_OP_LEVEL_FOLDERS, detailed, strict=False):
        for name, text in msprof_op.op_level(profile, index).items():
            yield f"{folder}/{name}", text


def _remove_earlier_run(folder: Path) -> None:
    """A file of such a name may also be a chip's, and then it stays."""
    for file in (folder / name for name in _OP_LEVEL_FILES):
        if file.is_file():
            with file.open("rb") as lines:
                is_ours = lines.readline().rstrip().endswith(b",basis,uncalibrated")
            if is_ours:
                file.unlink()
