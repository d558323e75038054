"""The files of a profile's directory."""

from __future__ import annotations

import contextlib
from pathlib import Path

from piton.files import write_whole
from piton.profiles import Profile
from piton.report import msprof
from piton.report.details import MOST_OP_LEVEL_LAUNCHES
from piton.report.page import to_page
from piton.report.trace import to_trace

_OP_LEVEL_FILES = ("OpBasicInfo.csv", "PipeUtilization.csv", "Memory.csv")


def write_all(profile: Profile, directory: Path) -> Path:
    """Returns the path of `profile.json`, which comes first since the rest can be made from it."""
    directory.mkdir(parents=True, exist_ok=True)
    write_whole(directory / "profile.json", profile.to_json())
    write_whole(directory / "report.html", to_page(profile))
    write_whole(directory / "trace.json", to_trace(profile))
    # msprof ends these names with a time, so scripts look for `op_summary_*.csv`.
    write_whole(directory / "op_summary_simulated.csv", msprof.op_summary(profile))
    write_whole(directory / "op_statistic_simulated.csv", msprof.op_statistic(profile))
    _write_op_level(profile, directory)
    return directory / "profile.json"


def _write_op_level(profile: Profile, directory: Path) -> None:
    """The first launch's files lie in the directory, and the next ones' in `launches/1` and on."""
    later = [directory / "launches" / str(n) for n in range(1, MOST_OP_LEVEL_LAUNCHES)]
    indices = iter(sorted(profile.details) if profile.is_op_level else [])
    for folder in (directory, *later):
        if (index := next(indices, None)) is not None:
            folder.mkdir(parents=True, exist_ok=True)
            for name, text in msprof.op_level(profile, index).items():
                write_whole(folder / name, text)
        else:
            _remove_earlier_run(folder)
    for folder in (*later, directory / "launches"):
        with contextlib.suppress(OSError):
            folder.rmdir()


def _remove_earlier_run(folder: Path) -> None:
    """A file of such a name may also be a chip's, and then it stays."""
    for file in (folder / name for name in _OP_LEVEL_FILES):
        if file.is_file():
            with file.open("rb") as lines:
                is_ours = lines.readline().rstrip().endswith(b",basis,uncalibrated")
            if is_ours:
                file.unlink()
