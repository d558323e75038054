"""Writes the tables of `msprof op`, which describe one launch core by core."""

from __future__ import annotations

from piton.profiling.model import ProfileData
from piton.profiling.rows import CoreCost
from piton.report.msprof import (
    CsvRow,
    columns_of,
    has_shared_core,
    simulation_cells,
    table,
    vector_blocks,
)
from piton.target import split_release

_NO_CORE_VALUE = "NA"  # for a column that does not apply, or that Piton does not model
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
# These are the 310P's columns, which serve for any chip whose Cube and Vector share one core.
_SHARED_PIPE_UTILIZATION = """block_id,sub_block_id,aic_time(us),aic_total_cycles,
aic_cube_time(us),aic_cube_ratio,aic_scalar_time(us),aic_scalar_ratio,aic_mte1_time(us),
aic_mte1_ratio,aic_mte2_time(us),aic_mte2_ratio,aic_mte3_time(us),aic_mte3_ratio,
aic_icache_miss_rate,aic_vec_time(us),aic_vec_ratio"""
_SHARED_MEMORY = """block_id,sub_block_id,aic_time(us),aic_total_cycles,aic_l1_read_bw(GB/s),
aic_l1_write_bw(GB/s),aic_ub_to_gm_bw(GB/s),aic_gm_to_ub_bw(GB/s),aic_main_mem_read_bw(GB/s),
aic_main_mem_write_bw(GB/s),aic_mte1_instructions,aic_mte1_ratio,aic_mte2_instructions,
aic_mte2_ratio,aic_mte3_instructions,aic_mte3_ratio"""
_MSPROF_GB = 1 << 30  # what `msprof op` means by a GB

_Ceilings = dict[tuple[str, str], float]
_CUBE_ROUTES = [("GM", "L1"), ("L0C", "L1"), ("L0C", "GM")]
_VECTOR_ROUTES = [("GM", "UB"), ("UB", "GM")]
# `msprof op` gives a core's usage as a share of these GB/s (Ascend/msopprof d6c29df). A chip that
# it does not list, such as an A3 part, gets those of the 910B1.
_CEILINGS: dict[str, _Ceilings] = {
    chip: dict(zip(_CUBE_ROUTES + _VECTOR_ROUTES, rates, strict=True))
    for chips, rates in [
        ("910B1", (264, 216.88, 209.32, 220.06, 186.8)),
        ("910B2 910B2C 910B3", (256.86, 211, 203.66, 214.11, 181.75)),
        ("910B4 910B4-1", (222, 190.7, 190.7, 195.27, 176.75)),
    ]
    for chip in chips.split()
}


def op_level(profile: ProfileData, index: int) -> dict[str, str]:
    """Returns the files of `msprof op`, by name, for a launch that has a detail."""
    launch = profile.launches[index]
    assert profile.limits is not None  # A profile that has a detail also has limits.
    mhz = profile.limits.clock_mhz
    basics = {
        "Op Name": launch.kernel,
        "Op Type": launch.kind,
        "Task Duration(us)": launch.duration_us,
        "Block Dim": launch.blocks,
        "Mix Block Dim": vector_blocks(profile, launch) or _NO_CORE_VALUE,
        "Device Id": 0,
        "Current Freq": round(mhz),
        "Rated Freq": round(mhz),
    }
    ceilings = _CEILINGS.get(split_release(profile.chip)[0], _CEILINGS["910B1"])
    cores = [
        _pipes_of(core, mhz) | _memory_of(core, mhz, ceilings) | simulation_cells(launch)
        for core in profile.details[index].cores
    ]
    is_shared = has_shared_core(launch)
    pipes = _SHARED_PIPE_UTILIZATION if is_shared else _PIPE_UTILIZATION
    memory = _SHARED_MEMORY if is_shared else _MEMORY
    return {
        "OpBasicInfo.csv": table(
            columns_of(_OP_BASIC_INFO), [basics | simulation_cells(launch)], _NO_CORE_VALUE
        ),
        "PipeUtilization.csv": table(columns_of(pipes), cores, _NO_CORE_VALUE),
        "Memory.csv": table(columns_of(memory), cores, _NO_CORE_VALUE),
    }


def _moved(core: CoreCost, source: str | None = None, target: str | None = None) -> int:
    """Sums the bytes that a core moved from `source` to `target`. The workspace counts as GM."""
    ends = ((path.replace("workspace", "GM").split("->"), n) for path, n in core.paths.items())
    return sum(n for (a, b), n in ends if source in (None, a) and target in (None, b))


def _gb_per_s(nbytes: int, cycles: float, mhz: float) -> float:
    return nbytes / cycles * mhz * 1e6 / _MSPROF_GB if cycles else 0.0


def _pipes_of(core: CoreCost, mhz: float) -> CsvRow:
    kind, cycles = core.kind, core.cycles
    row: CsvRow = {
        "block_id": core.core,
        "sub_block_id": f"{'vector' if kind == 'aiv' else 'cube'}{core.instance}",
        f"{kind}_time(us)": cycles / mhz,
        f"{kind}_total_cycles": round(cycles),
    }
    waits = dict(core.scalar_waits)
    waits.pop("end-of-program", None)
    for pipe, busy in core.busy.items():
        name = f"{kind}_{'vec' if pipe == 'vector' else pipe}"
        moved = _moved(core, source="GM") if pipe == "mte2" else _moved(core, target="GM")
        row |= {
            f"{name}_time(us)": busy / mhz,
            f"{name}_ratio": busy / cycles,
            f"{name}_active_bw(GB/s)": _gb_per_s(moved, busy, mhz),
            f"{name}_instructions": core.instructions.get(pipe, 0),
            f"{kind}_scalar_{pipe}_stall_time(us)": waits.pop(f"{kind}.{pipe}", 0) / mhz,
        }
    return row | {f"{kind}_scalar_wait_time(us)": sum(waits.values()) / mhz}


def _memory_of(core: CoreCost, mhz: float, ceilings: _Ceilings) -> CsvRow:
    kind, cycles = core.kind, core.cycles
    read, written = _moved(core, source="GM"), _moved(core, target="GM")
    rates = {"main_mem_read": read, "main_mem_write": written}
    rates |= {"gm_to_ub": _moved(core, "GM", "UB"), "ub_to_gm": _moved(core, "UB", "GM")}
    if kind == "aic":
        rates |= {"l1_read": _moved(core, source="L1"), "l1_write": _moved(core, target="L1")}
    row: CsvRow = {
        f"{kind}_{name}_bw(GB/s)": _gb_per_s(n, cycles, mhz) for name, n in rates.items()
    }
    row["read_main_memory_datas(KB)"] = read / 1024
    row["write_main_memory_datas(KB)"] = written / 1024
    for source, target in _VECTOR_ROUTES if kind == "aiv" else _CUBE_ROUTES:
        moved = _moved(core, source, target)
        row[f"{source}_to_{target}_datas(KB)"] = moved / 1024
        share = _gb_per_s(moved, cycles, mhz) / ceilings[source, target]
        row[f"{source}_to_{target}_bw_usage_rate(%)"] = 100 * min(share, 1.0)
    return row
