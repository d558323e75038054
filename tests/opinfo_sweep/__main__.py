"""Sweeps all ops, or those that match the globs given. Run it from `tests`."""

import argparse
import itertools
import sys
import time
import warnings
from collections import Counter

import torch

import piton
from opinfo_sweep import compare, ops, samples

LONG_AXIS = 5000  # past 2048, where a count in fp16 stops growing
SLOW_OPS_AXIS = 60
MAX_ENLARGED = 8  # per op, since some ops have over a thousand samples


def checks_for(info, is_enlarged):
    """Yields each check, with the variant of the op that it runs."""
    name = info.full_name
    yield compare.check_values, info.op
    if not is_enlarged:
        if not ops.is_among(name, ops.DTYPES_LEFT_OUT):
            yield compare.check_dtypes, info.op
        if info.inplace_variant:
            yield compare.check_values, info.inplace_variant
        if info.supports_out and not name.startswith("_foreach"):
            yield compare.check_out, info.op
    if ops.is_among(name, ops.SPLIT):
        yield compare.check_gradients, info.op
    elif info.supports_autograd and not ops.reason_for(name, ops.GRADIENTS_LEFT_OUT):
        yield compare.check_gradients_roughly, info.op


def samples_for(info, dtype, options):
    """Yields each sample, and whether it has been enlarged."""
    name = info.full_name
    tests = [test for op, test, _ in ops.SAMPLES_LEFT_OUT if ops.is_among(name, op)]
    long_axis = SLOW_OPS_AXIS if ops.is_among(name, ops.SLOW) else LONG_AXIS
    limit = 0 if ops.is_among(name, ops.NOT_ENLARGED) else options.enlargements
    originals = samples.originals(info, dtype, tests)
    for sample in samples.spread(originals, options.samples):
        yield sample, False
    for sample in samples.spread(originals, min(options.samples or MAX_ENLARGED, MAX_ENLARGED)):
        for larger in itertools.islice(samples.enlargements(info.op, sample, long_axis), limit):
            if not any(excludes(*larger) for excludes in tests):
                yield larger, True


def sweep(info, dtypes, options):
    """Counts the outcomes of one op, and prints its first failure of each kind."""
    counts, reported = Counter(), set()
    is_random = ops.is_among(info.full_name, ops.RANDOM)
    for dtype in dtypes:
        for sample, is_enlarged in samples_for(info, dtype, options):
            for check, function in checks_for(info, is_enlarged):
                try:
                    check(function, sample, dtype, is_random)
                except compare.InvalidError:
                    continue
                except compare.RefusedError:
                    counts["refused in 16 bits by the CPU too"] += 1
                except Exception as error:
                    counts["failed"] += 1
                    if check not in reported:
                        reported.add(check)
                        shapes = [list(tensor.shape) for tensor in samples.tensors_of(sample)]
                        message = " ".join(str(error).split())[:300]
                        print(
                            f"FAILED {info.full_name} {check.__name__} {dtype} {shapes}: {message}"
                        )
                else:
                    counts[f"passed {check.__name__}"] += 1
                    if is_enlarged:
                        counts["of those enlarged"] += 1
    return counts


def database():
    from torch.testing._internal import common_methods_invocations as tables

    kinds = ("unary", "binary", "pointwise", "reduce", "other")
    foreach = (getattr(tables, f"foreach_{kind}_op_db") for kind in kinds)
    return list(itertools.chain(tables.op_db, *foreach))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("globs", nargs="*", default=["*"])
    parser.add_argument("--samples", type=int, help="at most so many of each op's; default all")
    parser.add_argument("--enlargements", type=int, default=3, help="of each sample")
    parser.add_argument("--alternate", action="store_true", help="one dtype for each op, in turn")
    options = parser.parse_args()

    piton.install()
    torch.set_num_threads(1)  # With more, the order in which a scatter adds is not fixed.
    sys.stdout.reconfigure(line_buffering=True)
    chosen = [info for info in database() if ops.is_among(info.full_name, " ".join(options.globs))]
    warnings.simplefilter("ignore")
    began, totals = time.perf_counter(), Counter()
    for number, info in enumerate(chosen):
        if reason := ops.reason_for(info.full_name, ops.LEFT_OUT):
            print(f"left out {info.full_name}: {reason}")
            totals["ops left out"] += 1
            continue
        dtypes = [torch.float16, torch.bfloat16]
        counts = sweep(info, [dtypes[number % 2]] if options.alternate else dtypes, options)
        if counts["passed check_values"]:
            totals["ops compared"] += 1
        elif options.samples is None:
            print(f"FAILED {info.full_name}: no sample was compared")
            totals["failed"] += 1
        totals += counts
    for outcome, count in sorted(totals.items(), reverse=True):
        print(f"{count:7} {outcome}")
    print(f"in {time.perf_counter() - began:.0f} s")
    return 1 if totals["failed"] or not totals["ops compared"] else 0


if __name__ == "__main__":
    sys.exit(main())
