"""A store outside its tensor is a fault, unless the user asks for it to be dropped."""

import pytest
import torch
import triton
import triton.language as tl

import piton
from piton import runtime


@pytest.fixture
def stray_stores_allowed(monkeypatch):
    monkeypatch.setattr(runtime.current(), "warn_once", type(runtime.current().warn_once)())
    piton.install(allow_stray_stores=True)
    yield
    piton.install(allow_stray_stores=False)


@triton.jit
def write_16(out, HOW: tl.constexpr):
    at = tl.arange(0, 16)
    if HOW == "range":
        tl.store(out + at, at + 1)
    elif HOW == "scatter":
        tl.store(out + (at ^ 5), (at ^ 5) + 1)
    elif HOW == "discrete mask":
        tl.store(out + at, at + 1, mask=at * at != 169)
    else:
        tl.atomic_add(out + at, at + 1)


WAYS = ["range", "scatter", "discrete mask", "atomic"]


def ten_zeros():
    return torch.zeros(10, dtype=torch.int32, device="npu")


@pytest.mark.parametrize("how", WAYS)
def test_it_is_a_fault_by_default(how):
    with pytest.raises(piton.MemoryFault, match="outside its tensor"):
        write_16[(1,)](ten_zeros(), how)


@pytest.mark.parametrize("how", WAYS)
@pytest.mark.parametrize("timing_only", [False, True])
def test_only_the_lanes_outside_are_dropped(stray_stores_allowed, how, timing_only):
    out = ten_zeros()
    with piton.profile(timing_only=timing_only) as profile:
        with pytest.warns(piton.StrayStoreWarning, match=r"out\[1\d\].* dropped here"):
            write_16[(1,)](out, how)
        assert out.tolist() == list(range(1, 11))
    assert profile.cycles > 0


def test_the_checker_still_stops_there(stray_stores_allowed, turn_on_check):
    turn_on_check()
    with pytest.raises(piton.MemoryFault, match=r"stores to out\[10\]"):
        write_16[(1,)](ten_zeros(), "range")
