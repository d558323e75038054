"""What a launch says of its programs stays true when its grid is folded into a loop."""

import re
import warnings

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra.cann import extension

import piton


@triton.jit
def prints_its_place():
    tl.device_print("at", tl.program_id(0) * 10 + tl.program_id(1))


def test_a_print_names_its_program(capsys, monkeypatch):
    monkeypatch.setenv("TRITON_DEVICE_PRINT", "1")
    prints_its_place[(43, 3)]()
    lines = re.findall(r"pid \((\d+), (\d+), 0\).* (\d+)", capsys.readouterr().out)
    assert sorted(tuple(map(int, line)) for line in lines) == [
        (x, y, x * 10 + y) for x in range(43) for y in range(3)
    ]


@triton.jit
def copies(x, out, places, WITH_DOT: tl.constexpr):
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    tile = tl.load(x + at)
    if WITH_DOT:
        tile = tl.exp(tl.dot(tile, tile))
    tl.store(out + tl.load(places + tl.program_id(0)) * 256 + at, tile)


@pytest.mark.parametrize(("with_dot", "name"), [(False, r"\(57, 0, 0\)"), (True, "of block 17")])
def test_a_fault_names_its_program_or_else_its_block(with_dot, name):
    places = torch.arange(100)
    places[57] = 100
    x, out = torch.zeros(256).npu(), torch.zeros(100 * 256).npu()
    with pytest.raises(piton.MemoryFault, match=f"program {name} stores"):
        copies[(100,)](x, out, places.npu(), with_dot)


@triton.jit
def meets(out):
    extension.sync_block_all("all_vector", 1)
    tl.store(out + tl.program_id(0), 1)


def test_a_barrier_warns_if_it_cannot_order_every_program():
    out = torch.zeros(80, dtype=torch.int32).npu()
    with warnings.catch_warnings(action="error", category=piton.SemanticsWarning):
        meets[(40,)](out)
    with pytest.warns(piton.SemanticsWarning, match="waits only for the 40 programs"):
        meets[(80,)](out)
