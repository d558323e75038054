"""An fp16 matmul of any M, N and K.

The masks along M and N keep the transfers inside the tensors. The mask along K also decides the
values: what lies past K is summed, so it must be zero.

In the profile: the second launch is one element larger along each axis. That adds a row and a
column of tiles and another step along K, which the Cube computes in full. It also makes the rows
in GM unaligned.
"""

import torch
import torch_npu  # noqa: F401
import triton
import triton.language as tl
from triton.runtime import driver


def ai_cores() -> int:
    return driver.active.utils.get_device_properties(torch.npu.current_device())["num_aicore"]


@triton.jit
def matmul_kernel(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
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
        tl.store(c + m * N + n, total.to(tl.float16), (m < M) & (n < N))


def matmul(
    a: torch.Tensor,
    b: torch.Tensor,
    tiles: tuple[int, int, int] = (128, 256, 256),
    **options: object,
) -> torch.Tensor:
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    if programs := min(triton.cdiv(M, tiles[0]) * triton.cdiv(N, tiles[1]), ai_cores()):
        matmul_kernel[(programs,)](a.contiguous(), b.contiguous(), c, M, N, K, *tiles, **options)
    return c


def main() -> None:
    for M, N, K in ((640, 1024, 512), (641, 1025, 513)):
        a, b = torch.randn(M, K).half(), torch.randn(K, N).half()
        c = matmul(a.npu(), b.npu())
        torch.testing.assert_close(c.cpu(), (a.float() @ b.float()).half(), atol=1e-3, rtol=1e-3)
    print("the ragged matmul matches PyTorch")


if __name__ == "__main__":
    main()
