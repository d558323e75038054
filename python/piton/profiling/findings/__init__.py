"""What to change in a launch, most important first. docs/reference/findings.md lists the rules.

A rule reads the critical path, so it speaks only of what sets the launch's time. Where its advice
can be simulated, it is, and advice that gains too little is dropped.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Hashable

from piton import _core
from piton.profiling.findings import compute, grid, limits, transfers
from piton.profiling.findings.evidence import Evidence, Finding
from piton.profiling.findings.what_if import DryRun, Tried, WhatIfs
from piton.profiling.model import Launch, Row
from piton.runtime.events import SimulatedLaunch

_RULES = (
    grid.dispatch_rounds,
    grid.low_utilization,
    transfers.vector_waits_on_mte2,
    transfers.cube_waits_on_mte,
    transfers.write_back_heavy,
    compute.scalar_heavy,
    compute.vector_bound,
    compute.cube_waits_on_vector,
    compute.vector_waits_on_cube,
)
_ALIKE = math.log(1.05)


def findings_of(evidence: Evidence, what_ifs: WhatIfs) -> list[Row]:
    found = [finding for rule in _RULES if (finding := rule(evidence, what_ifs))]
    found.sort(key=lambda finding: finding.share, reverse=True)
    # Writing less is the one advice that holds even at full speed.
    if all(finding.id == "write-back-heavy" and not finding.what_if for finding in found):
        found += filter(None, [limits.at_hardware_limit(evidence)])
    found += filter(None, [limits.launch_bound(evidence)])
    return [finding.to_row(evidence.launch) for finding in found]


def idle_options(launch: Launch, options: list[str]) -> list[Row]:
    if not options or launch.kind != "mix":
        return []
    finding = Finding(
        "option-without-effect",
        0,
        f"{' and '.join(options)} cannot act, since no Cube/Vector pipeline is asked for",
        "Add multibuffer=True and limit_auto_multi_buffer_only_for_local_buffer=False",
    )
    return [finding.to_row(launch)]


class Analyst:
    """Explains the launches of one profile. Repeats share the work, so long runs stay quick."""

    def __init__(self) -> None:
        self._evidence: dict[Hashable, Evidence] = {}
        self._tried: dict[Hashable, Tried] = {}

    def evidence(self, launch: Launch, run: SimulatedLaunch, tables: _core.Tables) -> Evidence:
        key = (
            run.kernel.binary,
            run.grid,
            run.timing.cycles,
            run.timing.block_cycles,
            *launch.bytes.values(),
            *launch.traffic.values(),
            *(use["busy"] for use in launch.pipes.values()),
        )
        if key not in self._evidence:
            self._evidence[key] = Evidence.of(launch, run.kernel.chip, tables)
        same = self._evidence[key]
        explained = dataclasses.replace(
            launch,
            l2_hit_rate=same.launch.l2_hit_rate,
            critical_path=same.launch.critical_path,
            stalls=same.launch.stalls,
        )
        return dataclasses.replace(same, launch=explained)

    def findings(
        self, evidence: Evidence, run: SimulatedLaunch, dry_run: DryRun | None
    ) -> list[Row]:
        launch = evidence.launch
        shapes = repr([arg["shape"] for arg in launch.args])
        if shapes not in evidence.findings:
            measures = (launch.cycles, launch.blocks, *launch.traffic.values())
            key = (run.kernel.binary, *(round(math.log1p(each) / _ALIKE) for each in measures))
            what_ifs = WhatIfs(run, dry_run, self._tried.setdefault(key, Tried()))
            evidence.findings[shapes] = findings_of(evidence, what_ifs)
        return evidence.findings[shapes]
