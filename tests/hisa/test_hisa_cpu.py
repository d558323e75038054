"""Tests what only the CPU operator has: SIMD levels, threads, and its PyTorch custom ops."""

import pytest
import torch
from hisa_support import FP8, int32, random_inputs, sizes, whole_inputs

import piton
from piton import hisa

_core = pytest.importorskip("piton._core")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, FP8], ids=str)
@pytest.mark.parametrize("level", _core.simd_levels())
def test_each_simd_level(monkeypatch, level, dtype):
    monkeypatch.setenv("PITON_SIMD", level)
    inputs, options = whole_inputs(3, 37, 45, 900, dtype), sizes(16, 9, 50)
    result = hisa.hisa_select(*inputs, **options, sorted=True)
    assert torch.equal(result, hisa.hisa_reference(*inputs, **options))


def test_threads_change_nothing():
    inputs, before = random_inputs(5, 8, 32, 3000, torch.float32), torch.get_num_threads()
    results = []
    try:
        for threads in (1, 2, 7):
            torch.set_num_threads(threads)
            results.append(hisa.hisa_select(*inputs, **sizes(32, 20, 300), sorted=True).tolist())
    finally:
        torch.set_num_threads(before)
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize("dynamic", [False, True])
def test_torch_compile_traces_it_without_a_graph_break(dynamic):
    def attend(queries, keys, weights):
        return hisa.hisa_select(queries * 2, keys, weights, **sizes(8, 4, 10)) + 1

    torch.compiler.reset()
    compiled = torch.compile(attend, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    for count, length in ((3, 100), (5, 170))[: 1 + dynamic]:
        inputs = random_inputs(count, 2, 16, length, torch.float32)
        inputs[0].requires_grad_()
        assert torch.equal(compiled(*inputs), attend(*inputs))


def test_the_op_checks_a_direct_call():
    keys, means = torch.zeros(16, 4), torch.zeros(2, 4)

    def pool(lengths, starts, block_size):
        torch.ops.piton.hisa_pool(
            keys, None, lengths, starts, None, None, 16, block_size, means, 16
        )

    with pytest.raises(piton.InvalidInputError, match="a mean for each full block"):
        pool(None, None, 4)
    with pytest.raises(piton.InvalidInputError, match="sequences inside the keys"):
        pool(int32([9]), int32([8]), 8)
