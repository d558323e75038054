"""Writes msprof's tables. Each has msprof's columns, and then two that say it is simulated."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

from piton.profiling.model import ProfileData
from piton.profiling.rows import Launch
from piton.report.csv_text import as_csv

CsvRow = dict[str, Any]  # the cells, by column name

# msprof writes this where a column does not apply. Piton also uses it for what it does not model.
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

_SIMULATION_COLUMNS = ["basis", "uncalibrated"]
# Those two columns tell Piton's tables from a board's, which must never be overwritten.
SIGNATURE = rb"[^\n]*,basis,uncalibrated[,\r\n]"
_OP_SUMMARY = """Device_id,Model ID,Task ID,Stream ID,Op Name,OP Type,OP State,Task Type,
Task Start Time(us),Task Duration(us),Task Wait Time(us),Block Num,Mix Block Num,HF32 Eligible,
Input Shapes,Input Data Types,Input Formats,Output Shapes,Output Data Types,Output Formats,
Context ID,aicore_time(us),aic_total_cycles,aic_mac_time(us),aic_mac_ratio,aic_scalar_time(us),
aic_scalar_ratio,aic_mte1_time(us),aic_mte1_ratio,aic_mte2_time(us),aic_mte2_ratio,
aic_fixpipe_time(us),aic_fixpipe_ratio,aic_icache_miss_rate,aiv_time(us),aiv_total_cycles,
aiv_vec_time(us),aiv_vec_ratio,aiv_scalar_time(us),aiv_scalar_ratio,aiv_mte2_time(us),
aiv_mte2_ratio,aiv_mte3_time(us),aiv_mte3_ratio,aiv_icache_miss_rate,cube_utilization(%)"""
# A chip whose Cube and Vector share one core, such as the 310P, has these columns too.
_SHARED_CORE = "aic_vec_time(us),aic_vec_ratio,aic_mte3_time(us),aic_mte3_ratio"
_OP_STATISTIC = """Device_id,OP Type,Core Type,Count,Total Time(us),Min Time(us),Avg Time(us),
Max Time(us),Ratio(%)"""


def columns_of(names: str) -> list[str]:
    return [*names.replace("\n", "").split(","), *_SIMULATION_COLUMNS]


def has_shared_core(launch: Launch) -> bool:
    return "aic.vector" in launch.pipes


def _task_type(launch: Launch) -> str:
    return _TASK_TYPES["cube" if has_shared_core(launch) else launch.kind]


def _summary_columns(profile: ProfileData) -> list[str]:
    is_shared = any(map(has_shared_core, profile.counted))
    return columns_of(f"{_OP_SUMMARY},{_SHARED_CORE}" if is_shared else _OP_SUMMARY)


def table(columns: list[str], rows: Iterable[CsvRow], absent: str = _NO_VALUE) -> str:
    def cell(value: Any) -> Any:
        return f"{value:.6f}" if isinstance(value, float) else value

    return as_csv(columns, ([cell(row.get(column, absent)) for column in columns] for row in rows))


def simulation_cells(*launches: Launch) -> CsvRow:
    return {
        "basis": ";".join(sorted({launch.basis for launch in launches})),
        "uncalibrated": ";".join(sorted({n for launch in launches for n in launch.uncalibrated})),
    }


def _tensors(launch: Launch, way: str, names: list[str]) -> CsvRow:
    args = [arg for arg in launch.args if arg.name in names]
    if not args:
        return {}
    return {
        f"{way} Shapes": '"' + ";".join(",".join(map(str, arg.shape)) for arg in args) + '"',
        f"{way} Data Types": ";".join(_DTYPES.get(a.dtype, a.dtype.upper()) for a in args),
        f"{way} Formats": ";".join("ND" for _ in args),
    }


def vector_blocks(profile: ProfileData, launch: Launch) -> int:
    """Returns the number of Vector blocks that a mixed kernel starts beside its Cube blocks."""
    if launch.kind != "mix" or has_shared_core(launch):
        return 0
    # A profile without limits does not say how many Vector cores an AI Core has. The 910B has two.
    limits = profile.limits
    return launch.blocks * (limits.vector_cores // limits.ai_cores if limits else 2)


def _core_times(profile: ProfileData, launch: Launch) -> CsvRow:
    """Fills in the pipes' times. A core's time is a block's mean time, times the rounds."""
    row: CsvRow = {}
    if not launch.blocks:
        return row
    rounds = math.ceil(launch.blocks / launch.cores)
    time_us = launch.block_cycles / launch.blocks * rounds * launch.duration_us / launch.cycles
    for core, pipes in _SUMMARY_PIPES.items():
        used = f"{core}.scalar" in launch.pipes
        blocks = (core == "aiv" and vector_blocks(profile, launch)) or launch.blocks
        row["aicore_time(us)" if core == "aic" else "aiv_time(us)"] = time_us if used else 0.0
        row[f"{core}_total_cycles"] = launch.block_cycles * blocks // launch.blocks if used else 0
        for pipe, name in pipes.items():
            use = launch.pipes.get(f"{core}.{pipe}")
            busy = use.busy if use else 0.0
            row[f"{core}_{name}_time(us)"], row[f"{core}_{name}_ratio"] = busy * time_us, busy
    if profile.limits is not None:
        cubes = profile.limits.ai_cores
        row["cube_utilization(%)"] = 100 * row["aic_total_cycles"] / cubes / launch.cycles
    return row


def _tasks(profile: ProfileData) -> Iterator[CsvRow]:
    start_us = 0.0
    for task, launch in enumerate(profile.counted):
        yield {
            "Device_id": 0,
            "Model ID": 4294967295,  # msprof's value for no model
            "Task ID": task,
            "Stream ID": 0,
            "Op Name": launch.kernel,
            "OP Type": launch.kernel,
            "Task Type": _task_type(launch),
            "Task Start Time(us)": start_us,
            "Task Duration(us)": launch.duration_us,
            "Task Wait Time(us)": 0,
            "Block Num": launch.blocks or math.prod(launch.grid),
            "Mix Block Num": vector_blocks(profile, launch),
            **_tensors(launch, "Input", launch.inputs),
            **_tensors(launch, "Output", launch.outputs),
            **_core_times(profile, launch),
            **simulation_cells(launch),
        }
        start_us += launch.duration_us


def op_summary(profile: ProfileData) -> str:
    return table(_summary_columns(profile), _tasks(profile))


def kernel_details(profile: ProfileData, steps: list[int] | None = None) -> str:
    """Writes op_summary under torch_npu's column names. `steps` gives each launch's step."""
    columns = [_AS_KERNEL_DETAILS.get(name, name) for name in _summary_columns(profile)]
    rows = [{_AS_KERNEL_DETAILS.get(k, k): v for k, v in row.items()} for row in _tasks(profile)]
    if steps is None:
        return table(columns, rows)
    stepped = (row | {"Step Id": step} for row, step in zip(rows, steps, strict=True))
    return table(["Step Id", *columns], stepped)


def op_statistic(profile: ProfileData) -> str:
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
                **simulation_cells(*launches),
                "not_modelled": ";".join(sorted(profile.host_ops)),
            }
        )
    rows.sort(key=lambda row: row["Total Time(us)"], reverse=True)
    return table([*columns_of(_OP_STATISTIC), "not_modelled"], rows)
