"""Tests compiled matrix products, attention and convolutions against eager mode."""

import pytest
import torch
from against_eager import check
from torch import randint, randn
from torch.nn import functional

import piton
from support import checking


def test_products_of_any_layout_and_size():
    def products(a, b, c):
        v = a[0, 0]
        return (
            a @ b.mT,
            torch.baddbmm(c, a, b.mT, beta=0.5, alpha=2),
            a[0].t() @ a[1],
            a[0, ::2, ::2] @ b[0, :, 1::2].t(),
            a[0, :1] @ b[0].t(),
            v[:, None] @ v[None],
            a[0, :, :0] @ b[0, :, :0].t(),
        )

    check(products, randn(2, 33, 270), randn(2, 70, 270) / 16, randn(70))


def test_int8_products_are_exact():
    a, b = (randint(-128, 128, shape, dtype=torch.int8) for shape in ((40, 72), (72, 24)))
    check(torch._int_mm, a, b)


def test_bias_relu_and_cast_need_no_vector_core():
    args = randn(2, 50, 96).half(), randn(72, 96).half() / 8, randn(72).half()
    (launch,) = check(lambda x, w, b: functional.linear(x, w, b).relu(), *args).launches
    assert launch.kind == "cube" and launch.bytes["gm_write"] == 100 * 72 * 2


def test_an_epilogue_runs_in_strips_of_the_cubes_tile(tmp_path):
    chip = tmp_path / "one_core.toml"  # one core gets the largest tiles
    chip.write_text('format = 1\nextends = "910B3"\nai_cores = 1\n')
    args = randn(250, 1030).half(), randn(1030, 500).half() / 32, randn(250, 500).half()
    with piton.profile(chip, detail="times"):
        (launch,) = check(lambda x, w, r: (x @ w) * r[0] + r, *args).launches
    assert launch.kind == "mix" and launch.constants["STRIP"] < launch.constants["BLOCK_M"]


def test_fusing_an_epilogue_is_faster():
    def gated(x, weight, residual):
        return functional.gelu(x @ weight) * residual[0] + residual

    m, k, n = 2048, 1024, 4096
    args = [
        torch.empty(shape, dtype=torch.half, device="npu") for shape in ((m, k), (k, n), (m, n))
    ]
    times = []
    for fuses in (True, False):
        compiled = torch.compile(gated, dynamic=False, options={"epilogue_fusion": fuses})
        with piton.profile(timing_only=True, detail="times") as profile:
            compiled(*args)
        assert len(profile.launches) == 2 - fuses
        times.append(profile.duration_us)
    assert times[0] < times[1]


@pytest.mark.parametrize(("queries", "keys"), [(150, 530), (300, 40)])
def test_causal_attention_is_one_kernel(queries, keys):
    def attend(*qkv):
        heads = [x.transpose(1, 2) for x in qkv]
        return functional.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2)

    args = [randn(1, rows, 2, 64).half() for rows in (queries, keys, keys)]
    assert [launch.kernel for launch in check(attend, *args).launches] == ["attention"]


def test_attention_with_shared_keys_and_a_mask_and_its_gradients():
    def attend(q, k, v, mask):
        return functional.scaled_dot_product_attention(q, k, v, mask, scale=0.2, enable_gqa=True)

    mask = randn(2, 1, 21, 45) > 0
    mask[:, :, 3] = False
    check(
        attend, randn(2, 4, 21, 16), randn(2, 2, 45, 16), randn(2, 2, 45, 24), mask, gradients=True
    )


def test_gradients_of_attention_with_shared_keys_and_dynamic_sizes():
    def attend(q, k, v):
        heads = functional.scaled_dot_product_attention(q, k, v, enable_gqa=True)
        return heads, torch.cat([v, v[:, :, 1:5:3], v], 2)

    args = randn(3, 4, 33, 8), randn(3, 2, 3, 8), randn(3, 2, 3, 16)
    check(attend, *args, gradients=True, compiled=torch.compile(attend, dynamic=True))


def test_a_convolution_writes_no_im2col_matrix():
    x, weight = randn(2, 32, 20, 21).half(), randn(24, 32, 3, 3).half() / 16
    profile = check(lambda *args: functional.conv2d(*args, padding=1), x, weight, randn(24).half())
    assert profile.bytes["gm_write"] < 4 * x.nbytes
    assert sum(launch.flops["cube"] > 0 for launch in profile.launches) == 1


def test_convolutions_of_other_kinds():
    def convolutions(x, grouped, depthwise, mirrored, cubic):
        return (
            functional.conv2d(x, grouped, groups=2, dilation=2, padding=(1, 2), stride=(3, 2)),
            functional.conv2d(x, depthwise, groups=4, padding=1, stride=2),
            functional.conv_transpose2d(x, mirrored, stride=2, padding=1, output_padding=1),
            functional.conv3d(x[:, None], cubic, stride=2),
            functional.conv1d(x[:, :, 0], mirrored[:, :, 0, :1].transpose(0, 1), stride=2),
        )

    weights = randn(6, 2, 3, 3), randn(8, 1, 3, 3), randn(4, 5, 3, 3), randn(3, 1, 2, 3, 3)
    with checking():
        check(convolutions, randn(2, 4, 9, 11), *weights)


def test_gradients_of_a_convolution():
    args = randn(2, 6, 8, 9), randn(4, 3, 3, 3), randn(4)
    check(lambda *args: functional.conv2d(*args, 2, 1, groups=2), *args, gradients=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_the_vendors_compiler_finds_room_for_a_relu_of_the_largest_tile(vendor_compiler, dtype):
    args = randn(1024, 64).to(dtype), randn(1024, 64).to(dtype) / 8
    (launch,) = check(lambda x, w: functional.linear(x, w).relu(), *args).launches
    assert launch.kind == ("cube" if dtype == torch.float16 else "mix")
