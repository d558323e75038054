"""`piton.profile`, its JSON and summary, and the timing helpers."""

import io
import json
import math

import pytest
import torch
import triton
import triton.language as tl
from rich.console import Console
from triton.backends.ascend.testing import do_bench_npu

import piton
from piton.report.summary import print_summary
from piton.target import load_target
from support import at_release_1_1, profiled


@triton.jit
def double(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(x + at, at < n), at < n)


@pytest.fixture
def launch():
    x, out = torch.ones(1024).npu(), torch.empty(1024, device="npu")
    return lambda **options: double[(8,)](x, out, 1024, BLOCK=128, **options)


def summary_of(profile):
    console = Console(file=io.StringIO(), width=100)
    print_summary(profile, console)
    return console.file.getvalue()


@at_release_1_1
def test_the_saved_profile_has_the_documented_fields(launch, tmp_path):
    with piton.profile() as profile:
        launch()
        torch.ones(3).npu().topk(1)
    saved = json.loads(profile.save(tmp_path / "new folder").read_text())
    assert saved == profile.to_dict()
    assert (saved["format"], saved["chip"]) == (1, "910B3")
    assert "simulated" in saved["notice"]
    assert saved["not_modelled"] == [{"op": "aten::topk", "calls": 1}]
    (record,) = saved["launches"]
    expected = {
        "kernel": "double",
        "kind": "vector",
        "grid": [8, 1, 1],
        "cores": 8,
        "constants": {"BLOCK": 128},
        "options": {"multibuffer": True},
        "basis": "simulated",
        "bytes": {"gm_read": 4096, "gm_write": 4096, "workspace": 0},
        "flops": {"cube": 0, "vector": 1024},
        "memory": {"UB": 512, "L1": 0, "L0A": 0, "L0B": 0, "L0C": 0},
    }
    assert {field: record[field] for field in expected} == expected
    assert record["args"][0] == {"name": "x", "dtype": "float32", "shape": [1024], "strides": [1]}
    assert record["duration_us"] == pytest.approx(record["cycles"] / 1800)
    assert set(record["pipes"]) == {"aiv.scalar", "aiv.vector", "aiv.mte2", "aiv.mte3"}
    for use in record["pipes"].values():
        assert use["busy"] + sum(use["waits"].values()) == pytest.approx(1)


def test_an_option_that_is_not_modelled_is_listed(launch):
    assert "option unit_flag" in profiled(lambda: launch(unit_flag=True)).uncalibrated


def test_a_profile_may_choose_its_chip_and_its_kernels(launch):
    with piton.profile(chip="910B4", kernel="dou*") as slow, piton.profile(kernel="other") as none:
        launch()
    assert (slow.chip, none.launches) == ("910B4", [])
    assert slow.launches[0].duration_us == pytest.approx(
        slow.launches[0].cycles / load_target("910B4").chip.mhz
    )
    assert torch.npu.get_device_name() == "Ascend910B3"


def test_the_summary_groups_repeats_and_hides_trials():
    configs = [triton.Config({"BLOCK": block}) for block in (16, 2048, 1 << 17)]
    tuned = triton.autotune(configs, key=["n"], reset_to_zero=["out"])(double)
    x, out = torch.ones(65536).npu(), torch.empty(65536, device="npu")
    with piton.profile() as profile:
        for _ in range(3):
            tuned[lambda meta: (triton.cdiv(65536, meta["BLOCK"]),)](x, out, 65536)
    assert tuned.best_config.kwargs == {"BLOCK": 2048}
    assert [launch.autotune_trial for launch in profile.launches] == [True] * 2 + [False] * 3
    text = summary_of(profile)
    assert "3 launches" in text
    assert "2 autotuning trials" in text
    assert text.count("BLOCK=") == 1


def test_the_summary_keeps_markup_as_text():
    @triton.jit
    def labelled(x, LABEL: tl.constexpr):
        tl.store(x, 1.0)

    with piton.profile() as profile:
        labelled[(1,)](torch.ones(1).npu(), "[/bold] :smile:")
    assert "LABEL=[/bold] :smile:" in summary_of(profile)


def test_do_bench_calls_twice_and_gives_the_cold_time(launch):
    with piton.profile() as profile:
        milliseconds = triton.testing.do_bench(launch)
    assert len(profile.launches) == 2
    assert milliseconds == pytest.approx(profiled(launch, l2="cold").duration_us / 1e3)
    assert do_bench_npu(launch) == pytest.approx(profiled(launch, l2="warm").duration_us / 1e3)
    assert triton.testing.do_bench(launch, quantiles=[0.5, 0.2]) == pytest.approx(
        [milliseconds] * 2
    )


def test_do_bench_npu_clears_l2_without_leaving_dirty_lines():
    x, out = torch.ones(40 << 15).npu(), torch.ones(40 << 15).npu()

    def launch():
        double[(80,)](x, out, len(x), BLOCK=16384)

    from_empty_us = profiled(launch).duration_us
    assert do_bench_npu(launch, clear_l2_cache=True) == pytest.approx(from_empty_us / 1e3)
    assert from_empty_us < profiled(launch, l2="cold").duration_us


def test_a_time_that_would_leave_out_pytorch_ops_is_nan(launch):
    x = torch.ones(8).npu()
    with pytest.warns(piton.PartialTimeWarning, match="aten::exp.*roofline"):
        assert math.isnan(triton.testing.do_bench(lambda: (launch(), x.exp())))
