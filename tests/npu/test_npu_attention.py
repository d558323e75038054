"""Tests `npu_fusion_attention` against PyTorch's attention."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from piton.errors import UnsupportedError

BATCH, HEADS, QUERIES, KEYS, WIDTH = 2, 4, 5, 7, 8


@pytest.fixture
def qkv():
    """Returns BNSD operands on the CPU, with two query heads for each key head."""
    torch.manual_seed(0)
    key, value = torch.randn(2, BATCH, HEADS // 2, KEYS, WIDTH)
    return torch.randn(BATCH, HEADS, QUERIES, WIDTH), key, value


@pytest.fixture
def attend(torch_npu):
    def call(operands, layout="BNSD", **options):
        on_npu = (operand.npu() for operand in operands)
        return torch_npu.npu_fusion_attention(*on_npu, HEADS, layout, scale=0.3, **options)

    return call


def reference(operands, mask=None):
    return scaled_dot_product_attention(*operands, attn_mask=mask, scale=0.3, enable_gqa=True)


def visible_where(rule):
    return torch.tensor([[rule(q, k) for k in range(KEYS)] for q in range(QUERIES)])


def pattern(rows=2048):
    halves = (torch.arange(2048) >= 1024).expand(rows - 2048, -1)
    return torch.cat([torch.ones(2048, 2048, dtype=torch.bool).triu(1), halves]).npu()


LAYOUTS = {
    "BNSD": lambda t: t,
    "BSND": lambda t: t.transpose(1, 2),
    "BSH": lambda t: t.transpose(1, 2).flatten(2),
    "SBH": lambda t: t.permute(2, 0, 1, 3).flatten(2),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout(runtime, attend, qkv, layout):
    output = attend(map(LAYOUTS[layout], qkv), layout)[0]
    torch.testing.assert_close(output.cpu(), LAYOUTS[layout](reference(qkv)))
    flops = 4 * BATCH * HEADS * QUERIES * KEYS * WIDTH
    assert [(op[0], op[2]) for op in runtime.ops] == [("npu::npu_fusion_attention", flops)]


@pytest.mark.parametrize(
    ("options", "rule"),
    [
        ({"sparse_mode": 2}, lambda q, k: k <= q),
        ({"sparse_mode": 3}, lambda q, k: k <= q + 2),
        ({"sparse_mode": 4, "pre_tockens": 1, "next_tockens": 0}, lambda q, k: k - q in (1, 2)),
        ({"sparse_mode": 6, "prefix": [4, 4]}, lambda q, k: k <= q + 2 or k < 4),
    ],
)
def test_sparse_mode(attend, qkv, options, rule):
    output = attend(qkv, atten_mask=pattern(3072 if "prefix" in options else 2048), **options)[0]
    torch.testing.assert_close(output.cpu(), reference(qkv, visible_where(rule)))


@pytest.mark.parametrize("mode", [0, 1, 5])
def test_explicit_mask_hides_where_it_is_set(attend, qkv, mode):
    hidden = torch.rand(BATCH, 1, QUERIES, KEYS) < 0.4
    hidden[0, 0, 1] = True  # A query that sees nothing gives zeros.
    output = attend(qkv, atten_mask=hidden.byte().npu(), sparse_mode=mode)[0]
    torch.testing.assert_close(output.cpu(), reference(qkv, ~hidden))


def test_mode_is_ignored_without_a_mask(attend, qkv):
    torch.testing.assert_close(attend(qkv, sparse_mode=2)[0].cpu(), reference(qkv))


def test_pse_is_added_before_scaling(attend, qkv):
    pse = torch.randn(1, HEADS, QUERIES, KEYS)
    torch.testing.assert_close(attend(qkv, pse=pse.npu())[0].cpu(), reference(qkv, pse * 0.3))


def test_statistics_give_the_log_sum_exp(attend, qkv):
    _, maxima, sums, *_ = attend(qkv)
    scores = 0.3 * qkv[0] @ qkv[1].repeat_interleave(2, 1).mT
    expected = scores.logsumexp(-1, keepdim=True).expand(-1, -1, -1, 8)
    torch.testing.assert_close((maxima + sums.log()).cpu(), expected)


def test_packed_sequences_do_not_see_each_other(attend, qkv):
    operands = [operand[0] for operand in qkv]
    output = attend(
        (operand.transpose(0, 1) for operand in operands),
        "TND",
        actual_seq_qlen=[2, 2, 5, 0],
        actual_seq_kvlen=[3, 3, 7, 0],
    )[0]
    expected = reference(operands, visible_where(lambda q, k: (q < 2) == (k < 3)))
    torch.testing.assert_close(output.cpu(), expected.transpose(0, 1))


def test_long_half_precision_sequence(attend):
    operands = torch.randn(3, 1, HEADS, 1100, WIDTH).half()
    output = attend(operands, atten_mask=pattern(), sparse_mode=2)[0]
    expected = scaled_dot_product_attention(*operands.float(), is_causal=True, scale=0.3)
    torch.testing.assert_close(output.cpu(), expected.half())


def test_gradients(attend, qkv):
    operands = [operand.clone().requires_grad_() for operand in qkv]
    output = attend(operands, atten_mask=pattern(), sparse_mode=2)[0]
    expected = reference(operands, visible_where(lambda q, k: k <= q))
    torch.testing.assert_close(
        torch.autograd.grad(output.square().sum(), operands),
        torch.autograd.grad(expected.square().sum(), operands),
    )


def test_unimplemented_options_are_refused(attend, qkv):
    nothing_hidden = torch.zeros(QUERIES, KEYS, dtype=torch.bool).npu()
    with pytest.raises(UnsupportedError, match="sparse_mode=7"):
        attend(qkv, sparse_mode=7)
    with pytest.raises(UnsupportedError, match="padding_mask"):
        attend(qkv, padding_mask=nothing_hidden)
    with pytest.raises(UnsupportedError, match="next_tockens"):
        attend(qkv, atten_mask=nothing_hidden, next_tockens=0)
    with pytest.raises(ValueError, match="2048"):
        attend(qkv, atten_mask=nothing_hidden, sparse_mode=2)


@pytest.mark.parametrize("mode", [2, 3, 4, 6])
def test_an_inverted_pattern_is_refused(attend, qkv, mode):
    inverted = ~pattern(3072 if mode == 6 else 2048)
    with pytest.raises(ValueError, match=r"unless atten_mask is torch.ones\(2048, 2048\).triu"):
        attend(qkv, atten_mask=inverted, sparse_mode=mode, prefix=[4, 4])


def test_a_mask_must_agree_with_its_prefix(attend, qkv):
    visible = visible_where(lambda q, k: k <= q + 2 or k < 4)
    output = attend(qkv, atten_mask=(~visible).npu(), sparse_mode=5, prefix=[4, 4])[0]
    torch.testing.assert_close(output.cpu(), reference(qkv, visible))
    with pytest.raises(UnsupportedError, match="prefix"):
        attend(qkv, atten_mask=(~visible).npu(), sparse_mode=5, prefix=[4, 3])


def test_what_the_chip_refuses_is_refused(attend, qkv):
    with pytest.raises(ValueError, match=r"\(5, 7\)"):
        attend(qkv, atten_mask=pattern())
    with pytest.raises(ValueError, match="one dtype"):
        attend([qkv[0].half(), *qkv[1:]])
    with pytest.raises(ValueError, match="softmax_layout"):
        attend(qkv, softmax_layout="NTD")
    with pytest.raises(UnsupportedError, match="seed"):
        attend(qkv, seed=7)
