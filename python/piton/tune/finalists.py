"""Lets the vendor's compiler judge a search that the built-in compiler has made.

The built-in compiler is about a hundred times quicker, so it searches first. If the vendor's agrees
with it on the finalists, only those are ranked again. Otherwise the whole search is repeated.
"""

from __future__ import annotations

from typing import NamedTuple

from piton import runtime
from piton.errors import ToolchainError
from piton.runtime.calls import Provenance
from piton.target import Target
from piton.tune.records import Trial
from piton.tune.trials import Trials
from piton.vendor import driver
from piton.vendor.targets import NoVendorTargetError
from piton.vendor.toolchains import Toolchain

_MIN_FINALISTS = 10
_OVERFLOWS_PROBED = 3
_MAX_TIME_RATIO = 1.25


class Comparison(NamedTuple):
    disagreement: str | None  # the first finalist on which the compilers part, in words
    failure: str | None  # the reason, if the vendor's compiler could judge none of them


def vendor_toolchain(target: Target) -> tuple[Toolchain | None, Provenance]:
    """Returns the vendor's toolchain if the settings ask for it, and the programs' provenance."""
    compiler = runtime.current().settings.compiler
    if compiler == "builtin":
        return None, Provenance.of_builtin(target)
    try:
        toolchain = driver.toolchain_for(target)
    except (ToolchainError, NoVendorTargetError) as error:
        if compiler == "vendor":
            raise
        return None, Provenance.of_builtin(target, error.reason)
    return toolchain, Provenance("vendor", f"{toolchain.front_end_wheel}, {toolchain}")


def compare_compilers(trials: Trials, top: int) -> Comparison:
    """Times the finalists with the vendor's compiler, and compares the results.

    The finalists are the fastest trials, the original, and the configs that only just overflow.
    """
    overflowing = [trial for trial in trials.all() if trial.reason == "overflow"]
    overflowing.sort(key=lambda trial: trial.overflow_ratio)
    chosen = [*trials.fastest(max(2 * top, _MIN_FINALISTS)), *overflowing[:_OVERFLOWS_PROBED]]
    finalists = list({trial.number: trial for trial in [trials.all()[0], *chosen]}.values())
    before = [(trial.reason, trial.measures.get("cycles")) for trial in finalists]
    trials.compiler = "vendor"
    trials.time_again(finalists)
    found = (_disagreement(trial, *was) for trial, was in zip(finalists, before, strict=True))
    is_judged = any(trial.reason is None for trial in finalists) or all(
        trial.reason == "overflow" for trial in finalists
    )
    failure = next((each.message for each in finalists if each.reason != "overflow"), None)
    return Comparison(next(filter(None, found), None), None if is_judged else failure)


def _disagreement(trial: Trial, reason: str | None, cycles: int | None) -> str | None:
    if (reason is None) != (trial.reason is None):
        by_whom = "the vendor's" if trial.reason else "the built-in"
        return f"only {by_whom} compiler rejects {trial.config} ({trial.reason or reason})"
    if trial.reason is None and cycles is not None:
        ratio = trial.measures["cycles"] / cycles
        if not 1 / _MAX_TIME_RATIO <= ratio <= _MAX_TIME_RATIO:
            return f"the vendor's program for {trial.config} takes {ratio:.2f} times as long"
    return None
