"""Gather and scatter: `table[index]`, and `out[index] = rows`.

An address that comes from loaded data cannot be one strided transfer. Where each index selects a
run of whole 32-byte blocks, each run is a transfer of its own. Otherwise Scalar moves the elements
one at a time.

In the profile: the two pairs of launches move the same data, first as wide rows and then as single
elements. Compare their times, and the share of Scalar in each.
"""

import torch
import torch_npu  # noqa: F401
import triton
import triton.language as tl
from triton.runtime import driver


def vector_cores() -> int:
    return driver.active.utils.get_device_properties(torch.npu.current_device())["num_vectorcore"]


@triton.jit
def gather_kernel(table, index, out, n, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    column = tl.arange(0, WIDTH)[None, :]
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        at = start + tl.arange(0, BLOCK)
        source = tl.load(index + at, at < n, other=0)[:, None]
        inside = at[:, None] < n
        tile = tl.load(table + source * WIDTH + column, inside)
        tl.store(out + at[:, None] * WIDTH + column, tile, inside)


@triton.jit
def scatter_kernel(rows, index, out, n, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    column = tl.arange(0, WIDTH)[None, :]
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        at = start + tl.arange(0, BLOCK)
        target = tl.load(index + at, at < n, other=0)[:, None]
        inside = at[:, None] < n
        tile = tl.load(rows + at[:, None] * WIDTH + column, inside)
        tl.store(out + target * WIDTH + column, tile, inside)


def gather(
    table: torch.Tensor, index: torch.Tensor, block: int = 64, **options: object
) -> torch.Tensor:
    """Returns `table[index]`. Keep `index` int32, since int64 arithmetic runs on Scalar."""
    n, width = len(index), table.shape[1]
    out = table.new_empty(n, width)
    if programs := min(triton.cdiv(n, block), vector_cores()):
        gather_kernel[(programs,)](table.contiguous(), index, out, n, width, block, **options)
    return out


def scatter(
    rows: torch.Tensor, index: torch.Tensor, height: int, block: int = 64, **options: object
) -> torch.Tensor:
    """Returns `height` rows of zeros with `rows[i]` at row `index[i]`. No index may repeat."""
    n, width = rows.shape
    out = rows.new_zeros(height, width)
    if programs := min(triton.cdiv(n, block), vector_cores()):
        scatter_kernel[(programs,)](rows.contiguous(), index, out, n, width, block, **options)
    return out


def main() -> None:
    for width, block in ((128, 64), (1, 1024)):
        table = torch.randn(400_000 // width, width)
        index = torch.randperm(len(table), dtype=torch.int32)
        shuffled = gather(table.npu(), index.npu(), block)
        torch.testing.assert_close(shuffled.cpu(), table[index])
        restored = scatter(shuffled, index.npu(), len(table), block)
        torch.testing.assert_close(restored.cpu(), table)
    print("gather and scatter match PyTorch")


if __name__ == "__main__":
    main()
