"""What a profile keeps beside its launches: source text, and the costly detail of a few of them."""

from __future__ import annotations

import ast
import bisect
import dataclasses
import linecache
import warnings
from collections.abc import Callable, Hashable
from typing import Any

from piton.chips import Chip
from piton.profiling.findings.evidence import Evidence
from piton.profiling.model import Profile, Row

MOST_GROUPS = 24
MOST_OP_LEVEL_LAUNCHES = 16
# So that a run of ever larger launches does not replace a detail each time.
_HEAVIER = 1.25


def limits_of(chip: Chip) -> dict[str, Any]:
    lanes = chip.number("vector.repeat_bytes") / 4
    sizes = (key.split(".") for key in chip.figures if key.startswith("memories."))
    return {
        "clock_mhz": chip.mhz,
        "ai_cores": chip.cube_cores,
        "vector_cores": chip.vector_cores,
        "hbm_gb_per_s": chip.number("hbm.gb_per_s"),
        "l2_gb_per_s": chip.number("l2.gb_per_s"),
        "cube_tflops": chip.cube_tflops,
        "vector_tflops": lanes * chip.vector_cores * chip.mhz / 1e6,
        "has_measured_costs": any(
            key.startswith("costs.") and figure.basis == "measured"
            for key, figure in chip.figures.items()
        ),
        "memory": {key[1]: int(chip.number(".".join(key))) for key in sizes if key[2] == "bytes"},
        "route_bytes_per_cycle": {
            "->".join(key.split(".")[1:3]): chip.number(key)
            for key in chip.figures
            if key.startswith("routes.") and key.endswith(".bytes_per_cycle")
        },
    }


@dataclasses.dataclass(eq=False)
class _Group:
    cycles: list[int] = dataclasses.field(default_factory=list)  # in order of size
    total: int = 0
    kept: int | None = None  # the index of the launch whose detail stands for the group
    kept_cycles: int = 0


class Details:
    """Keeps the detail of a typical launch for each of the costliest groups of like launches."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._groups: dict[Hashable, _Group] = {}
        self._detailed: list[_Group] = []
        self._pinned: set[int] = set()

    def wants(self, key: Hashable) -> bool:
        """A group is looked at again whenever its launches have doubled in number."""
        number = len(self._groups[key].cycles) + 1 if key in self._groups else 1
        return self._pins_next or number.bit_count() == 1

    @property
    def _pins_next(self) -> bool:
        return self._profile.is_op_level and len(self._pinned) < MOST_OP_LEVEL_LAUNCHES

    def add(self, key: Hashable, index: int, cycles: int, detail: Callable[[], Row] | None) -> None:
        """Takes note of a launch. `detail` is given if the launch has a timeline."""
        group = self._groups.setdefault(key, _Group())
        bisect.insort(group.cycles, cycles)
        group.total += cycles
        if detail is None:
            return
        if self._pins_next:
            self._pinned.add(index)
        if self._makes_way(group, cycles):
            group.kept, group.kept_cycles = index, cycles
        if index in self._pinned or group.kept == index:
            self._profile.details[index] = detail()

    def _makes_way(self, group: _Group, cycles: int) -> bool:
        if group.kept is not None:
            median = group.cycles[(len(group.cycles) - 1) // 2]
            if abs(cycles - median) >= abs(group.kept_cycles - median):
                return False
            self._drop(group)
        elif len(self._detailed) == MOST_GROUPS:
            lightest = min(self._detailed, key=lambda each: each.total)
            if group.total < _HEAVIER * lightest.total:
                return False
            self._drop(lightest)
        self._detailed.append(group)
        return True

    def _drop(self, group: _Group) -> None:
        if group.kept is not None and group.kept not in self._pinned:
            self._profile.details.pop(group.kept, None)
        group.kept = None
        self._detailed.remove(group)


class Sources:
    """Keeps the source text that a profile's launches refer to."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._functions: dict[str, list[range]] = {}

    def add(self, evidence: Evidence) -> None:
        launch = evidence.launch
        self._keep_source(launch.file, launch.line)
        for row in evidence.lines:
            self._keep_source(row.get("file", launch.file), row["line"])

    def _keep_source(self, file: str, line: int) -> None:
        """Keeps the function around a line now, since the file may change or never be on disk."""
        kept = self._profile.sources.setdefault(file, {})
        if str(line) in kept:
            return
        text = linecache.getlines(file)
        if file not in self._functions:
            self._functions[file] = _functions_in("".join(text))
        around = [lines for lines in self._functions[file] if line in lines]
        for number in min(around, key=len, default=range(line, line + 1)):
            kept[str(number)] = text[number - 1].rstrip() if 0 < number <= len(text) else ""


def _functions_in(source: str) -> list[range]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return []
    return [
        range((node.decorator_list[0] if node.decorator_list else node).lineno, node.end_lineno + 1)
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef) and node.end_lineno is not None
    ]
