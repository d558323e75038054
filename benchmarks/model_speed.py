"""Measures torch.compile's host time against PyTorch eager, for distilgpt2 on 128 tokens.

python benchmarks/model_speed.py    # needs `pip install transformers`
"""

import copy
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

import piton
import record

ROUNDS = 9
SLOWEST_PROFILE = 5  # the largest acceptable ratio to eager


def seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


@torch.no_grad()
def main() -> None:
    piton.install()
    # This replaces the script's folder, whose kernels.py would hide a package that transformers
    # imports.
    sys.path[0] = str(Path(__file__).parents[1] / "examples" / "models")
    import pretrained

    reference, inputs = pretrained.distilgpt2()
    compiled = torch.compile(copy.deepcopy(reference).npu(), fullgraph=True)
    on_npu = {name: tensor.npu() for name, tensor in inputs.items()}
    compile_s = seconds(lambda: compiled(**on_npu))
    print(f"compiling and first run, with no cache: {compile_s:.1f} s")
    logits, expected = compiled(**on_npu).logits.cpu(), reference(**inputs).logits
    torch.testing.assert_close(logits, expected, atol=1e-3, rtol=1e-4)

    def profiled(**settings: object) -> None:
        with piton.profile(**settings) as profile:
            compiled(**on_npu)
        assert profile.launches and not profile.not_modelled

    first_profile_s = seconds(profiled)
    print(f"first profile: {first_profile_s:.2f} s")
    record.add_values(compile_s=f"{compile_s:.0f}", first_profile_s=f"{first_profile_s:.1f}")
    cases = {
        "PyTorch eager": lambda: reference(**inputs),
        "compiled, under `piton run`": lambda: compiled(**on_npu),
        "profiled": profiled,
        'profiled with `detail="times"`': lambda: profiled(detail="times"),
        "profiled with `timing_only=True`": lambda: profiled(timing_only=True),
    }
    rounds = [[seconds(case) for case in cases.values()] for _ in range(ROUNDS)]
    medians = dict(zip(cases, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    eager = medians["PyTorch eager"]
    print(f"{f'on {torch.get_num_threads()} threads':36}{'ms':>8}{'/ eager':>9}")
    for name, median in medians.items():
        print(f"{name:36}{median * 1e3:8.0f}{median / eager:9.2f}")
        record.add_row("passes", name, f"{median * 1e3:.0f}", f"{median / eager:.2f}")
    if medians["profiled"] > SLOWEST_PROFILE * eager:
        sys.exit(f"a profiled pass takes more than {SLOWEST_PROFILE} times eager")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        main()
