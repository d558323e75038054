"""Attention that reads K transposed by strides alone, and the same with pointer arithmetic.

K is a contiguous [B, H, N, D] tensor. With strides (1, D) it is also a (D, B * H * N) matrix, in
which a head's keys are N columns. Nothing is viewed, copied or transposed.

In the profile: the two kernels move the same bytes, since they are the same addresses.
"""

import torch
import torch_npu  # noqa: F401
import triton
import triton.language as tl


@triton.jit
def attend(queries, keys, values, visible, running_max, running_sum, total):
    """Does one step of an online softmax. `keys` is D x BN."""
    scores = tl.where(
        visible[None, :], tl.dot(queries, keys) * keys.shape[0] ** -0.5, -float("inf")
    )
    new_max = tl.maximum(running_max, tl.max(scores, 1))
    weights = tl.exp(scores - new_max[:, None])
    rescale = tl.exp(running_max - new_max)
    total = total * rescale[:, None] + tl.dot(weights.to(tl.float16), values)
    return new_max, running_sum * rescale + tl.sum(weights, 1), total


@triton.jit
def start_state(BM: tl.constexpr, D: tl.constexpr):
    running_max = tl.full((BM,), -float("inf"), tl.float32)
    return running_max, tl.zeros((BM,), tl.float32), tl.zeros((BM, D), tl.float32)


@triton.jit
def with_block_pointers(q, k, v, out, N, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    first = tl.program_id(1) * N  # this head's first token, among all B * H * N
    end, m = first + N, first + tl.program_id(0) * BM
    q_block = tl.make_block_ptr(q, (end, D), (D, 1), (m, 0), (BM, D), (1, 0))
    k_block = tl.make_block_ptr(k, (D, end), (1, D), (0, first), (D, BN), (0, 1))
    v_block = tl.make_block_ptr(v, (end, D), (D, 1), (first, 0), (BN, D), (1, 0))
    queries = tl.load(q_block, boundary_check=(0,), padding_option="zero")
    running_max, running_sum, total = start_state(BM, D)
    for start in range(0, N, BN):
        keys = tl.load(k_block, boundary_check=(1,), padding_option="zero")
        values = tl.load(v_block, boundary_check=(0,), padding_option="zero")
        visible = start + tl.arange(0, BN) < N
        running_max, running_sum, total = attend(
            queries, keys, values, visible, running_max, running_sum, total
        )
        k_block, v_block = k_block.advance((0, BN)), v_block.advance((BN, 0))
    out_block = tl.make_block_ptr(out, (end, D), (D, 1), (m, 0), (BM, D), (1, 0))
    tl.store(out_block, (total / running_sum[:, None]).to(tl.float16), boundary_check=(0,))


@triton.jit
def with_arithmetic(q, k, v, out, N, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    first = tl.program_id(1) * N
    end, m = first + N, first + tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    d = tl.arange(0, D)
    queries = tl.load(q + m * D + d[None, :], m < end, other=0.0)
    running_max, running_sum, total = start_state(BM, D)
    for start in range(first, end, BN):
        n = start + tl.arange(0, BN)
        keys = tl.load(k + d[:, None] + n[None, :] * D, n[None, :] < end, other=0.0)
        values = tl.load(v + n[:, None] * D + d[None, :], n[:, None] < end, other=0.0)
        running_max, running_sum, total = attend(
            queries, keys, values, n < end, running_max, running_sum, total
        )
    tl.store(out + m * D + d[None, :], (total / running_sum[:, None]).to(tl.float16), m < end)


def attention(
    kernel: triton.JITFunction, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor
) -> torch.Tensor:
    """Runs `kernel` on `q`, `k` and `v`, which are contiguous fp16 [B, H, N, D] tensors."""
    B, H, N, D = q.shape
    out = torch.empty_like(q)
    kernel[(triton.cdiv(N, 64), B * H)](q, k, v, out, N, D, 64, 128)
    return out


def main() -> None:
    q, k, v = torch.randn(3, 2, 2, 300, 64).half()
    expected = torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float())
    for kernel in (with_block_pointers, with_arithmetic):
        out = attention(kernel, q.npu(), k.npu(), v.npu())
        torch.testing.assert_close(out.cpu().float(), expected, atol=2e-3, rtol=2e-3)
    print("both kernels match PyTorch")


if __name__ == "__main__":
    main()
