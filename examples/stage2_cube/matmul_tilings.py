"""One matmul under several tilings, each with and without multibuffering.

A tile of BM x BN does 2 * BM * BN operations for each BM + BN elements that it loads, so larger
tiles starve the Cube less. L0C bounds BM * BN. L1 bounds (BM + BN) * BK, and multibuffering keeps
two copies of that.

In the profile: follow the Cube's busy share from launch to launch, and what it waits for. Without
multibuffering, MTE2 and the Cube do not overlap.
"""

import torch
import torch_npu  # noqa: F401
import triton
import triton.language as tl
from triton.runtime import driver


def ai_cores() -> int:
    return driver.active.utils.get_device_properties(torch.npu.current_device())["num_aicore"]


TILINGS = (
    (32, 32, 256),  # little reuse: A and B are read again and again
    (128, 256, 16),  # good reuse, but each transfer is too short to pay for its start
    (128, 128, 256),
    (128, 256, 256),  # fills L0C, and most of L1
)


@triton.jit
def matmul_kernel(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    # The same addresses as in matmul_ragged.py, as block pointers. `boundary_check` is their mask.
    across = tl.cdiv(N, BN)
    for tile in range(tl.program_id(0), tl.cdiv(M, BM) * across, tl.num_programs(0)):
        m, n = tile // across * BM, tile % across * BN
        left = tl.make_block_ptr(a, (M, K), (K, 1), (m, 0), (BM, BK), (1, 0))
        right = tl.make_block_ptr(b, (K, N), (N, 1), (0, n), (BK, BN), (1, 0))
        total = tl.zeros((BM, BN), tl.float32)
        for _ in range(0, K, BK):
            total += tl.dot(
                tl.load(left, boundary_check=(0, 1), padding_option="zero"),
                tl.load(right, boundary_check=(0, 1), padding_option="zero"),
            )
            left, right = left.advance((0, BK)), right.advance((BK, 0))
        result = tl.make_block_ptr(c, (M, N), (N, 1), (m, n), (BM, BN), (1, 0))
        tl.store(result, total.to(tl.float16), boundary_check=(0, 1))


def matmul(
    a: torch.Tensor, b: torch.Tensor, tiles: tuple[int, int, int] = TILINGS[-1], **options: object
) -> torch.Tensor:
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    if programs := min(triton.cdiv(M, tiles[0]) * triton.cdiv(N, tiles[1]), ai_cores()):
        matmul_kernel[(programs,)](a.contiguous(), b.contiguous(), c, M, N, K, *tiles, **options)
    return c


def main() -> None:
    a, b = torch.randn(640, 2048).half(), torch.randn(2048, 1024).half()
    expected = (a.float() @ b.float()).half()
    for tiles in TILINGS:
        for multibuffer in (False, True):
            c = matmul(a.npu(), b.npu(), tiles, multibuffer=multibuffer)
            torch.testing.assert_close(c.cpu(), expected, atol=1e-3, rtol=1e-3)
        print(f"tiles of {tiles} match PyTorch")


if __name__ == "__main__":
    main()
