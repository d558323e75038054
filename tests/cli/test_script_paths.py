"""Scripts as they come from Windows, and notebooks' cells."""

import json
import linecache
import os
import sys

import pytest
import torch
import triton
import triton.language as tl

import piton
from piton.cli.script import Script
from piton.compat.triton import front_end

KERNEL = """# 中文注释
import os, torch, triton, triton.language as tl
os.chdir(os.path.join(os.path.dirname(__file__), "别处"))

@triton.jit
def triple(x, 块: tl.constexpr):
    at = tl.arange(0, 块)
    tl.store(x + at, tl.load(x + at) * 3)  # 乘以三

triple[(1,)](torch.ones(8).npu(), 块=8)
"""


@pytest.mark.parametrize(
    ("name", "shown", "encoding"),
    [
        ("核 函数.py", "核 函数.py", "utf-8-sig"),
        (os.fsdecode("核.py".encode("gbk")), "\\xba\\xcb.py", "gbk"),
    ],
    ids=["utf-8", "gbk"],
)
def test_a_script_keeps_its_lines_whatever_its_name(tmp_path, monkeypatch, name, shown, encoding):
    (tmp_path / "别处").mkdir()
    text = KERNEL.replace("中文注释", "coding: gbk") if encoding == "gbk" else KERNEL
    (tmp_path / name).write_text(text, encoding, newline="\r\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", sys.path[:])
    with piton.profile(detail="stalls") as profile:
        assert Script.from_words([name]).run() == 0
    saved = piton.Profile.load(profile.save(tmp_path / "输 出"))
    assert (saved.launches[0].file, saved.launches[0].line) == (shown, 6)
    assert saved.sources[shown]["8"].endswith("* 3)  # 乘以三")
    events = json.loads((tmp_path / "输 出/trace.json").read_text())["traceEvents"]
    assert {e["args"]["source"] for e in events if e["name"] == "store x"} == {f"{shown}:8"}


def test_the_front_ends_line_names_a_chinese_file():
    ir = front_end.libtriton_ir()
    builder = ir.builder(context := ir.context())
    builder.set_loc(file := '/我的 "核"\\41%41.py', 7, 0)
    assert front_end.current_line(type("Semantic", (), {"builder": builder})) == (file, 7)
    del builder, context


def test_a_cell_that_is_run_again_shows_its_new_source(monkeypatch):
    """IPython keeps each cell's text in linecache, under a name that is no file."""
    x = torch.ones(1).npu()
    for factor in (3, 5):
        cell, scope = f"/no/such/cell{factor}.py", {"triton": triton, "tl": tl, "__name__": "cell"}
        text = f"@triton.jit\ndef scale(x):\n    tl.store(x, tl.load(x) * {factor})\n"
        monkeypatch.setitem(linecache.cache, cell, (0, None, text.splitlines(True), cell))
        exec(compile(text, cell, "exec"), scope)
        with piton.profile(detail="stalls") as profile:
            scope["scale"][(1,)](x)
        assert profile.sources[cell]["3"].endswith(f"* {factor})")
    assert x.item() == 15
    assert repr(profile).startswith("<Profile: 1 launch, ")
