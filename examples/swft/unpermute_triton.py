"""MoE token unpermute in Triton, to compare with unpermute.py.

piton run --chip 310P3 examples/swft/unpermute_triton.py [TOKENS]
"""

import sys

import torch
import triton
import triton.language as tl
from unpermute_data import CORES, HIDDEN, check, make_inputs


@triton.jit
def unpermute(permuted, sorted_idx, probs, tiling, out, HIDDEN: tl.constexpr):
    tokens = tl.load(tiling)
    top_k = tl.load(tiling + 1)
    per_core = tl.load(tiling + 2)
    columns = tl.arange(0, HIDDEN)

    first = tl.program_id(0) * per_core
    for token in range(first, tl.minimum(first + per_core, tokens)):
        total = tl.zeros([HIDDEN], tl.float32)
        for k in range(top_k):
            index = tl.load(sorted_idx + k * tokens + token)
            weight = tl.load(probs + token * top_k + k).to(tl.float32)
            row = tl.load(permuted + index * HIDDEN + columns)
            total += row.to(tl.float32) * weight
        tl.store(out + token * HIDDEN + columns, total.to(tl.float16))


def run(inputs):
    tensors = [torch.from_numpy(array).npu() for array in inputs.values()]
    out = torch.empty(len(inputs["probs"]), HIDDEN, dtype=torch.float16, device="npu")
    unpermute[(CORES,)](*tensors, out, HIDDEN)
    return out.cpu().numpy()


if __name__ == "__main__":
    inputs = make_inputs(*map(int, sys.argv[1:]))
    check(run(inputs), inputs)
