"""Measures the built-in compiler against the vendor's compiler, at release 2.1.

python benchmarks/compilers.py                        the examples, validation and random kernels
python benchmarks/compilers.py model.py               the kernels that a script launches
python benchmarks/compilers.py --keep DIR -m pytest   the same for a module, and stores the cases
python benchmarks/compilers.py --again DIR            stored cases, without the vendor's compiler

Each launch is compiled by both. Their verdicts agree if both say that it fits on chip, or both that
it overflows. If it fits both, its simulated times are compared, with a cold L2. One of the kernel's
block sizes is also doubled or halved until the vendor's verdict flips, and then tried halfway. The
verdicts on either side of the flip are compared. A third of the kernels, chosen by a hash of the
name, are held out: they are not listed, so that nobody fits the built-in compiler to them.
"""

import argparse
import collections
import dataclasses
import statistics
import tempfile
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import piton
import record
from compiler_cases import Case, Collector, read_cases
from piton import _core, runtime
from piton.frontends.triton.grid_folding import folds_grid
from piton.frontends.triton.options import LaunchOptions
from piton.runtime.arguments import overlapping
from piton.runtime.settings import Settings
from piton.target import Target, load_target

TOLERANCE = 0.25


@dataclasses.dataclass
class Comparison:
    case: Case
    verdict: str  # the built-in compiler's
    time_ratio: float | None = None  # None if either program cannot run

    @property
    def is_held_out(self) -> bool:
        return zlib.crc32(self.case.kernel.encode()) % 3 == 0

    @property
    def is_untimed(self) -> bool:
        both_fit = self.verdict == self.case.verdict == "fits"
        return both_fit and not self.case.is_near_limit and self.time_ratio is None

    @property
    def is_close(self) -> bool:
        return self.time_ratio is not None and abs(self.time_ratio - 1) <= TOLERANCE


def compare(case: Case, target: Target) -> Comparison:
    arguments = case.arguments()
    folds = folds_grid(case.ttir, Settings(target, loop_over_grid=case.loop_over_grid))
    options = LaunchOptions(case.options, target.toolchain).for_core(folds)
    options.aliases = overlapping(arguments)
    try:
        built_in = _core.compile(_core.import_triton(case.ttir, []), target.core, options)
    except piton.CapacityError:
        return Comparison(case, "overflows")
    except piton.UnsupportedError:
        return Comparison(case, "refused")
    if case.is_near_limit or case.verdict != "fits":
        return Comparison(case, "fits")

    def cycles(program: _core.Kernel) -> float:
        mode = _core.LaunchMode.dry_run
        device = runtime.current().device
        _, timing = device.simulate(program, case.grid, arguments, 1, _core.L2Start.cold, mode)
        return timing.cycles if timing else 1

    try:
        ratio = cycles(built_in) / cycles(_core.import_hivm(case.hivm, target.core))
    except piton.Error:
        ratio = None
    return Comparison(case, "fits", ratio)


def share(outcomes: Iterable[bool]) -> str:
    outcomes = list(outcomes)
    if not outcomes:
        return "none"
    return f"{sum(outcomes)} of {len(outcomes)} ({sum(outcomes) / len(outcomes):.1%})"


def figures(comparisons: Sequence[Comparison]) -> list[str]:
    """Returns the shares with the same verdict, the same near the limit, and a close time."""
    given = [each for each in comparisons if not each.case.is_near_limit]
    near = [each for each in comparisons if each.case.is_near_limit]
    return [
        share(each.verdict == each.case.verdict for each in given),
        share(each.verdict == each.case.verdict for each in near),
        share(each.is_close for each in given if each.time_ratio),
    ]


def print_differences(comparisons: Sequence[Comparison]) -> None:
    for each in comparisons:
        case = each.case
        if each.is_held_out:
            continue
        if each.verdict != case.verdict:
            print(f"{case.kernel} [{case.constants}]: {each.verdict}; the vendor's {case.verdict}")
        elif each.time_ratio and not each.is_close:
            print(f"{case.kernel} [{case.constants}]: {each.time_ratio:.2f} of the vendor's time")


def print_table(newest: Sequence[Comparison], older: Sequence[Comparison]) -> None:
    groups = collections.defaultdict(list)
    for each in newest:
        groups[each.case.suite].append(each)
    groups["all"] = list(newest)
    groups["held out"] = [each for each in newest if each.is_held_out]
    groups["all, at release 1.1"] = list(older)
    groups["held out, at release 1.1"] = [each for each in older if each.is_held_out]
    row = "{:<26} {:<20} {:<20} {}"
    print(row.format("", "same verdict", "near the limit", "time within 25%"))
    for name, group in groups.items():
        print(row.format(name, *figures(group)))
        record.add_row("agreement", name, *figures(group))


def print_summary(cases: Sequence[Case], newest: Sequence[Comparison]) -> None:
    ratios = [each.time_ratio for each in newest if each.time_ratio]
    summary = {
        "refused": len(cases) - len(newest),
        "untimed": sum(each.is_untimed for each in newest),
        "false_fits": sum(each.verdict == "fits" != each.case.verdict for each in newest),
        "false_overflows": sum(each.verdict != "fits" == each.case.verdict for each in newest),
        "too_fast": sum(ratio < 1 - TOLERANCE for ratio in ratios),
        "too_slow": sum(ratio > 1 + TOLERANCE for ratio in ratios),
        "beyond_twice": sum(not 0.5 <= ratio <= 2 for ratio in ratios),
        "median_ratio": f"{statistics.median(ratios):.2f}" if ratios else "none",
    }
    print(", ".join(f"{name.replace('_', ' ')}: {value}" for name, value in summary.items()))
    record.add_values(**summary)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--keep", type=Path, metavar="DIR", help="add the cases to this folder")
    parser.add_argument("--again", type=Path, metavar="DIR", help="use the cases in this folder")
    parser.add_argument("--suite", default="given", help="the table's name for the given program")
    parser.add_argument("--variants", type=int, default=1, help="launches to take of each kernel")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="a module to run")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="a script, and its arguments")
    args = parser.parse_args()
    piton.install(compiler="builtin")
    with tempfile.TemporaryDirectory() as temporary:
        folder = args.again or args.keep or Path(temporary)
        collector = Collector(folder, args.variants)
        if args.module or args.script:
            collector.from_program(args.suite, ["-m", *args.module] if args.module else args.script)
        elif not args.again:
            collector.from_own_kernels()
        cases = read_cases(folder)
    if not cases:
        parser.error(f"{folder} has no cases: collect some with --keep")
    newest, older = (
        [compare(case, target) for case in cases if case.verdict != "refused"]
        for target in map(load_target, ("910B3@2.1", "910B3@1.1"))
    )
    print_differences(newest)
    print_table(newest, older)
    print_summary(cases, newest)


if __name__ == "__main__":
    main()
