"""Tests the stand-ins for torch_npu's fused ops."""

import math

import pytest
import torch
from torch.nn import functional

from piton.errors import UnsupportedError


def npu(values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype).npu()


def test_rms_norm(runtime, torch_npu):
    x, gamma = torch.randn(3, 8).half(), torch.randn(8).half()
    y, rstd = torch_npu.npu_rms_norm(x.npu(), gamma.npu(), epsilon=1e-5)
    torch.testing.assert_close(y.cpu(), functional.rms_norm(x, (8,), gamma, 1e-5))
    assert (rstd.shape, rstd.dtype) == ((3, 1), torch.float32)
    assert runtime.ops == [("npu::npu_rms_norm", 48 + 16 + 48 + 12, 0)]


def test_add_rms_norm(torch_npu):
    results = torch_npu.npu_add_rms_norm(npu([[1, 0]]), npu([[1, -2]]), npu([3, 5]), 0)
    assert [result.tolist() for result in results] == [[[3, -5]], [[0.5]], [[2, -2]]]


def test_gemma_rms_norm_adds_one_to_gamma(torch_npu):
    assert torch_npu.npu_gemma_rms_norm(npu([2, -2]), npu([3, 5]), 0)[0].tolist() == [4, -6]


def test_swiglu_gates_with_the_first_half(torch_npu):
    assert torch_npu.npu_swiglu(npu([1, 3])).item() == pytest.approx(3 / (1 + math.exp(-1)))


def test_fast_gelu_is_near_gelu(torch_npu):
    x = torch.linspace(-5, 5, 41)
    result = torch_npu.npu_fast_gelu(x.npu()).cpu()
    torch.testing.assert_close(result, functional.gelu(x), atol=0.021, rtol=0)


@pytest.mark.parametrize(
    ("mode", "expected"), [("half", [-3, -4, 1, 2]), ("interleave", [-2, 1, -4, 3])]
)
def test_rotary_mul_by_a_quarter_turn(torch_npu, mode, expected):
    result = torch_npu.npu_rotary_mul(npu([1, 2, 3, 4]), npu([0] * 4), npu([1] * 4), mode)
    assert result.tolist() == expected


def test_dtype_cast(runtime, torch_npu):
    assert torch_npu.npu_dtype_cast(npu([1.5]), torch.int32).tolist() == [1]
    assert runtime.take_names() == ["npu::npu_dtype_cast"]


def test_dynamic_quant(torch_npu):
    values, scale = torch_npu.npu_dynamic_quant(npu([[254, -100, 3.2], [0, 0, 0]], torch.float16))
    assert (values.dtype, values.tolist()) == (torch.int8, [[127, -50, 2], [0, 0, 0]])
    assert scale.tolist() == [2, 0]


def test_dynamic_quant_smooths_each_group(torch_npu):
    values, _ = torch_npu.npu_dynamic_quant(
        npu([[1, 1]] * 3),
        smooth_scales=npu([[127, 1], [2, 127]]),
        group_index=npu([1, 3], torch.int32),
    )
    assert values.tolist() == [[127, 1], [2, 127], [2, 127]]


def test_unimplemented_options_are_refused(torch_npu):
    with pytest.raises(UnsupportedError, match="int8"):
        torch_npu.npu_dynamic_quant(npu([[1]]), dst_type=torch.quint4x2)
    with pytest.raises(UnsupportedError, match="format 29"):
        torch_npu.npu_format_cast(npu([[1]]), 29)


def test_cpu_operands_are_refused(torch_npu):
    with pytest.raises(RuntimeError, match="takes npu tensors"):
        torch_npu.npu_swiglu(torch.ones(2))


def test_tokens_go_to_their_experts_and_back(torch_npu):
    gates = npu([[1, 1, 2], [6, 3, 1]]).log()
    probs, experts, rows = torch_npu.npu_moe_gating_top_k_softmax(gates, None, 2)
    torch.testing.assert_close(probs.cpu(), torch.tensor([[0.5, 0.25], [0.6, 0.3]]))
    assert (experts.tolist(), rows.tolist()) == ([[2, 0], [0, 1]], [[0, 2], [1, 3]])
    permuted, places = torch_npu.npu_moe_token_permute(npu([[4], [10]]), experts)
    assert (permuted.tolist(), places.tolist()) == ([[4], [10], [10], [4]], [3, 0, 1, 2])
    scaled = permuted * npu([[1], [1], [2], [3]])
    restored = torch_npu.npu_moe_token_unpermute(scaled, places, probs)
    torch.testing.assert_close(restored.cpu(), torch.tensor([[7.0], [12.0]]))


def test_no_tokens_can_be_unpermuted(torch_npu):
    rows, probs = torch.empty(0, 4).npu(), torch.empty(0, 2).npu()
    places = torch.empty(0, dtype=torch.int32).npu()
    assert torch_npu.npu_moe_token_unpermute(rows, places, probs).shape == (0, 4)


def test_quantized_matmul(torch_npu):
    x = torch_npu.npu_quantize(npu([[1.2, -400]]), npu([0.5, 2]), npu([1, 0]), torch.qint8)
    assert (x.tolist(), x.dtype) == ([[3, -128]], torch.int8)
    y = torch_npu.npu_quant_matmul(
        x,
        npu([[1, 2], [0, 1]], torch.int8),
        npu([2, 0.5]),
        pertoken_scale=npu([10]),
        bias=npu([1, 2], torch.int32),
        output_dtype=torch.float16,
    )
    assert y.tolist() == [[80, -600]]
    with pytest.raises(UnsupportedError, match="offset"):
        torch_npu.npu_quant_matmul(x, x.t(), npu([1]), offset=npu([1]))


@pytest.mark.parametrize(("groups", "kind"), [([1, 1, 3], 0), ([1, 0, 2], 1)])
def test_grouped_matmul(runtime, torch_npu, groups, kind):
    (y,) = torch_npu.npu_grouped_matmul(
        [npu([[1], [2], [3]])],
        [npu([[[10]], [[20]], [[30]]])],
        group_list=npu(groups, torch.int64),
        group_list_type=kind,
        group_type=0,
        split_item=2,
    )
    assert y.tolist() == [[10], [60], [90]]
    assert runtime.ops == [("npu::npu_grouped_matmul", 12 + 12 + 24 + 12, 6)]


def test_scatter_skips_padding(torch_npu):
    cache = torch.zeros(3, 2).npu()
    torch_npu.npu_scatter_nd_update_(cache, npu([[1], [-1]], torch.int32), npu([[1, 2], [3, 4]]))
    assert cache.tolist() == [[0, 0], [1, 2], [0, 0]]


def test_top_k_then_top_p(torch_npu):
    logits = npu([[1, 5, 3, 2]] * 2).log()
    kept = torch_npu.npu_top_k_top_p(logits, npu([0.7, 1]), npu([3, 3], torch.int32)).isfinite()
    assert kept.tolist() == [[False, True, True, False], [False, True, True, True]]


def test_rotary_forms(torch_npu):
    cos, sin = npu([0, 1, 0, 1]), npu([1, 0, 1, 0])
    assert torch_npu.npu_interleave_rope(npu([1, 2, 3, 4]), cos, sin).tolist() == [-2, 3, 1, 4]
    query, key = npu([1, 2, 3, 4]), npu([5, 6, 7, 8])
    torch_npu.npu_apply_rotary_pos_emb(query, key, cos, sin)
    assert (query.tolist(), key.tolist()) == ([-3, 2, 1, 4], [-7, 6, 5, 8])


def test_quantized_matmul_gives_int8_by_default(torch_npu):
    x, scale = npu([[3]], torch.int8), npu([3.7 / 3])
    for options in ({}, {"output_dtype": None}):
        y = torch_npu.npu_quant_matmul(x, x, scale, **options)
        assert (y.dtype, y.item()) == (torch.int8, 11)


def test_the_keywords_of_the_schemas_are_known(torch_npu):
    x = npu([[1, 2]])
    assert torch_npu.npu_dynamic_quant(input=x, dst_type_max=0.0)[0].tolist() == [[64, 127]]
    assert torch_npu.npu_rotary_mul(x, x, x, rotate=None).tolist() == [[-1, 6]]
    assert torch_npu.npu_format_cast(x, 2, customize_dtype=None) is x


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("npu_quant_matmul(i, i, x[0], pertoken_scale=x[0], output_dtype=int32)", "not scaled"),
        ("npu_quant_matmul(i, i, x[0], output_dtype=int16)", "output_dtype"),
        ("npu_grouped_matmul([x], [x, x], group_list=ends)", "needs a group_type"),
        ("npu_grouped_matmul([x], [x, x], group_list=[1, 3])", "at most 2 rows"),
        ("npu_grouped_matmul([x], [x, x], group_list=[2, 1])", "must rise"),
        ("npu_grouped_matmul([x, x], [x, x], group_list=[1, 4])", "not where"),
        ("npu_grouped_matmul([x], [i])", "supports floats"),
        ("npu_grouped_matmul([x], [x.half()], group_type=-1)", "weight must be torch.float32"),
        ("npu_grouped_matmul([x], [x[:1]], group_type=-1)", "weight must have the shape"),
        ("npu_grouped_matmul([x], [x], group_type=-1, output_dtype=half)", "output_dtype must"),
        ("npu_grouped_matmul([x], [x], bias=[x[0].half()], group_type=-1)", "bias must be"),
        ("npu_grouped_matmul([x], [x], bias=[x[0, :1]], group_type=-1)", "bias must have"),
        ("npu_grouped_matmul([x], [x, x], group_type=0)", "each of the 2 weights"),
        ("npu_grouped_matmul([x], [x, x], group_list=ends.int(), group_type=0)", "torch.int64"),
        ("npu_grouped_matmul([x], [x, x], group_list=ends, group_type=-1)", "no group_list"),
        ("npu_quant_matmul(i, i, x[:, :1])", "scale must have the shape"),
        ("npu_quant_matmul(i, i, x[0].half())", "scale must be"),
        ("npu_moe_gating_top_k_softmax(x, k=3)", "k must be from 1 to 2"),
        ("npu_moe_gating_top_k_softmax(i)", "x must be"),
        ("npu_moe_token_permute(x, ends[:1])", "indices must have the shape"),
        ("npu_dynamic_quant(x[0])", "at least 2 axes"),
        ("npu_quantize(x, x[:, :1], None, int8, axis=1)", "along axis 1"),
        ("npu_scatter_nd_update_(x, ends[:1, None], x[:, :1])", r"shape \(1, 2\)"),
        ("npu_moe_token_unpermute(x[:1], ends - 1)", "num_out_tokens"),
        ("npu_rotary_mul(x, x, x, rotate=x)", "rotate"),
        ("npu_dynamic_quant(x, dst_type_max=100.0)", "dst_type_max"),
        ("npu_dtype_cast(x, int4)", "dtype 285"),
    ],
)
def test_arguments_that_would_give_another_result_are_refused(torch_npu, call, message):
    x = npu([[1, 2], [3, 4]])
    operands = {"x": x, "i": x.to(torch.int8), "ends": npu([1, 2], torch.int64)}
    with pytest.raises((ValueError, UnsupportedError), match=message):
        eval(call, vars(torch) | vars(torch_npu) | operands)
