"""Rules that find a launch at a limit of the hardware, where there is little to fix."""

from __future__ import annotations

from piton.profiling.findings.evidence import Advice, Evidence

_NEAR_PEAK = 0.8  # A resource counts as saturated from this fraction of its peak.
_MOSTLY_START_UP = 0.5
_PIPE_NAMES = {"mte1": "MTE1", "mte2": "MTE2", "mte3": "MTE3", "fixpipe": "FixPipe"}


def _working_us(evidence: Evidence) -> float:
    """Returns the launch's time without its start-up."""
    return max(evidence.launch.duration_us * (1 - evidence.start_up_share), 1e-9)


def bandwidth_use(evidence: Evidence, level: str) -> float:
    """Returns the fraction of `hbm`'s or `l2`'s bandwidth in use once the cores have started."""
    traffic = evidence.launch.traffic
    moved: float = traffic["l2"]
    if level == "hbm":
        read, written = traffic["hbm_read"], traffic["hbm_write"]
        # HBM loses time when it switches between reads and writes, and most at an even mix.
        turning = (
            4 * read * written / max(read + written, 1) * evidence.chip.number("hbm.turnaround")
        )
        moved = read + written + turning
    return min(moved / _working_us(evidence) / 1e3 / evidence.chip.number(f"{level}.gb_per_s"), 1)


def pipe_use(evidence: Evidence, pipe: str) -> float:
    """Returns the fraction of the time after start-up in which a pipe is busy, over all cores."""
    launch = evidence.launch
    busy_us = (
        evidence.busy_share(pipe) * launch.duration_us * launch.cores / evidence.available_cores
    )
    return min(busy_us / _working_us(evidence), 1)


def is_bound_by(evidence: Evidence, level: str) -> bool:
    return bandwidth_use(evidence, level) >= _NEAR_PEAK


def cube_use(evidence: Evidence) -> float:
    return pipe_use(evidence, f"{evidence.core_prefix('cube')}cube")


def cube_is_saturated(evidence: Evidence) -> bool:
    return cube_use(evidence) >= _NEAR_PEAK


def at_hardware_limit(evidence: Evidence) -> Advice | None:
    launch = evidence.launch
    if evidence.start_up_share >= _MOSTLY_START_UP:
        return None
    fewer_bytes = "Only moving fewer bytes can help: narrower dtypes, or fusing with a neighbour"
    if evidence.times_read() >= 1.5 and launch.bytes["gm_read"] > launch.bytes["gm_write"]:
        fewer_bytes += f". It reads its inputs {evidence.times_read():.1f} times over"

    def limit(use: float, seen: str, action: str, *pipes: str) -> Advice:
        rows = [row for row in evidence.rows(*pipes) if row.activity != "flag"]
        location = evidence.location(evidence.costliest(rows)) if rows else None
        return Advice(
            "at-hardware-limit", use * (1 - evidence.start_up_share), seen, action, location
        )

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
    busiest = max(launch.pipes, key=evidence.busy_share)
    pipe, use = busiest.partition(".")[2], pipe_use(evidence, busiest)
    # A pipe that is kept busy by small or badly laid out transfers could still go faster.
    moves = [row for row in evidence.lines if row.pipe == busiest and row.bytes]
    if pipe in _PIPE_NAMES and use >= _NEAR_PEAK and evidence.efficiency(moves) >= _NEAR_PEAK / 2:
        seen = f"Once started, {_PIPE_NAMES[pipe]} is busy {use:.0%} of the time on all cores"
        return limit(use, seen, fewer_bytes, pipe)
    return None


def launch_bound(evidence: Evidence) -> Advice | None:
    share, launch = evidence.start_up_share, evidence.launch
    if share < _MOSTLY_START_UP:
        return None
    return Advice(
        "launch-bound",
        share,
        f"Starting the launch takes {share * launch.duration_us:.2f} of its "
        f"{launch.duration_us:.2f} us",
        "Little can be won inside the kernel: fuse it with a neighbour, or batch its calls",
    )
