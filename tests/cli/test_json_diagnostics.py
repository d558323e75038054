"""`--json` gives each error and warning a kind, a line, a message and a fix, in both languages."""

import json
import pickle
import subprocess
import sys

import pytest

from piton.cli import diagnostics
from piton.cli.script import Script
from piton.errors import StrayLoadWarning

TRITON = """\
import torch, triton, triton.language as tl
@triton.jit
def helper(x):
    return {helper}
@triton.jit
def kernel(p, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    {body}
kernel[(1,)](torch.zeros(8, device="npu"), {block})
"""
SWFT = """\
from swft.api import *
from swft.core import *
@sub_kernel(core_num=1)
def kernel(x):
    tile = slice_to_ub(x, [0], [{length}])
    insert_to_gm(x, {value}, [0], [8])
x = Tensor("GM", "FP16", [8])
kernel(x)
compile_kernel("op/op.cce")
exec_kernel("op", locals())
print("done")
"""


def in_triton(body="tl.store(p + at, helper(tl.load(p + at)))", helper="x", block=8):
    return TRITON.format(body=body, helper=helper, block=block)


def in_swft(value="tile", length=8):
    return SWFT.format(value=value, length=length)


@pytest.mark.filterwarnings("always")
@pytest.mark.parametrize(
    ("source", "kind", "line", "message", "fix"),
    [
        (in_triton(helper="x + nothing"), "compile", 4, "nothing is not defined", ""),
        (in_triton(helper="x + tl.zeros([4], x.dtype)"), "compile", 4, "incompatible", ""),
        (in_triton("tl.store(p + at + 1, 1.0)"), "out-of-range", 8, "p[8]", "mask"),
        (in_triton("tl.store(p + at, tl.load(p + at + 1))"), "out-of-range", 8, "zero", "mask"),
        (in_triton(block=1 << 17), "overflow", 8, "UB overflow", "BLOCK="),
        (in_swft("vexp(x)"), "scope", 6, "FP16[8] in GM", "move_to_ub"),
        (in_swft('vconv(tile, "FP32")'), "dtype", 6, "FP32[8]", "vconv"),
        (in_swft(length=4), "shape", 6, "FP16[4]", "slicesize"),
        (in_swft("nd_to_nz(tile)"), "format", 6, "NZ", "nz_to_nd"),
        (in_swft(length=200_000), "overflow", 5, "UB overflow", "2 times smaller"),
        (in_swft(length=9), "out-of-range", 5, "x[8]", "shorter"),
        (in_swft("vnothing(tile)"), "python", 6, "NameError", ""),
        (in_swft("vexp(tile"), "syntax", 6, "never closed", ""),
    ],
    ids=lambda value: value if len(str(value)) < 20 else "",
)
def test_one_diagnostic(source, kind, line, message, fix, tmp_path, monkeypatch):
    path = tmp_path / "script.py"
    path.write_text(source)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", list(sys.path))
    report = diagnostics.Report(collects=True)
    report.run(Script(str(path), False, []))
    (found,) = report.diagnostics
    assert (found.kind, found.file, found.line) == (kind, str(path), line)
    assert message in found.message and fix in found.fix and found.fix
    assert found.severity == ("error" if report.status else "warning")


def piton(*words, folder):
    command = [sys.executable, "-m", "piton", *words]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_run_ends_standard_error_with_the_report(tmp_path):
    (tmp_path / "script.py").write_text(in_swft(length=9) + "raise KeyError('\\n')\n")
    done = piton("run", "--json", "script.py", folder=tmp_path)
    report = json.loads(done.stderr.splitlines()[-1])
    assert (done.stdout, done.returncode) == ("done\n", 1)
    assert (report["format"], report["status"]) == (1, 1)
    found = [(each["severity"], each["line"], each["kernel"]) for each in report["diagnostics"]]
    assert found == [("warning", 5, "kernel"), ("error", 12, None)]


def test_compile_writes_nothing_else_to_standard_output(tmp_path):
    (tmp_path / "script.py").write_text(in_swft() + "import os; os.system('echo child')\n")
    report = json.loads(piton("compile", "--json", "script.py", folder=tmp_path).stdout)
    (program,) = report["programs"]
    assert (report["status"], report["diagnostics"], program["kernel"]) == (0, [], "kernel")
    assert "set_flag f0 mte2->" in program["text"]


def test_a_script_that_cannot_start(tmp_path):
    done = piton("run", "--json", "missing.py", folder=tmp_path)
    (found,) = json.loads(done.stderr)["diagnostics"]
    assert (done.returncode, found["kind"], found["line"]) == (2, "argument", None)


def test_a_warning_keeps_its_fields_whatever_its_text_looks_like():
    reason, file = "a.py:1: in kernel other: looks like a location", "this kernel. b.py"
    with pytest.warns(StrayLoadWarning) as caught:
        StrayLoadWarning.issue(reason, "加", file, 7)
    found = diagnostics.of_warning(pickle.loads(pickle.dumps(caught[0].message)), "", 0)
    assert (found.file, found.line, found.kernel, found.message) == (file, 7, "加", reason)
