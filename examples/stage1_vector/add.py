"""x + y. Each tile goes GM -> MTE2 -> UB -> Vector -> UB -> MTE3 -> GM.

In the profile: Vector is mostly idle and waits for MTE2, since one addition is little work for the
three elements that move. The second launch has no multibuffering: it needs half the UB, and its
pipes do not overlap. Compare them under `--l2 warm`, or only the second finds its inputs in L2.
"""

import torch
import torch_npu  # noqa: F401
import triton
import triton.language as tl
from triton.runtime import driver


def vector_cores() -> int:
    return driver.active.utils.get_device_properties(torch.npu.current_device())["num_vectorcore"]


@triton.jit
def add_kernel(x, y, out, n, BLOCK: tl.constexpr):
    # One program for each core, striding over the tiles.
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        at = start + tl.arange(0, BLOCK)
        inside = at < n  # becomes the length of the transfer, and costs no Vector work
        tl.store(out + at, tl.load(x + at, inside) + tl.load(y + at, inside), inside)


def add(x: torch.Tensor, y: torch.Tensor, block: int = 8192, **options: object) -> torch.Tensor:
    x, y = x.contiguous(), y.contiguous()
    out = torch.empty_like(x)
    if programs := min(triton.cdiv(x.numel(), block), vector_cores()):
        add_kernel[(programs,)](x, y, out, x.numel(), BLOCK=block, **options)
    return out


def main() -> None:
    x, y = torch.randn(2, 3_000_001)
    for multibuffer in (True, False):
        out = add(x.npu(), y.npu(), multibuffer=multibuffer)
        torch.testing.assert_close(out.cpu(), x + y)
    print("add matches PyTorch")


if __name__ == "__main__":
    main()
