"""At the default release, `--check` reports the masked-off lanes that the real program touches."""

import warnings

import pytest
import torch
import triton
import triton.language as tl

import piton
from piton import runtime
from piton.runtime.output import WarnOnce
from support import checking


@triton.jit
def access(x, y, index, n, HOW: tl.constexpr):
    """`x` has `n` elements, which is 40, and `index` counts to 64. Each mask keeps within `x`."""
    i = tl.arange(0, 64)
    loaded = tl.load(index + i)
    if HOW == "scalar first":
        tl.store(y + i, tl.load(x + i, n > i, other=0))
    elif HOW == "float bound":
        tl.store(y + i, tl.load(x + i, i.to(tl.float32) < n, other=0))
    elif HOW == "gather":
        tl.store(y + i, tl.load(x + loaded, loaded < n, other=0))
    elif HOW == "scattered atomic":
        tl.atomic_add(x + loaded, 1, loaded < n)
    elif HOW == "difference":
        tl.store(y + i, tl.load(x + i, i - 2 < n - 2, other=0))
    elif HOW == "quotient":
        tl.store(y + i, tl.load(x + i, i // 2 < n // 2, other=0))
    elif HOW == "remainder":
        tl.store(y + i, tl.load(x + i // 32 * 32 + i % 32, i % 32 < 8, other=0))
    elif HOW == "scalar load":
        tl.store(y, tl.load(x + n, n < 0, other=0))
    elif HOW == "atomic under a scalar":
        tl.atomic_add(x + n + i, 1, n < 0)
    elif HOW == "atomic in a box":
        tl.atomic_add(x + i, 1, (i < n) & (loaded > 3))
    else:
        rows, columns = tl.arange(0, 4)[:, None], tl.arange(0, 16)[None, :]
        at = tl.load(index + rows) * 10 + columns
        tl.store(y + rows * 16 + columns, tl.load(x + at, columns < n // 4, other=0))


TOUCHING = ["scalar first", "float bound", "gather", "scattered atomic", "remainder"]
KEPT = ["difference", "quotient", "scalar load", "atomic under a scalar", "atomic in a box", "rows"]


def leaves_the_tensor(how, monkeypatch):
    monkeypatch.setattr(runtime.current(), "warn_once", WarnOnce())
    x, y = (torch.zeros(n, dtype=torch.int32).npu() for n in (40, 64))
    with warnings.catch_warnings():
        warnings.simplefilter("error", piton.StrayLoadWarning)
        try:
            access[(1,)](x, y, torch.arange(64, dtype=torch.int32).npu(), 40, how)
        except (piton.MemoryFault, piton.StrayLoadWarning):
            return True
    return False


@pytest.mark.parametrize("how", TOUCHING + KEPT)
def test_the_checker(how, monkeypatch):
    assert not leaves_the_tensor(how, monkeypatch)
    with checking():
        assert leaves_the_tensor(how, monkeypatch) == (how in TOUCHING)


@pytest.mark.parametrize("how", TOUCHING + KEPT)
def test_the_real_program(vendor_compiler, how, monkeypatch):
    assert leaves_the_tensor(how, monkeypatch) == (how in TOUCHING)


@triton.jit
def claim(owners, out, PLAIN: tl.constexpr):
    i, program = tl.arange(0, 8), tl.program_id(0)
    owner = tl.load(owners + i)
    tl.store(out + i, 1.0, owner == program)
    if PLAIN:
        tl.store(out + 6 + program, 2.0)
    else:
        tl.store(out + i, 2.0, owner == program + 2)


def test_one_lock_orders_merged_stores_but_not_a_plain_one():
    owners, out = torch.tensor([0, 1, 0, 1, 0, 1, 2, 3]).int().npu(), torch.zeros(8).npu()
    with checking():
        claim[(2,)](owners, out, False)
        assert out.tolist() == [1] * 6 + [2] * 2
        with pytest.raises(piton.RaceError, match="only with other such stores"):
            claim[(2,)](owners, out, True)
