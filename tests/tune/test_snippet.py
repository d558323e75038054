"""Tests that the code that `piton tune` prints gives the right result, or else an error."""

import pytest
import torch
import triton
import triton.language as tl
from tune_support import randn, tuned, zeros

from piton.tune import summary
from support import profiled

N = 100_000


@triton.jit
def double(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < n) * 2, at < n)


@triton.jit
def strided(x, out, n, BLOCK: tl.constexpr):
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(out + at, tl.load(x + at, at < n) * 2, at < n)


@triton.jit
def counted(x, out, n, num_blocks, CORES: tl.constexpr, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), num_blocks, CORES):
        at = block * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + at, tl.load(x + at, at < n) * 2, at < n)


@triton.jit
def batched(x, out, n, BLOCK: tl.constexpr):
    tiles = tl.cdiv(n, BLOCK)
    at = tl.program_id(0) % tiles * BLOCK + tl.arange(0, BLOCK)
    row = tl.program_id(0) // tiles * n
    tl.store(out + row + at, tl.load(x + row + at, at < n) * 2, at < n)


def pasted(kernel, grid, *args, shape=(N,), **values):
    """Returns the printed configs and grid function, after a search over `values`."""
    tuning = tuned(lambda: kernel[grid](randn(*shape), zeros(*shape), shape[-1], *args), **values)
    scope = {"triton": triton}
    exec(summary.as_python(tuning), scope)
    return scope[f"{tuning.kernel}_configs"], scope[f"{tuning.kernel}_grid"], tuning


def assert_doubles(launcher, *shape, **keywords):
    x, out = randn(*shape), zeros(*shape)
    launcher(x, out, shape[-1], **keywords)
    assert torch.equal(out, x * 2)


def test_a_stale_grid_is_refused_and_the_printed_one_suits_any_length():
    configs, grid, _ = pasted(double, (7,), 16_384, BLOCK=[2504, 4096])
    for some in (configs, configs[:1]):
        kernel = triton.autotune(some, ["n"])(double)
        for stale in ((7,), lambda meta: (7,)):
            with pytest.raises(ValueError, match=r"its own grid: launch double\[double_grid\]"):
                assert_doubles(kernel[stale], N)
        for n in (N, 3 * N + 1):
            assert_doubles(kernel[grid], n)
        assert_doubles(kernel[lambda meta: [triton.cdiv(N, meta["BLOCK"])]], N)
    assert_doubles(double[grid], N, **configs[0].kwargs)


def test_the_launchs_own_grid_function_goes_on_working():
    def own(n):
        return lambda meta: (triton.cdiv(n, meta["BLOCK"]),)

    configs, grid, _ = pasted(double, own(N), 16_384, BLOCK=[2504, 4096])
    kernel = triton.autotune(configs, ["n"])(double)
    assert_doubles(kernel[own(3 * N)], 3 * N)
    with pytest.raises(ValueError, match="its own grid"):
        assert_doubles(kernel[(7,)], N)
    with pytest.raises(ValueError, match="were not checked for"):
        assert_doubles(kernel[grid], 3 * N)


def test_each_config_runs_on_the_grid_that_it_was_timed_with():
    configs, grid, tuning = pasted(strided, (3,), 512, BLOCK=[512, 2504], grid0=[20, 40])
    assert len(configs) == len({repr(config.kwargs) for config in configs}) == 2
    x, out = randn(N), zeros(N)
    launch = profiled(lambda: strided[grid](x, out, N, **configs[0].kwargs))
    assert (launch.grid, launch.cycles) == (tuning.best[0].grid, tuning.best[0].measures["cycles"])
    assert_doubles(triton.autotune(configs, ["n"])(strided)[grid], 3 * N)


def test_a_derived_argument_is_not_used_at_another_length():
    configs, grid, _ = pasted(counted, (3,), 196, 3, 512, BLOCK=[2504], grid0=[40])
    kernel = triton.autotune(configs, ["n"])(counted)
    assert_doubles(kernel[grid], N)
    for launcher, keywords in ((kernel[grid], {}), (counted[grid], configs[0].kwargs)):
        with pytest.raises(ValueError, match=r"were not checked for.*300000"):
            assert_doubles(launcher, 3 * N, **keywords)
    with pytest.raises(KeyError):
        assert_doubles(counted[grid], N, **configs[0].kwargs | {"num_blocks": 7})


def test_a_grid_that_may_hide_a_batch_of_one_holds_for_that_shape_alone():
    configs, grid, _ = pasted(batched, (7,), 16_384, shape=(1, N), BLOCK=[2504])
    kernel = triton.autotune(configs, ["n"])(batched)
    assert_doubles(kernel[grid], 1, N)
    with pytest.raises(ValueError, match="were not checked for"):
        assert_doubles(kernel[grid], 2, N)


def test_a_tile_that_spans_a_row_holds_for_that_row_length_alone():
    @triton.jit
    def one_tile(x, out, n, BLOCK: tl.constexpr):
        at = tl.arange(0, BLOCK)
        tl.store(out + at, tl.load(x + at, at < n) * 2, at < n)

    configs, grid, _ = pasted(one_tile, lambda meta: (1,), 16_384, shape=(1000,), BLOCK=[1000])
    kernel = triton.autotune(configs[:1], ["n"])(one_tile)
    for each in (grid, (1,), lambda meta: (1,)):
        assert_doubles(kernel[each], 1000)
        with pytest.raises(ValueError, match="were not checked for"):
            assert_doubles(kernel[each], 1001)


@triton.jit
def reduce_row(x, out, n, HOW: tl.constexpr, BLOCK: tl.constexpr):
    """Each form is right where BLOCK divides n, and the first one everywhere."""
    row, total = x + tl.program_id(0) * n, tl.zeros((BLOCK,), tl.float32)
    for tile in range(n // BLOCK if HOW == "whole tiles" else tl.cdiv(n, BLOCK)):
        at = tile * BLOCK + tl.arange(0, BLOCK)
        values = tl.load(row + at, at < n, 0)
        if HOW == "unmasked":
            values = tl.load(row + at)
        elif HOW == "padding counts":
            values += 1
        total += values
    tl.store(out + tl.program_id(0), tl.sum(total))


@pytest.mark.parametrize("how", ["masked", "whole tiles", "unmasked", "padding counts"])
def test_a_mask_in_the_source_does_not_prove_that_other_lengths_are_safe(how):
    x = randn(3, 1024)
    tuning = tuned(lambda: reduce_row[(3,)](x, zeros(3), 1024, how, 64), BLOCK=[512])
    text, scope = summary.as_python(tuning), {"triton": triton}
    exec(text, scope)
    kernel = triton.autotune(scope["reduce_row_configs"][:1], ["n"])(reduce_row)
    assert kernel.configs[0].kwargs == {"BLOCK": 512}
    x, out = randn(3, 1088), zeros(3)
    if how == "masked":
        kernel[(3,)](x, out, 1088, how)
        torch.testing.assert_close(out, x.sum(1), atol=1e-3, rtol=0)
    else:
        assert "hold only for this launch's lengths" in text
        with pytest.raises(ValueError, match="were not checked for"):
            kernel[(3,)](x, out, 1088, how)


def test_a_flag_that_the_host_derives_from_the_size_holds_for_that_length_alone():
    @triton.jit
    def flagged(x, out, n, EVEN: tl.constexpr, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + at, tl.load(x + at, None if EVEN else at < n) * 2, at < n)

    _, grid, _ = pasted(flagged, (1563,), N % 64 == 0, 64, BLOCK=[2504])
    with pytest.raises(ValueError, match="were not checked for"):
        assert_doubles(flagged[grid], 64, EVEN=True, BLOCK=2504)


def test_a_launch_of_one_tile_does_not_validate_several():
    @triton.jit
    def scan_tiles(x, out, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + at, tl.cumsum(tl.load(x + at, at < n, 0), 0), at < n)

    def own(meta):
        return (triton.cdiv(meta["n"], meta["BLOCK"]),)

    configs, _, _ = pasted(scan_tiles, own, 1024, shape=(100,), BLOCK=[128])
    with pytest.raises(ValueError, match="were not checked for"):
        triton.autotune(configs[:1], ["n"])(scan_tiles)[own](randn(1000), zeros(1000), 1000)


def test_a_guessed_grid_that_would_be_short_at_another_length_is_not_used_there():
    @triton.jit
    def inclusive(x, out, last, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + at, tl.load(x + at, at <= last) * 2, at <= last)

    tuning = tuned(lambda: inclusive[(782,)](randn(N), zeros(N), N - 1, 128), BLOCK=[4096])
    assert tuning.scope.is_pinned


def test_a_grid_that_leaves_out_an_axis_holds_for_that_shape_alone():
    @triton.jit
    def rows(x, out, n, BLOCK: tl.constexpr):
        at, row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.program_id(1) * n
        tl.store(out + row + at, tl.load(x + row + at, at < n) * 2, at < n)

    _, grid, _ = pasted(rows, (7,), 16_384, shape=(1, N), BLOCK=[2504])
    with pytest.raises(ValueError, match="were not checked for"):
        assert_doubles(rows[grid], 2, N, BLOCK=2504)


def test_an_update_in_place_is_pointed_out():
    x = randn(N)
    tuning = tuned(lambda: double[(7,)](x, x, N, 16_384), BLOCK=[2504])
    assert "restore_value=['x', 'out']" in summary.as_python(tuning)


@triton.jit
def add_rows(x, out, n, BLOCK: tl.constexpr, SCALE: tl.constexpr = 1):
    for start in range(0, n, BLOCK):
        at = tl.program_id(0) * n + start + tl.arange(0, BLOCK)
        inside = start + tl.arange(0, BLOCK) < n
        tl.atomic_add(out + at, tl.load(x + at, inside) * SCALE, inside)


def clear_out(args):
    args["out"].zero_()


@pytest.mark.parametrize("hook", [clear_out, lambda args: clear_out(args)])
def test_it_keeps_the_kernels_own_config_values_and_an_unaffected_grid(hook):
    own = triton.autotune([triton.Config({"BLOCK": 64, "SCALE": 2}, pre_hook=hook)], [])(add_rows)
    tuning = tuned(lambda: own[(3,)](randn(3, 500), randn(3, 500), 500), BLOCK=[512])
    scope = {"triton": triton, "clear_out": clear_out}
    exec(summary.as_python(tuning), scope)
    kernel = triton.autotune(scope["add_rows_configs"], ["n"])(add_rows)
    x, out = randn(5, 900), randn(5, 900)
    if hook is not clear_out:
        with pytest.raises(NameError, match="own_pre_hook"):
            kernel[(5,)](x, out, 900)
        scope["own_pre_hook"] = hook
    kernel[(5,)](x, out, 900)
    assert torch.equal(out, x * 2)
    again = tuned(lambda: kernel[(5,)](x, out, 900), BLOCK=[512])
    assert again.config_hook == ("clear_out" if hook is clear_out else "own_pre_hook")


def assert_pasted_as_timed(tuning, kernel, *args):
    """Launches each printed config as an autotuner does, and compares it with its trial."""
    scope = {"triton": triton}
    exec(summary.as_python(tuning), scope)
    configs = scope[f"{tuning.kernel}_configs"]
    grid = scope.get(f"{tuning.kernel}_grid", tuple(tuning.original.grid))
    timed = {trial.measures["cycles"] for trial in tuning.best}
    assert len(timed) > 1
    launches = [triton.autotune([config], [])(kernel)[grid] for config in configs]
    assert {profiled(lambda each=each: each(*args)).cycles for each in launches} == timed


def test_a_pasted_config_keeps_its_stages():
    args = randn(N), zeros(N), N
    varied = tuned(lambda: strided[(3,)](*args, 512), num_stages=[1, 2])
    assert_pasted_as_timed(varied, strided, *args, 512)
    kernel = triton.autotune([triton.Config({"BLOCK": 512}, num_stages=1)], [])(strided)
    assert_pasted_as_timed(tuned(lambda: kernel[(3,)](*args), BLOCK=[512, 1024]), strided, *args)


@triton.jit
def mixed(x, out):
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    for trip in range(16):
        tile = tl.load(x + trip * 1024 + at)
        tl.store(out + trip * 1024 + at, tl.abs(tl.dot(tile, tile)))


def test_a_pasted_config_keeps_the_pipelines_depth_without_multibuffering():
    args = randn(16 * 1024), zeros(16 * 1024)
    tuning = tuned(
        lambda: mixed[(1,)](*args), multibuffer=[False], set_workspace_multibuffer=[1, 4]
    )
    assert_pasted_as_timed(tuning, mixed, *args)


def test_a_launch_with_multibuffer_mode_can_be_tuned():
    args, mode = (randn(N), zeros(N), N), {"gm": 1, "l1": 1, "l0c": 1, "ub": 1}
    tuning = tuned(lambda: strided[(3,)](*args, 512, multibuffer_mode=mode), BLOCK=[512])
    single = profiled(lambda: strided[(3,)](*args, 512, multibuffer=False))
    assert tuning.original.measures["cycles"] == single.cycles
