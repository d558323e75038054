"""What the rules read, and what they give."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Iterable

import torch

from piton import _core
from piton.chips import Chip
from piton.profiling.findings.what_if import WhatIf
from piton.profiling.model import Launch, Row

Place = tuple[str, int]


@dataclasses.dataclass(frozen=True)
class Finding:
    id: str
    share: float  # of the launch's time that is at stake
    evidence: str
    action: str
    place: Place | None = None  # the kernel's own, if none is given
    what_if: WhatIf | None = None

    def to_row(self, launch: Launch) -> Row:
        file, line = self.place or (launch.file, launch.line)
        parts = [self.evidence, self.action, *([str(self.what_if)] if self.what_if else [])]
        return {
            "id": self.id,
            "file": file,
            "line": line,
            "message": " ".join(f"{part}." for part in parts),
            "evidence": f"{self.evidence}.",
            "action": f"{self.action}.",
            "share": self.share,
            "what_if": self.what_if and self.what_if.to_row(),
        }


@dataclasses.dataclass(frozen=True)
class Evidence:
    """A launch with its costs by line. Shares are of the launch's whole time."""

    launch: Launch
    chip: Chip
    lines: list[Row]
    findings: dict[str, list[Row]] = dataclasses.field(default_factory=dict)  # by the args' shapes

    @classmethod
    def of(cls, launch: Launch, chip: Chip, tables: _core.Tables) -> Evidence:
        lines = tables.lines()
        reads = [row for row in lines if row["activity"] == "load" or row["pipe"].endswith("mte2")]
        read = sum(row["moved_bytes"] for row in reads)
        explained = dataclasses.replace(
            launch,
            l2_hit_rate=1 - sum(row["missed_bytes"] for row in reads) / read if read else None,
            critical_path=_critical_path(launch, lines, tables),
            stalls=tables.stalls(),
        )
        return cls(explained, chip, lines)

    def rows(self, *pipes: str, activity: str | None = None, core: str = "") -> list[Row]:
        """The work of some pipes, or of all. The prologue belongs to the launch, not to them."""
        return [
            row
            for row in self.lines
            if (not pipes or row["pipe"].partition(".")[2] in pipes)
            and row["pipe"].startswith(core)
            and row["activity"] != "prologue"
            and activity in (None, row["activity"])
        ]

    def critical(self, rows: Iterable[Row], part: str = "critical") -> float:
        return float(sum(row[part] for row in rows) / self.launch.cycles)

    def place(self, row: Row) -> Place:
        return row.get("file", self.launch.file), row["line"]

    def heaviest(self, rows: Iterable[Row]) -> Row:
        """The costliest row of the line that has most of the critical path, among these rows."""
        rows, totals = list(rows), Counter[Place]()
        for row in rows:
            totals[self.place(row)] += row["critical"]
        return max(rows, key=lambda row: (totals[self.place(row)], row["critical"], row["busy"]))

    def finding(
        self,
        rule: str,
        rows: list[Row],
        gain: float,
        seen: str,
        action: str,
        what_if: WhatIf | None = None,
    ) -> Finding:
        """A finding about these rows. Their part of the critical path gives its line and bounds
        its share, so that it cannot blame work that is hidden."""
        share = min(gain, self.critical(rows))
        return Finding(rule, share, seen, action, self.place(self.heaviest(rows)), what_if)

    def core_with(self, pipe: str) -> str | None:
        """The prefix of the kind of core that has this pipe, such as `aiv.`."""
        return next((n.removesuffix(pipe) for n in self.launch.pipes if n.endswith(pipe)), None)

    def busy(self, name: str) -> float:
        """For how much of the launch the pipe is busy, on an average core of those in use."""
        launch = self.launch
        use = launch.pipes.get(name, {"busy": 0})
        return float(use["busy"] * launch.block_cycles / launch.cores / launch.cycles)

    @property
    def all_cores(self) -> int:
        return self.chip.vector_cores if self.launch.kind == "vector" else self.chip.cube_cores

    def overhead(self, *activities: str) -> float:
        path = self.launch.critical_path
        cycles = sum(row["cycles"] for row in path if row["activity"] in activities)
        return float(cycles / self.launch.cycles)

    @property
    def start_up(self) -> float:
        """What any launch on so many cores pays, whatever its programs do."""
        rounds = math.ceil(self.launch.blocks / self.launch.cores)
        return self.overhead("launch") + self.overhead("dispatch", "prologue") / rounds

    def tensor_bytes(self, names: Iterable[str]) -> int:
        wanted = set(names)
        return sum(
            math.prod(arg["shape"]) * _item_bytes(arg["dtype"])
            for arg in self.launch.args
            if arg["name"] in wanted
        )

    def times_read(self) -> float:
        """How often each byte of the inputs is loaded, on average."""
        inputs = self.tensor_bytes(self.launch.inputs)
        return self.launch.bytes["gm_read"] / inputs if inputs else 1

    def efficiency(self, transfers: list[Row]) -> float:
        """The time that their bytes need at their routes' rates, as a share of what they take."""
        launch, needed, taken = self.launch, 0.0, 0.0
        for row in transfers:
            missed = row["missed_bytes"] / max(row["moved_bytes"], 1)
            hit_rate, miss_rate = _rates(self.chip, row["pipe"])
            cores = 2 if launch.kind == "mix" and row["pipe"].startswith("aiv") else 1
            needed += row["bytes"] * ((1 - missed) / hit_rate + missed / miss_rate) / cores
            taken += row["busy"] * launch.block_cycles
        return min(needed / taken, 1) if taken else 1

    def fullness(self, memory: str) -> float:
        return self.launch.memory[memory] / self.chip.number(f"memories.{memory}.bytes")


@functools.cache
def _item_bytes(dtype: str) -> int:
    return int(getattr(getattr(torch, dtype, None), "itemsize", 0))


def _rates(chip: Chip, pipe: str) -> tuple[float, float]:
    """The bytes a cycle of a pipe's best route to or from GM: in L2, and beyond it."""
    rates = []
    for key, figure in chip.figures.items():
        if figure.value == pipe and ".GM." in key:
            hit, miss = (
                key.removesuffix("pipe") + way + "bytes_per_cycle" for way in ("", "miss_")
            )
            rates.append((chip.number(hit), chip.number(miss if miss in chip.figures else hit)))
    return max(rates, default=(math.inf, math.inf))


def _critical_path(launch: Launch, lines: list[Row], tables: _core.Tables) -> list[Row]:
    path: list[Row] = [
        {"pipe": None, "activity": activity, "line": launch.line, "cycles": cycles}
        for activity, cycles in (
            ("launch", tables.launch_cycles),
            ("dispatch", tables.dispatch_cycles),
        )
    ]
    for row in lines:
        if row["critical"] > 0:
            keys = ("pipe", "activity", "tensor", "file", "line")
            path.append({key: row[key] for key in keys if row.get(key)})
            path[-1]["cycles"] = row["critical"]
    for row in path:
        row["cycles"] = round(row["cycles"], 2)
    return sorted(path, key=lambda row: row["cycles"], reverse=True)
