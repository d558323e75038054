"""Rules on how the work is distributed over the cores."""

from __future__ import annotations

from piton.profiling.findings.evidence import Advice, Evidence
from piton.profiling.findings.what_if import WhatIfs
from piton.units import count

_MIN_GAIN = 0.2


def dispatch_rounds(evidence: Evidence, what_ifs: WhatIfs) -> Advice | None:
    """Finds a grid with so many programs that starting them takes much of the time."""
    launch, cores = evidence.launch, evidence.available_cores
    starting = evidence.activity_share("launch", "dispatch", "prologue") - evidence.start_up_share
    if launch.blocks <= 2 * cores or starting < _MIN_GAIN / 2:
        return None
    what_if = what_ifs.loop_over_grid()
    share = what_if.gain if what_if else starting
    if share < _MIN_GAIN:
        return None
    action = f"Launch {cores} programs that each loop over their tiles"
    if what_ifs.toolchain.front_end == "3.2":
        action += ", or set TRITON_ALL_BLOCKS_PARALLEL=1"
    return Advice(
        "dispatch-rounds",
        share,
        f"{launch.blocks} programs take turns on {cores} cores. Starting them is {starting:.0%} "
        "of the time, and programs on one core never overlap",
        action,
        what_if=what_if,
    )


def low_utilization(evidence: Evidence, what_ifs: WhatIfs) -> Advice | None:
    """Finds a grid that leaves cores idle, because it is too small or its work is uneven."""
    launch, cores = evidence.launch, evidence.available_cores
    working = 1 - evidence.start_up_share
    prologue = max((row.busy for row in evidence.lines if row.activity == "prologue"), default=0)
    work = launch.block_cycles * (1 - prologue) / launch.cycles
    busy_cores = min(work / max(working, 1e-9), launch.cores)
    idle = working * (1 - busy_cores / cores)
    waits_for_dispatch = launch.blocks > cores and evidence.activity_share("dispatch") > idle / 2
    if idle < _MIN_GAIN or waits_for_dispatch:
        return None
    what_if = what_ifs.even_spread()
    # More programs take longer to start, which a short launch cannot win back.
    more_dispatch = evidence.activity_share("dispatch") * (cores / launch.cores - 1)
    share = what_if.gain if what_if else idle - more_dispatch
    if share < _MIN_GAIN:
        return None
    if launch.blocks < cores:
        seen = f"The grid has {count(launch.blocks, 'program')}, and the chip has {cores} cores"
        action = f"Cut the work into at least {cores} programs"
    else:
        seen = f"The work is uneven: on average only {busy_cores:.0f} of {cores} cores have any"
        action = (
            "Give each core the same amount: use smaller tiles, a number of tiles that is a "
            f"multiple of {cores}, or deal long and short tiles in turn"
        )
    return Advice("low-utilization", share, seen, action, what_if=what_if)
