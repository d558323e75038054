"""Row softmax: each program strides over the rows."""

import torch
import triton
import triton.language as tl


@triton.jit
def softmax(x: tl.tensor, out: tl.tensor, rows: int, columns: int, BLOCK: tl.constexpr) -> None:
    at = tl.arange(0, BLOCK)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        values = tl.load(x + row * columns + at, at < columns, other=-float("inf"))
        weights = tl.exp(values - tl.max(values, 0))
        tl.store(out + row * columns + at, weights / tl.sum(weights, 0), at < columns)


def main() -> None:
    x = torch.randn(2048, 4096)
    out = torch.empty_like(x, device="npu")
    cores = triton.runtime.driver.active.utils.get_device_properties(0)["num_vectorcore"]
    softmax[(cores,)](x.to("npu"), out, *x.shape, BLOCK=4096)
    torch.testing.assert_close(out.cpu(), x.softmax(1))
    print("softmax matches PyTorch")


if __name__ == "__main__":
    main()
