"""Checks a range of seeds, or shows one. Run it from `tests`."""

import argparse
import atexit
import collections
import gc
import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import warnings
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

import torch

import piton
from random_programs import compare
from random_programs.generate import generate
from random_programs.shrink import shrink

SECONDS_FOR_A_SEED = 600
SEEDS_FOR_A_PROCESS = 250  # PyTorch keeps some memory from each compile


def judge(program):
    """Returns the disagreement with eager mode, if any, and whether stock Inductor shares it."""
    expected, outcome = compare.run_eagerly(program), compare.run_compiled(program, "npu")
    failure = compare.disagreement(program, outcome, expected)
    return failure, failure and compare.is_shared_by_stock_inductor(program, outcome, expected)


def prepare(seed, check):
    program = generate(seed)
    # The checker's memory grows with the distance between the elements that a kernel touches.
    piton.install(check=check and not program.has_far_inputs)
    return program


def try_seed(seed, check):
    signal.alarm(SECONDS_FOR_A_SEED)
    program = prepare(seed, check)
    failure, is_shared = judge(program)
    if failure is None:
        return "agree", None
    if is_shared is None:
        # Stock Inductor fails for another reason, which a smaller program may avoid.
        smaller, its_failure = shrink(program)
        is_shared = judge(smaller) == (its_failure, True)
    return "shared" if is_shared else "failed", failure


def campaign(seeds, check):
    """Checks seeds in a child process, so that a crash or a hang loses only one."""
    began, worker, counts = time.perf_counter(), None, collections.Counter()
    for number, seed in enumerate(seeds, 1):
        worker = worker or ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        try:
            verdict, failure = worker.submit(try_seed, seed, check).result()
        except BrokenExecutor:
            worker, verdict, failure = None, "failed", "crashed or hung"
        counts[verdict] += 1
        if failure:
            print(f"seed {seed}, {verdict}: {failure}", flush=True)
        if worker and number % SEEDS_FOR_A_PROCESS == 0:
            worker.shutdown()
            worker = None
    print(
        f"of {len(seeds)} programs, {counts['agree']} agree with eager mode, {counts['shared']} "
        f"have a fault that stock Inductor shares, and {counts['failed']} failed; "
        f"{(time.perf_counter() - began) / len(seeds):.2f} s a program"
    )
    return counts["failed"]


def main():
    parser = argparse.ArgumentParser("python -m random_programs", description=__doc__)
    parser.add_argument("start", type=int, help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=1)
    parser.add_argument("--show", action="store_true", help="print the first seed's source")
    parser.add_argument("--shrink", action="store_true", help="print it cut down to its failure")
    parser.add_argument(
        "--check",
        action="store_true",
        help="run the kernels under the checker, unless strides are huge",
    )
    args = parser.parse_args()
    piton.install()
    torch.set_num_threads(1)
    logging.disable()
    warnings.simplefilter("ignore", FutureWarning)
    warnings.simplefilter("error", piton.StrayLoadWarning)
    if args.show:
        print(generate(args.start))
        return
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        # The first compile takes seconds of imports, which the child processes then inherit.
        torch.compile(torch.neg)(torch.ones(2, device="npu"))
        gc.freeze()  # or each collection walks all of PyTorch
        atexit.register(gc.unfreeze)  # Triton reports the objects that outlive Python as leaks.
        if args.shrink:
            program, failure = shrink(prepare(args.start, args.check))
            print(f"{program}\n# {failure or 'passes'}")
        elif campaign(range(args.start, args.start + args.count), args.check):
            sys.exit(1)


if __name__ == "__main__":
    main()
