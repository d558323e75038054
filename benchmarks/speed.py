"""Measures how fast Piton runs, profiles and checks kernels, against PyTorch and the interpreter.

python benchmarks/speed.py [--no-interpreter] [NAME...]
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable

import torch

import record
from cases import GROUPS, MEGABYTES, TILES, Case

ROUNDS = 15
# What docs/results.md calls the cases.
VECTOR_TITLES = {
    "add": "add",
    "softmax": "softmax",
    "rms_norm": "RMS norm",
    "layer_norm": "layer norm",
    "gather": "row gather",
}
OTHER_TITLES = {
    "matmul 1024^3": ("fp16 matmul, tiles 128 x 128 x 64", "1024³"),
    "attention 8x1024x64": ("fp16 attention, tiles 64 x 64", "8 x 1024 x 64"),
    "interleave": ("interleave, by stores with a stride of 2", "2 x 2²⁰"),
    "scatter": ("scatter of single elements", "2²⁰"),
    "one_element": ("one element for each program", "2¹⁵"),
}

Times = dict[str, dict[str, float]]  # seconds, by case and then by way of running it


def seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def check(case: Case) -> None:
    expected = case.eager()
    actual = case.out.cpu().to(expected.dtype)
    torch.testing.assert_close(actual, expected, atol=case.tolerance, rtol=case.tolerance)


def interpreted(names: list[str]) -> dict[str, float]:
    """Times the cases in Triton's interpreter, which replaces `triton.jit` in its own process."""
    command = [sys.executable, __file__, "--as-interpreter", *names]
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    return json.loads(
        subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout
    )


def measure(case: Case) -> dict[str, float]:
    """Returns the median time of each mode. They are interleaved, so noise affects them alike."""
    import piton

    def profiled(detail: str) -> None:
        with piton.profile(detail=detail):
            case.launch()

    case.launch()
    check(case)
    peers = {
        "eager": case.eager,
        "run": case.launch,
        "times": lambda: profiled("times"),
        "profile": lambda: profiled("full"),
        "check": case.launch,
    }
    times: dict[str, list[float]] = {name: [] for name in peers}
    for _ in range(ROUNDS):
        for name, function in peers.items():
            piton.install(check=name == "check")
            function()  # This warms the cache with the mode's own data.
            times[name].append(seconds(function))
    piton.install(check=False)
    return {name: statistics.median(samples) for name, samples in times.items()}


def report(cases: dict[str, Callable[[str], Case]], interpreter: dict[str, float]) -> Times:
    print(
        f"{'case':24}{'eager ms':>10}{'run ms':>9}{'run/eager':>11}"
        f"{'times/run':>11}{'profile/run':>13}{'check/run':>11}{'interpreter/run':>17}"
    )
    rows, times = [], {}
    for name, make in cases.items():
        took = measure(make("npu"))
        times[name] = took | {"interpreter": interpreter.get(name, torch.nan)}
        rows.append(
            [
                took["run"] / took["eager"],
                took["times"] / took["run"],
                took["profile"] / took["run"],
                took["check"] / took["run"],
                interpreter.get(name, torch.nan) / took["run"],
            ]
        )
        print(
            f"{name:24}{took['eager'] * 1e3:10.2f}{took['run'] * 1e3:9.2f}{ratios(rows[-1])}",
            flush=True,
        )
    means = [statistics.geometric_mean(column) for column in zip(*rows, strict=True)]
    print(f"{'geometric mean':43}{ratios(means)}\n")
    return times


def ratios(row: list[float]) -> str:
    return f"{row[0]:11.2f}{row[1]:11.2f}{row[2]:13.2f}{row[3]:11.2f}{row[4]:17.0f}"


def add_figures(times: Times) -> None:
    def mean_of(names: Iterable[str]) -> dict[str, float]:
        cases = [times[name] for name in names]
        return {way: statistics.geometric_mean(case[way] for case in cases) for way in cases[0]}

    def add_running(title: str, size: str, took: dict[str, float], milliseconds: str = "") -> None:
        to_eager, to_interpreter = took["run"] / took["eager"], took["interpreter"] / took["run"]
        record.add_row(
            "running", title, size, milliseconds, f"{to_eager:.2f}", f"{to_interpreter:.0f}"
        )

    def add_profiling(title: str, took: dict[str, float]) -> None:
        factors = (took[way] / took["run"] for way in ("times", "profile", "check"))
        record.add_row("profiling", title, *(f"{factor:.2f}" for factor in factors))

    for kernel, title in VECTOR_TITLES.items():
        for megabytes in MEGABYTES:
            took = mean_of(f"{kernel} {tile} {megabytes}MB" for tile in TILES)
            add_running(title, f"{megabytes} MB", took, f"{took['run'] * 1e3:.1f}")
    add_running("**Vector, geometric mean**", "", mean_of(GROUPS["vector"]))
    add_profiling("Vector, geometric mean", mean_of(GROUPS["vector"]))
    for name, (title, size) in OTHER_TITLES.items():
        add_running(title, size, times[name], f"{times[name]['run'] * 1e3:.1f}")
        add_profiling(title, times[name])

    fair = mean_of(name for name in GROUPS["vector"] if not re.search("_norm .* 100MB", name))
    analysis_ms = [(took["profile"] - took["times"]) * 1e3 for took in times.values()]
    record.add_values(
        mean_without_large_norms=f"{fair['run'] / fair['eager']:.2f}",
        analysis_ms=f"up to {max(analysis_ms):.0f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the cases whose names hold one of these")
    parser.add_argument("--no-interpreter", action="store_true")
    parser.add_argument("--as-interpreter", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    groups = [
        {
            name: make
            for name, make in group.items()
            if any(part in name for part in options.names or [""])
        }
        for group in GROUPS.values()
    ]
    if options.as_interpreter:
        times = {}
        for name, make in (item for group in groups for item in group.items()):
            case = make("cpu")
            times[name] = seconds(case.launch)
            check(case)
        print(json.dumps(times))
        return

    import piton

    interpreter = {} if options.no_interpreter else interpreted(options.names)
    piton.install()
    print(f"{torch.get_num_threads()} threads")
    times: Times = {}
    for group in filter(None, groups):
        times |= report(group, interpreter)
    if not options.names:
        add_figures(times)


if __name__ == "__main__":
    main()
