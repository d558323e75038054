"""A table look-up in which an index outside the table gives a row of zeros. It needs three masks.

In the profile: the tail and column masks only shorten transfers. The index mask depends on loaded
data, so it is a tile in UB, and Vector computes and applies it. A chip reads the rows that it
masks off too, so the index is also clamped. Before Triton-Ascend 3.6 it also gathers all BLOCK
columns of each row, so the table gets room after its last row.
"""

import torch
import torch_npu  # noqa: F401
import triton
import triton.language as tl
from triton.runtime import driver


@triton.jit
def look_up_kernel(table, index, out, n, height, width, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)[None, :]
    in_row = column < width  # the column mask
    for first in range(tl.program_id(0) * ROWS, n, tl.num_programs(0) * ROWS):
        row = first + tl.arange(0, ROWS)
        in_range = row < n  # the tail mask
        source = tl.load(index + row, in_range, other=-1)[:, None]
        in_table = (source >= 0) & (source < height)  # the index mask
        source = tl.where(in_table, source, 0)  # masked-off rows are read too
        tile = tl.load(table + source * width + column, in_table & in_row, other=0.0)
        tl.store(out + row[:, None] * width + column, tile, in_range[:, None] & in_row)


def look_up(table: torch.Tensor, index: torch.Tensor, **options: object) -> torch.Tensor:
    n, (height, width), rows = len(index), table.shape, 16
    out = table.new_empty(n, width)
    chip = driver.active.utils.get_device_properties(torch.npu.current_device())
    if programs := min(triton.cdiv(n, rows), chip["num_vectorcore"]):
        block = max(triton.next_power_of_2(width), 8)
        look_up_kernel[(programs,)](table, index, out, n, height, width, rows, block, **options)
    return out


def main() -> None:
    table, index = torch.randn(1000, 100), torch.randint(-1, 1001, (5001,), dtype=torch.int32)
    expected = torch.nn.functional.pad(table, (0, 0, 1, 1))[index + 1]
    with_spare_row = torch.nn.functional.pad(table, (0, 0, 0, 1)).npu()
    torch.testing.assert_close(look_up(with_spare_row[:-1], index.npu()).cpu(), expected)
    print("the look-up matches PyTorch")


if __name__ == "__main__":
    main()
