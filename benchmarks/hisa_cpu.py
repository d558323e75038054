"""Times HISA's CPU operator against PyTorch in one run. Every result is checked first."""

import re
import subprocess
import sys
import time
from pathlib import Path

import torch

import record
from piton import hisa
from piton.hisa.self_test import random_inputs

LENGTH, HEADS, DEPTH, BLOCK, TOP_M, TOP_K = 65_536, 64, 128, 128, 64, 2048
SIZES = {"block_size": BLOCK, "top_m": TOP_M, "top_k": TOP_K}
QUERIES, MANY_QUERIES, MATMUL_SIDE = 256, 8192, 2048
# Dense DSA costs the same for each query, and is too slow to repeat on all of them.
DENSE_QUERIES = 16
CHUNKS = (1, 2, 4, 8, 16)
ROUNDS = 7


def score_keys(queries, keys, weights, products=None):
    """Returns the scores [Q, N] of keys [Q, N, D], or of keys [N, D] that all queries share."""
    if keys.dim() == 2:
        flat = None if products is None else products.flatten(0, 1)
        products = torch.mm(queries.flatten(0, 1), keys.T, out=flat).unflatten(0, weights.shape)
    else:
        products = torch.bmm(queries, keys.mT, out=products)
    return torch.bmm(weights[:, None], products.relu_())[:, 0]


def torch_hisa(queries, keys, weights, positions, chunk, reuses_buffers):
    blocks = keys.view(-1, BLOCK, DEPTH)
    scores = score_keys(queries, blocks.mean(1), weights)
    last = positions[:, None] // BLOCK
    numbers = torch.arange(len(blocks))
    scores.masked_fill_(numbers > last, -torch.inf)
    scores.masked_fill_((numbers == 0) | (numbers == last), torch.inf)
    kept = scores.topk(TOP_M, sorted=False).indices

    gathered = products = None
    if reuses_buffers:
        gathered = keys.new_empty(chunk * TOP_M, BLOCK, DEPTH)
        products = keys.new_empty(chunk, HEADS, TOP_M * BLOCK)
    rows = []
    for q, w, p, b in zip(
        *(x.split(chunk) for x in (queries, weights, positions, kept)), strict=True
    ):
        candidates = torch.index_select(blocks, 0, b.flatten(), out=gathered).view(chunk, -1, DEPTH)
        tokens = (b[..., None] * BLOCK + torch.arange(BLOCK)).flatten(1)
        scores = score_keys(q, candidates, w, products).masked_fill_(
            tokens > p[:, None], -torch.inf
        )
        rows.append(tokens.gather(1, scores.topk(TOP_K, sorted=False).indices))
    return torch.cat(rows).int()


def torch_dsa(queries, keys, weights, positions, chunk):
    products, tokens = keys.new_empty(chunk, HEADS, LENGTH), torch.arange(LENGTH)
    rows = []
    for q, w, p in zip(*(x.split(chunk) for x in (queries, weights, positions)), strict=True):
        scores = score_keys(q, keys, w, products).masked_fill_(tokens > p[:, None], -torch.inf)
        rows.append(scores.topk(TOP_K, sorted=False).indices)
    return torch.cat(rows).int()


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def last_queries(inputs, count):
    queries, keys, weights, positions = inputs
    return queries[-count:], keys, weights[-count:], positions[-count:]


def at_best_chunk(function, inputs, trial_queries, *more):
    trial = last_queries(inputs, trial_queries)
    chunks = [chunk for chunk in CHUNKS if chunk <= trial_queries]
    best = min(chunks * 2, key=lambda chunk: seconds(lambda: function(*trial, chunk, *more)))
    return lambda: function(*inputs, best, *more)


def peak_megabytes():
    # `getrusage` would give the parent's peak.
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def print_extra_memory():
    """Prints the growth of peak memory. It runs in a new process, with inputs made in place."""
    queries = torch.empty(MANY_QUERIES, HEADS, DEPTH, dtype=torch.bfloat16).normal_()
    keys = torch.empty(LENGTH, DEPTH, dtype=torch.bfloat16).normal_()
    inputs = (queries, keys, torch.randn(MANY_QUERIES, HEADS), torch.arange(LENGTH)[-MANY_QUERIES:])
    hisa.hisa_select(*last_queries(inputs, 1), **SIZES)
    before = peak_megabytes()
    result = hisa.hisa_select(*inputs, **SIZES)
    extra = peak_megabytes() - before
    hisa.check_selection(result[-2:], *last_queries(inputs, 2), **SIZES)
    print(f"{extra:.0f} MB, of which the result is {result.nbytes / 1e6:.0f} MB")


def report():
    """Yields the lines of a Markdown table, and a note under it."""
    # fp32 is PyTorch's fastest type on a CPU with no 16-bit products. The values fit bf16.
    narrow = random_inputs(QUERIES, HEADS, DEPTH, LENGTH, torch.bfloat16, seed=0)
    inputs = (narrow[0].float(), narrow[1].float(), *narrow[2:])
    few = last_queries(inputs, DENSE_QUERIES)
    ours, dense = "`hisa_select`, fp32", "dense DSA in PyTorch, buffers reused"
    peers = {
        ours: lambda: hisa.hisa_select(*inputs, **SIZES),
        "`hisa_select`, bf16": lambda: hisa.hisa_select(*narrow, **SIZES),
        "HISA in PyTorch": at_best_chunk(torch_hisa, inputs, 32, False),
        "HISA in PyTorch, buffers reused": at_best_chunk(torch_hisa, inputs, 32, True),
        dense: at_best_chunk(torch_dsa, few, 4),
    }
    for name, function in peers.items():
        sizes = SIZES | {"top_m": LENGTH} if name == dense else SIZES
        hisa.check_selection(function()[-4:], *last_queries(inputs, 4), **sizes)
    square, product = torch.randn(2, MATMUL_SIDE, MATMUL_SIDE)
    peers["matmul"] = lambda: torch.mm(square, square, out=product)

    # The contenders are interleaved, so that any noise affects them alike.
    rounds = [[seconds(function) for function in peers.values()] for _ in range(ROUNDS)]
    took = dict(zip(peers, map(min, zip(*rounds, strict=True)), strict=True))
    took[dense] *= QUERIES / DENSE_QUERIES
    matmul_rate = 2 * MATMUL_SIDE**3 / took.pop("matmul")
    # Each query must score the blocks between the first and the last, and the visible candidates.
    seen = inputs[3].long() + 1
    blocks = -(-seen // BLOCK)
    scored = blocks - 2 + seen - (blocks - TOP_M) * BLOCK

    yield f"| {QUERIES} queries | ms | times ours | share of matmul's FLOP/s |\n|---|--:|--:|--:|"
    for name, time_s in took.items():
        rate = 2 * HEADS * DEPTH * int((seen if name == dense else scored).sum()) / time_s
        ratio, share = time_s / took[ours], rate / matmul_rate
        yield f"| {name} | {time_s * 1e3:.0f} | {ratio:.1f} | {share:.0%} |"
        record.add_row("times", name, f"{time_s * 1e3:.0f}", f"{ratio:.1f}", f"{share:.0%}")
    command = [sys.executable, __file__, "--memory"]
    memory = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
    record.add_values(matmul_gflops=f"{matmul_rate / 1e9:.0f}", memory_growth=memory)
    yield (
        f"\n{torch.get_num_threads()} threads with {torch.backends.cpu.get_cpu_capability()}; "
        f"a {MATMUL_SIDE}³ fp32 matmul ran at {matmul_rate / 1e9:.0f} GFLOP/s.\n"
        f"At {MANY_QUERIES} queries, peak memory grew by {memory}."
    )


if __name__ == "__main__":
    if sys.argv[1:] == ["--memory"]:
        print_extra_memory()
    else:
        print(*report(), sep="\n")
