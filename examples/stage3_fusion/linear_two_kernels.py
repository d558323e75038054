"""activation(A @ B + bias) as a Cube kernel and then a Vector kernel. Compare with linear_fused.py.

In the profile: the first kernel writes the fp32 product to GM and the second reads it back, which
is 8 * M * N bytes of extra traffic. The Vector cores idle during the first, and the Cubes
during the second. In return, each kernel has the tiles and the grid that suit it.
"""

import torch
import torch_npu  # noqa: F401
import triton
import triton.language as tl
from triton.runtime import driver


def ai_cores() -> int:
    return driver.active.utils.get_device_properties(torch.npu.current_device())["num_aicore"]


def vector_cores() -> int:
    return driver.active.utils.get_device_properties(torch.npu.current_device())["num_vectorcore"]


@triton.jit
def matmul_kernel(a, b, product, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    across = tl.cdiv(N, BN)
    for tile in range(tl.program_id(0), tl.cdiv(M, BM) * across, tl.num_programs(0)):
        m = tile // across * BM + tl.arange(0, BM)[:, None]
        n = tile % across * BN + tl.arange(0, BN)[None, :]
        total = tl.zeros((BM, BN), tl.float32)
        for start in range(0, K, BK):
            k = start + tl.arange(0, BK)
            left = tl.load(a + m * K + k[None, :], (m < M) & (k[None, :] < K), other=0.0)
            right = tl.load(b + k[:, None] * N + n, (k[:, None] < K) & (n < N), other=0.0)
            total += tl.dot(left, right)
        tl.store(product + m * N + n, total, (m < M) & (n < N))


@triton.jit
def epilogue_kernel(
    product, bias, out, M, N, ACTIVATION: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr
):
    across = tl.cdiv(N, BN)
    for tile in range(tl.program_id(0), tl.cdiv(M, BM) * across, tl.num_programs(0)):
        m = tile // across * BM + tl.arange(0, BM)[:, None]
        n = tile % across * BN + tl.arange(0, BN)[None, :]
        inside = (m < M) & (n < N)
        y = tl.load(product + m * N + n, inside) + tl.load(bias + n, n < N)
        if ACTIVATION == "relu":
            y = tl.maximum(y, 0.0, tl.PropagateNan.ALL)  # one instruction, and no NaN tests
        else:
            y *= tl.sigmoid(y)
        tl.store(out + m * N + n, y.to(out.dtype.element_ty), inside)


def linear(
    a: torch.Tensor,
    b: torch.Tensor,
    bias: torch.Tensor,
    activation: str,
    tiles: tuple[int, int, int] = (128, 128, 128),
    **options: object,
) -> torch.Tensor:
    """`a` and `b` are fp16, bf16 or fp32, `bias` is fp32, and `activation` is relu or silu."""
    (M, K), N = a.shape, b.shape[1]
    product, out = a.new_empty(M, N, dtype=torch.float32), a.new_empty(M, N)
    if out.numel() == 0:
        return out
    programs = min(triton.cdiv(M, tiles[0]) * triton.cdiv(N, tiles[1]), ai_cores())
    matmul_kernel[(programs,)](a.contiguous(), b.contiguous(), product, M, N, K, *tiles, **options)
    BM, BN = 16, 512
    programs = min(triton.cdiv(M, BM) * triton.cdiv(N, BN), vector_cores())
    epilogue_kernel[(programs,)](product, bias, out, M, N, activation, BM, BN, **options)
    return out


def main() -> None:
    for (M, N, K), dtype, activation in (
        ((1280, 1024, 512), torch.float16, "relu"),
        ((1280, 1024, 512), torch.float16, "silu"),
        ((333, 500, 77), torch.bfloat16, "silu"),
        ((333, 500, 77), torch.float32, "relu"),
    ):
        a, b, bias = (
            torch.randn(M, K).to(dtype),
            (torch.randn(K, N) / K**0.5).to(dtype),
            torch.randn(N),
        )
        expected = getattr(torch.nn.functional, activation)(a.float() @ b.float() + bias)
        out = linear(a.npu(), b.npu(), bias.npu(), activation)
        torch.testing.assert_close(out.cpu(), expected.to(dtype))
        print(f"{M} x {N} x {K}, {dtype}, {activation}: matches PyTorch")


if __name__ == "__main__":
    main()
