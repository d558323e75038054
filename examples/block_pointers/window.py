"""Reads one block through a block pointer, to show what each of its arguments does."""

import torch
import torch_npu  # noqa: F401
import triton
import triton.language as tl

Pair = tuple[int, int]


@triton.jit
def read_kernel(
    x, out, shape, strides, offsets, BLOCK: tl.constexpr, ORDER: tl.constexpr, CHECKED: tl.constexpr
):
    block = tl.make_block_ptr(x, shape, strides, offsets, BLOCK, ORDER)
    if CHECKED:
        values = tl.load(block, boundary_check=(0, 1), padding_option="nan")
    else:
        values = tl.load(block)
    i, j = tl.arange(0, BLOCK[0])[:, None], tl.arange(0, BLOCK[1])[None, :]
    tl.store(out + i * BLOCK[1] + j, values)


def read(
    x: torch.Tensor,
    shape: Pair,
    strides: Pair,
    offsets: Pair,
    block: Pair,
    order: Pair = (1, 0),
    checked: bool = True,
) -> torch.Tensor:
    out = x.new_empty(block)
    read_kernel[(1,)](x, out, shape, strides, offsets, block, order, checked)
    return out


def main() -> None:
    x = torch.arange(48.0)
    for strides, offsets in (
        ((8, 1), (1, 2)),
        ((1, 8), (2, 1)),
        ((16, 2), (0, 0)),
        ((0, 1), (0, 0)),
    ):
        block = read(x.npu(), (6, 8), strides, offsets, (2, 4))
        start = offsets[0] * strides[0] + offsets[1] * strides[1]
        torch.testing.assert_close(block.cpu(), x.as_strided((2, 4), strides, start))
    print("each block matches PyTorch's as_strided")


if __name__ == "__main__":
    main()
