"""Attention over a sequence of any length, causal or not, with the keys taken a tile at a time.

Each query keeps the largest score so far, the sum of its weights and its weighted values. When the
largest score rises, both sums fade by the same factor, so no row of scores ever exists in full.

In the profile: on-chip memory does not depend on the length. In the first launch, Cube and Vector
take turns at every step. The second pipelines the workspace so that they overlap, and the third
is causal and skips the tiles above the diagonal.
"""

import torch
import torch_npu  # noqa: F401
import triton
import triton.language as tl
from triton.runtime import driver


def ai_cores() -> int:
    return driver.active.utils.get_device_properties(torch.npu.current_device())["num_aicore"]


PIPELINED = {"limit_auto_multi_buffer_only_for_local_buffer": False, "set_workspace_multibuffer": 2}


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
        peak = tl.full((BM,), -float("inf"), tl.float32)
        mass = tl.zeros((BM,), tl.float32)
        total = tl.zeros((BM, D), tl.float32)
        for start in range(0, min(first + BM, length) if CAUSAL else length, BN):
            n = start + tl.arange(0, BN)
            keys = tl.load(k + head + n[:, None] * D + d, n[:, None] < length, other=0.0)
            values = tl.load(v + head + n[:, None] * D + d, n[:, None] < length, other=0.0)
            visible = n[None, :] <= m if CAUSAL else n[None, :] < length
            scores = tl.where(visible, tl.dot(queries, tl.trans(keys)) * scale, -float("inf"))

            new_peak = tl.maximum(peak, tl.max(scores, 1))
            weights = tl.exp(scores - new_peak[:, None])
            fade = tl.exp(peak - new_peak)
            mass = mass * fade + tl.sum(weights, 1)
            total = total * fade[:, None] + tl.dot(weights.to(tl.float16), values)
            peak = new_peak
        tl.store(out + head + m * D + d, (total / mass[:, None]).to(tl.float16), m < length)


def attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    causal: bool = False,
    tiles: tuple[int, int] = (64, 128),
    **options: object,
) -> torch.Tensor:
    """All three are contiguous fp16 [heads, length, D]. `tiles` counts queries and keys."""
    heads, length, D = q.shape
    out = torch.empty_like(q)
    if programs := min(heads * triton.cdiv(length, tiles[0]), ai_cores()):
        attention_kernel[(programs,)](
            q, k, v, out, heads, length, D**-0.5, causal, D, *tiles, **options
        )
    return out


def main() -> None:
    q, k, v = torch.randn(3, 2, 1900, 64).half()
    for causal, options in ((False, {}), (False, PIPELINED), (True, PIPELINED)):
        expected = torch.nn.functional.scaled_dot_product_attention(
            q.float(), k.float(), v.float(), is_causal=causal
        )
        out = attention(q.npu(), k.npu(), v.npu(), causal, **options)
        torch.testing.assert_close(out.cpu().float(), expected, atol=2e-3, rtol=2e-3)
    print("attention with an online softmax matches PyTorch")


if __name__ == "__main__":
    main()
