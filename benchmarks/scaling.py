"""Measures how CPU time and peak memory grow when one size of a job grows tenfold. Linux only.

python benchmarks/scaling.py [WORD]    runs the rows whose names hold WORD

Each measurement has a forked process of its own, on one thread. `profile` includes writing the
report. Memory is the peak beyond the tensors. The exit status is 1 if a ratio is above 15.
"""

import multiprocessing
import re
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import triton
import triton.language as tl

import piton
import record

GROWTH = 10
WORST_RATIO = 15  # caches can make linear work look somewhat worse; quadratic work gives 100
MIN_MB = 8  # below this, the allocator's granularity would decide a ratio


@triton.jit
def scale(x, out, n, BLOCK: tl.constexpr):
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(out + at, tl.load(x + at, at < n) * 3, at < n)


@triton.jit
def count(x, out, n, BLOCK: tl.constexpr):
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.atomic_add(out + tl.arange(0, BLOCK), tl.load(x + at, at < n, other=0))


@triton.jit
def add_rows(x, out, rounds, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    for _ in range(rounds):
        total = tl.zeros([BLOCK], tl.float32)
        for row in tl.static_range(ROWS):
            total += tl.load(x + row * BLOCK + at)
        tl.store(out + at, total)


Job = tuple[Callable[[], object], Callable[[], bool]]  # the work, and whether its result is right


def scaled(n: int, programs: int, block: int, launches: int = 1) -> Job:
    x, out = torch.ones(n, device="npu"), torch.zeros(n, device="npu")
    scale.warmup(x, out, n, BLOCK=block, grid=(1,))

    def work() -> None:
        for _ in range(launches):
            scale[(programs,)](x, out, n, BLOCK=block)

    return work, lambda: bool((out == 3).all())


def counted(n: int) -> Job:
    x, out = torch.ones(n, device="npu"), torch.zeros(128, device="npu")
    count.warmup(x, out, n, BLOCK=128, grid=(1,))
    return lambda: count[(40,)](x, out, n, BLOCK=128), lambda: bool((out == n // 128).all())


def unrolled(rows: int) -> Job:
    x, out = torch.ones((rows + 40) * 1024, device="npu"), torch.zeros(40 * 1024, device="npu")
    return lambda: add_rows[(40,)](x, out, 2, rows, 1024), lambda: bool((out == rows).all())


ROWS: list[tuple[str, int, Callable[[int], Job]]] = [
    ("elements", 16_000_000, lambda n: scaled(n, 40, 1024)),
    ("elements, with atomics", 16_000_000, counted),
    ("programs in the grid", 6_400, lambda n: scaled(n * 1024, n, 1024)),
    ("launches", 1_000, lambda n: scaled(8192, 8, 1024, n)),
    ("unrolled statements", 300, unrolled),
]


def resident_mb(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1e3


def perform(work: Callable[[], object], profiles: bool) -> None:
    if not profiles:
        work()
        return
    with piton.profile() as recorded:
        work()
    with tempfile.TemporaryDirectory() as folder:
        recorded.save(folder)


def measure(row: int, size: int, profiles: bool) -> tuple[float, float]:
    """Returns the CPU seconds and the extra megabytes of one job."""
    perform(scaled(8192, 8, 512)[0], profiles)  # This faults in the forked process's code.
    work, is_right = ROWS[row][2](size)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = resident_mb("VmRSS"), time.process_time()
    perform(work, profiles)
    spent = time.process_time() - start, resident_mb("VmHWM") - before
    assert is_right()
    return spent


def main(word: str = "") -> int:
    piton.install()
    perform(scaled(8192, 8, 1024)[0], profiles=True)  # loads what the processes then share
    print("what grows | size | command | CPU s | at 10x | ratio | MB | at 10x")
    worst = 0.0
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for row, (name, size, _) in enumerate(ROWS):
            if word not in name:
                continue
            for command in ("run", "profile"):
                (seconds, mb), (more_seconds, more_mb) = (
                    pool.apply(measure, (row, each, command == "profile"))
                    for each in (size, size * GROWTH)
                )
                worst = max(worst, more_seconds / seconds, more_mb / max(mb, MIN_MB))
                cells = [name, f"{size:,}", f"`{command}`", f"{seconds:.3f}", f"{more_seconds:.3f}"]
                cells += [f"{more_seconds / seconds:.1f}", f"{mb:.0f}", f"{more_mb:.0f}"]
                print(" | ".join(cells), flush=True)
                record.add_row("growth", *cells)
    return 1 if worst > WORST_RATIO else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
