"""Tests both schedules of the CUDA kernels at sizes that fill them, which tests/hisa does not.

On a Hopper GPU: pytest --confcutdir tests/hisa_cuda tests/hisa_cuda
"""

import pytest
import torch

from piton import hisa

FP8, FP16, BF16 = torch.float8_e4m3fn, torch.float16, torch.bfloat16
HAS_HOPPER = torch.cuda.is_available() and torch.cuda.get_device_capability() == (9, 0)
pytestmark = pytest.mark.skipif(not HAS_HOPPER, reason="needs a Hopper GPU")

# These counts give clusters of 16, of a few and of one thread block, and then groups of queries.
COUNTS = [1, 20, 100, 700]
PRODUCTION = {"block_size": 128, "top_m": 64, "top_k": 2048}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def whole(*shape, dtype=torch.float32):
    """Returns small integers, whose sums are exact even in the fp8 accumulator. Many scores tie."""
    return torch.randint(-2, 3, shape, device="cuda").float().to(dtype)


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, device="cuda").to(dtype)


def int32(values):
    return torch.as_tensor(values, dtype=torch.int32, device="cuda")


def assert_is_reference(function, *arguments, **options):
    expected = function(*arguments, **options, backend="reference")
    assert torch.equal(function(*arguments, **options, sorted=True, backend="cuda"), expected)
    unsorted = function(*arguments, **options, backend="cuda")
    assert torch.equal(unsorted.sort().values, expected.sort().values)
    assert torch.equal(unsorted < 0, expected < 0)


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize(
    ("query_type", "key_type", "heads", "depth", "length", "block_size", "top_m", "top_k"),
    [
        (FP8, FP8, 64, 128, 3000, 4, 40, 100),
        (FP8, FP8, 32, 128, 2500, 128, 64, 300),
        (FP8, FP8, 5, 48, 9000, 2, 700, 900),
        (BF16, BF16, 64, 128, 9000, 128, 20, 1000),
        (BF16, BF16, 7, 20, 5000, 512, 4, 3000),
        (FP16, FP16, 40, 72, 4000, 32, 2, 20),
        (FP16, FP8, 32, 128, 6000, 64, 9, 200),
        (BF16, FP8, 33, 80, 30000, 128, 1000, 9000),
        (FP8, FP8, 16, 16, 50000, 256, 150, 64),
    ],
)
def test_exact_scores_give_the_reference(
    count, query_type, key_type, heads, depth, length, block_size, top_m, top_k
):
    positions = torch.randint(-20, length + 20, (count,), device="cuda")
    positions[0] = length - 1
    assert_is_reference(
        hisa.hisa_select,
        whole(count, heads, depth, dtype=query_type),
        whole(length, depth, dtype=key_type),
        whole(count, heads, dtype=BF16),
        positions,
        block_size=block_size,
        top_m=top_m,
        top_k=top_k,
    )


@pytest.mark.parametrize("count", [3, 300])
@pytest.mark.parametrize("dtype", [FP8, FP16, BF16])
def test_production_size(count, dtype):
    length = 40000
    inputs = (normal(count, 64, 128, dtype=dtype), normal(length, 128, dtype=dtype))
    inputs += (normal(count, 64), int32(range(length - count, length)))
    options = PRODUCTION | {"key_scales": torch.rand(length, device="cuda") + 0.5}
    result = hisa.hisa_select(*inputs, **options)
    assert hisa.last_backend() == "cuda"
    assert torch.equal(result, hisa.hisa_select(*inputs, **options))

    # Rounding can swap a whole block at the threshold, which is 1 in 64 of a row.
    expected = hisa.hisa_select(*inputs, **options, backend="reference")
    assert (torch.cat([result, expected], 1).sort().values.diff() == 0).sum() > 0.99 * count * 2048
    queries, keys, weights, positions = inputs
    rounding = 2**-15 if dtype == FP8 else hisa.verify.FP32_ROUNDING
    hisa.check_selection(
        result[:3], queries[:3], keys, weights[:3], positions[:3], **options, rounding=rounding
    )


@pytest.mark.parametrize("count", [1, 200])
@pytest.mark.parametrize(("dtype", "bits"), [(FP8, 11), (FP16, 20), (BF16, 20)])
@pytest.mark.parametrize("size", [2.0**-60, 1.0, 2.0**60])
def test_means_keep_more_bits_than_their_type(count, dtype, bits, size):
    scales = torch.full((200,), size, device="cuda")
    scales[100:102] *= 1 + 2.0**-bits
    queries, keys = (
        torch.ones(shape, device="cuda").to(dtype) for shape in ((count, 1, 1), (200, 1))
    )
    weights = torch.ones(count, 1, device="cuda")
    result = hisa.hisa_select(
        queries, keys, weights, block_size=2, top_m=3, top_k=6, key_scales=scales, backend="cuda"
    )
    assert result.tolist() == [[0, 1, 100, 101, 198, 199]] * count


@pytest.mark.parametrize("count", [2, 150])
def test_ties_nan_and_infinity_across_chunks(count):
    keys = whole(40000, 8).clamp(0, 1)
    keys[torch.rand(40000, device="cuda") < 0.6, 3] = torch.nan
    keys[::999, 5] = torch.inf
    inputs = (whole(count, 3, 8, dtype=BF16).abs() + 1, keys.to(BF16), whole(count, 3).abs() + 1)
    for top_k in (30, 9000, 25000):
        assert_is_reference(hisa.hisa_select, *inputs, block_size=2, top_m=15000, top_k=top_k)


@pytest.mark.parametrize("most", [9, 900])
def test_packed_sequences_of_any_size(most):
    query_counts, key_counts = (
        int32([0, most, 1, 2, 0, most, 3]),
        int32([0, 2000, 9, 0, 50, 777, 999]),
    )
    count, length = int(query_counts.sum()), int(key_counts.sum())
    assert_is_reference(
        hisa.hisa_select_packed,
        *(whole(count, 64, 128, dtype=FP8), whole(length, 128, dtype=FP8), whole(count, 64)),
        *(query_counts.cumsum(0), key_counts.cumsum(0)),
        block_size=4,
        top_m=30,
        top_k=50,
        packed_indices=True,
    )


def paged_inputs(sequences, table_width, page_size, dtype):
    pages = sequences * table_width
    scales = 2.0 ** whole(pages, page_size).clamp(0, 1)
    cache = hisa.PagedKeyCache(whole(pages, page_size, 128, dtype=dtype), scales)
    table = torch.randperm(pages, device="cuda").int().view(sequences, table_width)
    return cache, table, int32(torch.randint(table_width * page_size - 9, (sequences,)))


@pytest.mark.parametrize(
    ("count", "sequences", "table_width", "page_size", "dtype", "block_size"),
    [
        (2, 2, 5000, 1, FP8, 4),
        (64, 64, 20, 64, BF16, 128),
        (300, 300, 9, 24, FP8, 2),
        (600, 5, 40, 64, FP8, 4),
        (600, 7, 60, 24, FP16, 64),
    ],
)
def test_paged_queries_in_any_order(count, sequences, table_width, page_size, dtype, block_size):
    cache, table, lengths = paged_inputs(sequences, table_width, page_size, dtype)
    owners = torch.arange(count) % sequences
    owners[5::9], owners[6::31] = -1, sequences
    assert_is_reference(
        hisa.hisa_select_paged,
        *(whole(count, 64, 128, dtype=dtype), cache, whole(count, 64), table, lengths),
        block_size=block_size,
        top_m=6,
        top_k=7,
        query_sequences=int32(owners),
    )


def test_more_queries_than_the_workspace_holds():
    count, length = 1100, 140000
    inputs = (whole(count, 8, 16, dtype=FP8), whole(length, 16, dtype=FP8), whole(count, 8))
    assert_is_reference(hisa.dsa_select, *inputs, top_k=64)


@pytest.mark.parametrize("count", [4, 400])
def test_a_graph_follows_its_inputs(count):
    cache, table, lengths = paged_inputs(4, 30, 64, BF16)
    state = hisa.DecodeState(cache, table, lengths, block_size=8)
    queries, weights = whole(count, 64, 128, dtype=BF16), whole(count, 64)
    options = {"top_m": 5, "top_k": 16, "sorted": True}
    state.select(queries, weights, **options)
    graph = torch.cuda.CUDAGraph()
    # Capture fails on any wait for the device, and on a launch on another stream.
    with torch.cuda.graph(graph):
        state.update(1)
        result = state.select(queries, weights, **options)
    for _ in range(9):
        lengths += 1
        queries.copy_(whole(count, 64, 128))
        graph.replay()
    inputs = (queries, cache, weights, table, lengths)
    expected = hisa.hisa_select_paged(*inputs, block_size=8, **options, backend="reference")
    assert torch.equal(result, expected)


def test_inside_a_compiled_function():
    def attend(queries, keys, weights):
        return hisa.hisa_select(queries * 2, keys, weights, block_size=8, top_m=4, top_k=9) + 1

    inputs = (whole(3, 4, 16, dtype=BF16), whole(200, 16, dtype=BF16), whole(3, 4))
    assert torch.equal(torch.compile(attend, backend="aot_eager")(*inputs), attend(*inputs))
    assert hisa.last_backend() == "cuda"


def test_triton_serves_what_the_kernels_refuse():
    hisa.hisa_select(normal(1, 2, 16), normal(9, 16), normal(1, 2), block_size=2, top_m=2, top_k=2)
    assert hisa.last_backend() == "triton"
