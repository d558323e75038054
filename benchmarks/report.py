"""Measures the cost of each level of profiling, and of a profile of 10,000 launches.

Run it from the repository's root: ./dev python benchmarks/report.py
"""

import contextlib
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from playwright.sync_api import sync_playwright

import piton
import record

piton.install()
sys.path.append(str(Path(__file__).parents[1] / "examples"))

from stage1_vector import add  # noqa: E402
from stage2_cube import matmul_tilings  # noqa: E402
from stage4_attention import online_softmax  # noqa: E402

LAUNCHES = 10_000


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def best(launch: Callable[[], object], detail: str | None, is_first: bool) -> float:
    """Returns a launch's best time. The first of its kind also gets a timeline and what-ifs."""
    times = []
    for _ in range(3):
        with piton.profile(detail=detail, l2="warm") if detail else contextlib.nullcontext():
            for _ in range(0 if is_first else 2):
                launch()
            times.append(seconds(launch))
    return min(times)


def levels() -> None:
    x, square = torch.randn(1 << 23).npu(), torch.randn(1024, 1024).half().npu()
    heads = torch.randn(4, 1024, 64).half().npu()
    cases = {
        "add": lambda: add.add(x, x, 2048),
        "matmul": lambda: matmul_tilings.matmul(square, square, (128, 128, 128)),
        "attention": lambda: online_softmax.attention(heads, heads, heads),
    }
    print(f"{'':10}{'run ms':>8}{'times':>8}{'repeat':>8}{'first':>8}")
    for name, launch in cases.items():
        plain = best(launch, None, False)
        modes = (("times", False), ("full", False), ("full", True))
        ratios = [best(launch, *mode) / plain for mode in modes]
        print(f"{name:10}{1e3 * plain:8.1f}" + "".join(f"{ratio:7.2f}x" for ratio in ratios))
        record.add_row("levels", name, *(f"{ratio:.1f}x" for ratio in ratios))


def many_launches() -> None:
    x = torch.randn(1 << 16).npu()
    parts = [x[: 16 * (256 + at % 500)] for at in range(LAUNCHES)]
    with piton.profile() as profile:
        recording = seconds(lambda: [add.add(part, part, 1024) for part in parts])
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        saving, report = seconds(lambda: profile.save(folder)), Path(folder, "report.html")
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        opening = seconds(lambda: (page.goto(report.as_uri()), page.wait_for_selector("#pipes")))
        sizes = [path.stat().st_size / 1e6 for path in (report, report.with_name("profile.json"))]
    print(
        f"{LAUNCHES} launches of 500 shapes: recorded in {recording:.1f} s and saved in "
        f"{saving:.1f} s. The page has {sizes[0]:.1f} MB and opens in {opening:.2f} s; "
        f"profile.json has {sizes[1]:.0f} MB."
    )
    record.add_values(
        saving=f"{saving:.0f} s",
        opening=f"{opening:.1f} s",
        page_mb=f"{sizes[0]:.0f}",
        json_mb=f"{sizes[1]:.0f}",
    )


if __name__ == "__main__":
    levels()
    many_launches()
