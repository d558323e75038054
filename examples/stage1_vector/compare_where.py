"""Compare and `where`: keep what is above a threshold, and scale the rest.

The kernel has two masks. `inside` compares a range with a scalar, so it only shortens a transfer.
`above` depends on the data, so it is a tile in UB that Vector computes and then selects with.

In the profile: Vector is busier than in add.py, and UB holds more than the input and the output.
"""

import torch
import torch_npu  # noqa: F401
import triton
import triton.language as tl
from triton.runtime import driver


def vector_cores() -> int:
    return driver.active.utils.get_device_properties(torch.npu.current_device())["num_vectorcore"]


@triton.jit
def damp_kernel(x, out, n, threshold, scale, BLOCK: tl.constexpr):
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        at = start + tl.arange(0, BLOCK)
        inside = at < n
        values = tl.load(x + at, inside)
        above = values > threshold
        tl.store(out + at, tl.where(above, values, values * scale), inside)


def damp(
    x: torch.Tensor, threshold: float, scale: float, block: int = 4096, **options: object
) -> torch.Tensor:
    x = x.contiguous()
    out = torch.empty_like(x)
    if programs := min(triton.cdiv(x.numel(), block), vector_cores()):
        damp_kernel[(programs,)](x, out, x.numel(), threshold, scale, BLOCK=block, **options)
    return out


def main() -> None:
    x = torch.randn(2_000_003)
    out = damp(x.npu(), threshold=0.5, scale=0.1)
    torch.testing.assert_close(out.cpu(), torch.where(x > 0.5, x, x * 0.1))
    print("compare and where match PyTorch")


if __name__ == "__main__":
    main()
