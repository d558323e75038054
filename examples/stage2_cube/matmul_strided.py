"""An fp16 matmul that reads strided operands in place: transposed, or slices of a larger matrix.

In the profile: the launches differ only in the layout of B. While either of its axes is contiguous,
MTE2 moves long bursts, and a transposed B costs about as much as a plain one. When neither is,
the bursts shrink to single elements and the Cube starves.
"""

import torch
import torch_npu  # noqa: F401
import triton
import triton.language as tl
from triton.runtime import driver


def ai_cores() -> int:
    return driver.active.utils.get_device_properties(torch.npu.current_device())["num_aicore"]


@triton.jit
def matmul_kernel(
    a,
    b,
    c,
    M,
    N,
    K,
    a_row,
    a_column,
    b_row,
    b_column,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    # Triton compiles an argument that equals 1 as a constant, so each layout gets its own code.
    across = tl.cdiv(N, BN)
    for tile in range(tl.program_id(0), tl.cdiv(M, BM) * across, tl.num_programs(0)):
        m = tile // across * BM + tl.arange(0, BM)[:, None]
        n = tile % across * BN + tl.arange(0, BN)[None, :]
        total = tl.zeros((BM, BN), tl.float32)
        for start in range(0, K, BK):
            k = start + tl.arange(0, BK)
            left = tl.load(
                a + m * a_row + k[None, :] * a_column, (m < M) & (k[None, :] < K), other=0.0
            )
            right = tl.load(
                b + k[:, None] * b_row + n * b_column, (k[:, None] < K) & (n < N), other=0.0
            )
            total += tl.dot(left, right)
        tl.store(c + m * N + n, total.to(tl.float16), (m < M) & (n < N))


def matmul(
    a: torch.Tensor,
    b: torch.Tensor,
    tiles: tuple[int, int, int] = (128, 128, 128),
    **options: object,
) -> torch.Tensor:
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    if programs := min(triton.cdiv(M, tiles[0]) * triton.cdiv(N, tiles[1]), ai_cores()):
        matmul_kernel[(programs,)](a, b, c, M, N, K, *a.stride(), *b.stride(), *tiles, **options)
    return c


def main() -> None:
    M, N, K = 640, 512, 512
    a = torch.randn(M, K).half()
    layouts = {
        "row-major": torch.randn(K, N).half().npu(),
        "transposed": torch.randn(N, K).half().npu().T,
        "the left part of a wider matrix": torch.randn(K, 3 * N).half().npu()[:, :N],
        "every third column": torch.randn(K, 3 * N).half().npu()[:, ::3],
    }
    for name, b in layouts.items():
        expected = (a.float() @ b.cpu().float()).half()
        torch.testing.assert_close(matmul(a.npu(), b).cpu(), expected, atol=1e-3, rtol=1e-3)
        print(f"B is {name}, with strides {b.stride()}: matches PyTorch")


if __name__ == "__main__":
    main()
