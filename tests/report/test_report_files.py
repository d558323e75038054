"""The terminal summary, the JSON, msprof's files and the trace agree with each other."""

import csv
import io
import json
import re
import shutil
from collections import Counter

import pytest
import torch
import torch_npu
from rich.console import Console

import piton
from piton.profiling import details
from piton.report.summary import print_summary
from piton.validation.kernels.elementwise import map_span
from support import faults

# This header is what msprof exported on a 910B3.
OP_SUMMARY = (
    "Device_id,Model ID,Task ID,Stream ID,Op Name,OP Type,OP State,Task Type,Task Start Time(us),"
    "Task Duration(us),Task Wait Time(us),Block Num,Mix Block Num,HF32 Eligible,Input Shapes,"
)
RATIOS = {"aic.cube": "aic_mac", "aiv.vector": "aiv_vec"}


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, strict=True))


def summary_of(profile, width=200):
    console = Console(file=io.StringIO(), width=width)
    print_summary(profile, console)
    return console.file.getvalue()


def small(**settings):
    with piton.profile(**settings) as profile:
        for programs in range(1, 6):
            faults.add(8 * 64, 64, programs)
            faults.total(4096)
    return profile


def test_op_summary_has_msprofs_columns_and_the_profiles_numbers(three_kinds):
    profile, folder = three_kinds
    (path,) = folder.glob("op_summary_*.csv")
    header = path.read_text().splitlines()[0]
    assert header.startswith(OP_SUMMARY)
    assert header.endswith(",aiv_icache_miss_rate,cube_utilization(%),basis,uncalibrated")
    rows = rows_of(path)
    assert [row["Task Type"] for row in rows] == ["MIX_AIC", "AI_CORE", *["AI_VECTOR_CORE"] * 2]
    assert [(row["Block Num"], row["Mix Block Num"]) for row in rows[:2]] == [
        ("20", "40"),
        ("20", "0"),
    ]
    assert (rows[1]["Input Shapes"], rows[1]["Output Data Types"]) == (
        '"640,512;512,512"',
        "FLOAT16",
    )
    for row, launch in zip(rows, profile.launches, strict=True):
        assert float(row["Task Duration(us)"]) == pytest.approx(launch.duration_us, abs=1e-6)
        assert (row["basis"], row["uncalibrated"]) == ("simulated", ";".join(launch.uncalibrated))
        for pipe, use in launch.pipes.items():
            name = RATIOS.get(pipe, pipe.replace(".", "_"))
            time_us = float(row["aicore_time(us)" if pipe.startswith("aic") else "aiv_time(us)"])
            assert float(row[f"{name}_ratio"]) == pytest.approx(use["busy"], abs=1e-6)
            assert float(row[f"{name}_time(us)"]) == pytest.approx(use["busy"] * time_us, abs=1e-5)
            assert time_us < launch.duration_us


def test_op_statistic_sums_each_kernel(three_kinds):
    profile, folder = three_kinds
    rows = {row["OP Type"]: row for row in rows_of(next(folder.glob("op_statistic_*.csv")))}
    adds = [launch.duration_us for launch in profile.launches[2:]]
    assert (rows["add_kernel"]["Count"], rows["add_kernel"]["basis"]) == ("2", "simulated")
    assert float(rows["add_kernel"]["Total Time(us)"]) == pytest.approx(sum(adds))
    assert sum(float(row["Ratio(%)"]) for row in rows.values()) == pytest.approx(100)


def test_the_op_level_files_add_up_to_their_launch(three_kinds):
    profile, folder = three_kinds
    for index, launch in enumerate(profile.launches):
        place = folder / "launches" / str(index) if index else folder
        (basics,) = rows_of(place / "OpBasicInfo.csv")
        assert (basics["Op Name"], basics["Op Type"]) == (launch.kernel, launch.kind)
        assert float(basics["Task Duration(us)"]) == pytest.approx(launch.duration_us)
        cores, memories = rows_of(place / "PipeUtilization.csv"), rows_of(place / "Memory.csv")
        assert {row["basis"] for row in (basics, *cores, *memories)} == {"simulated"}
        for pipe, use in launch.pipes.items():
            name = pipe.replace(".", "_").replace("vector", "vec")
            own = [row for row in cores if row[f"{name}_ratio"] != "NA"]
            busy, total = (
                sum(float(row[f"{c}_time(us)"]) for row in own) for c in (name, name[:3])
            )
            assert busy / total == pytest.approx(use["busy"], abs=1e-5)
        moved = sum(
            float(row[f"{way}_main_memory_datas(KB)"])
            for row in memories
            for way in ("read", "write")
        )
        assert moved * 1024 == pytest.approx(sum(launch.bytes.values()))
    assert [row["sub_block_id"] for row in rows_of(folder / "Memory.csv")[:3]] == [
        "cube0",
        "vector0",
        "vector1",
    ]


def test_a_usage_rate_is_a_share_of_msprofs_ceiling(three_kinds):
    row = rows_of(three_kinds[1] / "launches" / "2" / "Memory.csv")[0]
    for route, ceiling in [("GM_to_UB", 214.11), ("UB_to_GM", 181.75)]:
        gb_per_s = float(row[f"{route}_datas(KB)"]) / 2**20 / float(row["aiv_time(us)"]) * 1e6
        usage = float(row[f"{route}_bw_usage_rate(%)"])
        assert usage == pytest.approx(100 * gb_per_s / ceiling, rel=1e-4)


def test_a_later_run_removes_its_stale_files_but_not_those_from_a_board(three_kinds, tmp_path):
    shutil.copytree(three_kinds[1], tmp_path, dirs_exist_ok=True)
    (tmp_path / "Memory.csv").write_text("block_id,sub_block_id\n")
    small().save(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "Memory.csv",
        "op_statistic_simulated.csv",
        "op_summary_simulated.csv",
        "profile.json",
        "report.html",
        "trace.json",
    ]


def test_the_terminal_shows_the_profiles_numbers(three_kinds):
    profile, _ = three_kinds
    text = summary_of(profile)
    assert f"4 launches, {profile.duration_us:.2f} us simulated" in text
    for launch in profile.launches[:2]:
        own = re.search(rf"#\d {launch.kernel} .*?\n\n", text, re.DOTALL)[0]
        for pipe, use in launch.pipes.items():
            assert re.search(rf"{pipe} +[█·]+ +{use['busy']:.0%}", own)
        assert all(f"{finding['id']} at " in own for finding in launch.findings)


def test_the_trace_has_the_launches_and_the_last_cores_pipes(three_kinds):
    profile, folder = three_kinds
    trace = json.loads((folder / "trace.json").read_text())
    events = trace["traceEvents"]
    assert "simulated" in trace["otherData"]["notice"]
    assert all("Simulated" in e["args"]["name"] for e in events if e["name"] == "process_name")
    launches = [event for event in events if event.get("cat") == "launch"]
    for event, launch in zip(launches, profile.launches, strict=True):
        assert event["dur"] == pytest.approx(launch.duration_us, abs=1e-3)
        assert event["args"]["pipes"] == launch.pipes

    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    busy, ends = Counter(), {}
    for event in (each for each in events if each["ph"] == "X"):
        assert round(1e3 * event["ts"]) >= ends.get(event["tid"], 0)
        ends[event["tid"]] = round(1e3 * (event["ts"] + event["dur"]))
        if event["cat"] == "busy" and event["ts"] < launches[1]["ts"]:
            busy[names[event["tid"]]] += event["dur"]
    detail = profile.details[0]
    cube = next(core for core in detail["cores"] if core["core"] == detail["timeline"]["core"])
    for pipe, cycles in cube["busy"].items():
        assert busy[f"aic.{pipe}"] == pytest.approx(cycles / 1800, rel=0.02)
    flows = Counter(event["ph"] for event in events if event.get("cat") == "flag")
    assert flows["s"] == flows["f"] > 0


def test_hostile_text_stays_text(hostile):
    profile, folder, name = hostile
    shown = name.replace("\x1b", "\\x1b")
    assert piton.Profile.load(folder).to_dict() == profile.to_dict()
    assert shown in summary_of(profile)
    assert "\x1b" not in summary_of(profile)
    assert name in [
        event["name"] for event in json.loads((folder / "trace.json").read_text())["traceEvents"]
    ]
    first, second = rows_of(folder / "op_summary_simulated.csv")
    assert (first["Op Name"], second["Op Name"]) == ("plain", f"'{shown}")
    for path in folder.rglob("*.csv"):
        for row in rows_of(path):
            assert None not in row
            assert not any(cell.startswith("=") for cell in row.values())


def test_a_loaded_profile_writes_the_same_files(three_kinds, tmp_path):
    _, folder = three_kinds
    piton.Profile.load(folder / "profile.json").save(tmp_path)
    for path in filter(lambda each: each.is_file(), folder.rglob("*")):
        assert (tmp_path / path.relative_to(folder)).read_bytes() == path.read_bytes(), path


def test_a_profile_from_before_the_added_fields_still_opens(three_kinds, tmp_path):
    new = three_kinds[0].to_dict()
    old = {key: new[key] for key in ("format", "chip", "notice", "not_modelled")}
    old["launches"] = [dict(list(launch.items())[:21]) for launch in new["launches"]]
    assert "autotune_trial" in old["launches"][0] and "blocks" not in old["launches"][0]
    (tmp_path / "profile.json").write_text(json.dumps(old), encoding="utf-16")
    loaded = piton.Profile.load(tmp_path)
    assert loaded.cycles == three_kinds[0].cycles
    assert len(rows_of(loaded.save(tmp_path / "new").parent / "op_summary_simulated.csv")) == 4


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda text: text[: len(text) // 2], "is not a profile"),
        (lambda text: "[]", "Expected `object`, got `array`"),
        (lambda text: "[" * 100_000, "is not a profile"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "format is 2"),
        (lambda text: text.replace('"kernel":', '"name":'), "field `kernel` - at `$.launches[0]`"),
        (
            lambda text: re.sub('"cycles":\\d+', '"cycles":"9"', text, count=1),
            "got `str` - at `$.launches[0].cycles`",
        ),
        (
            lambda text: re.sub('"duration_us":[\\d.]+', '"duration_us":NaN', text),
            "at `$.launches[0].duration_us`",
        ),
        (lambda text: text.replace('"busy":', '"use":'), "missing required field `busy`"),
        (lambda text: text.replace('"constants":{', '"constants":{"x":1e999,'), "Out of range"),
    ],
)
def test_a_damaged_profile_is_a_clear_error(three_kinds, tmp_path, damage, complaint):
    (tmp_path / "profile.json").write_text(damage((three_kinds[1] / "profile.json").read_text()))
    with pytest.raises(piton.InvalidInputError, match=re.escape(complaint)):
        piton.Profile.load(tmp_path)


def test_skip_and_count_choose_among_the_chosen_kernels_launches():
    everything = [launch for launch in small().launches if launch.kernel == "add_kernel"]
    some = small(kernel="add*", launch_skip=1, launch_count=2).launches
    assert [launch.grid[0] for launch in some] == [2, 3]
    assert [launch.cycles for launch in some] == [launch.cycles for launch in everything[1:3]]
    assert small(launch_skip=10).launches == []


@pytest.mark.parametrize(
    "settings", [{"launch_skip": -1}, {"launch_count": 0}, {"launch_skip": 1.5}, {"detail": "all"}]
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(piton.InvalidInputError, match=next(iter(settings))):
        small(**settings)


def test_only_the_costliest_groups_keep_a_detail():
    x = faults.empty(1 << 20)
    with piton.profile(detail="stalls") as profile:
        for tiles in [*range(1, 3 * details.MAX_GROUPS), 1000]:
            part = x[: 64 * tiles]
            faults.add_kernel[(1,)](part, part, part, len(part), 64)
    assert len(profile.details) == details.MAX_GROUPS
    assert len(profile.launches) - 1 in profile.details
    assert all(launch.critical_path for launch in profile.launches)


def test_an_empty_profile_has_files_but_no_totals(tmp_path):
    with piton.profile() as profile:
        pass
    assert piton.Profile.load(profile.save(tmp_path)).launches == []
    with pytest.raises(piton.InvalidInputError, match="no launch"):
        _ = profile.cycles


def test_torch_npus_profiler_writes_its_active_steps(tmp_path):
    profiler, x = torch_npu.profiler, torch.zeros(40 << 13).npu()

    def launch():
        faults.add_kernel[(40,)](x, x, x, len(x), 1024)

    with profiler.profile(
        activities=[profiler.ProfilerActivity.NPU],
        schedule=profiler.schedule(wait=1, warmup=1, active=2, repeat=2, skip_first=1),
        on_trace_ready=profiler.tensorboard_trace_handler(str(tmp_path)),
        experimental_config=profiler._ExperimentalConfig(l2_cache=False),
    ) as session:
        for _ in range(12):
            launch()
            session.step()
    files = sorted(tmp_path.glob("*_ascend_pt/ASCEND_PROFILER_OUTPUT/kernel_details.csv"))
    stretches = [rows_of(file) for file in files]
    assert [[row["Step Id"] for row in rows] for rows in stretches] == [["3", "4"], ["7", "8"]]
    with piton.profile(l2="warm") as warm:
        launch()
    row = stretches[0][0]
    assert (row["Name"], row["Type"], row["basis"]) == ("add_kernel", "add_kernel", "simulated")
    assert float(row["Duration(us)"]) == pytest.approx(warm.duration_us)
    assert rows_of(files[0].with_name("op_statistic.csv"))[0]["Count"] == "2"
    assert len(list(tmp_path.glob("*/PROF_*/mindstudio_profiler_output/op_summary_*.csv"))) == 2
    session.export_chrome_trace(str(tmp_path / "chrome.json"))
    assert (tmp_path / "chrome.json").read_text() == files[1].with_name(
        "trace_view.json"
    ).read_text()


def test_torch_npus_profiler_warns_of_the_ops_that_it_leaves_out(tmp_path):
    handler = torch_npu.profiler.tensorboard_trace_handler(str(tmp_path))
    with (
        pytest.warns(piton.PartialTimeWarning, match="aten::exp"),
        torch_npu.profiler.profile(on_trace_ready=handler),
    ):
        torch.ones(4).npu().exp()


def test_a_narrow_terminal_cuts_off_no_busy_share():
    with piton.profile() as profile:
        faults.add(8 * 64, 64, 1)
    lines = summary_of(profile, width=56).splitlines()
    for pipe, use in profile.launches[0].pipes.items():
        (line,) = (line for line in lines if line.startswith(f"  {pipe} "))
        assert f" {use['busy']:.0%} " in line


def test_bandwidths_use_msprofs_binary_gigabyte(three_kinds):
    row = rows_of(three_kinds[1] / "Memory.csv")[1]
    gib = float(row["GM_to_UB_datas(KB)"]) / 2**20
    assert gib > 0
    seconds = float(row["aiv_time(us)"]) / 1e6
    assert float(row["aiv_gm_to_ub_bw(GB/s)"]) == pytest.approx(gib / seconds, rel=1e-4)


def test_the_310ps_tables_have_its_vector_pipe(tmp_path):
    x, y = torch.zeros(2, 8192).npu()
    with piton.profile(chip="310P3", kernel="*") as profile:
        map_span[(2,)](x, y, 8192, "gelu", 4096, 1024)
    profile.save(tmp_path)
    busy = profile.launches[0].pipes["aic.vector"]["busy"]
    (task,) = rows_of(tmp_path / "op_summary_simulated.csv")
    assert task["Task Type"] == "AI_CORE" and busy > 0.1
    for row in (task, *rows_of(tmp_path / "PipeUtilization.csv")):
        assert float(row["aic_vec_ratio"]) == pytest.approx(busy, abs=0.01)
    assert float(rows_of(tmp_path / "Memory.csv")[0]["aic_gm_to_ub_bw(GB/s)"]) > 0
