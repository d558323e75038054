"""Compares two versions of a model, and one version on two chips.

piton run examples/models/compare.py [DIR]
piton diff DIR/written_out DIR/fused
piton diff DIR/fused DIR/fused_910B4
"""

import sys
from pathlib import Path

import llama
import torch

import piton
from piton.report.model import by_module


def timed(config: llama.Config, tokens: int, chip: str) -> piton.Profile:
    layer, inputs = llama.without_values(config, tokens)
    with piton.profile(chip, timing_only=True) as profile:
        torch.compile(layer, dynamic=False)(*inputs)
    return profile


def compare(directory: Path, tokens: int = 2048, **sizes: int) -> dict[str, piton.Profile]:
    fused = llama.Config(**sizes)
    profiles = {
        "written_out": timed(llama.Config(**sizes, fused_attention=False), tokens, "910B3"),
        "fused": timed(fused, tokens, "910B3"),
        "fused_910B4": timed(fused, tokens, "910B4"),
    }
    for name, profile in profiles.items():
        profile.save(directory / name)
        attention = next(part for part in by_module(profile) if part.name == "attention")
        print(
            f"{name:12} {profile.duration_us:6.0f} us simulated, "
            f"of which attention itself {attention.duration_us:.0f} us"
        )
    return profiles


if __name__ == "__main__":
    compare(Path(sys.argv[1] if len(sys.argv) > 1 else "comparison"))
