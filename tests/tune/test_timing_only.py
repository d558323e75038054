"""A timing-only profile has the cycles of a full one, and the script never sees a stale value."""

import contextlib

import pytest
import torch
import triton
import triton.language as tl

import piton
from piton import runtime


@triton.jit
def reverse(source, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(source + (n - 1 - at)))


@triton.jit
def take(table, rows, out, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.load(rows + tl.program_id(0))
    if row % 3 == 0:
        tl.store(out + tl.program_id(0) * BLOCK + at, tl.load(table + row * BLOCK + at))


@triton.jit
def show(x):
    tl.device_print("x", tl.load(x))


def reversed_copy(source):
    out = torch.zeros(source.shape, dtype=source.dtype).npu()
    reverse[(source.numel() // 32,)](source, out, source.numel(), 32)
    return out


@contextlib.contextmanager
def timing_only():
    """Gives the profile, and a function that counts the launches which have not been computed."""
    active = runtime.current()
    before = active.skipped.count
    with active.timing_only(), piton.profile() as profile:
        yield profile, lambda: active.skipped.count - before


def program():
    table = reversed_copy(torch.arange(64 * 256.0).npu())
    rows = reversed_copy(reversed_copy(torch.arange(64).npu()))
    out = torch.zeros(64, 256).npu()
    take[(64,)](table, rows, out, 256)
    return out


def test_only_producers_of_indices_run_until_the_host_reads():
    with piton.profile() as full:
        expected = program().cpu()
    with timing_only() as (quick, skipped):
        out = program()
        assert skipped() == 2
        assert torch.equal(out.cpu(), expected)
        assert skipped() == 0
    for field in ("cycles", "bytes", "traffic"):
        assert [each[field] for each in quick.launches] == [each[field] for each in full.launches]


@pytest.mark.parametrize("overwrite", [lambda x: x.zero_(), lambda x: x.copy_(torch.zeros(64))])
def test_a_launch_runs_before_the_host_changes_its_input(overwrite):
    x = torch.arange(64.0).npu()
    with timing_only() as (_, skipped):
        out = reversed_copy(x)
        assert (x + 1).sum().item() == 2080 and skipped() == 1
        overwrite(x)
    assert out.tolist() == list(range(63, -1, -1))


def test_batch_norm_changes_its_statistics_though_its_schema_hides_that():
    mean, variance, x = torch.zeros(64).npu(), torch.ones(64).npu(), torch.ones(4, 64).npu()
    with timing_only():
        out = reversed_copy(mean)
        torch.nn.functional.batch_norm(x, mean, variance, training=True)
    assert out.tolist() == [0] * 64


def test_launches_keep_their_order_and_outlast_the_profile():
    x, y = torch.arange(64.0).npu(), torch.ones(64).npu()
    with timing_only():
        out = reversed_copy(x)
        reverse[(2,)](y, x, 64, 32)
        assert x.tolist() == [1] * 64
        again = reversed_copy(out)
    assert reversed_copy(again).tolist() == list(range(63, -1, -1))


def test_a_launch_may_have_tensors_that_it_never_touches():
    @triton.jit
    def fill(out, unused, empty):
        tl.store(out, 7.0)

    out = torch.zeros(1).npu()
    with timing_only() as (_, skipped):
        fill[(1,)](out, torch.ones(9).npu(), torch.ones(0).npu())
        assert skipped() == 1
    assert out.item() == 7


def test_a_kernel_that_prints_runs_with_its_producers(capsys):
    with timing_only():
        show[(1,)](reversed_copy(torch.arange(64).npu()))
    assert "63" in capsys.readouterr().out


def test_what_nobody_can_read_is_let_go():
    x = torch.arange(64.0).npu()
    with timing_only() as (_, skipped):
        for _ in range(50):
            out = reversed_copy(x)
        x.zero_()
        assert skipped() >= 48
    assert out[0].item() == 63
