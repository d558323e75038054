"""Writes the files of a profile's directory."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from piton.profiling.model import MAX_OP_LEVEL_LAUNCHES, ProfileData
from piton.report import msprof, msprof_op, page, trace
from piton.support import ownership
from piton.support.files import prepare_folder, write_together

_OP_LEVEL_FILES = ("OpBasicInfo.csv", "PipeUtilization.csv", "Memory.csv")
_OP_LEVEL_FOLDERS = (".", *(f"launches/{n}" for n in range(1, MAX_OP_LEVEL_LAUNCHES)))
_SIGNATURES = {
    "profile.json": rb'\s*\{.*"All times are simulated\.',
    "report.html": rb"<!doctype html>.*<title>Piton profile</title>",
    "trace.json": trace.SIGNATURE,
    "op_summary_simulated.csv": msprof.SIGNATURE,
    "op_statistic_simulated.csv": msprof.SIGNATURE,
}


def prepare(directory: Path, is_op_level: bool) -> None:
    """Checks that a profile can be written there, so that a long run fails at its start."""
    _require_replaceable(directory, len(_OP_LEVEL_FOLDERS) if is_op_level else 0)
    prepare_folder(directory)


def _require_replaceable(directory: Path, op_level_folders: int) -> None:
    ownership.require_all_replaceable(directory, _SIGNATURES)
    for folder in _OP_LEVEL_FOLDERS[:op_level_folders]:
        for name in _OP_LEVEL_FILES:
            ownership.require_replaceable(directory / folder / name, msprof.SIGNATURE)


def write_all(profile: ProfileData, directory: Path) -> Path:
    """Writes all the files, or none. Returns the path of `profile.json`."""
    detailed = sorted(profile.details)[: len(_OP_LEVEL_FOLDERS)] if profile.is_op_level else []
    _require_replaceable(directory, len(detailed))

    def remove_stale_files() -> None:
        for folder in _OP_LEVEL_FOLDERS[len(detailed) :]:
            _remove_earlier_run(directory / folder)
        for folder in (*_OP_LEVEL_FOLDERS[1:], "launches"):
            with contextlib.suppress(OSError):
                (directory / folder).rmdir()

    write_together(directory, _files(profile, detailed), then=remove_stale_files)
    return directory / "profile.json"


def _files(profile: ProfileData, detailed: list[int]) -> Iterator[tuple[str, str]]:
    yield "profile.json", profile.to_json()
    yield "report.html", page.to_page(profile)
    yield "trace.json", trace.to_trace(profile)
    # msprof ends these names with a time, so scripts look for `op_summary_*.csv`.
    yield "op_summary_simulated.csv", msprof.op_summary(profile)
    yield "op_statistic_simulated.csv", msprof.op_statistic(profile)
    for folder, index in zip(_OP_LEVEL_FOLDERS, detailed, strict=False):
        for name, text in msprof_op.op_level(profile, index).items():
            yield f"{folder}/{name}", text


def _remove_earlier_run(folder: Path) -> None:
    """Deletes the op-level files that Piton wrote. Those that msprof wrote on a board stay."""
    for file in (folder / name for name in _OP_LEVEL_FILES):
        if file.is_file() and ownership.has_signature(file, msprof.SIGNATURE):
            file.unlink()
