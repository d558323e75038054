"""Tests compiled pointwise ops, reductions, scans and scatters against eager mode."""

import math

import pytest
import torch
from against_eager import check, scalar_share
from torch import randint, randn
from torch.nn import functional

import piton
from piton.target import load_target
from support import checking


def test_a_sum_has_values_bytes_and_cycles():
    (launch,) = check(lambda x, y: x + y, randn(1024), randn(1024)).launches
    assert launch.bytes == {"gm_read": 8192, "gm_write": 4096, "workspace": 0}
    assert launch.cycles > 0 and launch.basis == "simulated"


def test_float_ops_on_special_values():
    def ops(x, y):
        unary = [x.exp(), x.tanh(), x.erf(), x.sigmoid(), x.round(), x.sign(), x.relu(), -x]
        return *unary, x.maximum(y), x % y, x.isinf(), x.signbit(), x.clamp(-1e39 / 10, 1e-45)

    special = torch.tensor([0.0, -0.0, 0.5, 1.5, -2.5, 90, -90, math.inf, -math.inf, math.nan])
    check(ops, special[:, None].expand(-1, 4).contiguous(), torch.tensor([-2, 0.75, 3, math.nan]))


def test_integers_and_bools():
    def ops(wide, small, flags):
        places = torch.arange(40, device=wide.device)
        return (
            wide // -7 + wide % 5,
            small * 3 - 100,
            (small.long() * 2**20 + places) * 2**10,
            wide[:, None] == places,  # 2**32 + 3 is not 3
            places * 2**40 > wide,
            flags.sum() + (flags ^ (small > 9)).any() + small.max(),
        )

    wide = torch.tensor([3, 2**32 + 3, -(2**62), 39, -11] * 8)
    check(ops, wide, randint(256, (40,), dtype=torch.uint8), randn(40) > 0)


def test_views_and_broadcasts_stay_strided():
    def views(x, y, bias):
        heads = x.view(256, 12, 64).transpose(0, 1).reshape(12 * 256, 64)
        first, second = x.chunk(2, 1)
        return (
            heads * 2,
            x + y.t() + bias,
            functional.pad(torch.cat([-second, first], 1), (0, 0, 3, 1)),
        )

    profile = check(views, randn(256, 768).half(), randn(768, 256).half(), randn(768).half())
    # Moved one element at a time, each of these would take over 100 us.
    assert all(launch.duration_us < 15 for launch in profile.launches)


@pytest.mark.parametrize("dynamic", [False, True])
def test_lanes_that_padding_masks_off_stay_inside_their_tensor(dynamic):
    """The chip reads such lanes unless their mask is a box, and the checker knows that."""

    def padded_loads(x, rows):
        padded = functional.pad(x, (3, 3, 2, 2))
        return (
            padded[rows],
            padded[:, rows],
            functional.pad(x[0], (3, 3))[rows[:1]] * 2,
            torch.cat([x * 2, x + 1])[rows],
            padded.flatten()[::5] * 2,
            functional.pad(x.cumsum(0)[None], (1, 2, 0, 1), mode="circular"),
            padded.unfold(1, 3, 1).unfold(0, 3, 2).sum((2, 3)),
        )

    compiled = torch.compile(padded_loads, dynamic=dynamic, fullgraph=True)
    with checking():
        check(padded_loads, randn(10, 7), torch.tensor([0, 3, 12, 1]), compiled=compiled)


def test_a_long_sum_along_an_expanded_axis():
    check(lambda x: x.expand(2**22, 3).sum(0), torch.tensor([[1, -700, 1999]], dtype=torch.int32))


def test_indices_that_no_split_makes_strided():
    check(
        lambda x: (x.t().reshape(4, 15) + 1, x.roll(7).flip(0), x.repeat(2, 3)[1::3]), randn(6, 10)
    )


@pytest.mark.parametrize("chip", ["910B3", "910B2"])
def test_tiles_fill_ub_and_programs_loop_over_them(chip):
    x = torch.empty(4096, 2048, device="npu")
    with piton.profile(chip, detail="times", timing_only=True) as profile:
        torch.compile(lambda x: (x * 2).relu())(x)
    (launch,), figures = profile.launches, load_target(chip).chip
    assert 0.9 * figures.vector_cores <= launch.grid[0] <= figures.vector_cores
    assert launch.memory["UB"] > figures.number("memories.UB.bytes") / 3
    assert launch.options["multibuffer"] and scalar_share(launch) < 0.2


@pytest.mark.parametrize(("length", "one_pass"), [(1001, True), (50_257, False)])
def test_softmax_is_one_kernel_whether_or_not_rows_fit(length, one_pass):
    (launch,) = check(lambda x: x.log_softmax(-1), randn(24, length)).launches
    assert launch.constants["ONE_PASS"] == one_pass
    assert launch.bytes["gm_read"] == 24 * length * 4 * (1 if one_pass else 3)


def test_reductions_along_any_axes():
    def reductions(x):
        return (
            x.sum(0),
            x.amax((0, 2)),
            x.var(1),
            x.argmax(2),
            x.transpose(0, 2).argmin(),
            x.prod(2),
        )

    x = randn(9, 17, 33).round(decimals=1)  # with ties
    x[3, 4, 5:7] = math.nan
    check(reductions, x)


@pytest.mark.parametrize("shape", [(600, 333), (200_003,)])
def test_a_whole_reduction_is_shared_among_the_cores(shape):
    profile = check(lambda x: (x.mean(), x.std()), randn(shape) + 3)
    assert profile.launches[0].cores >= 16 and profile.duration_us < 30


def test_a_long_row_is_read_before_it_is_overwritten():
    def normalize(x):
        return x.sub_(x.mean(1, keepdim=True)).square().sum(1) / 1e5

    check(normalize, randn(2, 60_000) + 1)


@pytest.mark.parametrize("shape", [(5, 37), (2, 20_011)])
def test_scans(shape):
    check(lambda x: (x.cumsum(1), x.cumprod(0), *x.cummax(1)), randn(shape), tolerance=1e-3)


def test_gathers_and_their_gradients():
    def gathers(table, rows):
        return functional.embedding(rows.abs(), table), table[rows[0], -rows[1] % 8]

    check(gathers, randn(20, 24), randint(-19, 20, (2, 50)), gradients=True)


def test_an_index_out_of_bounds_is_an_error_at_the_users_line():
    compiled = torch.compile(lambda table, rows: table[rows])
    with pytest.raises(piton.KernelAssertionError, match=r"out of bounds.* size 10") as caught:
        compiled(randn(10, 8).npu(), torch.tensor([1, 2**32 + 1]).npu())
    assert __file__ in caught.value.__notes__[0]


@pytest.mark.parametrize(
    "lookup",
    [
        lambda x, at: functional.embedding(at, x),
        lambda x, at: x.index_select(0, at),
        lambda x, at: x.gather(0, at[:, None]),
        lambda x, at: x.index_add(0, at, x[:2]),
        lambda x, at: (x * 2).index_copy_(0, at, x[:2]),
        lambda x, at: functional.cross_entropy(x[:2], at),
    ],
)
def test_a_negative_index_is_an_error_where_it_is_one_in_eager_mode(lookup):
    compiled, x = torch.compile(lookup), randn(5, 3)
    check(lookup, x, torch.tensor([1, 2]), compiled=compiled)
    with pytest.raises(piton.KernelAssertionError, match="out of bounds"):
        compiled(x.npu(), torch.tensor([1, -2]).npu())


def test_writes_in_place():
    def update(x, y, rows):
        x.add_(y)
        y[:, :3] = x[:, 2:5] * 2
        return x.index_add_(0, rows, y[:4]).sum(1)

    check(update, randn(10, 10), randn(10, 10), torch.tensor([1, 7, 1, 0]))


def test_a_scatter_in_place_reads_its_target_first():
    def permute(x, order):
        x[order] = x.clone()
        order[order.clone()] = torch.arange(len(order), device=x.device)
        return x.triu(1).index_copy(0, order, x.triu(1).clone())

    check(permute, randn(5000, 70), torch.randperm(5000))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_scatter_copies_a_target_that_overlaps_itself(dynamic):
    def scatters(x, rows, values):
        repeated, windows = (x * 2)[:, None].expand(-1, 3), (x * 3).unfold(0, 3, 1)
        return repeated.index_add(0, rows, values), windows.index_copy(0, rows, values)

    compiled = torch.compile(scatters, dynamic=dynamic, fullgraph=True)
    check(scatters, randn(9), torch.tensor([4, 1]), randn(2, 3), compiled=compiled)


def test_a_shift_in_place_reads_its_target_first():
    def shift(rows, columns, square):
        rows[1:] = rows[:-1].clone()
        columns[:, 1:] = columns[:, :-1].clone()
        square.copy_(square.t().clone())
        return ()

    with checking():
        check(shift, randn(3000, 70), randn(4, 50_000), randn(300, 300))


def test_a_copy_of_an_input_does_not_see_later_writes():
    def snapshots(a, b, c, d, e, rows):
        before = a.clone()
        a += 1
        before[0] = 5
        b[rows] = 7
        between = b.clone()
        b[rows + 1] = 9
        c[rows] = 7
        e[rows] = 3
        d.copy_(e)
        e += 1
        return before, between.t(), c.clone()

    def run(function, device):
        tensors = [torch.arange(12.0, device=device).view(4, 3) for _ in range(5)]
        results = function(*tensors, torch.tensor([1, 2], device=device))
        return [each.cpu() for each in (*(tensor.neg_() for tensor in tensors), *results)]

    torch.testing.assert_close(run(torch.compile(snapshots), "npu"), run(snapshots, "cpu"))


def test_a_copy_is_made_before_its_source_is_overwritten():
    def moves(shifted, x, y, state, previous, first, second):
        shifted[1:] = shifted[:-1].clone()
        held = x.clone()
        x.copy_(y)
        y.copy_(held)
        previous.copy_(state)
        state += 1
        torch._foreach_add_([first, second], [second * 2, first * 2])
        return ()

    check(moves, *randn(7, 300, 300))


def test_a_cache_is_updated_without_a_copy():
    def update(cache, rows, values):
        cache[rows] = values
        return cache[:10]

    profile = check(update, randn(500, 64), torch.tensor([7]), randn(1, 64))
    assert profile.bytes["gm_write"] == 64 * 4


def test_dynamic_shapes_compile_once():
    def block(x, weight):
        return (functional.layer_norm(x, x.shape[-1:]) @ weight).softmax(1).sum(0)

    compiled = torch.compile(block, dynamic=True, fullgraph=True)
    check(block, randn(3, 50, 24), randn(24, 40), compiled=compiled)
    with torch.compiler.set_stance("fail_on_recompile"):
        for batch, length, width in ((2, 7, 100), (5, 300, 33)):
            check(block, randn(batch, length, width), randn(width, 19), compiled=compiled)


def test_dropout_keeps_its_rate_and_its_mask():
    x = torch.ones(4000, device="npu", requires_grad=True)
    y = torch.compile(lambda x: functional.dropout(x, 0.25))(x)
    y.backward(torch.ones_like(y))
    assert (y.cpu() != 0).float().mean() == pytest.approx(0.75, abs=0.03)
    torch.testing.assert_close(x.grad.cpu(), y.detach().cpu())
