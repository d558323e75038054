"""activation(A @ B + bias) as one kernel. Compare with linear_two_kernels.py.

The Cube cannot reach UB. It hands each finished tile to its two Vector cores through a workspace in
GM, and each of them takes half. With workspace multibuffering, the Cube starts on the next tile
while they finish this one.

In the profile: the product no longer counts in the bytes read and written, but it shows in the
workspace bytes beside them. Then see which side waits for the other: a long K loop idles Vector,
and a short one with SiLU idles the Cube.
"""

import torch
import torch_npu  # noqa: F401
import triton
import triton.language as tl
from triton.runtime import driver


def ai_cores() -> int:
    return driver.active.utils.get_device_properties(torch.npu.current_device())["num_aicore"]


PIPELINED = {"limit_auto_multi_buffer_only_for_local_buffer": False, "set_workspace_multibuffer": 2}


@triton.jit
def linear_kernel(
    a,
    b,
    bias,
    out,
    M,
    N,
    K,
    ACTIVATION: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    across = tl.cdiv(N, BN)
    for tile in range(tl.program_id(0), tl.cdiv(M, BM) * across, tl.num_programs(0)):
        m = tile // across * BM + tl.arange(0, BM)[:, None]
        n = tile % across * BN + tl.arange(0, BN)[None, :]
        total = tl.zeros((BM, BN), tl.float32)
        for start in range(0, K, BK):
            k = start + tl.arange(0, BK)
            left = tl.load(a + m * K + k[None, :], (m < M) & (k[None, :] < K), other=0.0)
            right = tl.load(b + k[:, None] * N + n, (k[:, None] < K) & (n < N), other=0.0)
            total += tl.dot(left, right)
        y = total + tl.load(bias + n, n < N)
        if ACTIVATION == "relu":
            y = tl.maximum(y, 0.0, tl.PropagateNan.ALL)  # one instruction, and no NaN tests
        else:
            y *= tl.sigmoid(y)
        tl.store(out + m * N + n, y.to(out.dtype.element_ty), (m < M) & (n < N))


def linear(
    a: torch.Tensor,
    b: torch.Tensor,
    bias: torch.Tensor,
    activation: str,
    tiles: tuple[int, int, int] = (128, 128, 128),
    **options: object,
) -> torch.Tensor:
    """`a` and `b` are fp16, bf16 or fp32, `bias` is fp32, and `activation` is relu or silu."""
    (M, K), N = a.shape, b.shape[1]
    out = a.new_empty(M, N)
    if programs := min(triton.cdiv(M, tiles[0]) * triton.cdiv(N, tiles[1]), ai_cores()):
        linear_kernel[(programs,)](
            a.contiguous(), b.contiguous(), bias, out, M, N, K, activation, *tiles, **options
        )
    return out


def main() -> None:
    for (M, N, K), dtype, activation in (
        ((1280, 1024, 512), torch.float16, "relu"),
        ((1280, 1024, 512), torch.float16, "silu"),
        ((333, 500, 77), torch.bfloat16, "silu"),
        ((333, 500, 77), torch.float32, "relu"),
    ):
        a, b, bias = (
            torch.randn(M, K).to(dtype),
            (torch.randn(K, N) / K**0.5).to(dtype),
            torch.randn(N),
        )
        expected = getattr(torch.nn.functional, activation)(a.float() @ b.float() + bias)
        out = linear(a.npu(), b.npu(), bias.npu(), activation, **PIPELINED)
        torch.testing.assert_close(out.cpu(), expected.to(dtype))
        saved = 2 * M * N * 4  # the fp32 product, written once and read once
        print(f"{M} x {N} x {K}, {dtype}, {activation}: matches PyTorch")
        print(f"  fusion saves {saved:,} bytes of GM tensors, and uses the workspace instead")


if __name__ == "__main__":
    main()
