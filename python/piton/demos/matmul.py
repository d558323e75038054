"""An fp16 matmul on the Cube, with its accumulator in L0C."""

import torch
import triton
import triton.language as tl


@triton.jit
def matmul(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    n: int,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    columns = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for k in range(0, n, BK):
        depth = k + tl.arange(0, BK)
        total += tl.dot(
            tl.load(a + rows * n + depth[None, :]), tl.load(b + depth[:, None] * n + columns)
        )
    tl.store(c + rows * n + columns, total.to(tl.float16))


def main() -> None:
    n = 2048
    a, b = torch.randn(n, n).half(), torch.randn(n, n).half()
    c = torch.empty_like(a, device="npu")
    matmul[(n // 128, n // 256)](a.to("npu"), b.to("npu"), c, n, BM=128, BN=256, BK=256)
    torch.testing.assert_close(c.cpu(), (a.float() @ b.float()).half(), atol=1e-3, rtol=1e-3)
    print("matmul matches PyTorch")


if __name__ == "__main__":
    main()
