"""Rules on how the work is dealt to the cores."""

from __future__ import annotations

from piton.profiling.findings.evidence import Evidence, Finding
from piton.profiling.findings.what_if import WhatIfs
from piton.units import count

_LEAST_GAIN = 0.2


def dispatch_rounds(evidence: Evidence, what_ifs: WhatIfs) -> Finding | None:
    launch, cores = evidence.launch, evidence.all_cores
    starting = evidence.overhead("launch", "dispatch", "prologue") - evidence.start_up
    if launch.blocks <= 2 * cores or starting < _LEAST_GAIN / 2:
        return None
    what_if = what_ifs.loop_over_grid()
    share = what_if.gain if what_if else starting
    if share < _LEAST_GAIN:
        return None
    return Finding(
        "dispatch-rounds",
        share,
        f"{launch.blocks} programs take turns on {cores} cores. Starting them is {starting:.0%} "
        "of the time, and programs on one core never overlap",
        f"Launch {cores} programs that each loop over their tiles, or set "
        "TRITON_ALL_BLOCKS_PARALLEL=1",
        what_if=what_if,
    )


def low_utilization(evidence: Evidence, what_ifs: WhatIfs) -> Finding | None:
    launch, cores = evidence.launch, evidence.all_cores
    working = 1 - evidence.start_up
    starting = max((r["busy"] for r in evidence.lines if r["activity"] == "prologue"), default=0)
    work = launch.block_cycles * (1 - starting) / launch.cycles
    at_work = min(work / max(working, 1e-9), launch.cores)
    idle = working * (1 - at_work / cores)
    waits_for_dispatch = launch.blocks > cores and evidence.overhead("dispatch") > idle / 2
    if idle < _LEAST_GAIN or waits_for_dispatch:
        return None
    what_if = what_ifs.even_spread()
    # More programs take longer to start, which a short launch cannot win back.
    more_dispatch = evidence.overhead("dispatch") * (cores / launch.cores - 1)
    share = what_if.gain if what_if else idle - more_dispatch
    if share < _LEAST_GAIN:
        return None
    if launch.blocks < cores:
        seen = f"The grid has {count(launch.blocks, 'program')}, and the chip has {cores} cores"
        action = f"Cut the work into at least {cores} programs"
    else:
        seen = f"The work is uneven: on average only {at_work:.0f} of {cores} cores have any"
        action = (
            "Give each core the same amount: use smaller tiles, a number of tiles that is a "
            f"multiple of {cores}, or deal long and short tiles in turn"
        )
    return Finding("low-utilization", share, seen, action, what_if=what_if)
