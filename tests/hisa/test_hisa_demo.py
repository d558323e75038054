"""Tests `piton demo hisa`, and the same demo with neither the simulator nor the C++ core."""

import subprocess
import sys

import pytest
import torch

from piton import hisa
from piton.hisa import demo

SMALL = "--L 64 --Q 8 --H 2 --D 16 --block-size 8 --top-m 4 --top-k 16"
needs_core = pytest.mark.skipif("cpu" not in hisa.available_backends("cpu"), reason="no C++ core")


@needs_core
def test_piton_demo():
    command = [sys.executable, "-m", "piton", "demo", "hisa", "--device", "npu", *SMALL.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "HISA on npu (triton back end) matches the reference" in done.stdout
    assert "select_tokens" in done.stderr


def test_runs_with_no_core_and_no_triton():
    script = """
import runpy, sys
sys.modules.update(dict.fromkeys(["piton._core", "triton", "typer", "rich", "pytest"]))
runpy.run_module("piton.hisa", run_name="__main__")
"""
    command = [sys.executable, "-c", script, "--backend", "reference"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "HISA on cpu (reference back end) matches" in done.stdout


@needs_core
@pytest.mark.parametrize(
    ("options", "status", "text"),
    [
        ("--self-test", 0, "9 of 9 checks passed on cpu"),
        ("--no-check --dtype fp8", 0, "ran, unchecked"),
        ("--top-m 1", 2, "top_m must be at least 2"),
    ],
)
def test_modes(capsys, options, status, text):
    assert demo.main(["--device", "cpu", *options.split()]) == status
    assert text in "".join(capsys.readouterr())


def test_a_wrong_result_fails(monkeypatch, capsys):
    monkeypatch.setattr(hisa, "hisa_select", lambda *_, **__: torch.zeros(8, 16).int())
    assert demo.main(["--device", "cpu"]) == 1
    assert "query 0 is wrong" in capsys.readouterr().err
