"""Every cycle is counted once, and is attributed to the right line and buffer."""

import inspect
from collections import Counter

import pytest
import torch
import triton
import triton.language as tl

import piton
from stage4_attention import online_softmax
from support import faults, profiled
from support.faults import empty


@triton.jit
def locked(lock, total):
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(total, tl.load(total) + 1)
    tl.atomic_xchg(lock, 0)


def attention(length=300, **options):
    q, k, v = torch.zeros(3, 5, length, 64, dtype=torch.float16).npu()
    online_softmax.attention(q, k, v, True, **options)


LAUNCHES = {
    "vector": lambda: faults.add(40 << 13, 1024),
    "rounds": lambda: faults.add(40 << 13, 1024, 320),
    "gather": lambda: faults.gather(8),
    "cube": lambda: faults.matmul((640, 512, 512), (128, 128, 128)),
    "mix": lambda: attention(**online_softmax.IN_TURNS),
    "pipelined": attention,
    "lock": lambda: locked[(50,)](empty(1, dtype=torch.int32), empty(1)),
}


def explained(launch, **settings):
    with piton.profile(detail="stalls", **settings) as profile:
        launch()
    return profile.launches[0], profile.details[0]


@pytest.mark.parametrize("name", LAUNCHES)
def test_the_tables_add_up_to_the_launchs_cycles(name):
    launch, detail = explained(LAUNCHES[name], timeline_events=10**6)
    plain = profiled(LAUNCHES[name], detail="times")
    assert (launch.cycles, launch.pipes) == (plain.cycles, plain.pipes)
    assert sum(row["cycles"] for row in launch.critical_path) == pytest.approx(launch.cycles, abs=1)
    for pipe, use in launch.pipes.items():
        assert use["busy"] + sum(use["waits"].values()) == pytest.approx(1)
        waits = Counter()
        for stall in launch.stalls:
            if stall["pipe"] == pipe:
                waits[stall["waits_for"]] += stall["share"]
        assert +waits == pytest.approx(use["waits"])
        by_line = sum(row["busy"] for row in detail["lines"] if row["pipe"] == pipe)
        kind, own = pipe.split(".")
        cores = [core for core in detail["cores"] if core["kind"] == kind]
        by_core = sum(core["busy"][own] for core in cores) / sum(core["cycles"] for core in cores)
        assert (by_line, by_core) == pytest.approx((use["busy"], use["busy"]))
    assert (
        sum(core["programs"] for core in detail["cores"] if core["kind"] == kind) % launch.blocks
        == 0
    )


@pytest.mark.parametrize("name", LAUNCHES)
def test_the_spans_of_a_lane_cover_its_cores_time_without_gaps(name):
    launch, detail = explained(LAUNCHES[name], timeline_events=10**6)
    timeline = detail["timeline"]
    assert timeline["is_whole"]
    assert timeline["end"] == pytest.approx(launch.cycles, abs=1)
    cores = [core for core in detail["cores"] if core["core"] == timeline["core"]]
    lanes = iter(timeline["lanes"])
    for core in cores:
        for _, lane in zip(core["busy"], lanes, strict=False):
            spans, slack = lane["spans"], 0.01 * len(lane["spans"])
            assert all(a[1] <= b[0] for a, b in zip(spans, spans[1:], strict=False))  # noqa: RUF007
            assert sum(end - begin for begin, end, _ in spans) == pytest.approx(
                core["cycles"], abs=slack
            )
            busy = sum(end - begin for begin, end, at in spans if "name" in timeline["labels"][at])
            assert busy == pytest.approx(core["busy"][lane["pipe"].split(".")[1]], abs=slack)


@triton.jit
def chain(x, out, TRIPS: tl.constexpr):
    for trip in range(TRIPS):
        at = trip % 8 * 2048 + tl.arange(0, 2048)
        tile = tl.load(x + at)
        result = tl.exp(tile)
        tl.store(out + at, result)


def line_of(text):
    lines, first = inspect.getsourcelines(chain.fn)
    return first + next(at for at, line in enumerate(lines) if text in line)


def run_chain(trips, **options):
    return lambda: chain[(1,)](empty(8 * 2048), empty(8 * 2048), trips, **options)


def test_a_wait_names_both_lines_and_the_buffer():
    launch, _ = explained(run_chain(50, multibuffer=False))
    load, exp, store = map(line_of, ("tl.load", "tl.exp", "tl.store"))
    longest = {stall["pipe"]: stall for stall in reversed(launch.stalls)}
    found = {
        pipe: tuple(longest[pipe][key] for key in ("line", "waits_for", "cause_line", "reason"))
        for pipe in ("aiv.mte2", "aiv.vector", "aiv.mte3")
    }
    # The result reuses its input's buffer, so the next load waits for the store.
    assert found == {
        "aiv.vector": (exp, "aiv.mte2", load, "data"),
        "aiv.mte3": (store, "aiv.vector", exp, "data"),
        "aiv.mte2": (load, "aiv.mte3", store, "space"),
    }
    assert all(longest[pipe]["buffer"].endswith("f32[2048]") for pipe in found)


def test_with_no_overlap_all_work_is_on_the_critical_path_however_long():
    # The loop is long enough for the simulator to prune its critical paths several times.
    launch, detail = explained(run_chain(40_000, multibuffer=False), timing_only=True)
    for pipe in ("aiv.mte2", "aiv.vector", "aiv.mte3"):
        work = [row for row in launch.critical_path if row["activity"] != "flag"]
        critical = sum(row["cycles"] for row in work if row["pipe"] == pipe)
        assert critical == pytest.approx(
            launch.pipes[pipe]["busy"] * launch.block_cycles, rel=0.001
        )
    timeline = detail["timeline"]
    assert not timeline["is_whole"]
    assert (
        max(lane["spans"][-1][1] for lane in timeline["lanes"])
        == timeline["end"]
        < launch.cycles / 50
    )


def test_pruning_loses_no_cycle_among_many_cores():
    launch, _ = explained(lambda: attention(2500), timing_only=True)
    assert sum(row["cycles"] for row in launch.critical_path) == pytest.approx(launch.cycles, abs=1)


def test_hidden_work_is_not_on_the_critical_path():
    launch, _ = explained(lambda: faults.power(True, 40 << 18), l2="warm")
    by_pipe = Counter()
    for row in launch.critical_path:
        by_pipe[row["pipe"]] += row["cycles"] / launch.cycles
    assert launch.pipes["aiv.mte3"]["busy"] > 5 * by_pipe["aiv.mte3"]
    assert by_pipe["aiv.vector"] > 0.8


def test_a_spin_waits_for_another_program():
    launch, _ = explained(LAUNCHES["lock"])
    stall = next(each for each in launch.stalls if each["waits_for"] == "other-program")
    assert (stall["reason"], stall["buffer"]) == ("signal", "GM lock")


@pytest.mark.parametrize("name", ["vector", "cube", "mix"])
def test_no_two_values_occupy_one_address_at_once(name):
    _, detail = explained(LAUNCHES[name])
    buffers = {buffer["id"]: buffer for buffer in detail["buffers"]}
    last_end, addresses = {}, {}
    for begin, end, buffer, address in detail["timeline"]["tenancies"]:
        assert last_end.get((buffer, address), 0) <= begin < end
        last_end[buffer, address] = end
        addresses.setdefault(buffer, set()).add(address)
    assert any(len(used) == 2 for used in addresses.values())
    assert all(used <= set(buffers[buffer]["addresses"]) for buffer, used in addresses.items())


def test_the_bytes_on_each_edge_are_those_of_the_tiles():
    M, N, K, BM, BN = 640, 512, 512, 128, 128
    launch, detail = explained(LAUNCHES["cube"], l2="cold")
    paths = sum((Counter(core["paths"]) for core in detail["cores"]), Counter())
    a, b = 2 * M * K * N // BN, 2 * K * N * M // BM
    assert (paths["GM->L1"], paths["L1->L0A"], paths["L1->L0B"]) == (a + b, a, b)
    assert paths["L0C->GM"] == 2 * M * N
    assert (launch.inputs, launch.outputs) == (["a", "b"], ["c"])
    assert explained(LAUNCHES["vector"], l2="cold")[0].l2_hit_rate == 0
    assert explained(LAUNCHES["vector"], l2="warm")[0].l2_hit_rate == 1
    assert 0 < launch.l2_hit_rate <= 1 - 2 * (M * K + K * N) / (a + b) + 0.2
