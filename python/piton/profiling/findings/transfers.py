"""Rules on loads and stores."""

from __future__ import annotations

from typing import Any

from piton.profiling.findings import limits
from piton.profiling.findings.evidence import Evidence, Finding
from piton.profiling.findings.what_if import WORTHWHILE, WhatIfs, best
from piton.profiling.model import Row
from piton.units import size

SIGNIFICANT = 0.25  # of the critical path
# A size may be part of the data's layout, as a page's is, so advice on sizes ends with this.
ASK_THE_TUNER = "`piton tune` finds the sizes that keep the result"
_LONG_ROW_BYTES = 512
_LARGE_TRANSFER_BYTES = 8192
_SOME_TRIPS = 3
_TWO_ACCUMULATORS = {"limit_auto_multi_buffer_of_local_buffer": "no-limit"}


def subject(row: Row) -> str:
    way = "store to" if row["activity"] == "store" else "load of"
    return f"The {way} `{row['tensor']}`" if row["tensor"] else f"This {row['activity']}"


def overlap_options(evidence: Evidence) -> dict[str, Any]:
    """Those that undo the launch's own orders to run its pipes in turn."""
    usual = {"multibuffer": True, "inject_barrier_all": False}
    given = evidence.launch.options
    return {name: value for name, value in usual.items() if given.get(name, value) != value}


def _flaw(evidence: Evidence, row: Row) -> tuple[str, str] | None:
    """What keeps a transfer from being one long aligned run, and what to do about that."""
    if row["rows"] == 0 or row["bytes"] == 0:
        return None
    run, waste = row["bytes"] / row["rows"], row["moved_bytes"] / row["bytes"]
    cost = f", and moves {waste:.1f} bytes for each that it needs" if waste >= 1.1 else ""
    is_indexed = any(
        evidence.place(other) == evidence.place(row) and other["tensor"] == row["tensor"]
        for other in evidence.rows("scalar", activity=row["activity"])
    )
    if row["rows"] >= 2 * row["runs"] and is_indexed:
        return (
            f"is scattered into pieces of {size(run)}{cost}",
            "Move whole rows or one contiguous range, and pick from that inside UB",
        )
    if row["unaligned_rows"] > row["rows"] / 2 and run >= _LONG_ROW_BYTES / 8:
        return (
            f"has rows of {size(run)} that start at unaligned addresses{cost}",
            f"Pad the tensor's rows to a multiple of {_LONG_ROW_BYTES} B, or merge short rows",
        )
    if row["rows"] >= 2 * row["runs"] and run < _LONG_ROW_BYTES:
        return (
            f"is strided or has short rows: it goes in runs of {size(run)}{cost}",
            "Make the tile long along the tensor's contiguous axis, merge short rows, or change "
            "the tensor's layout",
        )
    return None


def _has_plain_rows(row: Row, least_bytes: int) -> bool:
    """Whether its only flaw is that of any tile that is cut out of a matrix."""
    return bool(
        row["bytes"] >= least_bytes * row["rows"] and 2 * row["unaligned_rows"] <= row["rows"]
    )


def _bad_layout(
    finding: str, evidence: Evidence, what_ifs: WhatIfs, rows: list[Row]
) -> Finding | None:
    flaws = {id(row): flaw for row in rows if (flaw := _flaw(evidence, row))}
    flawed = [row for row in rows if id(row) in flaws]
    share = evidence.critical(flawed)
    if share < SIGNIFICANT / 2:
        return None
    row = evidence.heaviest(flawed)
    fault, action = flaws[id(row)]
    # Mending one transfer gains little while another is as bad.
    serious = {
        evidence.place(other)
        for other in evidence.rows("mte2", "mte3", "fixpipe")
        if other["activity"] != "hand-over"
        and other["busy"] >= row["busy"] / 4
        and _flaw(evidence, other)
    }
    what_if = what_ifs.contiguous(serious)
    if what_if is None:
        gain = share * (1 - evidence.efficiency([row]))
        if gain < SIGNIFICANT:
            return None
    elif what_if.gain < (SIGNIFICANT if _has_plain_rows(row, 256) else WORTHWHILE):
        return None
    seen = f"{subject(row)} {fault}. Such {row['activity']}s are {share:.0%} of the critical path"
    return evidence.finding(
        finding, flawed, what_if.gain if what_if else gain, seen, action, what_if
    )


def _no_overlap(
    finding: str, evidence: Evidence, what_ifs: WhatIfs, rows: list[Row]
) -> Finding | None:
    options, share = overlap_options(evidence), evidence.critical(rows)
    if not options or not rows:
        return None
    row = evidence.heaviest(rows)
    what_if = what_ifs.options(options)
    action = "Launch with " + ", ".join(f"{name}={value}" for name, value in options.items())
    if what_if is None:
        busiest = max(map(evidence.busy, evidence.launch.pipes))
        gain = min(share, 1 - evidence.start_up - busiest)
        if gain < SIGNIFICANT or not _loops(evidence, row):
            return None
        action += ". If two copies of the tiles do not fit, `piton tune` finds sizes that do"
    elif not best(what_if):
        return None
    seen = (
        f"The pipes take turns, so nothing hides the {row['activity']}s, which are {share:.0%} of "
        "the critical path"
    )
    return evidence.finding(finding, rows, what_if.gain if what_if else gain, seen, action, what_if)


def _loops(evidence: Evidence, row: Row) -> bool:
    return bool(row["runs"] >= _SOME_TRIPS * row["sites"] * evidence.launch.blocks)


def _too_small(
    finding: str, evidence: Evidence, rows: list[Row], transfers: list[Row], action: str
) -> Finding | None:
    """`rows` are those of the `transfers` that the finding is about."""
    spare = 1 - limits.bandwidth_use(evidence, "hbm")
    is_slight = evidence.critical(transfers, "latency") < SIGNIFICANT or spare < 0.8 * SIGNIFICANT
    if not rows or is_slight or overlap_options(evidence):
        return None
    row, waiting = evidence.heaviest(rows), evidence.critical(rows, "latency")
    each = row["bytes"] / max(row["runs"], 1)
    if each >= _LARGE_TRANSFER_BYTES or not _loops(evidence, row):
        return None
    seen = (
        f"{subject(row)} moves only {size(each)} at a time, so the start-up of "
        f"{row['activity']}s is {waiting:.0%} of the critical path"
    )
    return evidence.finding(finding, rows, min(waiting, spare), seen, f"{action}. {ASK_THE_TUNER}")


def _weightiest(*findings: Finding | None) -> Finding | None:
    return max(filter(None, findings), key=lambda finding: finding.share, default=None)


def _stores_lead(evidence: Evidence) -> bool:
    """Whether stores have more of the critical path than loads."""
    loads, stores = evidence.rows("mte2", activity="load"), evidence.rows("mte3", activity="store")
    return evidence.critical(stores) > evidence.critical(loads)


def _on_vector_cores(
    finding: str, evidence: Evidence, what_ifs: WhatIfs, rows: list[Row], leads: bool
) -> Finding | None:
    """Loads and stores share the last two faults, which go to the one that `leads`."""
    layout = _bad_layout(finding, evidence, what_ifs, rows)
    if not leads or evidence.launch.kind != "vector":
        return layout
    larger = (
        f"Use larger tiles, or several rows to a tile: UB is {evidence.fullness('UB'):.0%} full"
    )
    return _weightiest(
        layout,
        _no_overlap(finding, evidence, what_ifs, rows),
        _too_small(finding, evidence, rows, evidence.rows("mte2", "mte3"), larger),
    )


def vector_waits_on_mte2(evidence: Evidence, what_ifs: WhatIfs) -> Finding | None:
    if (core := evidence.core_with("vector")) is None or evidence.launch.kind == "cube":
        return None
    loads = evidence.rows("mte2", activity="load", core=core)
    leads = not _stores_lead(evidence)
    return _on_vector_cores("vector-waits-on-mte2", evidence, what_ifs, loads, leads)


def cube_starvation(evidence: Evidence) -> float:
    """The share of the time in which the Cube's side is critical and the Cube does not work."""
    core = evidence.core_with("cube") or ""
    feeding = evidence.rows("mte2", activity="load", core=core) + evidence.rows("mte1")
    side = evidence.critical(feeding + evidence.rows("cube"))
    return min(side - evidence.busy(f"{core}cube"), evidence.critical(feeding))


def cube_waits_on_mte(evidence: Evidence, what_ifs: WhatIfs) -> Finding | None:
    finding, core = "cube-waits-on-mte", evidence.core_with("cube")
    loads = evidence.rows("mte2", activity="load", core=core) if core else []
    if evidence.launch.kind == "vector" or not loads or limits.cube_is_saturated(evidence):
        return None
    deeper = f"Use a larger step along K: L1 is {evidence.fullness('L1'):.0%} full"
    is_critical = evidence.critical(loads) >= SIGNIFICANT
    general = _little_reuse(evidence, loads)
    # Larger tiles also have longer rows.
    has_own_flaw = not general or not all(_has_plain_rows(row, 64) for row in loads)
    particular = _weightiest(
        _bad_layout(finding, evidence, what_ifs, loads) if has_own_flaw else None,
        _no_overlap(finding, evidence, what_ifs, loads) if is_critical else None,
        _too_small(finding, evidence, loads, loads, deeper),
    )
    # Small tiles are to blame only for what no particular fault explains.
    return (
        general
        if general and (not particular or particular.share < general.share / 2)
        else particular
    )


def _little_reuse(evidence: Evidence, loads: list[Row]) -> Finding | None:
    starved, times = cube_starvation(evidence), evidence.times_read()
    fullness = evidence.fullness("L0C")
    results = [row["runs"] for row in evidence.rows("fixpipe") if row["bytes"]]
    would_idle_cores = results and max(results) < 2 * evidence.all_cores
    if starved < SIGNIFICANT or times < 2 or fullness > 0.5 or would_idle_cores:
        return None
    return evidence.finding(
        "cube-waits-on-mte",
        loads + evidence.rows("mte1"),
        starved,
        f"The Cube waits for its operands {starved:.0%} of the time, as the tiles are so small "
        f"that the inputs are read {times:.0f} times over",
        f"Use larger tiles along M and N: L0C is {fullness:.0%} full. {ASK_THE_TUNER}",
    )


def write_back_heavy(evidence: Evidence, what_ifs: WhatIfs) -> Finding | None:
    finding = "write-back-heavy"
    stores = evidence.rows("mte3", "fixpipe", activity="store")
    found = _on_vector_cores(finding, evidence, what_ifs, stores, _stores_lead(evidence))
    share = evidence.critical(stores)
    if found or share < SIGNIFICANT / 2:
        return found
    row = evidence.heaviest(stores)
    from_cube = row["pipe"].endswith("fixpipe")
    if from_cube and (what_if := best(what_ifs.options(_TWO_ACCUMULATORS))):
        seen = (
            f"The Cube waits while each result is stored, which is {share:.0%} of the critical path"
        )
        action = "Let the compiler keep a second copy of the accumulator"
        return evidence.finding(finding, stores, what_if.gain, seen, action, what_if)
    if share < 1.5 * SIGNIFICANT:
        return None
    read, written = evidence.launch.bytes["gm_read"], evidence.launch.bytes["gm_write"]
    outputs = evidence.tensor_bytes(evidence.launch.outputs)
    sites = sum(each["sites"] for each in stores)
    seen = (
        f"Stores are {share:.0%} of the critical path: the kernel writes {size(written)} and "
        f"reads {size(read)}"
    )
    action = "Write less: drop intermediates, fuse with the consumer, or accept a narrower dtype"
    if all(each["tensor"] for each in stores) and outputs and written >= 1.5 * outputs:
        seen += f", and writes its outputs {written / outputs:.1f} times over"
        action = "Keep partial results on chip, and store them once"
    elif not from_cube and not (read and written >= (1.5 if sites > 1 else 2.5) * read):
        return None  # a copy, a fill or a widening cast has to write what it writes
    # Some of the stores have to stay.
    return evidence.finding(finding, stores, share / 2, seen, action)
