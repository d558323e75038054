"""Tests every atomic, on every dtype that it takes."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import piton
from values.harness import INTEGERS, NUMBERS, assert_same, npu, poisoned, small

UPDATES = {
    "add": np.add,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "xchg": lambda old, new: new,
}


@triton.jit
def _update(memory, values, old, ATOMIC: tl.constexpr):
    """Lanes 0 to 36 are a masked tile, lane 40 is a scalar, and the rest have no result used."""
    i = tl.arange(0, 40)
    tl.store(old + i, ATOMIC(memory + i, tl.load(values + i), i < 37), i < 37)
    tl.store(old + 40, ATOMIC(memory + 40, tl.load(values + 40)))
    ATOMIC(memory + 41 + i, tl.load(values + 41 + i), i % 3 != 0)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(n, d) for n in UPDATES for d in (INTEGERS if n in ("and", "or", "xor") else NUMBERS)],
)
def test_update(name, dtype):
    before, values = torch.randint(-50, 50, (2, 81)).to(dtype)
    memory, old = npu(before), poisoned(41, dtype)
    _update[(1,)](memory, npu(values), old, getattr(tl, f"atomic_{name}"))

    a, b = ((t.float() if t.is_floating_point() else t).numpy() for t in (before, values))
    lane = np.arange(81)
    active = (lane < 37) | (lane == 40) | ((lane > 40) & ((lane - 41) % 3 != 0))
    assert_same(memory, torch.from_numpy(np.where(active, UPDATES[name](a, b), a)).to(dtype))
    assert_same(old[:37], before[:37])
    assert_same(old[40], before[40])


@triton.jit
def _swap_if_equal(memory, expected, values, old):
    i = tl.arange(0, 37)
    tl.store(old + i, tl.atomic_cas(memory + i, tl.load(expected + i), tl.load(values + i)))


@pytest.mark.parametrize("dtype", NUMBERS)
def test_compare_and_swap(dtype):
    before, expected, values = small((3, 37), dtype)
    memory, old = npu(before), poisoned(37, dtype)
    _swap_if_equal[(1,)](memory, npu(expected), npu(values), old)
    triples = zip(before.tolist(), expected.tolist(), values.tolist(), strict=True)
    assert memory.tolist() == [new if was == wanted else was for was, wanted, new in triples]
    assert_same(old, before)


@triton.jit
def _scatter_add(out, indices, values):
    i = tl.arange(0, 8)
    tl.atomic_add(out + tl.load(indices + i), tl.load(values + i), (i != 5) & (i != 7))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int16, torch.int64])
@pytest.mark.parametrize("programs", [1, 64])
def test_duplicates_add_up_and_masked_lanes_touch_nothing(programs, dtype):
    out = npu([0] * 4, dtype)
    _scatter_add[(programs,)](out, npu([1, 1, 3, 1, 0, 99, 3, 2]), npu(range(1, 9), dtype))
    assert out.tolist() == [5 * programs, 7 * programs, 0, 10 * programs]


def test_an_out_of_bounds_atomic_is_a_fault():
    with pytest.raises(piton.MemoryFault):
        _scatter_add[(1,)](npu([0.0] * 4), npu([2**20] * 8), npu([1.0] * 8))


@triton.jit
def _take_tickets(counter, tickets):
    i = tl.arange(0, 5)
    tl.store(tickets + tl.program_id(0) * 5 + i, tl.atomic_add(counter + i * 0, 1))


def test_each_ticket_is_taken_once_and_in_the_same_order():
    runs = [poisoned(1000, torch.int32) for _ in range(2)]
    for tickets in runs:
        _take_tickets[(200,)](npu([0], torch.int32), tickets)
    assert sorted(runs[0].tolist()) == list(range(1000))
    assert_same(*runs)


@triton.jit
def _add_under_lock(lock, total):
    i = tl.arange(0, 8)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(total + i, tl.load(total + i) + i)
    tl.atomic_xchg(lock, 0)


def test_a_lock_guards_plain_accesses():
    total = npu([0] * 8, torch.int32)
    _add_under_lock[(100,)](npu([0], torch.int32), total)
    assert total.tolist() == list(range(0, 800, 100))
