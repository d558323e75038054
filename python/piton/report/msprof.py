"""msprof's tables, with its own column names. Each ends with columns that say it is simulated."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Iterable, Iterator
from typing import Any

from piton.profiles import Launch, Profile, Row
from piton.report.units import printable

# As in msprof, for what is not modelled or does not apply.
_NO_VALUE = "N/A"
_NO_CORE_VALUE = "NA"

_TASK_TYPES = {"vector": "AI_VECTOR_CORE", "cube": "AI_CORE", "mix": "MIX_AIC"}
_DTYPES = {"float32": "FLOAT", "float64": "DOUBLE", "bfloat16": "DT_BF16"}
# Each pipe's name in op_summary, in the order of its columns.
_SUMMARY_PIPES = {
    "aic": {
        "cube": "mac",
        "scalar": "scalar",
        "mte1": "mte1",
        "mte2": "mte2",
        "fixpipe": "fixpipe",
    },
    "aiv": {"vector": "vec", "scalar": "scalar", "mte2": "mte2", "mte3": "mte3"},
}
_AS_KERNEL_DETAILS = {
    "Op Name": "Name",
    "OP Type": "Type",
    "Task Type": "Accelerator Core",
    "Task Start Time(us)": "Start Time(us)",
    "Task Duration(us)": "Duration(us)",
    "Task Wait Time(us)": "Wait Time(us)",
}

_MARKS = ["basis", "uncalibrated"]
_OP_SUMMARY = """Device_id,Model ID,Task ID,Stream ID,Op Name,OP Type,OP State,Task Type,
Task Start Time(us),Task Duration(us),Task Wait Time(us),Block Dim,Mix Block Dim,HF32 Eligible,
Input Shapes,Input Data Types,Input Formats,Output Shapes,Output Data Types,Output Formats,
Context ID,aicore_time(us),aic_total_cycles,aic_mac_time(us),aic_mac_ratio,aic_scalar_time(us),
aic_scalar_ratio,aic_mte1_time(us),aic_mte1_ratio,aic_mte2_time(us),aic_mte2_ratio,
aic_fixpipe_time(us),aic_fixpipe_ratio,aic_icache_miss_rate,aiv_time(us),aiv_total_cycles,
aiv_vec_time(us),aiv_vec_ratio,aiv_scalar_time(us),aiv_scalar_ratio,aiv_mte2_time(us),
aiv_mte2_ratio,aiv_mte3_time(us),aiv_mte3_ratio,aiv_icache_miss_rate,cube_utilization(%)"""
_OP_STATISTIC = """Device_id,OP Type,Core Type,Count,Total Time(us),Min Time(us),Avg Time(us),
Max Time(us),Ratio(%)"""
_OP_BASIC_INFO = """Op Name,Op Type,Task Duration(us),Block Dim,Mix Block Dim,Device Id,Pid,
Current Freq,Rated Freq"""
_PIPE_UTILIZATION = """block_id,sub_block_id,aic_time(us),aic_total_cycles,aic_cube_time(us),
aic_cube_ratio,aic_mte1_time(us),aic_mte1_ratio,aic_mte2_time(us),aic_mte2_ratio,aic_mte3_time(us),
aic_mte3_ratio,aic_mte3_active_bw(GB/s),aic_fixpipe_time(us),aic_fixpipe_ratio,
aic_fixpipe_active_bw(GB/s),aic_icache_miss_rate,aic_scalar_time(us),aic_scalar_ratio,
aic_scalar_single_time(us),aic_scalar_dual_time(us),aic_scalar_mte1_stall_time(us),
aic_scalar_mte2_stall_time(us),aic_scalar_mte3_stall_time(us),aic_scalar_cube_stall_time(us),
aic_scalar_wait_ib_time(us),aic_scalar_wait_time(us),aiv_time(us),aiv_total_cycles,
aiv_vec_time(us),aiv_vec_ratio,aiv_mte2_time(us),aiv_mte2_ratio,aiv_mte2_active_bw(GB/s),
aiv_mte3_time(us),aiv_mte3_ratio,aiv_mte3_active_bw(GB/s),aiv_icache_miss_rate,
aiv_scalar_time(us),aiv_scalar_ratio,aiv_scalar_single_time(us),aiv_scalar_dual_time(us),
aiv_scalar_mte2_stall_time(us),aiv_scalar_mte3_stall_time(us),aiv_scalar_stall_by_ub_time(us),
aiv_scalar_vector_stall_time(us),aiv_scalar_wait_ib_time(us),aiv_scalar_wait_time(us)"""
_MEMORY = """block_id,sub_block_id,aic_time(us),aic_total_cycles,aic_l1_read_bw(GB/s),
aic_l1_write_bw(GB/s),aic_main_mem_read_bw(GB/s),aic_main_mem_write_bw(GB/s),aic_mte1_instructions,
aic_mte1_ratio,aic_mte2_instructions,aic_mte2_ratio,aic_mte3_instructions,aic_mte3_ratio,
aiv_time(us),aiv_total_cycles,aiv_ub_to_gm_bw(GB/s),aiv_gm_to_ub_bw(GB/s),
aiv_main_mem_read_bw(GB/s),aiv_main_mem_write_bw(GB/s),aiv_mte2_instructions,aiv_mte2_ratio,
aiv_mte3_instructions,aiv_mte3_ratio,read_main_memory_datas(KB),write_main_memory_datas(KB),
GM_to_L1_datas(KB),GM_to_L1_bw_usage_rate(%),L1_to_GM_datas(KB)(estimate),
L1_to_GM_bw_usage_rate(%)(estimate),L0C_to_L1_datas(KB),L0C_to_L1_bw_usage_rate(%),
L0C_to_GM_datas(KB),L0C_to_GM_bw_usage_rate(%),GM_to_UB_datas(KB),GM_to_UB_bw_usage_rate(%),
UB_to_GM_datas(KB),UB_to_GM_bw_usage_rate(%)"""


def _columns(names: str) -> list[str]:
    return [*names.replace("\n", "").split(","), *_MARKS]


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.6f}"
    if not isinstance(value, str):
        return value
    # A spreadsheet would take these for the start of a formula.
    return ("'" if value.lstrip().startswith(tuple("=+-@")) else "") + printable(value)


def _table(columns: list[str], rows: Iterable[Row], absent: str = _NO_VALUE) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_cell(row.get(column, absent)) for column in columns] for row in rows)
    return text.getvalue()


def _marks(*launches: Launch) -> Row:
    return {
        "basis": ";".join(sorted({launch.basis for launch in launches})),
        "uncalibrated": ";".join(sorted({n for launch in launches for n in launch.uncalibrated})),
    }


def _tensors(launch: Launch, way: str, names: list[str]) -> Row:
    args = [arg for arg in launch.args if arg["name"] in names]
    if not args:
        return {}
    return {
        f"{way} Shapes": '"' + ";".join(",".join(map(str, arg["shape"])) for arg in args) + '"',
        f"{way} Data Types": ";".join(_DTYPES.get(a["dtype"], a["dtype"].upper()) for a in args),
        f"{way} Formats": ";".join("ND" for _ in args),
    }


def _vector_blocks(profile: Profile, launch: Launch) -> int:
    """Those that the blocks of a mixed kernel bring with them."""
    each = profile.limits.get("vector_cores", 2) // profile.limits.get("ai_cores", 1)
    return int(launch.blocks * each) if launch.kind == "mix" else 0


def _core_times(profile: Profile, launch: Launch) -> Row:
    """msprof's time of a core is the mean time of a block, times the rounds of blocks."""
    row: Row = {}
    if not launch.blocks:
        return row
    rounds = math.ceil(launch.blocks / launch.cores)
    time_us = launch.block_cycles / launch.blocks * rounds * launch.duration_us / launch.cycles
    for core, pipes in _SUMMARY_PIPES.items():
        used = f"{core}.scalar" in launch.pipes
        blocks = (core == "aiv" and _vector_blocks(profile, launch)) or launch.blocks
        row["aicore_time(us)" if core == "aic" else "aiv_time(us)"] = time_us * used
        row[f"{core}_total_cycles"] = launch.block_cycles * blocks // launch.blocks * used
        for pipe, name in pipes.items():
            busy = float(launch.pipes.get(f"{core}.{pipe}", {"busy": 0})["busy"])
            row[f"{core}_{name}_time(us)"], row[f"{core}_{name}_ratio"] = busy * time_us, busy
    if cubes := profile.limits.get("ai_cores"):
        row["cube_utilization(%)"] = 100 * row["aic_total_cycles"] / cubes / launch.cycles
    return row


def _tasks(profile: Profile) -> Iterator[Row]:
    start_us = 0.0
    for task, launch in enumerate(profile.counted):
        yield {
            "Device_id": 0,
            "Model ID": 4294967295,  # none
            "Task ID": task,
            "Stream ID": 0,
            "Op Name": launch.kernel,
            "OP Type": launch.kernel,
            "Task Type": _TASK_TYPES[launch.kind],
            "Task Start Time(us)": start_us,
            "Task Duration(us)": launch.duration_us,
            "Task Wait Time(us)": 0,
            "Block Dim": launch.blocks or math.prod(launch.grid),
            "Mix Block Dim": _vector_blocks(profile, launch),
            **_tensors(launch, "Input", launch.inputs),
            **_tensors(launch, "Output", launch.outputs),
            **_core_times(profile, launch),
            **_marks(launch),
        }
        start_us += launch.duration_us


def op_summary(profile: Profile) -> str:
    return _table(_columns(_OP_SUMMARY), _tasks(profile))


def kernel_details(profile: Profile, steps: list[int] | None = None) -> str:
    """op_summary as torch_npu's profiler renames it. `steps` has one for each launch."""
    columns = [_AS_KERNEL_DETAILS.get(name, name) for name in _columns(_OP_SUMMARY)]
    rows = [{_AS_KERNEL_DETAILS.get(k, k): v for k, v in row.items()} for row in _tasks(profile)]
    if steps is None:
        return _table(columns, rows)
    stepped = (row | {"Step Id": step} for row, step in zip(rows, steps, strict=True))
    return _table(["Step Id", *columns], stepped)


def op_statistic(profile: Profile) -> str:
    by_type: dict[tuple[str, str], list[Launch]] = {}
    for launch in profile.counted:
        by_type.setdefault((launch.kernel, launch.kind), []).append(launch)
    total_us = sum(launch.duration_us for launch in profile.counted)
    rows = []
    for (kernel, kind), launches in by_type.items():
        times = [launch.duration_us for launch in launches]
        rows.append(
            {
                "Device_id": 0,
                "OP Type": kernel,
                "Core Type": _TASK_TYPES[kind],
                "Count": len(times),
                "Total Time(us)": sum(times),
                "Min Time(us)": min(times),
                "Avg Time(us)": sum(times) / len(times),
                "Max Time(us)": max(times),
                "Ratio(%)": 100 * sum(times) / total_us,
                **_marks(*launches),
                "not_modelled": ";".join(sorted(profile.host_ops)),
            }
        )
    rows.sort(key=lambda row: row["Total Time(us)"], reverse=True)
    return _table([*_columns(_OP_STATISTIC), "not_modelled"], rows)


def op_level(profile: Profile, index: int) -> dict[str, str]:
    """The files of `msprof op` for one launch that has its detail, by name."""
    launch = profile.launches[index]
    mhz = round(profile.limits["clock_mhz"])
    basics = {
        "Op Name": launch.kernel,
        "Op Type": launch.kind,
        "Task Duration(us)": launch.duration_us,
        "Block Dim": launch.blocks,
        "Mix Block Dim": _vector_blocks(profile, launch) or _NO_CORE_VALUE,
        "Device Id": 0,
        "Current Freq": mhz,
        "Rated Freq": mhz,
    }
    cores = [
        _pipes_of(core, mhz) | _memory_of(core, mhz, profile.limits) | _marks(launch)
        for core in profile.details[index]["cores"]
    ]
    return {
        "OpBasicInfo.csv": _table(
            _columns(_OP_BASIC_INFO), [basics | _marks(launch)], _NO_CORE_VALUE
        ),
        "PipeUtilization.csv": _table(_columns(_PIPE_UTILIZATION), cores, _NO_CORE_VALUE),
        "Memory.csv": _table(_columns(_MEMORY), cores, _NO_CORE_VALUE),
    }


def _moved(core: Row, source: str | None = None, target: str | None = None) -> int:
    """To the chip, the workspace is GM."""
    ends = ((path.replace("workspace", "GM").split("->"), n) for path, n in core["paths"].items())
    return sum(n for (a, b), n in ends if source in (None, a) and target in (None, b))


def _gb_per_s(nbytes: int, cycles: float, mhz: float) -> float:
    return nbytes / cycles * mhz / 1e3 if cycles else 0.0


def _pipes_of(core: Row, mhz: float) -> Row:
    kind, cycles = core["kind"], core["cycles"]
    row: Row = {
        "block_id": core["core"],
        "sub_block_id": f"{'vector' if kind == 'aiv' else 'cube'}{core['instance']}",
        f"{kind}_time(us)": cycles / mhz,
        f"{kind}_total_cycles": round(cycles),
    }
    waits = dict(core["scalar_waits"])
    waits.pop("end-of-program", None)
    for pipe, busy in core["busy"].items():
        name = f"{kind}_{'vec' if pipe == 'vector' else pipe}"
        moved = _moved(core, source="GM") if pipe == "mte2" else _moved(core, target="GM")
        row |= {
            f"{name}_time(us)": busy / mhz,
            f"{name}_ratio": busy / cycles,
            f"{name}_active_bw(GB/s)": _gb_per_s(moved, busy, mhz),
            f"{name}_instructions": core["instructions"].get(pipe, 0),
            f"{kind}_scalar_{pipe}_stall_time(us)": waits.pop(f"{kind}.{pipe}", 0) / mhz,
        }
    return row | {f"{kind}_scalar_wait_time(us)": sum(waits.values()) / mhz}


def _memory_of(core: Row, mhz: float, limits: Row) -> Row:
    kind, cycles = core["kind"], core["cycles"]
    read, written = _moved(core, source="GM"), _moved(core, target="GM")
    rates = {"main_mem_read": read, "main_mem_write": written}
    if kind == "aiv":
        rates |= {"gm_to_ub": _moved(core, "GM", "UB"), "ub_to_gm": _moved(core, "UB", "GM")}
        routes = [("GM", "UB"), ("UB", "GM")]
    else:
        rates |= {"l1_read": _moved(core, source="L1"), "l1_write": _moved(core, target="L1")}
        routes = [("GM", "L1"), ("L0C", "L1"), ("L0C", "GM")]
    row: Row = {f"{kind}_{name}_bw(GB/s)": _gb_per_s(n, cycles, mhz) for name, n in rates.items()}
    row["read_main_memory_datas(KB)"] = read / 1024
    row["write_main_memory_datas(KB)"] = written / 1024
    for source, target in routes:
        moved = _moved(core, source, target)
        row[f"{source}_to_{target}_datas(KB)"] = moved / 1024
        if peak := limits["route_bytes_per_cycle"].get(f"{source}->{target}"):
            row[f"{source}_to_{target}_bw_usage_rate(%)"] = 100 * moved / cycles / peak
    return row
