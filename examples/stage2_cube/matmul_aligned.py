"""An fp16 matmul whose sizes are multiples of its tiles, so that it needs no mask.

A and B go GM -> MTE2 -> L1 -> MTE1 -> L0A and L0B. The fp32 accumulator stays in L0C for the whole
K loop, and FixPipe casts it on the way out.

In the profile: the kind is `cube`, L0C holds 4 * BM * BN bytes, and the bytes read are several
times the size of A and B, since each tile of the result reads a band of both.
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
    across = N // BN
    for tile in range(tl.program_id(0), M // BM * across, tl.num_programs(0)):
        m = tile // across * BM + tl.arange(0, BM)[:, None]
        n = tile % across * BN + tl.arange(0, BN)[None, :]
        total = tl.zeros((BM, BN), tl.float32)
        for start in range(0, K, BK):
            k = start + tl.arange(0, BK)
            total += tl.dot(tl.load(a + m * K + k[None, :]), tl.load(b + k[:, None] * N + n))
        tl.store(c + m * N + n, total.to(tl.float16))


def matmul(
    a: torch.Tensor,
    b: torch.Tensor,
    tiles: tuple[int, int, int] = (128, 256, 256),
    **options: object,
) -> torch.Tensor:
    (M, K), N = a.shape, b.shape[1]
    BM, BN, BK = tiles
    if M % BM or N % BN or K % BK:
        raise ValueError(f"M, N and K are {(M, N, K)}, and must be multiples of {tiles}")
    c = a.new_empty(M, N)
    if programs := min(M // BM * (N // BN), ai_cores()):
        matmul_kernel[(programs,)](a.contiguous(), b.contiguous(), c, M, N, K, *tiles, **options)
    return c


def main() -> None:
    a, b = torch.randn(1280, 1024).half(), torch.randn(1024, 1024).half()
    c = matmul(a.npu(), b.npu())
    torch.testing.assert_close(c.cpu(), (a.float() @ b.float()).half(), atol=1e-3, rtol=1e-3)
    print("the aligned matmul matches PyTorch")


if __name__ == "__main__":
    main()
