"""Causal attention over a short sequence: a query sees no key that comes after it.

The causal mask compares two axes, so it cannot shorten a transfer as `m < length` does. It is a
whole tile that Vector builds and selects with.

In the profile: the Cube does as much as in short.py although half the scores are thrown away, and
Vector does more. online_softmax.py skips the tiles that the mask would empty.
"""

import torch
import torch_npu  # noqa: F401
import triton
import triton.language as tl
from triton.runtime import driver


def ai_cores() -> int:
    return driver.active.utils.get_device_properties(torch.npu.current_device())["num_aicore"]


@triton.jit
def attention_kernel(
    q, k, v, out, heads, length, scale, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr
):
    d = tl.arange(0, D)[None, :]
    n = tl.arange(0, BN)
    bands = tl.cdiv(length, BM)
    for tile in range(tl.program_id(0), heads * bands, tl.num_programs(0)):
        head = tile // bands * length * D
        m = tile % bands * BM + tl.arange(0, BM)[:, None]
        queries = tl.load(q + head + m * D + d, m < length, other=0.0)
        keys = tl.load(k + head + n[:, None] * D + d, n[:, None] < length, other=0.0)
        values = tl.load(v + head + n[:, None] * D + d, n[:, None] < length, other=0.0)

        scores = tl.dot(queries, tl.trans(keys)) * scale
        # This hides the keys past the end too, from every query that is stored.
        scores = tl.where(n[None, :] <= m, scores, -float("inf"))
        weights = tl.exp(scores - tl.max(scores, 1)[:, None])
        weights /= tl.sum(weights, 1)[:, None]
        result = tl.dot(weights.to(tl.float16), values)
        tl.store(out + head + m * D + d, result.to(tl.float16), m < length)


def attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, band: int = 64, **options: object
) -> torch.Tensor:
    """`q`, `k` and `v` are contiguous fp16 [heads, length, D]. A tile has `band` queries."""
    heads, length, D = q.shape
    out = torch.empty_like(q)
    if programs := min(heads * triton.cdiv(length, band), ai_cores()):
        BN = triton.cdiv(length, 16) * 16
        attention_kernel[(programs,)](q, k, v, out, heads, length, D**-0.5, D, band, BN, **options)
    return out


def main() -> None:
    q, k, v = torch.randn(3, 40, 120, 64).half()
    expected = torch.nn.functional.scaled_dot_product_attention(
        q.float(), k.float(), v.float(), is_causal=True
    )
    out = attention(q.npu(), k.npu(), v.npu())
    torch.testing.assert_close(out.cpu().float(), expected, atol=2e-3, rtol=2e-3)
    print("causal attention matches PyTorch")


if __name__ == "__main__":
    main()
