"""Checks a range of seeds, or shows one. Run it from `tests`."""

import argparse
import gc
import multiprocessing
import signal
import sys
import time
import traceback
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

import piton
from random_kernels.compare import check, configurations
from random_kernels.shrink import shrink
from random_kernels.statements import generate

SECONDS_FOR_A_SEED = 60


def describe(error):
    return " ".join("".join(traceback.format_exception_only(error)).split())[-500:]


def try_seed(seed, values_only):
    """Returns the number of configurations, how many did not fit, and any failure."""
    signal.alarm(SECONDS_FOR_A_SEED)
    case = generate(seed)
    try:
        return len(configurations(case, values_only)), check(case, values_only=values_only), None
    except Exception as error:
        return 0, 0, describe(error)


def campaign(seeds, values_only):
    """Checks seeds in a child process, so that a crash or a hang loses only one."""
    began, worker = time.perf_counter(), None
    total = skipped = failed = 0
    for seed in seeds:
        worker = worker or ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        try:
            tried, too_large, failure = worker.submit(try_seed, seed, values_only).result()
        except BrokenExecutor:
            worker, tried, too_large, failure = None, 0, 0, "crashed or hung"
        total, skipped = total + tried, skipped + too_large
        if failure:
            failed += 1
            print(f"seed {seed}: {failure}", flush=True)
    print(
        f"{failed} of {len(seeds)} kernels failed; {skipped} of {total} configurations did not "
        f"fit; {(time.perf_counter() - began) / len(seeds):.2f} s a kernel"
    )
    return failed


def main():
    parser = argparse.ArgumentParser("python -m random_kernels", description=__doc__)
    parser.add_argument("start", type=int, help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=1)
    parser.add_argument("--show", action="store_true", help="print the first seed's source")
    parser.add_argument("--shrink", action="store_true", help="print it cut down to its failure")
    parser.add_argument(
        "--values-only",
        action="store_true",
        help="only multibuffering on and off, on each SIMD level: no timing, hazards or --check",
    )
    args = parser.parse_args()
    piton.install()
    gc.freeze()  # or each collection walks all of PyTorch
    if args.shrink:
        case, error = shrink(generate(args.start))
        print(f"{case}\n# {describe(error) if error else 'passes'}")
    elif args.show:
        print(generate(args.start))
    elif campaign(range(args.start, args.start + args.count), args.values_only):
        sys.exit(1)


if __name__ == "__main__":
    main()
