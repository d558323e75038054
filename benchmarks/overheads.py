"""Measures the time of a compile and of a cached launch, and a launch's memory overhead.

python benchmarks/overheads.py
"""

import re
import statistics
import time
import timeit
from pathlib import Path
from unittest import mock

import torch
import triton
import triton.language as tl

import cases
import kernels
import piton
import record
from piton.compat.triton import front_end


@triton.jit
def strided_count(x, n, BLOCK: tl.constexpr):
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        at = (start + tl.arange(0, BLOCK)).to(tl.int64)
        tl.store(x + at, tl.load(x + at, at < n) + 1, at < n)


def compile_times() -> None:
    print(f"{'compile':14}{'front end ms':>14}{'Piton ms':>10}")
    translate = front_end.to_generic_ir
    spent, front_end_ms, piton_ms = [], [], []

    def timed_front_end(*args):
        start = time.perf_counter()
        text = translate(*args)
        spent.append(time.perf_counter() - start)
        return text

    vector = (cases.add, cases.softmax, cases.rms_norm, cases.layer_norm, cases.gather)
    made = {make.__name__: make(1024, 1, "npu") for make in vector}
    for name, case in (
        made | {"matmul": cases.matmul("npu", 128), "attention": cases.attention("npu", 1, 64)}
    ).items():
        samples = []
        for _ in range(9):
            getattr(kernels, name).device_caches.clear()
            with mock.patch.object(front_end, "to_generic_ir", timed_front_end):
                first = timeit.timeit(case.launch, number=1)
            samples.append((spent[-1], first - spent[-1] - timeit.timeit(case.launch, number=1)))
        theirs, ours = (statistics.median(column) * 1e3 for column in zip(*samples, strict=True))
        print(f"{name:14}{theirs:14.1f}{ours:10.1f}")
        front_end_ms.append(theirs)
        piton_ms.append(ours)
    record.add_values(
        front_end_ms=f"{min(front_end_ms):.1f} to {max(front_end_ms):.1f}",
        compile_ms=f"{min(piton_ms):.1f} to {max(piton_ms):.1f}",
    )


def launch_time() -> None:
    x, y, out = (torch.ones(1024, device="npu") for _ in range(3))

    def launch() -> None:
        kernels.add[(8,)](x, y, out, 1024, BLOCK=128)

    launch()
    each = statistics.median(timeit.repeat(launch, number=1000, repeat=9)) / 1000
    print(f"\na cached launch of 8 programs: {each * 1e6:.1f} us")
    record.add_values(launch_us=f"{each * 1e6:.1f}")


def resident_mb(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1e3


def extra_memory() -> None:
    print(f"\n{'programs':>10}{'tiles each':>12}{'extra MB, profiled':>20}")
    x = torch.zeros(64_000_000, dtype=torch.int8, device="npu")
    extra_mb = []
    for programs in (1, 40, 4000, 65535):
        strided_count[(1,)](x, 16, BLOCK=32)
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = resident_mb("VmRSS")
        with piton.profile():
            strided_count[(programs,)](x, len(x), BLOCK=32)
        extra_mb.append(resident_mb("VmHWM") - before)
        print(f"{programs:10}{len(x) // 32 // programs:12}{extra_mb[-1]:20.1f}")
    record.add_values(extra_mb=f"{max(extra_mb):.1f}")


if __name__ == "__main__":
    piton.install()
    compile_times()
    launch_time()
    extra_memory()
