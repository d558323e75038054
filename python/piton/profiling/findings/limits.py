"""Rules that say that there is nothing to fix."""

from __future__ import annotations

from piton.profiling.findings.evidence import Evidence, Finding

_NEAR = 0.8  # of a peak
_MOSTLY_START_UP = 0.5
_PIPE_NAMES = {"mte1": "MTE1", "mte2": "MTE2", "mte3": "MTE3", "fixpipe": "FixPipe"}


def _working_us(evidence: Evidence) -> float:
    return max(evidence.launch.duration_us * (1 - evidence.start_up), 1e-9)


def bandwidth_use(evidence: Evidence, level: str) -> float:
    """The share of `hbm`'s or `l2`'s bandwidth that is in use once the cores have started."""
    traffic = evidence.launch.traffic
    moved: float = traffic["l2"]
    if level == "hbm":
        read, written = traffic["hbm_read"], traffic["hbm_write"]
        # HBM loses time in turning from reads to writes, the more so the evener they are.
        turning = (
            4 * read * written / max(read + written, 1) * evidence.chip.number("hbm.turnaround")
        )
        moved = read + written + turning
    return min(moved / _working_us(evidence) / 1e3 / evidence.chip.number(f"{level}.gb_per_s"), 1)


def pipe_use(evidence: Evidence, pipe: str) -> float:
    """The same for one pipe, over all of the chip's cores."""
    launch = evidence.launch
    busy_us = evidence.busy(pipe) * launch.duration_us * launch.cores / evidence.all_cores
    return min(busy_us / _working_us(evidence), 1)


def is_bound_by(evidence: Evidence, level: str) -> bool:
    return bandwidth_use(evidence, level) >= _NEAR


def cube_use(evidence: Evidence) -> float:
    return pipe_use(evidence, f"{evidence.core_with('cube')}cube")


def cube_is_saturated(evidence: Evidence) -> bool:
    return cube_use(evidence) >= _NEAR


def at_hardware_limit(evidence: Evidence) -> Finding | None:
    launch = evidence.launch
    if evidence.start_up >= _MOSTLY_START_UP:
        return None
    fewer_bytes = "Only moving fewer bytes can help: narrower dtypes, or fusing with a neighbour"
    if evidence.times_read() >= 1.5 and launch.bytes["gm_read"] > launch.bytes["gm_write"]:
        fewer_bytes += f". It reads its inputs {evidence.times_read():.1f} times over"

    def limit(use: float, seen: str, action: str, *pipes: str) -> Finding:
        rows = [row for row in evidence.rows(*pipes) if row["activity"] != "flag"]
        place = evidence.place(evidence.heaviest(rows)) if rows else None
        return Finding("at-hardware-limit", use * (1 - evidence.start_up), seen, action, place)

    if cube_is_saturated(evidence):
        use = cube_use(evidence)
        tflops = launch.flops["cube"] / launch.duration_us / 1e6
        seen = f"Once started, the Cubes are busy {use:.0%} of the time, for {tflops:.0f} TFLOP/s"
        return limit(use, seen, "Only fewer operations or a narrower dtype can help", "cube")
    for level in ("hbm", "l2"):
        if is_bound_by(evidence, level):
            use, peak = bandwidth_use(evidence, level), evidence.chip.number(f"{level}.gb_per_s")
            seen = (
                f"Once started, it keeps {level.upper()} ({peak:.0f} GB/s at best) {use:.0%} busy"
            )
            return limit(use, seen, fewer_bytes, *_PIPE_NAMES)
    for name in sorted(launch.pipes, key=evidence.busy, reverse=True)[:1]:
        pipe, use = name.partition(".")[2], pipe_use(evidence, name)
        # A pipe that is busy with small or awkward transfers is at no limit.
        moves = [row for row in evidence.lines if row["pipe"] == name and row["bytes"]]
        if pipe in _PIPE_NAMES and use >= _NEAR and evidence.efficiency(moves) >= _NEAR / 2:
            seen = f"Once started, {_PIPE_NAMES[pipe]} is busy {use:.0%} of the time on all cores"
            return limit(use, seen, fewer_bytes, pipe)
    return None


def launch_bound(evidence: Evidence) -> Finding | None:
    share, launch = evidence.start_up, evidence.launch
    if share < _MOSTLY_START_UP:
        return None
    return Finding(
        "launch-bound",
        share,
        f"Starting the launch takes {share * launch.duration_us:.2f} of its "
        f"{launch.duration_us:.2f} us",
        "Little can be won inside the kernel: fuse it with a neighbour, or batch its calls",
    )
