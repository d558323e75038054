"""x + y as one would write it for a GPU: a small program for each tile. Compare with add.py.

In the profile: the compiler folds the grid into a loop, and the time goes to the latency of small
transfers. Under `--chip 910B3@1.1` nothing is folded, and the time goes to starting the programs.
"""

import torch
import torch_npu  # noqa: F401
import triton
import triton.language as tl


@triton.jit
def add_kernel(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    tl.store(out + at, tl.load(x + at, inside) + tl.load(y + at, inside), inside)


def add(x: torch.Tensor, y: torch.Tensor, block: int = 512, **options: object) -> torch.Tensor:
    x = x.contiguous()
    out = torch.empty_like(x)
    if programs := triton.cdiv(x.numel(), block):
        add_kernel[(programs,)](x, y.contiguous(), out, x.numel(), BLOCK=block, **options)
    return out


def main() -> None:
    x, y = torch.randn(2, 3_000_001)
    torch.testing.assert_close(add(x.npu(), y.npu()).cpu(), x + y)
    print("add matches PyTorch")


if __name__ == "__main__":
    main()
