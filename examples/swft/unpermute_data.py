"""The inputs of MoE token unpermute, and the expected result, computed with NumPy."""

import numpy as np

HIDDEN = 7168
CORES = 8


def make_inputs(tokens=125, top_k=8):
    """Makes random inputs. Indices are drawn with replacement, so some rows repeat."""
    random = np.random.default_rng(0)
    rows = tokens * top_k
    return {
        "permuted": random.standard_normal((rows, HIDDEN), np.float32).astype(np.float16),
        "sorted_idx": random.integers(0, rows, rows, np.int32),
        "probs": random.dirichlet(np.ones(top_k), tokens).astype(np.float16),
        "tiling": np.array([tokens, top_k, -(-tokens // CORES)], np.int32),
    }


def reference(inputs):
    tokens, top_k = inputs["probs"].shape
    total = np.zeros((tokens, HIDDEN), np.float32)
    for k, rows in enumerate(inputs["sorted_idx"].reshape(top_k, tokens)):
        total += inputs["permuted"][rows] * inputs["probs"][:, k, None].astype(np.float32)
    return total.astype(np.float16)


def check(out, inputs):
    np.testing.assert_array_equal(out, reference(inputs))
    print(f"{len(out)} tokens match NumPy exactly")
