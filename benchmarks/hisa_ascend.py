"""Compares HISA's Triton kernels with dense DSA in simulated time, after checking results."""

import os
from unittest import mock

import torch

import piton
import record
from piton import hisa
from piton.hisa.self_test import random_inputs

LENGTH, HEADS, DEPTH = 65_536, 64, 128
SIZES = {"block_size": 128, "top_m": 64, "top_k": 2048}
DENSE = SIZES | {"top_m": 2**30}
PAGE_SIZE = 128
PATHS = {"default": "", "fused": "1", "unfused": "0"}
CHECKED_ROWS = 2


def on_path(path):
    value = PATHS[path]
    return mock.patch.dict(os.environ, HISA_USE_FUSED_BLOCKS=value, HISA_USE_FUSED_TOPK=value)


def launches_of(call, check, path):
    with on_path(path), piton.profile("910B3", detail="times") as profile:
        result = call()
    assert not profile.not_modelled, profile.not_modelled
    check(result.cpu())
    return profile.launches


def checker(inputs, sizes):
    queries, keys, weights, positions = inputs
    rows = slice(-CHECKED_ROWS, None)
    return lambda result: hisa.check_selection(
        result[rows], queries[rows], keys, weights[rows], positions[rows], **sizes
    )


def plain(count, length, sizes, path, heads=HEADS, depth=DEPTH):
    inputs = random_inputs(count, heads, depth, length, torch.bfloat16, seed=0)
    moved = [each.npu() for each in inputs]
    return launches_of(lambda: hisa.hisa_select(*moved, **sizes), checker(inputs, sizes), path)


def paged(sequences, each, length, sizes, path, dtype=torch.bfloat16):
    """Profiles a decoding step with `each` queries per sequence, and one new token to pool."""
    queries, keys, weights, _ = random_inputs(
        sequences * each, HEADS, DEPTH, sequences * length, dtype, seed=0
    )
    positions = torch.arange(length - each, length, dtype=torch.int32).repeat(sequences)
    table = torch.arange(len(keys) // PAGE_SIZE, dtype=torch.int32).view(sequences, -1)
    state = hisa.DecodeState(
        hisa.PagedKeyCache(keys.view(-1, PAGE_SIZE, DEPTH).npu()),
        table.npu(),
        torch.full((sequences,), length, dtype=torch.int32).npu(),
        block_size=sizes["block_size"],
    )
    moved = [tensor.npu() for tensor in (queries, weights, positions)]

    def step():
        if sizes["top_m"] != DENSE["top_m"]:
            state.update(1)
        return state.select(*moved, top_m=sizes["top_m"], top_k=sizes["top_k"])

    last = (queries[-each:], keys[-length:], weights[-each:], positions[-each:])
    return launches_of(step, checker(last, sizes), path)


def total(launches):
    return sum(launch.duration_us for launch in launches)


def table(name, header, rows):
    yield f"| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}"
    for row in rows:
        cells = [f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row]
        record.add_row(name, *cells)
        yield f"| {' | '.join(cells)} |"
    yield ""


def prefill(length, sizes, path):
    return plain(256, length, sizes, path)


def decode(length, sizes, path):
    return paged(1, 1, length, sizes, path)


def production():
    rows, kernels = [], []
    for name, case in (("256 queries", prefill), ("1 query, cached means", decode)):
        for path in PATHS:
            ours, dense = (case(LENGTH, sizes, path) for sizes in (SIZES, DENSE))
            title = f"{name}, {path}"
            rows.append([title, total(ours), total(dense), f"{total(dense) / total(ours):.2f}"])
            if case is prefill and path != "default":
                kernels += [each for each in ours if each.kernel not in {k.kernel for k in kernels}]
    yield from table("production", ["whole function", "HISA µs", "dense µs", "speed-up"], rows)

    def busy(launch, pipe):
        return f"{launch.pipes[pipe]['busy']:.0%}" if pipe in launch.pipes else ""

    pipes = ("aic.cube", "aic.fixpipe", "aiv.vector")
    yield from table(
        "kernels",
        ["kernel, 256 queries", "µs", "UB KiB", "Cube", "FixPipe", "Vector"],
        (
            [f"`{k.kernel}`", k.duration_us, k.memory["UB"] // 1024, *(busy(k, p) for p in pipes)]
            for k in kernels
        ),
    )


def lengths():
    sweep = [1024 * n for n in (8, 10, 12, 16, 24, 32, 48, 128)]

    def speed_up(case, length):
        ours = total(case(length, SIZES, "default"))
        return f"{total(case(length, DENSE, 'default')) / ours:.2f}"

    yield from table(
        "lengths",
        ["speed-up over dense", *(f"{n // 1024}K" for n in sweep)],
        (
            [name, *(speed_up(case, length) for length in sweep)]
            for name, case in (("256 queries", prefill), ("1 query, cached means", decode))
        ),
    )


def small_case():
    def row(path):
        launches = plain(8, 64, {"block_size": 8, "top_m": 4, "top_k": 16}, path, 2, 16)
        tokens = [each for each in launches if each.kernel.endswith("_tokens")]
        return [path, len(launches), total(launches), total(tokens)]

    header = ["the demo's case", "launches", "function µs", "token selection µs"]
    yield from table("small", header, map(row, ("fused", "unfused")))


def vendor():
    # Each case has (sequences, queries each, keys, top-k, dtype), and LightningIndexer's time.
    cases = {
        "16 x 5 queries, 3072 keys, top 2048": ((16, 5, 3072, 2048, torch.float16), 75.86),
        "256 queries, 2048 keys, top 512": ((1, 256, 2048, 512, torch.bfloat16), 102.59),
        "1024 queries, 8192 keys, top 512": ((1, 1024, 8192, 512, torch.bfloat16), 989.84),
    }

    def row(title, shape, measured):
        *batch, top_k, dtype = shape
        sizes = DENSE | {"top_k": top_k}
        times = [total(paged(*batch, sizes, path, dtype)) for path in ("fused", "unfused")]
        return [title, measured, *(f"{time:.1f} ({time / measured:.2f}x)" for time in times)]

    yield from table(
        "vendor",
        ["dense DSA", "vendor, measured µs", "fused, simulated µs", "unfused, simulated µs"],
        (row(title, *case) for title, case in cases.items()),
    )


SECTIONS = {"production": production, "lengths": lengths, "small": small_case, "vendor": vendor}

if __name__ == "__main__":
    piton.install()
    for section in SECTIONS.values():
        for line in section():
            print(line, flush=True)
