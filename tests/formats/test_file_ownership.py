"""Piton replaces only files that it wrote."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch_npu
from typer.testing import CliRunner

import piton
from piton import tune
from piton.capture import Capture
from piton.cli.commands import app

STORED = Path(__file__).parents[1] / "stored"
MINE = b"# my own work\n"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def validate(*words):
    table = ["validate", str(STORED / "op_summary.csv"), "--profile", str(STORED)]
    return CliRunner().invoke(app, [*table, *map(str, words)], catch_exceptions=False)


@pytest.fixture(scope="module")
def tuning():
    spec = tune.SearchSpec({"BLOCK": [128]})
    return tune.tune(Capture.load(STORED / "scale.piton"), spec, tune.Settings(jobs=1))


@pytest.mark.parametrize(
    "name", ["profile.json", "report.html", "trace.json", "op_summary_simulated.csv", "Memory.csv"]
)
def test_a_profile_replaces_its_own_files_and_no_other(tmp_path, name):
    profile = piton.Profile.load(STORED)
    profile.save(tmp_path)
    profile.save(tmp_path)
    (tmp_path / name).write_bytes(MINE)
    before = contents(tmp_path)
    with pytest.raises(piton.InvalidInputError, match=f"{name} is not a file of this kind"):
        profile.save(tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("command", "name"), [("profile", "trace.json"), ("tune", "configs.py")])
def test_a_command_refuses_before_it_runs_the_script(tmp_path, command, name):
    (tmp_path / "script.py").write_text("print('ran')")
    (tmp_path / name).write_bytes(MINE)
    before = contents(tmp_path)
    words = [sys.executable, "-m", "piton", command, "-o", ".", "script.py"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "") and name in done.stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["tuning.json", "tuning.html", "trials.csv", "configs.py"])
def test_a_tuning_replaces_its_own_files_and_no_other(tmp_path, tuning, name):
    for stored in ("tuning.json", "trials.csv"):
        shutil.copy(STORED / stored, tmp_path)
    tune.save([tuning], tmp_path)
    tune.save([tuning], tmp_path)
    assert len(contents(tmp_path)) == 4
    (tmp_path / name).write_bytes(MINE)
    with pytest.raises(piton.InvalidInputError, match=name):
        tune.save([tuning], tmp_path)
    assert (tmp_path / name).read_bytes() == MINE


def test_an_edited_configs_file_is_not_replaced(tmp_path, tuning):
    tune.save([tuning], tmp_path)
    configs = tmp_path / "configs.py"
    *lines, checksum = configs.read_text().splitlines(keepends=True)
    configs.write_text("".join([*lines, checksum, "mine = 1\n"]))
    with pytest.raises(piton.InvalidInputError, match="has been edited"):
        tune.save([tuning], tmp_path)
    configs.write_text(unverified := "".join([*lines, "mine = 1\n"]))
    tune.save([tuning], tmp_path)
    assert (tmp_path / "configs.py.orig").read_text() == unverified


@pytest.mark.parametrize("option", ["--fit", "--plot"])
def test_validate_replaces_its_own_files_and_no_other(tmp_path, option):
    table = Path(shutil.copy(STORED / "op_summary.csv", tmp_path))
    with pytest.raises(piton.InvalidInputError, match="not replaced"):
        validate(option, table)
    assert table.read_bytes() == (STORED / "op_summary.csv").read_bytes()
    assert [validate(option, tmp_path / "out").exit_code for _ in range(2)] == [0, 0]
    assert len(contents(tmp_path)) == 2


def test_a_fit_does_not_replace_the_chip_that_it_extends(tmp_path):
    validate("--fit", tmp_path / "board.toml")
    with pytest.raises(piton.InvalidInputError, match="cannot replace"):
        validate("--chip", tmp_path / "board.toml", "--fit", tmp_path / "board.toml")


def test_a_capture_replaces_only_a_capture(tmp_path):
    capture, path = Capture.load(STORED / "scale.piton"), tmp_path / "notes.piton"
    path.write_bytes(MINE)
    with pytest.raises(piton.InvalidInputError, match="not replaced"):
        capture.save(path)
    assert path.read_bytes() == MINE


def test_a_trace_from_a_board_is_kept_beside_the_new_one(tmp_path):
    with torch_npu.profiler.profile() as profiler:
        Capture.load(STORED / "scale.piton").replay()
    for own in (b"[1]", None, b"[1]", b"[2]"):
        if own:
            (tmp_path / "trace.json").write_bytes(own)
        profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    kept = {path.name: content for path, content in contents(tmp_path).items()}
    assert b"Simulated" in kept.pop("trace.json")
    assert kept == {"trace.json.orig": b"[1]", "trace.json.orig.2": b"[2]"}
