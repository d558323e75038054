"""The examples give PyTorch's values at awkward sizes, and compile to programs with no hazard."""

import math
import runpy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F  # noqa: N812

from block_pointers import transposed_keys, window
from stage1_vector import add, add_gpu_style, compare_where, gather_scatter, row_reduce, three_masks
from stage2_cube import matmul_aligned, matmul_ragged, matmul_strided, matmul_tilings
from stage3_fusion import linear_fused, linear_two_kernels
from stage4_attention import causal, online_softmax, paged_kv, short
from support import checking, hazards_of, profiled

EXAMPLES = Path(__file__).parents[2] / "examples"
SCRIPTS = sorted(
    path.relative_to(EXAMPLES).as_posix()
    for path in EXAMPLES.glob("*/*.py")
    if path.parent.name.startswith(("stage", "block_pointers"))
)

# The last gives each core a second tile.
LENGTHS = [0, 1, 7, 8192, 8193, 41 * 8192 + 5]
# M, N, K
SHAPES = [(0, 5, 3), (5, 0, 3), (3, 5, 0), (1, 1, 1), (17, 33, 15), (129, 257, 259)]
SMALL_TILES = (32, 32, 32)
PIPELINED = linear_fused.PIPELINED


def assert_equal(actual, expected):
    torch.testing.assert_close(actual.cpu(), expected, atol=0, rtol=0)


def assert_rounds_to(actual, exact, dtype=torch.float16):
    """Allows one rounding to `dtype`, and the error of a sum in fp32."""
    assert actual.dtype == dtype
    torch.testing.assert_close(actual.cpu().double(), exact, atol=2e-5, rtol=torch.finfo(dtype).eps)


def assert_attends(actual, q, k, v, is_causal=False):
    """The kernels round their weights to fp16, as well as their result."""
    exact = F.scaled_dot_product_attention(q.double(), k.double(), v.double(), is_causal=is_causal)
    torch.testing.assert_close(actual.cpu().double(), exact, atol=1e-3, rtol=1e-3)


def on_npu(*tensors):
    return [tensor.npu() for tensor in tensors]


def operands(M, N, K, dtype=torch.float16):
    return torch.randn(M, K).to(dtype), (torch.randn(K, N) / max(K, 1) ** 0.5).to(dtype)


def paged_cache(lengths, page_size=16, kv_heads=2, group=4, D=32):
    """The arguments of `decode`, with NaN in every slot that no sequence uses."""
    pages_each = max(lengths, default=0) // page_size + 1
    q = torch.randn(len(lengths), kv_heads * group, D).half()
    cache = torch.full((2, len(lengths) * pages_each, page_size, kv_heads, D), math.nan).half()
    table = torch.randperm(cache.shape[1], dtype=torch.int32).view(len(lengths), pages_each)
    for pages, length in zip(table, lengths, strict=True):
        at = torch.arange(length)
        cache[:, pages[at // page_size], at % page_size] = torch.randn(
            2, length, kv_heads, D
        ).half()
    return q, *cache, table, torch.tensor(lengths, dtype=torch.int32)


@pytest.mark.parametrize("script", SCRIPTS)
def test_script_passes_its_own_check_and_the_checker(script, capsys):
    with checking():
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
    assert "PyTorch" in capsys.readouterr().out


def test_scripts_are_listed_and_know_nothing_of_piton():
    readme = (EXAMPLES / "README.md").read_text()
    for script in SCRIPTS:
        assert f"({script})" in readme
        assert "piton" not in (EXAMPLES / script).read_text()


@pytest.mark.parametrize("n", LENGTHS)
@pytest.mark.parametrize("example", [add, add_gpu_style])
def test_add(example, n):
    x, y = torch.randn(2, n)
    assert_equal(example.add(*on_npu(x, y)), x + y)


@pytest.mark.parametrize("n", LENGTHS)
def test_compare_and_where(n):
    x = torch.randn(n)
    x[::5] = 0.5
    assert_equal(compare_where.damp(x.npu(), 0.5, 0.25), torch.where(x > 0.5, x, x * 0.25))


@pytest.mark.parametrize(
    "shape", [(0, 5), (1, 1), (3, 7), (700, 500), (3, 8192), (43, 8193), (2, 60_001)], ids=str
)
def test_row_sum_and_max(shape):
    # Whole numbers sum exactly in any order, and negative ones show a maximum padded with zeros.
    x = torch.randint(-200, -1, shape).float()
    x[::2, -1] = -1
    assert_equal(row_reduce.reduce_rows(x.npu(), maximum=False), x.sum(1))
    assert_equal(row_reduce.reduce_rows(x.npu(), maximum=True), x.amax(1))


def test_empty_rows_sum_to_zero():
    assert_equal(row_reduce.reduce_rows(torch.empty(3, 0).npu(), maximum=False), torch.zeros(3))


@pytest.mark.parametrize("width", [1, 5, 24])
@pytest.mark.parametrize("n", [0, 1, 65, 41 * 64 + 3])
def test_gather_and_scatter(n, width):
    rows, height = torch.randn(n, width), 2 * n + 1
    repeating = torch.randint(max(n, 1), (n,), dtype=torch.int32)
    assert_equal(gather_scatter.gather(*on_npu(rows, repeating)), rows[repeating])
    distinct = torch.randperm(height, dtype=torch.int32)[:n]
    expected = torch.zeros(height, width).index_copy(0, distinct.long(), rows)
    assert_equal(gather_scatter.scatter(*on_npu(rows, distinct), height), expected)


@pytest.mark.parametrize(("n", "width"), [(0, 5), (1, 1), (17, 100), (700, 64)])
def test_three_masks(n, width):
    table, index = torch.randn(50, width), torch.randint(-5, 55, (n,), dtype=torch.int32)
    expected = F.pad(table, (0, 0, 5, 5))[index + 5]
    assert_equal(three_masks.look_up(*on_npu(table, index)), expected)


@pytest.mark.parametrize("order", [(1, 0), (0, 1)])
def test_a_block_pointer_is_only_arithmetic(order):
    x = torch.arange(10.0).npu()
    block = window.read(x, (2, -1), (2, 3), (0, 0), (2, 2), order, checked=False)
    assert block.tolist() == [[0, 3], [2, 5]]


@pytest.mark.parametrize("shape", [(1, 1, 1, 16), (2, 3, 70, 32), (1, 2, 257, 64)], ids=str)
def test_block_pointer_attention_and_its_twin_have_equal_values_and_bytes(shape):
    q, k, v = torch.randn(3, *shape).half()
    outs = []
    blocks, twin = (
        profiled(
            lambda kernel=kernel: outs.append(transposed_keys.attention(kernel, *on_npu(q, k, v)))
        )
        for kernel in (transposed_keys.with_block_pointers, transposed_keys.with_arithmetic)
    )
    assert_attends(outs[0], q, k, v)
    assert_equal(outs[0], outs[1].cpu())
    assert blocks.bytes == twin.bytes


@pytest.mark.parametrize("shape", [(0, 32, 32), (32, 32, 0), (32, 32, 32), (224, 96, 160)], ids=str)
def test_aligned_matmul(shape):
    a, b = operands(*shape)
    assert_rounds_to(matmul_aligned.matmul(*on_npu(a, b), SMALL_TILES), a.double() @ b.double())


def test_aligned_matmul_refuses_a_tail():
    with pytest.raises(ValueError, match="multiples"):
        matmul_aligned.matmul(*on_npu(*operands(32, 32, 33)), SMALL_TILES)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("example", [matmul_ragged, matmul_strided, matmul_tilings])
def test_ragged_matmul(example, shape):
    a, b = operands(*shape)
    assert_rounds_to(example.matmul(*on_npu(a, b)), a.double() @ b.double())


VIEWS = {
    "transposed": lambda x: x.T.contiguous().npu().T,
    "inset": lambda x: F.pad(x, (3, 2, 1, 1), value=math.nan).npu()[1:-1, 3:-2],
    "every-second": lambda x: torch.stack([x, x * math.nan], 2).npu()[..., 0],
    "every-third": lambda x: torch.stack([x * math.nan, x, x * math.nan], 2).npu()[..., 1],
}


@pytest.mark.parametrize("view", VIEWS)
def test_strided_matmul(view):
    a, b = operands(150, 131, 141)
    c = matmul_strided.matmul(VIEWS[view](a), VIEWS[view](b))
    assert_rounds_to(c, a.double() @ b.double())


@pytest.mark.parametrize("multibuffer", [False, True])
@pytest.mark.parametrize("tiles", matmul_tilings.TILINGS, ids=str)
def test_every_tiling(tiles, multibuffer):
    a, b = operands(161, 257, 515)
    c = matmul_tilings.matmul(*on_npu(a, b), tiles, multibuffer=multibuffer)
    assert_rounds_to(c, a.double() @ b.double())


def check_linear(example, shape, dtype, activation, *tiles, **options):
    (a, b), bias = operands(*shape, dtype), torch.randn(shape[1])
    out = example.linear(*on_npu(a, b, bias), activation, *tiles, **options)
    assert_rounds_to(out, getattr(F, activation)(a.double() @ b.double() + bias), dtype)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("example", [linear_fused, linear_two_kernels])
def test_linear_shapes(example, shape):
    check_linear(example, shape, torch.float16, "silu")


@pytest.mark.parametrize("activation", ["relu", "silu"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("example", [linear_fused, linear_two_kernels])
def test_linear_dtypes(example, dtype, activation):
    check_linear(example, SHAPES[-1], dtype, activation)


@pytest.mark.parametrize("depth", [2, 3, 4])
def test_pipelined_linear(depth):
    # 90 tiles give a core four or five, so some groups are whole and some are cut short.
    options = PIPELINED | {"set_workspace_multibuffer": depth}
    check_linear(linear_fused, (301, 283, 70), torch.float16, "silu", SMALL_TILES, **options)


@pytest.mark.parametrize(
    "shape", [(0, 5, 32), (2, 0, 32), (1, 1, 16), (3, 17, 40), (23, 129, 64)], ids=str
)
@pytest.mark.parametrize("example", [short, causal])
def test_short_attention(example, shape):
    q, k, v = torch.randn(3, *shape).half()
    assert_attends(example.attention(*on_npu(q, k, v)), q, k, v, example is causal)


@pytest.mark.parametrize("options", [{}, PIPELINED], ids=["in-turns", "pipelined"])
@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("shape", [(2, 0, 32), (1, 1, 16), (3, 129, 40), (3, 601, 64)], ids=str)
def test_online_softmax(shape, is_causal, options):
    q, k, v = torch.randn(3, *shape).half()
    out = online_softmax.attention(*on_npu(q, k, v), is_causal, **options)
    assert_attends(out, q, k, v, is_causal)


def test_online_softmax_survives_scores_whose_exponential_overflows():
    q, k, v = torch.randn(3, 1, 300, 64).half()
    q, k = 8 * q, 8 * k
    assert_attends(online_softmax.attention(*on_npu(q, k, v)), q, k, v)


@pytest.mark.parametrize("options", [{}, PIPELINED], ids=["in-turns", "pipelined"])
@pytest.mark.parametrize("group", [1, 3, 16])
@pytest.mark.parametrize("lengths", [[], [1], [0, 15, 16, 17, 100, 33] * 2], ids=len)
def test_paged_attention(lengths, group, options):
    q, k_pages, v_pages, table, _ = args = paged_cache(lengths, group=group)
    out = paged_kv.decode(*on_npu(*args), **options).cpu()
    assert out.shape == q.shape
    for query, pages, length, result in zip(q, table, lengths, out, strict=True):
        k, v = (x[pages].flatten(0, 1)[:length].transpose(0, 1) for x in (k_pages, v_pages))
        assert_attends(result.view(2, group, -1), query.view(2, group, -1), k, v)


def rows_and_index(width):
    return on_npu(torch.randn(500, width), torch.randperm(500, dtype=torch.int32))


def linear_args():
    return *on_npu(*operands(301, 283, 70), torch.randn(283)), "silu", SMALL_TILES


def qkv(heads, length):
    return on_npu(*torch.randn(3, heads, length, 32).half())


# Each gives every core at least three tiles, so that both copies of a buffer are used again.
ONE_SIDED = {
    "add": lambda **o: add.add(*on_npu(*torch.randn(2, 9001)), 64, **o),
    "where": lambda **o: compare_where.damp(torch.randn(9001).npu(), 0.5, 0.25, 64, **o),
    "short-sum": lambda **o: row_reduce.reduce_rows(torch.randn(501, 30).npu(), False, 128, **o),
    "short-max": lambda **o: row_reduce.reduce_rows(torch.randn(501, 30).npu(), True, 128, **o),
    "long-sum": lambda **o: row_reduce.reduce_rows(torch.randn(121, 300).npu(), False, 128, **o),
    "long-max": lambda **o: row_reduce.reduce_rows(torch.randn(121, 300).npu(), True, 128, **o),
    "gather-rows": lambda **o: gather_scatter.gather(*rows_and_index(24), 4, **o),
    "gather-elements": lambda **o: gather_scatter.gather(*rows_and_index(1), 4, **o),
    "scatter-rows": lambda **o: gather_scatter.scatter(*rows_and_index(24), 500, 4, **o),
    "scatter-elements": lambda **o: gather_scatter.scatter(*rows_and_index(1), 500, 4, **o),
    "aligned": lambda **o: matmul_aligned.matmul(
        *on_npu(*operands(256, 256, 96)), SMALL_TILES, **o
    ),
    "ragged": lambda **o: matmul_ragged.matmul(*on_npu(*operands(250, 251, 70)), SMALL_TILES, **o),
    "strided": lambda **o: matmul_strided.matmul(
        *map(VIEWS["transposed"], operands(250, 251, 70)), SMALL_TILES, **o
    ),
    "tilings": lambda **o: matmul_tilings.matmul(
        *on_npu(*operands(250, 251, 70)), SMALL_TILES, **o
    ),
    "two-kernels": lambda **o: linear_two_kernels.linear(*linear_args(), **o),
}
MIXED = {
    "fused": lambda **o: linear_fused.linear(*linear_args(), **o),
    "short": lambda **o: short.attention(*qkv(45, 30), 16, **o),
    "causal": lambda **o: causal.attention(*qkv(45, 30), 16, **o),
    "online": lambda **o: online_softmax.attention(*qkv(12, 75), False, (16, 16), **o),
    "online-causal": lambda **o: online_softmax.attention(*qkv(12, 75), True, (16, 16), **o),
    "paged": lambda **o: paged_kv.decode(*on_npu(*paged_cache([75, 0, 16] * 10)), **o),
}


@pytest.mark.parametrize("multibuffer", [False, True])
@pytest.mark.parametrize("name", ONE_SIDED | MIXED)
def test_no_hazards(name, multibuffer):
    assert not hazards_of(lambda: (ONE_SIDED | MIXED)[name](multibuffer=multibuffer))


@pytest.mark.parametrize("name", MIXED)
def test_no_hazards_with_a_pipelined_workspace(name):
    assert not hazards_of(lambda: MIXED[name](**PIPELINED))
