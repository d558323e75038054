"""What a launch's grid and options say. Each finding gives its evidence and what to change."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from piton.chips import Chip
from piton.profiles import Launch

# A cause is worth naming when it accounts for this share of the time.
_SIGNIFICANT = 0.5


def findings_of(
    launch: Launch, chip: Chip, blocks: int, idle_options: list[str]
) -> Iterator[dict[str, Any]]:
    cores = chip.vector_cores if launch.kind == "vector" else chip.cube_cores
    dispatch_us = chip.number("launch.dispatch_us")
    place = {"file": launch.file, "line": launch.line}
    if idle_options and launch.kind == "mix":
        yield {
            "id": "option-without-effect",
            **place,
            "message": f"{' and '.join(idle_options)} cannot act without multibuffer=True and "
            "limit_auto_multi_buffer_only_for_local_buffer=False",
        }
    if blocks > 2 * cores and blocks * dispatch_us > _SIGNIFICANT * launch.duration_us:
        yield {
            "id": "dispatch-rounds",
            **place,
            "message": f"starting {blocks} programs takes {blocks * dispatch_us:.1f} us of "
            f"{launch.duration_us:.1f}: launch {cores} and loop over the tiles in each",
        }
    start_us = chip.number("launch.fixed_us") + cores * dispatch_us
    if blocks <= _SIGNIFICANT * cores and start_us < _SIGNIFICANT * launch.duration_us / 2:
        yield {
            "id": "low-utilization",
            **place,
            "message": f"the grid uses {blocks} of {cores} cores: use more programs",
        }
