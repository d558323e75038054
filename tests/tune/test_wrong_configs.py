"""Tests that no config that changes the result is offered, even if the launch's inputs hide it."""

from unittest import mock

import pytest
import torch
import triton
import triton.language as tl
from tune_support import ints, randn, tuned, zeros

import piton
from piton import runtime
from piton.frontends.triton.equivalence import Reference, WrongResultError
from piton.frontends.triton.equivalence.sandbox import Sandbox
from piton.tune import summary
from support import at_release_1_1, line_of


def outcomes(tuning, name="BLOCK"):
    """Returns, for each size but the original, why it was rejected, or None."""
    assert all(trial.checked or trial.reason for trial in tuning.trials)
    return {trial.config[name]: trial.message for trial in tuning.trials[1:]}


@triton.jit
def cross_entropy(x, labels, loss, V, BLOCK: tl.constexpr):
    row, at = x + tl.program_id(0) * V, tl.arange(0, BLOCK)
    logits = tl.load(row + at, at < V, -float("inf")).to(tl.float32)
    top = tl.max(logits, 0)
    target = tl.load(row + tl.load(labels + tl.program_id(0))).to(tl.float32)
    tl.store(loss + tl.program_id(0), top + tl.log(tl.sum(tl.exp(logits - top), 0)) - target)


@pytest.mark.parametrize("tolerance", [None, 0.5])
def test_a_config_that_reads_less_is_wrong_however_near_its_values(tolerance):
    x, labels = randn(8, 20_000, dtype=torch.bfloat16), ints(torch.randint(20_000, (8,)))

    def launch():
        cross_entropy[(8,)](x, labels, zeros(8), 20_000, 20_480)

    found = outcomes(tuned(launch, tolerance=tolerance, BLOCK=[16_384, 19_999, 20_000]))
    assert (
        f"of x that the original loads on line {line_of(cross_entropy, 'logits =')}"
        in found[16_384]
    )
    assert "never loads 8 of the 160000" in found[19_999]
    assert found[20_000] is None


@triton.jit
def reduce_row(x, out, n, WHAT: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    values = tl.load(x + tl.program_id(0) * n + at, at < n, 0)
    if WHAT == "sum":
        result = tl.sum(values)
    elif WHAT == "max":
        result = tl.max(values)
    elif WHAT == "mean":
        result = tl.sum(values.to(tl.float32)) / BLOCK
    elif WHAT == "infinite":
        result = tl.max((values == float("inf")).to(tl.int32))
    else:
        result = tl.sum((values == 77).to(tl.int32))
    tl.store(out + tl.program_id(0), result)


def reducing(x, what, out=torch.float32):
    rows, n = x.shape
    return lambda: reduce_row[(rows,)](x, zeros(rows, dtype=out), n, what, n)


@pytest.mark.parametrize(
    ("what", "dtype"),
    [
        ("sum", torch.float32),
        ("sum", torch.int32),
        ("infinite", torch.float32),
        ("count", torch.float32),
        ("count", torch.int32),
    ],
)
def test_zero_inputs_do_not_hide_reading_only_part_of_a_row(what, dtype):
    found = outcomes(tuned(reducing(zeros(4, 8192, dtype=dtype), what), BLOCK=[256]))
    assert "never loads" in found[256]


@pytest.mark.parametrize(("out", "size"), [(torch.float32, 8200), (torch.bfloat16, 8384)])
def test_an_output_is_judged_by_its_own_dtype_and_not_by_the_inputs(out, size):
    x = randn(4, 8192, dtype=torch.bfloat16)
    assert "elements of out differ" in outcomes(tuned(reducing(x, "mean", out), BLOCK=[size]))[size]


def test_padding_that_only_negative_values_show():
    found = outcomes(tuned(reducing(randn(4, 1000), "max"), BLOCK=[1024]))
    assert found[1024].startswith("on made-up inputs, 4 of the 4 elements of out differ")


def test_a_check_on_other_data_is_not_reused(tmp_path):
    @triton.jit
    def clipped(x, out, BLOCK: tl.constexpr):
        values = tl.load(x + tl.arange(0, 64))
        tl.store(out + tl.arange(0, 64), tl.minimum(values, BLOCK))

    def search(scale):
        x = randn(64) * scale
        return tuned(lambda: clipped[(1,)](x, zeros(64), 512), journal=tmp_path / "j", BLOCK=[64])

    assert outcomes(search(1))[64] is None
    assert "differ" in outcomes(search(1000))[64]


@triton.jit
def paged_sum(cache, table, out, n, READS_ALL: tl.constexpr, BLOCK: tl.constexpr):
    """BLOCK is the size of a page, which is 16."""
    pages, total = table + tl.program_id(0) * (n // 16), tl.zeros((BLOCK,), tl.float32)
    for start in range(0, n, BLOCK):
        if READS_ALL:
            page = tl.min(tl.load(pages + start // 16 + tl.arange(0, BLOCK // 16)))
        else:
            page = tl.load(pages + start // 16)
        total += tl.load(cache + page * 16 + tl.arange(0, BLOCK))
    tl.store(out + tl.program_id(0), tl.sum(total))


@pytest.mark.parametrize("reads_all", [False, True])
@pytest.mark.parametrize("table", [torch.arange(64), torch.zeros(64)], ids=["arange", "zeros"])
def test_a_page_size_is_no_tile_size(table, reads_all):
    def launch():
        paged_sum[(4,)](zeros(256, 16), ints(table), zeros(4), 256, reads_all, 16)

    assert all(outcomes(tuned(launch, BLOCK=[32, 64])).values())


@triton.jit
def masked_sum(x, keep, out, n, BLOCK: tl.constexpr, SUB: tl.constexpr):
    total = 0.0
    for start in range(0, BLOCK, SUB):
        at = tl.program_id(0) * BLOCK + start + tl.arange(0, SUB)
        total += tl.sum(tl.load(x + at, tl.load(keep + at, at < n, 0) != 0, 0.0))
    tl.atomic_add(out, total)


def test_tiles_that_overlap_under_a_mask_that_is_all_false():
    x, keep = zeros(5000), zeros(4096, dtype=torch.bool)
    tuning = tuned(lambda: masked_sum[(4,)](x, keep, zeros(1), 4096, 1024, 64), SUB=[128, 1000])
    assert [trial.reason for trial in tuning.trials] == [None, None, "wrong-output"]


def test_random_numbers_that_depend_on_the_tile():
    @triton.jit
    def dropout(x, out, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        keep = tl.rand(tl.program_id(0), tl.arange(0, BLOCK)) > 0.5
        tl.store(out + at, tl.where(keep, tl.load(x + at), 0))

    tuning = tuned(lambda: dropout[(4,)](zeros(1024), zeros(1024), 256), BLOCK=[512])
    assert "differ" in outcomes(tuning)[512]


def test_a_sum_that_stalls_in_its_dtype_is_not_rounding_noise():
    @triton.jit
    def total_of(x, out, n, BLOCK: tl.constexpr):
        total = tl.zeros((BLOCK,), tl.bfloat16)
        for start in range(0, n, BLOCK):
            total += tl.load(x + start + tl.arange(0, BLOCK))
        tl.store(out, tl.sum(total.to(tl.float32)))

    x = zeros(16_384, dtype=torch.bfloat16)
    found = outcomes(tuned(lambda: total_of[(1,)](x, zeros(1), len(x), 4096), BLOCK=[16, 1024]))
    assert "differ" in found[16] and found[1024] is None


def test_a_race_that_this_machine_happens_to_win():
    @triton.jit
    def shift_left(x, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(x + at, tl.load(x + at + 1, at < n), at < n)

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        tuning = tuned(lambda: shift_left[(1,)](randn(1025), 1024, 1024), BLOCK=[256])
    finally:
        torch.set_num_threads(threads)
    assert outcomes(tuning)[256].startswith("race on x")


def test_an_integer_output_of_minus_one_must_be_written_too():
    @triton.jit
    def clear(out, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) % 2 * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + at, -1, at < n)

    tuning = tuned(lambda: clear[(8,)](ints([0] * 512), 512, 256), "8", BLOCK=[128])
    assert "never stores 256 of the 512 elements of out" in outcomes(tuning)[128]


def test_one_tile_for_a_length_in_a_tensor_may_not_shrink():
    @triton.jit
    def row_sum(x, lengths, out, BLOCK: tl.constexpr):
        at = tl.arange(0, BLOCK)
        inside = at < tl.load(lengths + tl.program_id(0))
        tl.store(out + tl.program_id(0), tl.sum(tl.load(x + tl.program_id(0) * 1024 + at, inside)))

    x, lengths = randn(2, 1024), ints([50, 60])
    found = outcomes(tuned(lambda: row_sum[(2,)](x, lengths, zeros(2), 1024), BLOCK=[64, 2048]))
    assert "a length in a tensor" in found[64] and found[2048] is None


@pytest.mark.filterwarnings("ignore::piton.CapacityWarning")
def test_where_no_size_is_safe_it_says_on_which_line_a_loop_is_needed():
    def launch():
        with runtime.current().settings_stack.override(allow_overflow=True):
            reducing(randn(2, 65_536), "sum")()

    tuning = tuned(launch, BLOCK=[8192])
    assert tuning.best == []
    assert f"needs a loop on line {line_of(reduce_row, 'values =')}," in summary.verdict(tuning)


def test_the_error_that_was_seen_is_printed():
    @triton.jit
    def scaled(x, out, BLOCK: tl.constexpr):
        at = tl.arange(0, 64)
        tl.store(out + at, tl.load(x + at) * (1 + BLOCK / 1000))

    tuning = tuned(lambda: scaled[(1,)](zeros(64), zeros(64), 0), tolerance=0.01, BLOCK=[4, 40])
    assert [trial.reason for trial in tuning.trials] == [None, None, "wrong-output"]
    error = tuning.trials[1].errors["out"]
    assert 0.002 < error < 0.004
    assert f"error {error:.2g} in out" in summary.as_python(tuning)


def test_a_check_changes_no_tensor_and_no_random_state():
    x = randn(4, 512)
    before, state = x.cpu(), torch.get_rng_state()
    with piton.profile() as profile:
        tuned(reducing(x, "sum"), BLOCK=[1024])
    assert torch.equal(x.cpu(), before) and torch.equal(torch.get_rng_state(), state)
    assert len(profile.launches) == 1


def test_an_unmasked_step_must_divide_any_length_that_a_tensor_may_hold():
    @triton.jit
    def padded_sum(x, lengths, out, BLOCK: tl.constexpr):
        row, total = x + tl.program_id(0) * 1024, tl.zeros((BLOCK,), tl.float32)
        for start in range(0, tl.load(lengths + tl.program_id(0)), BLOCK):
            total += tl.load(row + start + tl.arange(0, BLOCK))
        tl.store(out + tl.program_id(0), tl.sum(total))

    x, lengths = randn(2, 1024), ints([512, 1024])
    found = outcomes(tuned(lambda: padded_sum[(2,)](x, lengths, zeros(2), 64), BLOCK=[32, 256]))
    assert found[32] is None and "must divide a length in a tensor" in found[256]


def collected(x, what, *variants):
    out = zeros(len(x))
    with runtime.current().collecting() as calls:
        for keywords in variants:
            reduce_row[(len(x),)](x, out, x.shape[1], what, **keywords)
    return calls


def test_one_set_of_inputs_has_negative_rows_too():
    original, padded = collected(randn(12, 1000), "max", {"BLOCK": 1000}, {"BLOCK": 1024})
    with pytest.raises(WrongResultError, match="on made-up inputs"):
        Reference(original, extra_inputs=1).check(padded)


@at_release_1_1
def test_configs_that_differ_only_in_options_share_the_runs_on_extra_inputs():
    variants = [{"BLOCK": 1000}, {"BLOCK": 1024}, {"BLOCK": 1024, "multibuffer": False}]
    original, first, second = collected(randn(12, 1000), "sum", *variants)
    reference = Reference(original)
    errors = reference.check(first)
    with mock.patch.object(Sandbox, "run") as run:
        assert reference.check(second) == errors
    assert not run.called
