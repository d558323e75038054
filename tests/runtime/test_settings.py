"""A setting lasts as long as the call or block that names it, and compiled kernels follow it."""

import json
import os
import subprocess
import sys
import threading

import pytest
import torch
import triton
import triton.language as tl
from triton.language.target_info import current_target

import piton
from piton import runtime
from piton.capture.watch import Watcher
from support import at_release_1_1, checking, profiled

LOOP = "TRITON_ALL_BLOCKS_PARALLEL"

RACY = """
import piton, torch, triton, triton.language as tl
piton.install()
print(torch.npu.get_device_name())
@triton.jit
def racy(out):
    tl.store(out, tl.program_id(0))
racy[(2,)](torch.zeros(1, dtype=torch.int32).npu())
"""


@triton.jit
def fill(out, BLOCK: tl.constexpr):
    tl.store(out + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 1.0)


@triton.jit
def double(x, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(x + at, 2 * tl.load(x + at))


@triton.constexpr_function
def is_910b4():
    return current_target().arch == "Ascend910B4"


@triton.jit
def tell_chip(out):
    tl.store(out, 4 if is_910b4() else 3)


def zeros(size):
    return torch.zeros(size, device="npu")


def python(*words, cwd):
    return subprocess.run([sys.executable, *words], cwd=cwd, capture_output=True, text=True)


def test_install_in_a_script_keeps_the_command_line(tmp_path):
    (tmp_path / "racy.py").write_text(RACY)
    done = python("-m", "piton", "run", "--check", "--chip", "910B4", "racy.py", cwd=tmp_path)
    assert done.stdout == "Ascend910B4\n"
    assert "piton.RaceError" in done.stderr and done.returncode == 1


def test_the_first_profile_does_not_keep_its_chip(tmp_path):
    script = """
import json, piton, torch
with piton.profile(chip="910B4"):
    inside = torch.npu.get_device_name()
print(json.dumps([inside, torch.npu.get_device_name()]))
"""
    assert json.loads(python("-c", script, cwd=tmp_path).stdout) == ["Ascend910B4", "Ascend910B3"]


def test_a_child_that_installs_inherits_its_parents_settings(tmp_path):
    (tmp_path / "racy.py").write_text(RACY)
    with checking(), piton.profile(chip="910B2"):
        done = python("racy.py", cwd=tmp_path)
    assert done.stdout == "Ascend910B2\n" and "RaceError" in done.stderr


def test_install_changes_only_the_settings_that_it_is_given():
    before = runtime.current().settings
    with checking():
        piton.install(allow_overflow=False)
        piton.install()
        assert runtime.current().settings.check
    assert runtime.current().settings == before


def test_install_overrides_an_open_block_and_outlasts_it():
    try:
        with piton.profile(chip="910B4"):
            piton.install("910B2")
            assert torch.npu.get_device_name() == "Ascend910B2"
        assert torch.npu.get_device_name() == "Ascend910B2"
    finally:
        piton.install("910B3")


def test_a_failed_call_changes_nothing():
    before, environment = runtime.current().settings, dict(os.environ)
    with pytest.raises(piton.InvalidInputError):
        piton.install("no such chip", check=True)
    with pytest.raises(ZeroDivisionError), piton.profile(chip="910B4", timing_only=True):
        _ = 1 / 0
    assert (runtime.current().settings, dict(os.environ)) == (before, environment)


def test_blocks_of_two_threads_may_end_in_any_order():
    inside, may_leave = threading.Event(), threading.Event()

    def other():
        with piton.profile(timing_only=True):
            inside.set()
            may_leave.wait()

    thread = threading.Thread(target=other)
    with piton.profile(timing_only=True):
        thread.start()
        inside.wait()
    may_leave.set()
    thread.join()
    assert not runtime.current().settings.timing_only


@at_release_1_1
def test_the_grid_variable_is_read_for_each_launch(monkeypatch):
    out = zeros(70_000)
    with pytest.raises(piton.LimitError, match=LOOP):
        fill[(70_000,)](out, 1)
    monkeypatch.setenv(LOOP, "1")
    assert profiled(lambda: fill[(70_000,)](out, 1)).blocks == 40
    assert out.sum() == 70_000
    monkeypatch.delenv(LOOP)
    assert profiled(lambda: fill[(100,)](out, 1)).blocks == 100


@at_release_1_1
def test_a_replay_does_not_keep_the_captured_grid_variable(monkeypatch):
    watcher = Watcher()
    with monkeypatch.context() as patch, watcher.watching():
        patch.setenv(LOOP, "1")
        fill[(100,)](zeros(200), 2)
    assert profiled(watcher.kept["fill"].capture.replay).blocks == 40
    assert LOOP not in os.environ
    assert profiled(lambda: fill[(100,)](zeros(400), 4)).blocks == 100


def test_a_kernel_that_was_allowed_to_overflow_is_refused_afterwards():
    x = zeros(1 << 16)
    allowed = runtime.current().settings_stack.override(allow_overflow=True)
    with allowed, pytest.warns(piton.CapacityWarning):
        kept = double[(1,)](x, 1 << 16)
    with pytest.raises(piton.CapacityError):
        double[(1,)](x, 1 << 16)
    with pytest.raises(piton.CapacityError):
        kept[(1,)](x)


def test_a_kernel_that_asks_for_its_chip_is_translated_for_each():
    out = zeros(1)
    kept = tell_chip[(1,)](out)
    assert out.item() == 3
    with piton.profile(chip="910B4"):
        tell_chip[(1,)](out)
        assert out.item() == 4
        kept[(1,)](out.zero_())
        assert out.item() == 4


def test_a_chip_file_that_is_edited_is_a_new_chip(tmp_path):
    path, times = tmp_path / "mine.toml", []
    for mhz in (900, 1800):
        figure = f'{{ value = {mhz}, basis = "assumed", source = "a test" }}'
        path.write_text(f'format = 1\nextends = "910B3"\nclock_mhz = {figure}\n')
        launch = profiled(lambda: fill[(1,)](zeros(8), 8), chip=path)
        times.append(launch.cycles / launch.duration_us)
    assert times == pytest.approx([900, 1800])


def test_a_profile_of_several_chips_says_so():
    with piton.profile() as outer:
        fill[(1,)](zeros(8), 8)
        with piton.profile(chip="910B4"):
            fill[(1,)](zeros(8), 8)
    assert [launch.chip for launch in outer.launches] == ["910B3", "910B4"]
    assert outer.chip == "910B3 and 910B4" and "several chips" in outer.caution
