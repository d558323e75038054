"""MoE token unpermute in SWFT: each token is the weighted sum of the rows that its experts made.

    piton run examples/swft/unpermute.py [TOKENS]

The kernel names no buffer and no flag. Piton double-buffers the row, so the next row is loaded
while this one is added.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from swft.api import (
    exec_kernel,
    get_block_idx,
    insert_to_gm,
    move_to_scalar,
    move_to_ub,
    slice_to_ub,
    vadd,
    vconv,
    vector_dup,
    vmuls,
)
from swft.core import Scalar, Tensor, compile_kernel, dynamic_loop, set_context, sub_kernel
from unpermute_data import CORES, HIDDEN, check, make_inputs


@sub_kernel(core_num=CORES)
def unpermute(permuted, sorted_idx, probs, tiling, out):
    sizes = move_to_ub(tiling)
    tokens = move_to_scalar(sizes[0])
    top_k = move_to_scalar(sizes[1])
    per_core = move_to_scalar(sizes[2])
    rows = move_to_ub(sorted_idx)
    weights = move_to_ub(probs)

    first = get_block_idx() * per_core
    for i in dynamic_loop(per_core.min(tokens - first)):
        token = first + i
        total = vector_dup(Scalar("FP32", 0), [1, HIDDEN], False)
        for k in dynamic_loop(top_k):
            index = move_to_scalar(rows[k * tokens + token])
            weight = move_to_scalar(weights[token * top_k + k]).astype("FP32")
            row = slice_to_ub(permuted, [index, 0], [1, HIDDEN])
            total = vadd(total, vmuls(vconv(row, "FP32"), weight))
        insert_to_gm(out, vconv(total, "FP16"), [token, 0], [1, HIDDEN])


def run(inputs):
    """Follows SWFT's host flow: traces, compiles, and launches with files for the tensors."""
    set_context("310P")
    permuted = Tensor("GM", "FP16", inputs["permuted"].shape)
    sorted_idx = Tensor("GM", "INT32", inputs["sorted_idx"].shape)
    probs = Tensor("GM", "FP16", [inputs["probs"].size])
    tiling = Tensor("GM", "INT32", inputs["tiling"].shape)
    out = Tensor("GM", "FP16", [len(inputs["probs"]), HIDDEN])
    unpermute(permuted, sorted_idx, probs, tiling, out)

    with tempfile.TemporaryDirectory() as prefix:
        folder = Path(prefix, "unpermute")
        (folder / "input").mkdir(parents=True)
        for name, array in inputs.items():
            array.tofile(folder / "input" / f"{name}.bin")
        compile_kernel(folder / "unpermute.cce", "unpermute")
        exec_kernel("unpermute", locals(), prefix, inputs=list(inputs), outputs=["out"])
        return np.fromfile(folder / "output" / "out_actual.bin", np.float16).reshape(-1, HIDDEN)


if __name__ == "__main__":
    inputs = make_inputs(*map(int, sys.argv[1:]))
    check(run(inputs), inputs)
