"""Tests `piton tune` and `--capture` as users run them: killed and resumed, and on Ray."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import pytest

from piton.cli import tune as command
from piton.cli.script import Script
from piton.errors import InvalidInputError
from piton.tune.cluster import RayWorkers
from piton.tune.workers import CRASHED, Job
from support import profiled

SCRIPT = """
import torch, torch_npu, triton, triton.language as tl

@triton.jit
def scale(x, out, n, BLOCK: tl.constexpr, SUB: tl.constexpr):
    for start in range(0, BLOCK, SUB):
        at = tl.program_id(0) * BLOCK + start + tl.arange(0, SUB)
        tl.store(out + at, tl.load(x + at, at < n) * 2, at < n)

for n in (1000, 200_000):
    x = torch.randn(n).npu()
    scale[(triton.cdiv(n, 512),)](x, torch.empty_like(x), n, 512, 64)
print("the script's own output")
"""
SPACE = ["--space", "BLOCK=1024,2048,3072,4096,5120,8192,65536", "--top", "2"]
SPACE += ["--space", "SUB=128,256,512,1024,32768", "--space", "multibuffer=true,false"]
TRIALS = 1 + 7 * 5 * 2


def start(folder, *words):
    return subprocess.Popen(
        [sys.executable, "-m", "piton", *words],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    out, err = process.communicate(timeout=300)
    assert process.returncode == 0, err
    return out, err


def wait_for_results(process, output, count):
    journal = output / "journal-scale.jsonl"
    while not journal.exists() or len(journal.read_bytes().splitlines()) <= count:
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)


def busy_worker(process, *nodes):
    """Waits until a worker of one of these nodes holds a job, and returns its process id."""
    raylets = [node.all_processes["raylet"][0].process.pid for node in nodes]
    while process.poll() is None:
        with contextlib.suppress(OSError):
            lists = [
                file for pid in raylets for file in Path(f"/proc/{pid}").glob("task/*/children")
            ]
            for pid in (pid for file in lists for pid in file.read_text().split()):
                if Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"ray::_run_in_worker"):
                    return int(pid)
        time.sleep(0.005)
    raise AssertionError(process.communicate())


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """Returns a folder with the script, its capture, and the records of a search in `local`."""
    folder = tmp_path_factory.mktemp("tune")
    (folder / "script.py").write_text(SCRIPT)
    words = ["tune", "-o", "local", "--capture", "launch.piton", *SPACE, "script.py"]
    return folder, *finish(start(folder, *words))


def records(folder):
    return [(folder / name).read_text() for name in ("tuning.json", "trials.csv", "configs.py")]


def test_it_tunes_the_longest_launch(tuned):
    folder, out, err = tuned
    (kernel,) = json.loads(records(folder / "local")[0])["kernels"]
    assert (kernel["args"][2]["value"], len(kernel["trials"])) == (200_000, TRIALS)
    times = [trial["duration_us"] for trial in kernel["trials"] if trial["status"] == "ok"]
    assert kernel["best"][0]["duration_us"] == min(times) < times[0] / 2
    assert out.startswith("the script's own output")
    assert kernel["best"][0]["triton_config"] in out
    assert "captured launch 2, of scale" in err


def test_a_killed_search_resumes(tuned):
    folder, words = tuned[0], ["tune", "-o", "killed", "-j", "2", *SPACE, "launch.piton"]
    process = start(folder, *words)
    wait_for_results(process, folder / "killed", 10)
    process.kill()
    process.communicate(timeout=60)  # The pipes close only once its workers have left too.
    assert not (folder / "killed/tuning.json").exists()
    assert "from an earlier search" in finish(start(folder, *words))[1]
    assert records(folder / "killed") == records(folder / "local")


def test_a_capture_can_be_tuned_in_place_of_its_script(tuned, monkeypatch, turn_on_check):
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", list(sys.path))
    turn_on_check()
    script = Script.from_words([str(tuned[0] / "launch.piton")])
    (kernel,) = json.loads(records(tuned[0] / "local")[0])["kernels"]
    assert profiled(script.run).cycles == kernel["trials"][0]["cycles"]


@pytest.fixture
def cluster(monkeypatch):
    """Starts two Ray nodes of one core each, on loopback."""
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # or it binds the host's address
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    cluster_utils = pytest.importorskip("ray.cluster_utils")
    nodes = cluster_utils.Cluster(enable_token_auth=False)
    # Even when it is switched off, the dashboard starts, to ask cloud providers where it runs.
    with mock.patch("ray._private.node.Node.start_api_server"):
        for _ in range(2):
            nodes.add_node(
                num_cpus=1, node_ip_address="127.0.0.1", include_dashboard=False, no_monitor=True
            )
    yield nodes
    nodes.shutdown()


def test_a_cluster_that_loses_a_worker_and_a_machine_gives_the_local_records(tuned, cluster):
    folder = tuned[0]
    process = start(folder, "tune", "-o", "ray", "--ray", cluster.address, *SPACE, "launch.piton")
    (second,) = cluster.worker_nodes
    os.kill(busy_worker(process, cluster.head_node, second), signal.SIGKILL)
    wait_for_results(process, folder / "ray", 1)
    # It is stopped first, so that the search cannot end before its machine has gone.
    os.kill(worker := busy_worker(process, second), signal.SIGSTOP)
    cluster.remove_node(second, allow_graceful=False)
    with contextlib.suppress(ProcessLookupError):
        os.kill(worker, signal.SIGKILL)
    finish(process)
    assert records(folder / "ray") == records(folder / "local")


@pytest.mark.parametrize("loss", ["WorkerCrashedError", "OutOfMemoryError", "NodeDiedError"])
def test_on_a_cluster_a_fatal_point_spares_the_others_of_its_job(loss):
    ray = pytest.importorskip("ray")
    kind = getattr(ray.exceptions, loss)

    def get(task):
        if "fatal" in task:
            raise kind() if loss == "WorkerCrashedError" else kind("it has gone")
        return [{"point": point} for point in task]

    remote = mock.Mock(remote=lambda *args: tuple(args[-1].points))
    with mock.patch.multiple(
        ray,
        put=mock.Mock(),
        remote=lambda **settings: lambda function: remote,
        wait=lambda tasks, timeout: (tasks[-1:], tasks[:-1]),
        get=get,
    ):
        results = dict(RayWorkers(None).run([Job("time", ["a", "fatal", "b"]), Job("time", ["c"])]))
    assert results == {0: [{"point": "a"}, CRASHED, {"point": "b"}], 1: [{"point": "c"}]}


@pytest.mark.parametrize("given", [["BLOCK"], ["=3"], ["B=1", "B=2"], ["B=1,,2"], ["B=1e999"]])
def test_a_malformed_space_is_refused_before_the_script_runs(given):
    with pytest.raises(InvalidInputError, match="--space"):
        command.tune([__file__], space=given)
