"""A profile holds the launches of every thread and child process of its script."""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import psutil
import pytest
import torch
import triton
import triton.language as tl

import piton
from piton.cli import leftovers
from piton.profiling import channels
from support import profiled

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
FORK = multiprocessing.get_context("fork")

# Each way of launching uses a grid of its own, so that the profile shows which are there.
SCRIPT = """
import atexit, concurrent.futures, multiprocessing, os, subprocess, sys, threading, time
import torch, triton, triton.language as tl

@triton.jit
def fill(out):
    tl.store(out + tl.program_id(0), 1.0)

def work(programs, delay=0):
    time.sleep(delay)
    fill[(programs,)](torch.zeros(programs).npu())

def with_grandchild():
    child = multiprocessing.get_context("fork").Process(target=work, args=[4])
    child.start()
    child.join()

if __name__ == "__main__" and sys.argv[1:]:
    work(int(sys.argv[1]))
elif __name__ == "__main__":
    work(1)
    fork, spawn = map(multiprocessing.get_context, ["fork", "spawn"])
    with fork.Pool(1) as pool:  # Leaving this block kills the workers.
        pool.map(work, [2])
    if os.fork() == 0:
        work(3)
        os._exit(0)
    fork.Process(target=with_grandchild).start()
    spawn.Process(target=work, args=[5]).start()
    subprocess.Popen([sys.executable, __file__, "6"])
    threading.Thread(target=work, args=[7, 0.5]).start()
    concurrent.futures.ThreadPoolExecutor().submit(work, 8, 0.5)
    atexit.register(work, 9)
    allocate = lambda: torch.empty(1, device="npu") is None or time.sleep(0.01)
    threading.Thread(target=lambda: list(iter(allocate, True)), daemon=True).start()
"""


@triton.jit
def add_one(x, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, tl.load(x + at) + 1)


def work(programs):
    add_one[(programs,)](torch.empty(programs * 64, device="npu"), 64)


def in_child(function, *args):
    child = FORK.Process(target=function, args=args)
    child.start()
    child.join()
    assert child.exitcode == 0


def grids(profile):
    return [launch.grid[0] for launch in profile.launches]


def piton_command(*words, cwd):
    command = [sys.executable, "-m", "piton", *words]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def test_the_command_waits_for_threads_children_and_exit_handlers(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = piton_command("profile", "--chip", "910B4", "-o", "out", "script.py", cwd=tmp_path)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    profile = piton.Profile.load(tmp_path / "out")
    assert sorted(grids(profile)) == [*range(1, 10)]
    assert profile.chip == "910B4" and profile.incomplete is None


def test_a_child_that_could_still_launch_fails_a_diff(tmp_path):
    script = "import os, sys\nread, _ = os.pipe()\nif os.fork() == 0:\n"
    script += "    os.close(_)\n    os.read(read, 1)\n    os._exit(0)\n"
    (tmp_path / "script.py").write_text(script)
    done = piton_command("profile", "-o", "out", "script.py", cwd=tmp_path)
    assert "Launches may be missing: child processes were still running" in done.stderr
    done = piton_command("diff", "out", "out", "--threshold", "0", cwd=tmp_path)
    assert done.returncode == 2 and "launches may be missing" in done.stderr


def test_a_child_records_the_same_row_as_its_parent(tmp_path):
    here = profiled(lambda: work(50), l2="cold", chip="910B4")
    with piton.profile(l2="cold", chip="910B4") as profile:
        in_child(work, 50)
    assert dict(profile.launches[0]) == dict(here)
    assert profile.details[0]["timeline"]["lanes"]
    assert any("tl.store" in line for line in profile.sources[__file__].values())
    assert piton.Profile.load(profile.save(tmp_path)).cycles == here.cycles


def test_launches_keep_their_order_and_show_while_the_profile_is_open():
    with piton.profile() as profile:
        work(1)
        in_child(work, 2)
        assert grids(profile) == [1, 2]
        in_child(work, 3)
        work(4)
    assert grids(profile) == [1, 2, 3, 4]


def test_launch_skip_and_launch_count_span_all_processes():
    with piton.profile(launch_skip=2, launch_count=2) as profile:
        work(1)
        in_child(lambda: [work(2), work(3)])
        work(4)
        in_child(work, 5)
    assert grids(profile) == [3, 4]


def test_a_worker_started_before_the_profile_is_recorded():
    with FORK.Pool(1) as pool:
        pool.map(work, [1])
        with piton.profile(chip="910B4", kernel="add*") as profile:
            pool.map(work, [2])
        assert pool.apply(torch.npu.get_device_name) == "Ascend910B3"
        pool.map(work, [3])
    assert [(launch.grid[0], launch.chip) for launch in profile.launches] == [(2, "910B4")]


def test_nested_profiles_and_pytorch_ops_reach_the_parent():
    def child():
        with piton.profile() as own:
            work(2)
        assert grids(own) == [2]
        torch.empty(4, device="npu").exp()

    with piton.profile() as outer, piton.profile(detail="times") as inner:
        in_child(child)
    assert grids(outer) == grids(inner) == [2]
    assert outer.host_ops == {"aten::exp": 1}


def test_a_closed_profile_leaves_no_file():
    from piton.support import inheritance

    folder = Path(inheritance.profile_folders()[-1])
    with piton.profile():
        assert folder.parent == Path(tempfile.gettempdir())
        assert os.stat(folder).st_mode & 0o077 == 0
    assert not folder.exists()


def test_a_launch_that_finds_the_disk_full_marks_the_profile():
    def child():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
        with pytest.raises(OSError, match="the disk is full"):
            work(2)

    with piton.profile() as profile:
        in_child(child)
    assert "could not finish sending" in profile.incomplete


def test_only_a_profile_needs_a_temporary_directory(tmp_path):
    with mock.patch.object(tempfile, "gettempdir", side_effect=FileNotFoundError):
        assert channels.new_folder_name()
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="set TMPDIR"):
        channels.Channel.create(str(tmp_path / "file" / "folder"), {})


def test_a_busy_child_without_the_device_is_not_waited_for_forever(monkeypatch):
    monkeypatch.setattr(leftovers, "_MAX_SECONDS_WITHOUT_DEVICE", 0.3)
    with subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"]) as monitor:
        monkeypatch.setattr(leftovers, "_descendants", lambda: [psutil.Process(monitor.pid)])
        try:
            assert f"still running at the end ({monitor.pid})" in leftovers.wait_for_descendants()
        finally:
            monitor.kill()


def test_a_terminated_script_leaves_its_profile_without_waiting_for_its_threads(tmp_path):
    (tmp_path / "script.py").write_text(
        "import os, signal, threading, time\n"
        "def wait_for_profile():\n"
        "    for _ in range(500):\n"
        "        if os.path.exists('out/profile.json'):\n"
        "            return print('written')\n"
        "        time.sleep(0.02)\n"
        "threading.Thread(target=wait_for_profile).start()\n"
        "signal.raise_signal(signal.SIGTERM)\n"
    )
    done = piton_command("profile", "-o", "out", "script.py", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (143, "written\n")


def test_threads_may_open_and_close_profiles_at_once():
    def open_and_close(_):
        with piton.profile() as profile:
            pass
        return profile.incomplete

    with ThreadPoolExecutor(2) as threads:
        assert not any(threads.map(open_and_close, range(400)))
