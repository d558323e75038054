"""Tests that exceeding a limit raises a LimitError with a line and a fix, in little memory."""

import contextlib
import importlib.util
import pickle
import re
import resource
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from swft.api import move_to_ub
from swft.core import Tensor, native_jit

import piton
from piton import _core, runtime
from piton.frontends.swft import trace
from piton.frontends.triton import limits
from support import at_release_1_1, line_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cap reads /proc")


@contextlib.contextmanager
def memory_cap(megabytes):
    """Limits the additional memory that the process may allocate."""
    used = int(re.findall(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (used + (megabytes << 20), before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def refusal(launch, *args):
    with memory_cap(256), pytest.raises(piton.LimitError) as raised:
        launch(*args)
    assert not isinstance(raised.value, MemoryError)
    return raised.value


def zeros(size=8):
    return torch.zeros(size, device="npu")


@triton.jit
def outer_sum(x, SIDE: tl.constexpr):
    at = tl.arange(0, SIDE)
    tl.store(x + at[:, None] + at[None, :], 1.0)


@pytest.mark.parametrize(("side", "text"), [(2**30, "arange"), (2048, "store")])
def test_tile_elements(side, text):
    error = refusal(outer_sum[(1,)], zeros(), side)
    assert (error.kernel, error.file, error.line) == (
        "outer_sum",
        __file__,
        line_of(outer_sum, text),
    )
    assert "smaller tiles" in str(error)
    assert isinstance(error, triton.CompilationError)
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


@at_release_1_1
@pytest.mark.parametrize("grid", [(65536,), (2**20, 2**20, 2**20), (2**31, 2**31, 2**31), (2**70,)])
def test_programs_in_the_grid(grid):
    error = refusal(outer_sum[grid], zeros(), 2)
    assert (error.kernel, error.file) == ("outer_sum", __file__)
    assert "larger tiles" in str(error)


@triton.jit
def unrolled(x, OUTER: tl.constexpr, INNER: tl.constexpr):
    for i in tl.static_range(OUTER):
        for j in tl.static_range(INNER, 0, -1):
            tl.store(x, i + j)


@pytest.mark.parametrize(("outer", "inner", "text"), [(10**30, 1, "for i"), (300, 300, "for j")])
def test_a_huge_unroll_is_refused_before_it_starts(outer, inner, text):
    with mock.patch.object(tl, "store", side_effect=AssertionError):
        error = refusal(unrolled[(1,)], zeros(), outer, inner)
    assert (error.kernel, error.line) == ("unrolled", line_of(unrolled, text))
    assert "Use range" in str(error)


@triton.jit
def in_stages(x):
    for i in tl.static_range(30):
        tl.store(x, i)
    for j in tl.static_range(30):
        tl.store(x, j)


def test_statements_add_up(monkeypatch):
    monkeypatch.setattr(limits, "MAX_STATEMENTS", 50)
    assert refusal(in_stages[(1,)], zeros()).line == line_of(in_stages, "x, j")


def kernel_of(body, path):
    """Builds a kernel whose body starts on line 4."""
    path.write_text(f"import triton\n@triton.jit\ndef nested(n):\n{body}")
    spec = importlib.util.spec_from_file_location("nested", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.nested


def test_nested_loops(tmp_path):
    loops = "".join(f"{' ' * depth}for i{depth} in range(n):\n" for depth in range(1, 19))
    error = refusal(kernel_of(f"{loops}{' ' * 19}pass\n", path := tmp_path / "k.py")[(1,)], 2)
    assert (error.file, error.line) == (str(path), 3 + 16)


def test_early_returns(tmp_path):
    returns = "".join(f" if n == {number}: return\n" for number in range(110))
    error = refusal(kernel_of(returns, path := tmp_path / "k.py")[(1,)], 2)
    assert (error.file, error.line) == (str(path), 3 + 101)
    assert "tl.where" in str(error)


def test_swft_ops(monkeypatch):
    @native_jit()
    def endless(x):
        for _ in range(10**12):
            move_to_ub(x)

    monkeypatch.setattr(trace, "MAX_OPS", 1000)
    error = refusal(endless, Tensor(np.zeros(16, np.float16)))
    assert (error.kernel, error.line) == ("endless", endless.function.__code__.co_firstlineno + 3)
    assert "dynamic_loop" in str(error)


@triton.jit
def uneven(x, trips):
    """The programs are scheduled equally, but simulated time passes far slower in the first."""
    at = tl.arange(0, 64)
    for _ in range(trips):
        if tl.program_id(0) == 0:
            tl.store(x + at * 128, 1.0)
        else:
            tl.atomic_add(x + 1 + at, 1.0)


def test_unread_traces():
    with runtime.current().collecting() as calls:
        uneven[(2,)](zeros(8192), 100_000)
    request = _core.Request()
    request.most_trace_words = 1 << 17
    error = refusal(lambda: runtime.current().dry_run(*calls[0], request=request))
    assert "1 MiB of traces" in str(error)
    assert (error.kernel, error.file) == ("uneven", __file__)


@triton.jit
def take_ticket(x):
    tl.store(x + 1 + tl.atomic_add(x, 1.0).to(tl.int32), 1.0)


def test_a_launch_that_the_host_has_no_memory_for():
    """To time the launch, the core must copy the tensor that its addresses depend on."""
    x = torch.empty(1 << 28, device="npu")
    x[:8] = 0
    with runtime.current().collecting() as calls:
        take_ticket[(1,)](x)
    with memory_cap(64), pytest.raises(piton.HostMemoryError, match="out of memory") as raised:
        runtime.current().dry_run(*calls[0])
    assert isinstance(raised.value, MemoryError)
    assert (raised.value.kernel, raised.value.file) == ("take_ticket", __file__)
    take_ticket[(2,)](x)
    assert x[:4].tolist() == [2, 1, 1, 0]
