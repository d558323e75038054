"""The `piton` command, each time in a process of its own."""

import json
import signal
import subprocess
import sys

import pytest

SCRIPT = """
import sys
import torch, torch_npu, triton, triton.language as tl

@triton.jit
def fill(out, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + at, at, at < n)

out = torch.empty(5, dtype=torch.int32, device="npu")
fill[(1,)](out, 5, BLOCK=8)
print(out.tolist(), sys.argv[1:], torch.npu.get_device_name())
"""
PITON = [sys.executable, "-m", "piton"]


@pytest.fixture
def piton(tmp_path):
    def run(*words, script=SCRIPT):
        (tmp_path / "脚 本.py").write_text(script)
        (tmp_path / "module.py").write_text(script)
        return subprocess.run([*PITON, *words], cwd=tmp_path, capture_output=True, text=True)

    return run


def test_run_keeps_the_scripts_arguments_output_and_status(piton):
    done = piton(
        "run", "--chip", "910B4", "脚 本.py", "--chip", "-m", script=SCRIPT + "sys.exit(7)"
    )
    assert done.stdout == "[0, 1, 2, 3, 4] ['--chip', '-m'] Ascend910B4\n"
    assert (done.returncode, done.stderr) == (7, "")


def test_profile_runs_a_module_and_reports_on_stderr(piton, tmp_path):
    done = piton("profile", "-o", "out", "-m", "module", "-o", "--help")
    assert (done.returncode, done.stdout) == (0, "[0, 1, 2, 3, 4] ['-o', '--help'] Ascend910B3\n")
    assert "simulated on a 910B3" in done.stderr
    (launch,) = json.loads((tmp_path / "out/profile.json").read_text())["launches"]
    assert launch["bytes"]["gm_write"] == 20


def test_a_failing_script_shows_its_own_lines_and_still_leaves_a_profile(piton, tmp_path):
    done = piton("profile", "脚 本.py", script=SCRIPT + "fill[(1,)](out, 8, BLOCK=8)")
    assert done.returncode == 1
    assert "脚 本.py:8: in kernel fill: program (0, 0, 0) stores to out[5]" in done.stderr
    assert done.stderr.count('File "') == 1
    assert len(json.loads((tmp_path / "piton-profile/profile.json").read_text())["launches"]) == 1


@pytest.mark.parametrize(
    ("words", "shown"), [([], "set_flag"), (["--after", "analyze-access"], "dma_store")]
)
def test_compile_prints_only_the_kernels(piton, words, shown):
    done = piton("compile", *words, "脚 本.py")
    assert done.stdout.startswith("// fill[BLOCK=8]")
    assert shown in done.stdout
    assert "Ascend910B3" not in done.stdout


def test_compile_survives_a_closed_pipe(tmp_path):
    (tmp_path / "fill.py").write_text(SCRIPT)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*PITON, "compile", tmp_path / "fill.py"], text=True, **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == "[0, 1, 2, 3, 4] [] Ascend910B3\n"
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["run", "missing.py"], "no such script: missing.py"),
        (["run"], "give a script"),
        (["profile", "--chip", "H100", "module.py"], "unknown chip 'H100'"),
        (["compile", "--after", "nothing", "module.py"], "unknown pass 'nothing'"),
        (["demo", "nothing"], "unknown demo 'nothing'"),
    ],
)
def test_a_usage_error_is_one_line(piton, words, complaint):
    done = piton(*words)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert complaint in done.stderr


def test_chips_lists_the_a2_and_a3_parts(piton):
    listed = piton("chips").stdout.split()
    assert {"910B1", "910B2", "910B3", "910B4", "910_9391", "910_9362"} <= set(listed)


@pytest.mark.parametrize("name", ["add", "softmax", "matmul"])
def test_each_demo_checks_itself(piton, name):
    done = piton("demo", name)
    assert (done.returncode, done.stdout) == (0, f"{name} matches PyTorch\n")


def test_importing_piton_changes_nothing():
    probe = "import sys, piton; print({'torch', 'triton', 'piton._core'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True) == "set()\n"


def test_ctrl_c_stops_an_endless_kernel(tmp_path):
    endless = """
@triton.jit
def endless(out, step):
    count = 0
    while tl.load(out) == 0:
        count += step
        tl.store(out + 1, count)

endless.warmup(out, 2, grid=(1,))
print("starting", flush=True)
endless[(4,)](out, 2)
"""
    (tmp_path / "endless.py").write_text(SCRIPT + endless)
    with subprocess.Popen(
        [*PITON, "run", "endless.py"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        text=True,
        # If pytest runs as a shell's background job, its children inherit an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert "starting\n" in process.stdout
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.3)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130
        finally:
            process.kill()


@pytest.mark.parametrize("first", ["torch", "torch_npu", "triton"])
def test_a_child_process_inherits_the_device(piton, tmp_path, first):
    (tmp_path / "child.py").write_text(f"import {first}\n{SCRIPT}")
    parent = "import subprocess, sys; subprocess.run([sys.executable, 'child.py'], check=True)"
    done = piton("run", "--chip", "910B1", "module.py", script=parent)
    assert (done.returncode, done.stdout) == (0, "[0, 1, 2, 3, 4] [] Ascend910B1\n")
