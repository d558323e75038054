"""Vector addition, with a GPU-style grid and then with one program for each Ascend core."""

import torch
import triton
import triton.language as tl


@triton.jit
def add(x: tl.tensor, y: tl.tensor, out: tl.tensor, n: int, BLOCK: tl.constexpr) -> None:
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(out + at, tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)


def main() -> None:
    n = 4_000_000
    x, y = torch.randn(n), torch.randn(n)
    cores = triton.runtime.driver.active.utils.get_device_properties(0)["num_vectorcore"]
    for programs, block in ((triton.cdiv(n, 1024), 1024), (cores, 8192)):
        out = torch.empty(n, device="npu")
        add[(programs,)](x.to("npu"), y.to("npu"), out, n, BLOCK=block)
        torch.testing.assert_close(out.cpu(), x + y)
    print("add matches PyTorch")


if __name__ == "__main__":
    main()
