"""Times the SWFT example beside NumPy: python benchmarks/swft_unpermute.py [TOKENS ...]

Each row is one job done by both. The results are compared before anything is timed.
"""

import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import torch

import piton
import record

sys.path.append(str(Path(__file__).parents[1] / "examples" / "swft"))


def with_einsum(inputs):
    tokens, top_k = inputs["probs"].shape
    rows = inputs["permuted"][inputs["sorted_idx"].reshape(top_k, tokens)]
    return np.einsum("kth,tk->th", rows, inputs["probs"], dtype=np.float32).astype(np.float16)


def with_matmul(inputs):
    tokens, top_k = inputs["probs"].shape
    rows = inputs["permuted"][inputs["sorted_idx"].reshape(top_k, tokens).T].astype(np.float32)
    return (inputs["probs"].astype(np.float32)[:, None] @ rows)[:, 0].astype(np.float16)


def through_files(job, inputs):
    """Runs a NumPy job with the same file traffic as the example's host code."""
    with tempfile.TemporaryDirectory() as folder:
        read = {}
        for name, array in inputs.items():
            array.tofile(Path(folder, name))
            read[name] = np.fromfile(Path(folder, name), array.dtype).reshape(array.shape)
        job(read).tofile(Path(folder, "out"))
        return np.fromfile(Path(folder, "out"), np.float16)


def best_ms(job):
    return min(timeit.repeat(job, number=1, repeat=5)) * 1e3


def compare(tokens):
    import unpermute
    from swft.core import Tensor, native_jit
    from unpermute_data import CORES, make_inputs, reference

    inputs = make_inputs(tokens)
    expected = reference(inputs)
    kernel = native_jit(CORES)(unpermute.unpermute.function)
    arrays = inputs | {"probs": inputs["probs"].reshape(-1), "out": 0 * expected}
    tensors = [Tensor(array) for array in arrays.values()]
    kernel(*tensors)
    tensors[-1].sync_device_to_host()
    peers = [reference, with_einsum, with_matmul]
    for result in (tensors[-1].as_numpy(), unpermute.run(inputs), *(job(inputs) for job in peers)):
        np.testing.assert_allclose(result, expected, atol=4e-3)

    numpy_ms, peer = min((best_ms(lambda job=job: job(inputs)), at) for at, job in enumerate(peers))
    with piton.profile(detail="times"):
        simulated_ms = best_ms(lambda: kernel(*tensors))
    rows = {
        "launch": (best_ms(lambda: kernel(*tensors)), numpy_ms),
        "launch, simulated too": (simulated_ms, numpy_ms),
        "trace, compile, files": (
            best_ms(lambda: unpermute.run(inputs)),
            best_ms(lambda: through_files(peers[peer], inputs)),
        ),
    }
    for job, (ours, theirs) in rows.items():
        times = f"{ours:9.2f} {theirs:9.2f} {theirs / ours:7.1f}x"
        print(f"{tokens:6} {job:22} {times}  {peers[peer].__name__}")
        record.add_row("jobs", tokens, job, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.1f}")


if __name__ == "__main__":
    piton.install()
    print(
        f"{torch.get_num_threads()} threads; NumPy {np.__version__}, in the fastest of three ways"
    )
    print(f"tokens {'job':22}  Piton ms  NumPy ms   ratio")
    for count in map(int, sys.argv[1:] or ["11", "125", "1021"]):
        compare(count)
