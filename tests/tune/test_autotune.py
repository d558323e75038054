"""Tests that `triton.autotune` picks by simulated time, and has Triton-Ascend's extensions."""

import json
import warnings

import pytest
import torch
import triton
import triton.language as tl

import piton
from support import profiled

N = 200_000


@triton.jit
def double(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < n) * 2, at < n)


@triton.jit
def double_in_tiles(x, out, n, BLOCK: tl.constexpr, SUB: tl.constexpr):
    for trip in range(BLOCK // SUB):
        at = tl.program_id(0) * BLOCK + trip * SUB + tl.arange(0, SUB)
        tl.store(out + at, tl.load(x + at, at < n) * 2, at < n)


@triton.jit
def row_sums(x, out, rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    column = tl.arange(0, COLUMNS)[None, :]
    tile = tl.load(x + row[:, None] * columns + column, (row[:, None] < rows) & (column < columns))
    tl.store(out + row, tl.sum(tile, 1), row < rows)


def grid(meta):
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)


def blocks(*sizes, **settings):
    return [triton.Config({"BLOCK": size}, **settings) for size in sizes]


@pytest.fixture
def x():
    return torch.randn(N).npu()


def doubled(kernel, x, launch_grid=grid, **given):
    out = torch.zeros_like(x)
    kernel[launch_grid](x, out, len(x), **given)
    assert torch.equal(out, x * 2)
    return kernel.best_config.kwargs


def test_it_picks_the_config_that_a_profile_finds_fastest(x):
    sizes, out = (64, 1024, 5000, 40_000), torch.empty_like(x)
    cycles = {n: profiled(lambda n=n: double[grid](x, out, N, n), l2="cold").cycles for n in sizes}
    tuned = triton.autotune(blocks(*sizes, 1 << 17), ["n"])(double)
    assert doubled(tuned, x) == {"BLOCK": min(cycles, key=cycles.get)}


def test_it_honours_the_pruning_hooks_and_a_configs_own(x):
    seen = []
    pruning = {
        "early_config_prune": lambda configs, args, **_: configs[1:],
        "perf_model": lambda BLOCK, **_: BLOCK,
        "top_k": 2,
    }
    configs = blocks(32, 64, 128, 4096, pre_hook=lambda args: seen.append(args["BLOCK"]))
    assert doubled(triton.autotune(configs, ["n"], pruning)(double), x) == {"BLOCK": 128}
    assert seen == [64, 128, 128]


def test_a_post_hook_sees_each_trials_values(x):
    right = []

    def look(args, exception):
        right.append(torch.equal(args["out"], x * 2))

    doubled(triton.autotune(blocks(1024, 2048), ["n"], post_hook=look)(double), x)
    assert right == [True, True]


@pytest.mark.filterwarnings("error")
def test_an_update_in_place_is_warned_of_unless_it_is_restored(x):
    expected = x * 4
    triton.autotune(blocks(1024, 2048), ["n"], restore_value=["x"])(double)[grid](x, x, N)
    with pytest.warns(RuntimeWarning, match="reads and writes x, out"):
        triton.autotune(blocks(1024, 2048), ["n"])(double)[grid](x, x, N)
    assert torch.equal(x, expected)


def test_each_chip_has_its_own_pick(x):
    tuned = triton.autotune(blocks(1024, 2048), ["n"])(double)
    for chip, trials in (("910B3", 2), ("910B2", 2), ("910B3", 0)):
        with piton.profile(chip) as profile:
            doubled(tuned, x)
        assert len(profile.launches) == trials + 1


HINTS = {
    "split_params": {"x": "BLOCK"},
    "tiling_params": {"x": "SUB"},
    "low_dim_axes": ["x"],
    "reduction_axes": [],
}


@pytest.mark.parametrize(("key", "hints"), [(["n"], None), ({"x": "n"}, HINTS)])
def test_generated_configs_fill_the_cores(x, key, hints, tmp_path):
    tuned = triton.autotune([], key, hints=hints, auto_prof_dir=tmp_path)(double_in_tiles)
    best = doubled(tuned, x, multibuffer=True)
    assert 20 < triton.cdiv(N, best["BLOCK"]) <= 40
    (launch,) = json.loads((tmp_path / "profile.json").read_text())["launches"]
    assert launch["constants"] == best


def test_generated_configs_join_the_users_and_try_multibuffering(x):
    tuned = triton.autotune(blocks(24), ["n"], hints={"auto_gen_config": True})(double)
    doubled(tuned, x[:3000])
    tried = [config.kwargs for config in tuned.configs_timings]
    assert tried[-1] == {"BLOCK": 24}
    assert tried[1] == tried[0] | {"multibuffer": False}


def test_a_generated_tile_divides_a_share_that_the_launch_fixes(x):
    best = doubled(triton.autotune([], ["n"])(double_in_tiles), x, BLOCK=6144, multibuffer=True)
    assert 6144 % best["SUB"] == 0


def test_a_generated_tile_spans_an_axis_that_has_no_loop():
    x, out = torch.randn(300, 70).npu(), torch.zeros(300).npu()
    tuned = triton.autotune([], ["rows", "columns"])(row_sums)
    tuned[lambda meta: (triton.cdiv(300, meta["ROWS"]),)](x, out, 300, 70, multibuffer=True)
    torch.testing.assert_close(out, x.sum(1))


def test_what_cannot_be_generated_is_named(x):
    with pytest.raises(ValueError, match=r"Missing required arguments: \['BLOCK'\].*the grid"):
        doubled(triton.autotune([], ["n"])(double), x, (40,))
    with pytest.raises(ValueError, match="tiling_params must be a dict"):
        triton.autotune([], {"x": "n"}, hints={"split_params": {"x": "BLOCK"}})(double)


@triton.jit
def row_means(x, out, n, BLOCK: tl.constexpr):
    """This kernel is right only if BLOCK divides n, although its load has a mask."""
    total = 0.0
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        total += tl.sum(tl.load(x + tl.program_id(0) * n + at, at < n, 0.0)) / BLOCK
    tl.store(out + tl.program_id(0), total / tl.cdiv(n, BLOCK))


@pytest.mark.parametrize("configs", [[], blocks(16)])
def test_a_generated_config_that_changes_the_result_is_not_picked(configs):
    n = 3 * 17 * 1024
    tuned = triton.autotune(configs, ["n"], hints={"auto_gen_config": True})(row_means)
    x, out = torch.zeros(2, n).npu(), torch.zeros(2).npu()
    tuned[(2,)](x, out, n)
    tuned[(2,)](x + 1, out, n)
    assert out.tolist() == [1, 1]
    assert tuned.best_config.kwargs["BLOCK"] == 1024


def test_a_size_that_is_part_of_the_result_cannot_be_generated(x):
    @triton.jit
    def centre_groups(x, out, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        values = tl.load(x + at, at < n, 0.0)
        tl.store(out + at, values - tl.sum(values) / BLOCK, at < n)

    with pytest.raises(piton.InvalidInputError, match="no two tilings give the same result"):
        triton.autotune([], ["n"])(centre_groups)[grid](x[:4096], torch.zeros(4096).npu(), 4096)


def test_a_generated_tile_is_not_kept_for_a_longer_row_that_the_key_leaves_out():
    tuned = triton.autotune([], ["rows"])(row_sums)
    for columns in (70, 200, 70):
        x, out = torch.randn(30, columns).npu(), torch.zeros(30).npu()
        with piton.profile(detail="times") as profile:
            tuned[lambda meta: (triton.cdiv(30, meta["ROWS"]),)](x, out, 30, columns)
        torch.testing.assert_close(out, x.sum(1))
    assert len(profile.launches) == 1


def test_only_a_hook_that_resets_the_tensor_stops_the_warning(x):
    with pytest.warns(RuntimeWarning, match="reads and writes x, out"):
        triton.autotune(blocks(1024, 2048, pre_hook=len), ["n"])(double)[grid](x, x, N)
    resetting = blocks(1024, 2048, pre_hook=lambda args: args["x"].fill_(1))
    with warnings.catch_warnings(action="error"):
        triton.autotune(resetting, ["n"])(double)[grid](x, x, N)


def test_under_check_an_update_that_trials_would_repeat_is_an_error(x, turn_on_check):
    turn_on_check()
    with pytest.raises(piton.InvalidInputError, match="each autotuning trial would update it"):
        triton.autotune(blocks(1024, 2048), ["n"])(double)[grid](x, x, N)
