"""Times a Llama 7B layer without values, and compares its kernels with the vendor's own operators.

python benchmarks/model_llama.py [CHIP]
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import record

TOKENS = 2048
# Microseconds of the vendor's bf16 operators on 2048 tokens, as hudingyi688/aiconfigurator-npu
# (commit 90d7765) measured them with events on a "910B". They reach 304 TFLOP/s, which is above the
# peak of a 910B3, so the chip is taken to be a 910B1, as in docs/internals/accuracy.md.
VENDOR_MATMULS = {  # by K and N
    (256, 256): 8.61,
    (1024, 1024): 23.87,
    (4096, 512): 37.01,
    (512, 4096): 43.04,
    (2048, 2048): 58.64,
    (4096, 4096): 234.5,
    (8192, 8192): 917.12,
    (7168, 16384): 1580.85,
}
VENDOR_ATTENTION = 381.72  # prefill with 32 heads of 128, of which 8 for keys


def main(chip: str) -> None:
    start = time.perf_counter()
    import torch

    import piton

    piton.install(chip)
    sys.path[0] = str(Path(__file__).parents[1] / "examples" / "models")
    import llama

    layer, inputs = llama.without_values(llama.Config(), TOKENS)
    with piton.profile(timing_only=True) as profile:
        torch.compile(layer)(*inputs)
    assert not profile.not_modelled
    print(f"the layer takes {profile.duration_us:.0f} us, simulated on a {chip}")
    wall_s = time.perf_counter() - start
    print(f"importing, compiling and profiling took {wall_s:.1f} s\n")
    record.add_values(wall_s=f"{wall_s:.0f}")

    def row(name: str, ours: float, theirs: float) -> None:
        print(f"{name:42}{ours:13.1f}{theirs:11.1f}{ours / theirs:7.2f}")
        record.add_row("kernels", name, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}")

    def empty(*shape: int) -> torch.Tensor:
        return torch.empty(shape, dtype=torch.bfloat16, device="npu")

    def alone(function: object, *args: object, **kwargs: object) -> float:
        """Times the second of two calls, since the vendor's operators were timed in a loop."""
        torch.compiler.reset()
        compiled = torch.compile(lambda *args: function(*args, **kwargs))
        with piton.profile(timing_only=True, detail="times") as profile:
            compiled(*args)
            compiled(*args)
        _, second = profile.launches
        return second.duration_us

    print(f"{'in the layer':42}{'simulated us':>13}{'vendor us':>11}{'ratio':>7}")
    us_per_weight = statistics.mean(
        us / (k * n) for (k, n), us in VENDOR_MATMULS.items() if min(k, n) >= 4096
    )
    for launch in profile.launches:
        if launch.origin["module_type"] == "Linear":
            n, k = layer.get_submodule(launch.origin["module"]).weight.shape
            note = "" if (k, n) in VENDOR_MATMULS else " (scaled)"
            theirs = VENDOR_MATMULS.get((k, n), us_per_weight * k * n)
            row(f"{launch.origin['module']} {k}x{n}{note}", launch.duration_us, theirs)

    print("\nalone")
    functional = torch.nn.functional
    for (k, n), theirs in VENDOR_MATMULS.items():
        row(f"{TOKENS}x{k}x{n}", alone(functional.linear, empty(TOKENS, k), empty(n, k)), theirs)
    qkv = [empty(1, heads, TOKENS, 128) for heads in (32, 8, 8)]
    ours = alone(functional.scaled_dot_product_attention, *qkv, is_causal=True, enable_gqa=True)
    row("causal attention", ours, VENDOR_ATTENTION)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        main(sys.argv[1] if len(sys.argv) > 1 else "910B1")
