"""Tests the parts of the CUDA back end that need no GPU."""

import ctypes
import subprocess
from pathlib import Path

import pytest
import torch

from piton import hisa
from piton.hisa import checks
from piton.hisa.cuda import launch, library, limits
from piton.hisa.request import Blocks, Keys

SOURCES = Path(__file__).parents[2] / "src"
BF16 = torch.bfloat16


def test_structures_mirror_the_header(tmp_path):
    facts = [
        f"offsetof({structure.__name__}, {name}) == {getattr(structure, name).offset}"
        for structure in (library.Keys, library.Request)
        for name, _ in structure._fields_
    ]
    facts.append(f"sizeof(Request) == {ctypes.sizeof(library.Request)}")
    names = {"Fp8": checks.FP8, "Fp16": torch.float16, "Bf16": BF16, "Fp32": torch.float32}
    names |= {"Int32": torch.int32, "Int64": torch.int64}
    facts += [f"int(Dtype::k{name}) == {library.DTYPE_CODES[kind]}" for name, kind in names.items()]
    source = tmp_path / "mirror.cpp"
    source.write_text(
        '#include <cstddef>\n#include "hisa/cuda/api.h"\nusing namespace piton::hisa::cuda;\n'
        + "".join(f"static_assert({fact});\n" for fact in facts)
    )
    subprocess.run(["c++", "-std=c++20", "-fsyntax-only", f"-I{SOURCES}", source], check=True)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_with_no_gpu_it_is_not_offered():
    assert limits.missing() == "PyTorch sees no GPU"
    assert "cuda" not in hisa.available_backends("cuda")
    if kernels := library.load():
        assert "CUDA" in kernels.fault()


def refusal(keys, heads=1, block_size=128, top_m=64):
    blocks = Blocks.evenly(keys, block_size)
    queries = keys.data.new_empty(1, heads, keys.depth)
    weights = torch.empty(1, heads, device=keys.data.device)
    request = checks.request(
        queries, keys, weights, None, blocks, top_m=top_m, top_k=1, sorted=False
    )
    return limits.refusal(keys, blocks, request)


def flat(length, depth=128, dtype=BF16):
    return Keys(torch.empty(length, depth, dtype=dtype, device="meta"), length)


def paged(data):
    table = torch.zeros(1, 1, dtype=torch.int32)
    return Keys(data, data.shape[1], lengths=table[0], page_table=table)


@pytest.mark.parametrize(
    ("keys", "options", "reason"),
    [
        (flat(2**20), {"heads": 64}, None),
        (flat(9, depth=3), {}, None),
        (flat(2**20), {"block_size": 1, "top_m": 2**20}, None),
        (paged(torch.empty(2, 4, 8, dtype=BF16)), {}, None),
        (flat(9, dtype=torch.float32), {}, "not fp32"),
        (flat(9, depth=129), {}, "D is 129"),
        (flat(9), {"heads": 65}, "H is 65"),
        (flat(2**20), {"block_size": 2}, "the number of blocks is 524288"),
        (flat(2**22), {"top_m": 2**22}, "the number of kept blocks is 32768"),
        (flat(2**28), {"block_size": 2**20}, "top_m * block_size"),
        (paged(torch.empty(2, 4, 4, dtype=BF16)), {}, "multiple of 16 bytes"),
        (paged(torch.empty(2, 36, dtype=BF16)[:, :32].view(2, 4, 8)), {}, "multiple of 16 bytes"),
    ],
)
def test_refusals(monkeypatch, keys, options, reason):
    monkeypatch.setattr(limits, "_capability", lambda device: (9, 0))
    found = refusal(keys, **options)
    assert found is None if reason is None else reason in found


def test_other_gpus_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "_capability", lambda device: (10, 0))
    assert refusal(flat(9)) == "it needs compute capability 9.0, not 10.0"


def test_rows_are_copied_only_to_pad_or_align_them():
    storage = torch.arange(33, dtype=BF16)
    aligned, shifted = storage[:32].view(4, 8), storage[1:].view(4, 8)
    assert launch._padded(aligned, 8) is aligned
    assert launch._padded(shifted, 8).data_ptr() % 16 == 0
    assert launch._padded(shifted, 16).tolist() == [row + [0] * 8 for row in shifted.tolist()]
