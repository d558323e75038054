"""msprof's tables, with its own column names. Each ends with columns that say it is simulated."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

from piton.profiling.model import Launch, Profile, Row
from piton.report.csv_text import as_csv

# As in msprof, for what is not modelled or does not apply.
_NO_VALUE = "N/A"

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
        "vector": "vec",
        "mte3": "mte3",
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
# A table from a board has the same columns, but not those two.
SIGNATURE = rb"[^\n]*,basis,uncalibrated[,\r\n]"
_OP_SUMMARY = """Device_id,Model ID,Task ID,Stream ID,Op Name,OP Type,OP State,Task Type,
Task Start Time(us),Task Duration(us),Task Wait Time(us),Block Dim,Mix Block Dim,HF32 Eligible,
Input Shapes,Input Data Types,Input Formats,Output Shapes,Output Data Types,Output Formats,
Context ID,aicore_time(us),aic_total_cycles,aic_mac_time(us),aic_mac_ratio,aic_scalar_time(us),
aic_scalar_ratio,aic_mte1_time(us),aic_mte1_ratio,aic_mte2_time(us),aic_mte2_ratio,
aic_fixpipe_time(us),aic_fixpipe_ratio,aic_icache_miss_rate,aiv_time(us),aiv_total_cycles,
aiv_vec_time(us),aiv_vec_ratio,aiv_scalar_time(us),aiv_scalar_ratio,aiv_mte2_time(us),
aiv_mte2_ratio,aiv_mte3_time(us),aiv_mte3_ratio,aiv_icache_miss_rate,cube_utilization(%)"""
# A chip whose Cube and Vector share one core, such as the 310P, has these too.
_SHARED_CORE = "aic_vec_time(us),aic_vec_ratio,aic_mte3_time(us),aic_mte3_ratio"
_OP_STATISTIC = """Device_id,OP Type,Core Type,Count,Total Time(us),Min Time(us),Avg Time(us),
Max Time(us),Ratio(%)"""


def columns_of(names: str) -> list[str]:
    return [*names.replace("\n", "").split(","), *_MARKS]


def has_shared_core(launch: Launch) -> bool:
    return "aic.vector" in launch.pipes


def _task_type(launch: Launch) -> str:
    return _TASK_TYPES["cube" if has_shared_core(launch) else launch.kind]


def _summary_columns(profile: Profile) -> list[str]:
    is_shared = any(map(has_shared_core, profile.counted))
    return columns_of(f"{_OP_SUMMARY},{_SHARED_CORE}" if is_shared else _OP_SUMMARY)


def table(columns: list[str], rows: Iterable[Row], absent: str = _NO_VALUE) -> str:
    def cell(value: Any) -> Any:
        return f"{value:.6f}" if isinstance(value, float) else value

    return as_csv(columns, ([cell(row.get(column, absent)) for column in columns] for row in rows))


def marks(*launches: Launch) -> Row:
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


def vector_blocks(profile: Profile, launch: Launch) -> int:
    """Those that the blocks of a mixed kernel bring with them."""
    each = profile.limits.get("vector_cores", 2) // profile.limits.get("ai_cores", 1)
    return int(launch.blocks * each) if launch.kind == "mix" and not has_shared_core(launch) else 0


def _core_times(profile: Profile, launch: Launch) -> Row:
    """msprof's time of a core is the mean time of a block, times the rounds of blocks."""
    row: Row = {}
    if not launch.blocks:
        return row
    rounds = math.ceil(launch.blocks / launch.cores)
    time_us = launch.block_cycles / launch.blocks * rounds * launch.duration_us / launch.cycles
    for core, pipes in _SUMMARY_PIPES.items():
        used = f"{core}.scalar" in launch.pipes
        blocks = (core == "aiv" and vector_blocks(profile, launch)) or launch.blocks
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
            "Task Type": _task_type(launch),
            "Task Start Time(us)": start_us,
            "Task Duration(us)": launch.duration_us,
            "Task Wait Time(us)": 0,
            "Block Dim": launch.blocks or math.prod(launch.grid),
            "Mix Block Dim": vector_blocks(profile, launch),
            **_tensors(launch, "Input", launch.inputs),
            **_tensors(launch, "Output", launch.outputs),
            **_core_times(profile, launch),
            **marks(launch),
        }
        start_us += launch.duration_us


def op_summary(profile: Profile) -> str:
    return table(_summary_columns(profile), _tasks(profile))


def kernel_details(profile: Profile, steps: list[int] | None = None) -> str:
    """op_summary as torch_npu's profiler renames it. `steps` has one for each launch."""
    columns = [_AS_KERNEL_DETAILS.get(name, name) for name in _summary_columns(profile)]
    rows = [{_AS_KERNEL_DETAILS.get(k, k): v for k, v in row.items()} for row in _tasks(profile)]
    if steps is None:
        return table(columns, rows)
    stepped = (row | {"Step Id": step} for row, step in zip(rows, steps, strict=True))
    return table(["Step Id", *columns], stepped)


def op_statistic(profile: Profile) -> str:
    by_type: dict[tuple[str, str], list[Launch]] = {}
    for launch in profile.counted:
        by_type.setdefault((launch.kernel, _task_type(launch)), []).append(launch)
    total_us = sum(launch.duration_us for launch in profile.counted)
    rows = []
    for (kernel, task_type), launches in by_type.items():
        times = [launch.duration_us for launch in launches]
        rows.append(
            {
                "Device_id": 0,
                "OP Type": kernel,
                "Core Type": task_type,
                "Count": len(times),
                "Total Time(us)": sum(times),
                "Min Time(us)": min(times),
                "Avg Time(us)": sum(times) / len(times),
                "Max Time(us)": max(times),
                "Ratio(%)": 100 * sum(times) / total_us,
                **marks(*launches),
                "not_modelled": ";".join(sorted(profile.host_ops)),
            }
        )
    rows.sort(key=lambda row: row["Total Time(us)"], reverse=True)
    return table([*columns_of(_OP_STATISTIC), "not_modelled"], rows)
