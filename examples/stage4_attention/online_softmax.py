"""Attention over a sequence of any length, causal or not, with the keys taken a tile at a time.

Each query keeps a running max of its scores, a running sum of its weights and its weighted values.
When the max rises, both sums are multiplied by a rescale factor, so no full row of scores exists.

In the profile: on-chip memory does not depend on the length. In the first launch, Cube and Vector
alternate at every step. The second has the usual pipeline, in which they overlap, and the third
is causal and skips the tiles above the diagonal.
"""

import torch
import torch_npu  # noqa: F401
import triton
import triton.language as tl
from triton.runtime import driver


def ai_cores() -> int:
    return driver.active.utils.get_device_properties(torch.npu.current_device())["num_aicore"]


IN_TURNS = {"set_workspace_multibuffer": 1}


@triton.jit
def attention_kernel(
    q,
    k,
    v,
    out,
    heads,
    length,
    scale,
    CAUSAL: tl.constexpr,
    D: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
):
    d = tl.arange(0, D)[None, :]
    bands = tl.cdiv(length, BM)
    for tile in range(tl.program_id(0), heads * bands, tl.num_programs(0)):
        head, first = tile // bands * length * D, tile % bands * BM
        m = first + tl.arange(0, BM)[:, None]
        queries = tl.load(q + head + m * D + d, m < length, other=0.0)
        running_max = tl.full((BM,), -float("inf"), tl.float32)
        running_sum = tl.zeros((BM,), tl.float32)
        total = tl.zeros((BM, D), tl.float32)
        for start in range(0, min(first + BM, length) if CAUSAL else length, BN):
            n = start + tl.arange(0, BN)
            keys = tl.load(k + head + n[:, None] * D + d, n[:, None] < length, other=0.0)
            values = tl.load(v + head + n[:, None] * D + d, n[:, None] < length, other=0.0)
            visible = n[None, :] <= m if CAUSAL else n[None, :] < length
            scores = tl.where(visible, tl.dot(queries, tl.trans(keys)) * scale, -float("inf"))

            new_max = tl.maximum(running_max, tl.max(scores, 1))
            weights = tl.exp(scores - new_max[:, None])
            rescale = tl.exp(running_max - new_max)
            running_sum = running_sum * rescale + tl.sum(weights, 1)
            total = total * rescale[:, None] + tl.dot(weights.to(tl.float16), values)
            running_max = new_max
        tl.store(out + head + m * D + d, (total / running_sum[:, None]).to(tl.float16), m < length)


def attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    causal: bool = False,
    tiles: tuple[int, int] = (64, 128),
    **options: object,
) -> torch.Tensor:
    """`q`, `k` and `v` are contiguous fp16 [heads, length, D]. `tiles` is (queries, keys)."""
    heads, length, D = q.shape
    out = torch.empty_like(q)
    if programs := min(heads * triton.cdiv(length, tiles[0]), ai_cores()):
        attention_kernel[(programs,)](
            q, k, v, out, heads, length, D**-0.5, causal, D, *tiles, **options
        )
    return out


def main() -> None:
    q, k, v = torch.randn(3, 2, 1900, 64).half()
    for causal, options in ((False, IN_TURNS), (False, {}), (True, {})):
        expected = torch.nn.functional.scaled_dot_product_attention(
            q.float(), k.float(), v.float(), is_causal=causal
        )
        out = attention(q.npu(), k.npu(), v.npu(), causal, **options)
        torch.testing.assert_close(out.cpu().float(), expected, atol=2e-3, rtol=2e-3)
    print("attention with an online softmax matches PyTorch")


if __name__ == "__main__":
    main()
