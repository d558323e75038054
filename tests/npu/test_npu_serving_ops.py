"""Tests the quantising and MLA ops of serving stacks against the vendor's formulas, on the CPU."""

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from piton.errors import UnsupportedError


def on_npu(op, *args, **kwargs):
    def move(value):
        if isinstance(value, list):
            return [move(item) for item in value]
        return value.npu() if isinstance(value, torch.Tensor) else value

    result = op(*move(list(args)), **{name: move(value) for name, value in kwargs.items()})
    return result.cpu() if isinstance(result, torch.Tensor) else [each.cpu() for each in result]


def assert_quantizes(values, scales, expected):
    assert_close(scales, expected.abs().amax(-1) / 127)
    assert_close(values.float(), expected / scales[..., None], atol=0.501, rtol=0)


@pytest.mark.parametrize("interleaved", [True, False])
def test_clipped_swiglu(torch_npu, interleaved):
    x = torch.randn(5, 8) * 8
    gate, value = (x[:, ::2], x[:, 1::2]) if interleaved else (x[:, :4], x[:, 4:])
    gate = gate.clamp(max=7)
    expected = gate * torch.sigmoid(1.702 * gate) * (value.clamp(-7, 7) + 1)
    expected[3:] = 0
    options = {"group_index": torch.tensor([1, 2]), "interleaved": interleaved}
    assert_close(on_npu(torch_npu.npu_clipped_swiglu, x, **options), expected)


def test_the_quantising_norms(runtime, torch_npu):
    x1, x2, gamma, beta, smooth = (torch.randn(s).half() for s in [(3, 32), (3, 32), 32, 32, 32])
    normal = functional.rms_norm((x1 + x2).float(), (32,), gamma.float(), 1e-6) + beta
    scales, zero_points = torch.rand(32) / 50 + 0.01, torch.arange(32, dtype=torch.int32)
    operands = (x1, x2, gamma, scales, zero_points, beta)
    values, _, total = on_npu(torch_npu.npu_add_rms_norm_quant, *operands)
    assert_close(
        values.float(), (normal / scales + zero_points).clamp(-128, 127), atol=0.501, rtol=0
    )
    assert_close(total, x1 + x2)
    assert runtime.take_names() == ["npu::npu_add_rms_norm_quant"]

    op, options = torch_npu.npu_add_rms_norm_dynamic_quant, {"beta": beta, "smooth_scale2": smooth}
    first, second, _, *scales = on_npu(op, x1, x2, gamma, output_mask=[True, True], **options)
    assert_quantizes(first, scales[0], normal)
    assert_quantizes(second, scales[1], normal * smooth)
    assert on_npu(op, x1, x2, gamma)[1].numel() == 0
    with pytest.raises(ValueError, match="smooth_scale2 is given"):
        on_npu(op, x1, x2, gamma, output_mask=[True, False], **options)
    with pytest.raises(ValueError, match=r"scales1 must be torch\.float32"):
        on_npu(torch_npu.npu_add_rms_norm_quant, x1, x2, gamma, gamma, None)


@pytest.mark.parametrize("activate_left", [True, False])
def test_dequant_swiglu_quant_uses_each_experts_scales(torch_npu, activate_left):
    x, experts = torch.randint(-99, 99, (5, 128), dtype=torch.int32), [0, 2, 2, 2]
    weight, row, smooth = torch.rand(3, 128), torch.rand(5, 1) / 10, torch.rand(3, 64)
    left, right = (x[:4] * weight[experts] * row[:4]).chunk(2, 1)
    glu = functional.silu(left) * right if activate_left else functional.silu(right) * left
    options = {"weight_scale": weight, "activation_scale": row, "quant_scale": smooth}
    options |= {"group_index": torch.tensor([1, 0, 3]), "activate_left": activate_left}
    values, scales = on_npu(torch_npu.npu_dequant_swiglu_quant, x, quant_mode=1, **options)
    assert_quantizes(values[:4], scales[:4], glu * smooth[experts])
    assert values.shape == (5, 64)
    with pytest.raises(UnsupportedError, match="static"):
        on_npu(torch_npu.npu_dequant_swiglu_quant, x, **options)


def test_anti_quant_adds_before_it_scales(torch_npu):
    x, scale, offset = torch.tensor([[1, -2]]).char(), torch.tensor([2.0, 3]), torch.ones(2)
    result = on_npu(torch_npu.npu_anti_quant, x, scale, offset=offset, dst_dtype=torch.bfloat16)
    assert (result.tolist(), result.dtype) == ([[4, -3]], torch.bfloat16)


def test_transpose_batchmatmul(torch_npu):
    x, weight, op = (
        torch.randn(3, 4, 16),
        torch.randn(4, 16, 32),
        torch_npu.npu_transpose_batchmatmul,
    )
    expected = torch.einsum("mbk,bkn->mbn", x, weight)
    assert_close(on_npu(op, x, weight, perm_x1=[1, 0, 2], perm_y=[1, 0, 2]), expected)
    halves = on_npu(op, x.transpose(0, 1), weight, batch_split_factor=2)
    assert_close(halves, torch.stack(expected.flatten(1).chunk(2, 1)))
    with pytest.raises(ValueError, match="multiples of 16"):
        on_npu(op, x.transpose(0, 1), weight[..., :8])


def test_attention_update_merges_the_parts_of_a_softmax(torch_npu):
    scores, values = torch.randn(3, 10), torch.randn(10, 8)
    parts = [slice(0, 4), slice(4, 10)]
    lses = [scores[:, part].logsumexp(1) for part in parts]
    outputs = [scores[:, part].softmax(1) @ values[part] for part in parts]
    merged = on_npu(torch_npu.npu_attention_update, lses, outputs, 1)
    assert_close(merged, [scores.softmax(1) @ values, scores.logsumexp(1)])


@pytest.mark.parametrize("empty", [torch.inf, -torch.inf])
def test_attention_update_gives_no_weight_to_a_part_without_keys(torch_npu, empty):
    lse, output = torch.randn(3), torch.randn(3, 8)
    lses, outputs = [torch.full((3,), empty), lse], [torch.zeros(3, 8), output]
    assert_close(on_npu(torch_npu.npu_attention_update, lses, outputs, 1), [output, lse])


@pytest.mark.parametrize("mode", ["Norm", "PA", "PA_NZ"])
def test_kv_rmsnorm_rope_cache(torch_npu, mode):
    kv, gamma, angles = torch.randn(2, 1, 1, 576).half(), torch.rand(512).half(), torch.rand(32)
    cos, sin = (f(angles).repeat(2, 1, 1, 2).half() for f in (torch.cos, torch.sin))
    pairs = torch.view_as_complex(kv[..., 512:].float().view(2, 32, 2)) * torch.exp(1j * angles)
    expected = [
        torch.cat([pairs.real, pairs.imag], 1),
        functional.rms_norm(kv[:, 0, 0, :512].float(), (512,), gamma.float(), 1e-5),
    ]
    shape, index = ((2, 1, 4), [[3], [1]]) if mode == "Norm" else ((2, 4, 1), [3, 5])
    caches = [torch.zeros(*shape, width).half().npu() for width in (64, 512)]
    operands = (kv, gamma, cos, sin, torch.tensor(index), *caches)
    on_npu(torch_npu.npu_kv_rmsnorm_rope_cache, *operands, cache_mode=mode)
    for cache, rows in zip(caches, expected, strict=True):
        by_slot = cache.view(2, -1, 4, 16).transpose(1, 2) if mode == "PA_NZ" else cache
        whole = torch.zeros(8, rows.shape[1]).index_copy(0, torch.tensor([3, 5]), rows)
        assert_close(by_slot.reshape(8, -1).cpu().float(), whole, atol=5e-3, rtol=0)


def test_the_quantised_indexer_ranks_scaled_scores(torch_npu):
    query, key = (torch.randint(-8, 8, s, dtype=torch.int8) for s in [(2, 4, 128), (2, 16, 1, 128)])
    weights, query_scale, key_scale = (torch.rand(s).half() for s in [(2, 4), (2, 4), (2, 16, 1)])
    chosen = on_npu(
        torch_npu.npu_quant_lightning_indexer,
        *(query, key, weights, query_scale, key_scale, 0, 0),
        actual_seq_lengths_query=torch.tensor([2]).int(),
        actual_seq_lengths_key=torch.tensor([20]).int(),
        block_table=torch.tensor([[1, 0]]).int(),
        layout_query="TND",
        layout_key="PA_BSND",
        sparse_count=5,
    )
    products = query.double() @ key.flip(0).view(32, 128).double().T
    scaled = products * query_scale[..., None] * key_scale.flip(0).flatten()
    scores = (scaled.relu() * weights[..., None]).sum(1)
    assert chosen[:, 0].tolist() == [scores[q, : 19 + q].topk(5).indices.tolist() for q in (0, 1)]
