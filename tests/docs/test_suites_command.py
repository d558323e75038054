"""Runs `benchmarks/suites.py` on a checkout that has a case for each outcome."""

import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "suites.py"
CASES = """
import os, pytest, torch, triton, triton.language as tl

@triton.jit
def fill(out):
    tl.store(out + tl.arange(0, 8), 1.0)

@pytest.mark.parametrize("length", [8, 5, 9, 2**23])
def test_fill(length):
    out = torch.zeros(length, device="npu")
    fill[(1,)](out)
    assert out.sum() == length

def test_crash():
    os._exit(3)

def test_endless():
    while True:
        pass

@pytest.mark.skip
def test_left_out():
    pass
"""


def test_each_outcome_is_counted(tmp_path):
    (tmp_path / "tests" / "modules").mkdir(parents=True)
    (tmp_path / "tests" / "modules" / "test_cases.py").write_text(CASES)
    (tmp_path / "fla.py").touch()
    words = ["--results", tmp_path / "out", "run", "flash-linear-attention", tmp_path]
    command = [sys.executable, SCRIPT, *words, "--compiler", "builtin", "--seconds", "2"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "1 pass, 2 fail, 1 own fault, 0 does not apply, 0 internals, 1 too large" in printed
    assert "0 still to run. 33.3%" in printed
