"""Tests the faults that only the real compiler's lowering has.

A plain run gives the source's values, and `--check` reports the faults. Which masks are boxes
follows Triton-Ascend 3.2's mask analysis, and which kernels are split follows AscendNPU-IR 1.1.0.
"""

import warnings

import pytest
import torch
import triton
import triton.language as tl
import triton.language.extra.cann.extension as al

import piton
from piton import runtime
from piton.runtime.output import WarnOnce
from support import at_release_1_1, checking, hazards_of, line_of

pytestmark = at_release_1_1


def found(kind, launch):
    with checking(), pytest.raises(kind) as caught:
        launch()
    assert type(caught.value) is kind
    return caught.value


def whole_numbers(*shape):
    return torch.randint(-3, 4, shape).float()


def indices(*values):
    return torch.tensor(values, dtype=torch.int32).npu()


@triton.jit
def pick(x, index, y):
    i = tl.load(index + tl.arange(0, 4))
    tl.store(y + tl.arange(0, 4), tl.load(x + i, i >= 0, other=-1))


@triton.jit
def masked(x, y, n, MASK: tl.constexpr, ACCESS: tl.constexpr):
    i = tl.arange(0, 8)
    if ACCESS == "load":
        tl.store(y + i, tl.load(x + i, MASK(i, n), other=0))
    elif ACCESS == "store":
        tl.store(x + i, 1.0, MASK(i, n))
    else:
        tl.atomic_add(x + i, 1.0, MASK(i, n))


@triton.jit
def less(i, n):
    return i < n


@triton.jit
def constant_first(i, n):
    return 5 > i  # noqa: SIM300


@triton.jit
def through_where(i, n):
    return tl.where(i < n, 1, 0).to(tl.int1)


@triton.jit
def box_and_more(i, n):
    return (i < n) & (i % 2 == 0)


@triton.jit
def greater(i, n):
    return n > i


@triton.jit
def difference(i, n):
    return i - n < 0


class TestMaskedOffLanes:
    def test_a_load_under_a_data_dependent_mask(self):
        x, y = torch.tensor([10.0, 20, 30, 40]).npu(), torch.zeros(4).npu()
        pick[(1,)](x, indices(3, -(2**30), 0, -1), y)
        assert y.tolist() == [40, -1, 10, -1]
        error = found(piton.MemoryFault, lambda: pick[(1,)](x, indices(3, -(2**30), 0, -1), y))
        assert error.line == line_of(pick, "i >= 0")
        assert error.reason.startswith(f"program (0, 0, 0) loads x[{-(2**30)}]")
        assert "masked off. The real compiler's lowering" in error.reason

    def test_a_bound_from_a_loaded_tile_makes_no_box(self):
        @triton.jit
        def prefix(x, lengths, y):
            i = tl.arange(0, 8)
            tl.store(y + i, tl.load(x + i, i < tl.load(lengths + tl.arange(0, 1)), other=0))

        x, y = torch.ones(5).npu(), torch.zeros(8).npu()
        assert "x[5]" in found(piton.MemoryFault, lambda: prefix[(1,)](x, indices(5), y)).reason

    def test_masked_off_lanes_may_be_in_the_rest_of_the_storage(self):
        x, y = torch.arange(5.0).npu(), torch.zeros(4).npu()
        with checking():
            pick[(1,)](x[1:], indices(3, -1, 0, -1), y)
        assert y.tolist() == [4, -1, 1, -1]

    @pytest.mark.parametrize("access", ["load", "store", "atomic"])
    @pytest.mark.parametrize(
        "mask",
        [less, constant_first, through_where, box_and_more, greater, difference],
        ids=lambda f: f.__name__,
    )
    def test_only_a_box_mask_keeps_an_access_in_bounds(self, mask, access):
        def launch():
            x, y = torch.ones(5).npu(), torch.zeros(8).npu()
            masked[(1,)](x, y, 5, mask, access)
            return x.tolist(), y.tolist()

        expected = launch()
        if mask in (greater, difference) or (mask, access) == (box_and_more, "atomic"):
            assert "x[5]" in found(piton.MemoryFault, launch).reason
        else:
            with checking():
                assert launch() == expected

    def test_accesses_that_test_each_lane_touch_no_others(self):
        @triton.jit
        def guarded(x, index, y):
            i = tl.load(index + tl.arange(0, 4))
            picked = al.gather_out_to_ub(x, i, 4, 0, (1,), (4,), (0,), 0.0)
            tl.store(y + i, picked, i < 4)
            tl.atomic_add(y + i, 1.0, i < 4)

        x, y = torch.arange(4.0).npu(), torch.zeros(4).npu()
        with checking():
            guarded[(1,)](x, indices(3, 99, 1, 2**30), y)
        assert y.tolist() == [0, 2, 0, 4]

    def test_a_flat_index_that_is_split_into_axes_has_a_box(self):
        @triton.jit
        def flat(x, y, rows):
            i = tl.arange(0, 32)
            tl.store(y + i, tl.load(x + i // 8 * 10 + i % 8, i // 8 < rows, other=0))

        with checking():
            flat[(1,)](torch.ones(3, 10).npu(), torch.zeros(32).npu(), 3)


@triton.jit
def previous(x, y, HOW: tl.constexpr):
    at = tl.program_id(0)
    before = 0.0
    if HOW == "masked":
        before = tl.load(x + at - 1, at > 0, other=0)
    elif HOW == "clamped":
        before = tl.load(x + tl.maximum(at - 1, 0), at > 0, other=0)
    elif HOW == "tile":
        before = tl.sum(tl.load(x + at - 1 + tl.arange(0, 1), at > 0, other=0))
    elif at > 0:
        before = tl.load(x + at - 1)
    tl.store(y + at, before)


class TestMaskedScalarLoads:
    def launch(self, how):
        y = torch.ones(3).npu()
        previous[(3,)](torch.tensor([5.0, 6, 7]).npu(), y, how)
        return y.tolist()

    def test_a_chip_loads_a_scalar_whatever_its_mask(self):
        assert self.launch("masked") == [0, 5, 6]
        error = found(piton.MemoryFault, lambda: self.launch("masked"))
        assert error.line == line_of(previous, "before = tl.load(x + at - 1, at > 0")
        assert error.reason.startswith("program (0, 0, 0) loads x[-1]")
        assert "under an `if`" in error.reason

    @pytest.mark.parametrize("how", ["clamped", "tile", "branch"])
    def test_ways_to_avoid_a_masked_scalar_load(self, how):
        with checking():
            assert self.launch(how) == [0, 5, 6]


@triton.jit
def count_some(y, n, amount, HOW: tl.constexpr):
    at, lanes = tl.program_id(0), tl.arange(0, 2)
    if HOW == "scalar":
        tl.atomic_add(y + 2 * at + 1, amount, at < n)
    elif HOW == "tile":
        tl.atomic_add(y + 2 * at + lanes, lanes * amount, at < n)
    elif HOW == "joined":
        tl.atomic_add(y + 2 * at + lanes, lanes * amount, (at < n) & (lanes < 2 * n))
    elif at < n:
        tl.atomic_add(y + 2 * at + 1, amount)


class TestAtomicsUnderAScalarMask:
    def launch(self, how, n=1, amount=5.0, size=4):
        y = torch.zeros(size).npu()
        count_some[(2,)](y, n, amount, how)
        return y.tolist()

    @pytest.mark.parametrize("how", ["scalar", "tile"])
    def test_a_chip_ignores_the_mask(self, how):
        assert self.launch(how) == [0, 5, 0, 0]
        error = found(piton.MemoryFault, lambda: self.launch(how))
        assert error.reason.startswith("program (1, 0, 0) updates y[3], in a lane that is masked")
        assert "under an `if`" in error.reason

    def test_adding_zero_is_harmless_inside_the_tensor(self):
        with checking():
            assert self.launch("scalar", amount=0.0) == [0] * 4
        error = found(piton.MemoryFault, lambda: self.launch("scalar", amount=0.0, size=2))
        assert "outside its tensor" in error.reason

    def test_masks_that_hold_or_that_a_chip_obeys(self):
        with checking():
            assert self.launch("scalar", n=2) == [0, 5, 0, 5]
            assert self.launch("joined") == self.launch("branch") == [0, 5, 0, 0]


@triton.jit
def gather_rows(x, index, y, rows, width, BLOCK: tl.constexpr, HOW: tl.constexpr):
    r, c = tl.arange(0, 4)[:, None], tl.arange(0, BLOCK)[None, :]
    mask = (r < rows) & (c < width)
    addresses = x + tl.load(index + r) * width + c
    if HOW == "carried":
        for start in range(0, width, BLOCK):
            tl.store(y + r * width + start + c, tl.load(addresses, mask), mask)
            addresses += BLOCK
    elif HOW == "looped":
        for row in range(rows):
            values = tl.load(x + tl.load(index + row) * width + c, c < width)
            tl.store(y + row * width + c, values, c < width)
    elif HOW == "split":
        values = tl.load(x + (r // 2 * 2 + r % 2 + 1) * width + c, mask)
        tl.store(y + r * width + c, values, mask)
    else:
        tl.store(y + r * width + c, tl.load(addresses, mask, other=0), mask)


class TestRowGathers:
    @pytest.fixture(autouse=True)
    def _forget_earlier_warnings(self, monkeypatch):
        monkeypatch.setattr(runtime.current(), "warn_once", WarnOnce())

    def check(self, index, width, block, how="gathered", spare=0):
        """Returns the warnings about a gather from four rows. The fourth index is masked off."""
        table = torch.randn(4 * width + spare)
        y = torch.zeros(3, width).npu()
        with warnings.catch_warnings(record=True) as caught, checking():
            warnings.simplefilter("always")
            gather_rows[(1,)](table.npu(), indices(*index), y, 3, width, block, how)
        assert torch.equal(y.cpu(), table[: 4 * width].view(4, width)[list(index[:3])])
        return caught

    def test_a_chip_reads_the_whole_width_of_the_tile(self):
        assert not self.check((3, 0, 1, 99), 10, 16, spare=6)
        (warning,) = self.check((3, 0, 1, 99), 10, 16, spare=5)
        assert warning.category is piton.StrayLoadWarning
        assert warning.lineno == line_of(gather_rows, "other=0")
        assert "loads x[45]" in str(warning.message) and "whole rows" in str(warning.message)

    @pytest.mark.parametrize(
        ("index", "width", "block", "how"),
        [
            ((2, 0, 1, 3), 10, 16, "gathered"),
            ((3, 0, 1, 3), 16, 16, "gathered"),
            ((3, 0, 1, 3), 3, 4, "gathered"),  # rows of under 32 bytes go element by element
            ((3, 0, 1, 3), 10, 16, "carried"),
            ((3, 0, 1, 3), 10, 16, "looped"),
            ((1, 2, 3, 0), 10, 16, "split"),
        ],
    )
    def test_gathers_that_stay_in_bounds(self, index, width, block, how):
        assert not self.check(index, width, block, how)


@triton.jit
def own_lanes(owner, y, SECOND: tl.constexpr = None):
    i = tl.arange(0, 8)
    mine = tl.load(owner + i) == tl.program_id(0)
    if SECOND is None or tl.program_id(0) == 0:
        tl.store(y + i, tl.program_id(0) + 1.0, mine)
    elif SECOND == "scalar":
        tl.store(y + 1, 2.0)
    else:
        tl.store(y + i, 2.0, mine)


class TestMergedStores:
    def launch(self, owner=(0, 1) * 4, **options):
        y = torch.zeros(8).npu()
        own_lanes[(2,)](indices(*owner), y, **options)
        return y.tolist()

    def test_programs_that_share_a_tile_race(self):
        assert self.launch() == [1, 2] * 4
        error = found(piton.RaceError, self.launch)
        assert error.line == line_of(own_lanes, "+ 1.0, mine")
        assert error.reason.startswith("race on y[0]: program (0, 0, 0) stores to it")
        assert "program (1, 0, 0) writes its old value back" in error.reason
        assert "real compiler's lowering" in error.reason

    def test_lanes_that_no_program_changes_may_be_shared(self):
        with checking():
            assert self.launch(owner=[7] * 8) == [0] * 8

    def test_the_lock_orders_a_store_with_itself(self):
        with checking():
            assert self.launch(enable_sync_block_lock=True) == [1, 2] * 4

    @pytest.mark.parametrize("second", ["scalar", "masked"])
    def test_the_lock_does_not_order_two_different_stores(self, second):
        found(piton.RaceError, lambda: self.launch(SECOND=second, enable_sync_block_lock=True))


@triton.jit
def square(SIDE: tl.constexpr):
    return tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)[None, :]


@triton.jit
def sliding(a, out, rows, step, trips, HOW: tl.constexpr):
    """Stores a product again and again, `step` rows further down each time."""
    at = square(16)
    product = tl.dot(tl.load(a + at), tl.load(a + at))
    if HOW == "unrolled":
        for t in tl.static_range(4):
            tl.store(out + t * step * 16 + at, product + t)
    elif HOW == "same":
        for t in range(trips):
            tl.store(out + t * step * 16 + at, product * 0 + 1)
    elif HOW == "scattered":
        for t in range(trips):
            row = tl.load(rows + t * 16 + tl.arange(0, 16))
            tl.store(out + row[:, None] * 16 + tl.arange(0, 16), product + t)
    else:
        for t in range(trips):
            window = out + t * step * 16 + at
            if HOW == "pipelined":
                product = tl.dot(tl.load(a + at + t * 0), tl.load(a + at))
            tl.store(window, (tl.load(window) * 2 if HOW == "updated" else 0) + product + t)


def slide(how, step, **options):
    """Returns the kernel's result, and the result that its source specifies."""
    a, out = whole_numbers(16, 16), torch.zeros(64, 16).npu()
    expected = torch.zeros(64, 16)
    for t in range(4):
        window = expected[t * step : t * step + 16]
        previous = window * 2 if how == "updated" else 0
        window[:] = 1 if how == "same" else previous + a @ a + t
    rows = (torch.arange(4)[:, None] * step + torch.arange(16)).int().npu()
    if how == "pipelined":
        options |= {"limit_auto_multi_buffer_only_for_local_buffer": False}
    sliding[(1,)](a.npu(), out, rows, step, 4, how, **options)
    return out.cpu(), expected


@triton.jit
def update_beside_a_dot(a, state, out):
    before = tl.load(state + tl.arange(0, 16))
    product = tl.dot(tl.load(a + square(16)), tl.load(a + square(16)))
    tl.store(out + square(16), product * before[None, :])
    tl.store(state + tl.arange(0, 16), before + 1)


SPLIT = ["loop", "unrolled", "updated", "pipelined"]


class TestVectorCores:
    @pytest.mark.parametrize("how", [*SPLIT, "scattered"])
    @pytest.mark.parametrize("step", [3, 8])
    def test_the_last_iteration_wins_in_a_plain_run(self, how, step):
        assert torch.equal(*slide(how, step))
        with piton.profile():
            assert torch.equal(*slide(how, step))

    @pytest.mark.parametrize("how", SPLIT)
    def test_iterations_that_overlap_in_part_race_on_a_chip(self, how):
        error = found(piton.RaceError, lambda: slide(how, 8))
        assert error.reason.startswith("race on out[128] within program (0, 0, 0)")
        assert "real compiler's lowering" in error.reason
        with checking():
            assert torch.equal(*slide(how, 8, enable_auto_bind_sub_block=False))

    @pytest.mark.parametrize("how", SPLIT)
    @pytest.mark.parametrize("step", [0, 16])
    def test_disjoint_or_identical_iterations_do_not_race(self, how, step):
        with checking():
            assert torch.equal(*slide(how, step))


def test_a_kernel_that_the_real_compiler_does_not_split_has_no_race():
    with checking():
        assert torch.equal(*slide("scattered", 8))


@pytest.mark.parametrize("how", ["transposed", "total"])
def test_a_transpose_through_gm_or_a_summed_product_has_no_race(how):
    @triton.jit
    def kernel(a, state, out, HOW: tl.constexpr):
        product = tl.dot(tl.load(a + square(16)), tl.load(a + square(16))) + 1
        if HOW == "transposed":
            tl.store(state + square(16), product)
            tl.store(out + square(16), tl.load(state + tl.trans(square(16))))
        else:
            before = tl.load(state)
            tl.store(out + square(16), product * before)
            tl.store(state, before + tl.sum(product))

    a, state, out = whole_numbers(16, 16), torch.ones(256).npu(), torch.zeros(16, 16).npu()
    with checking():
        kernel[(1,)](a.npu(), state, out, how)
    assert torch.equal(out.cpu(), (a @ a + 1).t() if how == "transposed" else a @ a + 1)


def test_vector_cores_may_store_the_same_value():
    with checking():
        assert torch.equal(*slide("same", 8))


def test_a_kernel_that_only_the_real_compiler_splits_is_checked_as_split():
    a, state, out = whole_numbers(16, 16).npu(), torch.ones(16).npu(), torch.zeros(16, 16).npu()
    error = found(piton.RaceError, lambda: update_beside_a_dot[(1,)](a, state, out))
    assert "race on state[" in error.reason
    assert state.tolist() == [1] * 16


def test_vector_cores_that_the_author_shares_work_between():
    @triton.jit
    def halves(a, out, step):
        product = tl.dot(tl.load(a + square(16)), tl.load(a + square(16)))
        tl.store(out + al.sub_vec_id() * step + square(16), product + al.sub_vec_id())

    a, out = whole_numbers(16, 16).npu(), torch.zeros(512).npu()
    with checking():
        halves[(1,)](a, out, 256)
    error = found(piton.RaceError, lambda: halves[(1,)](a, out, 255))
    assert "out[255]" in error.reason and "lowering" not in error.reason


@triton.jit
def write_then_read(written, read, out, DOT: tl.constexpr, BARRIER: tl.constexpr = False):
    tl.store(written + square(16), tl.load(out + square(16)) + 1)
    if BARRIER:
        tl.debug_barrier()
    tile = tl.load(read + square(16))
    tl.store(out + 256 + square(16), tl.dot(tile, tile) if DOT else tile)


class TestOneTensorGivenTwice:
    @pytest.mark.parametrize("dot", [False, True])
    def test_accesses_through_two_aliased_arguments_are_unordered(self, dot):
        x, out = torch.zeros(16, 16).npu(), torch.zeros(2, 16, 16).npu()
        write_then_read[(1,)](x, x, out, dot)
        assert out[1].unique().tolist() == [16 if dot else 1]
        error = found(piton.RaceError, lambda: write_then_read[(1,)](x.zero_(), x, out, dot))
        assert "takes arguments to be apart" in error.reason

    def test_a_barrier_orders_accesses_through_aliased_arguments(self):
        x, out = torch.zeros(16, 16).npu(), torch.zeros(2, 16, 16).npu()
        with checking():
            write_then_read[(1,)](x, x, out, False, True)

    @pytest.mark.parametrize("dot", [False, True])
    def test_a_result_may_overwrite_its_own_input(self, dot):
        @triton.jit
        def in_place(x, y, tiles, DOT: tl.constexpr):
            for i in range(tiles):
                tile = tl.load(x + i * 256 + square(16))
                tl.store(y + i * 256 + square(16), (tl.dot(tile, tile) if DOT else tile) + 1)

        start = whole_numbers(5, 16, 16)
        x = start.npu()
        with checking():
            in_place[(1,)](x, x, 5, dot)
        assert torch.equal(x.cpu(), (start @ start if dot else start) + 1)


class TestPromisesOfTheAuthor:
    def test_a_parallel_loop_whose_iterations_overlap(self):
        @triton.jit
        def shift(x, trips, distance):
            for i in al.parallel(0, trips):
                at = x + i * 8 + tl.arange(0, 8)
                tl.store(at + distance, tl.load(at) + 1)

        with checking():
            shift[(1,)](torch.zeros(64).npu(), 4, 32)
        error = found(piton.RaceError, lambda: shift[(1,)](torch.zeros(64).npu(), 4, 8))
        assert "`parallel` loop" in error.reason

    def test_the_runs_of_a_parallel_loop_are_ordered(self):
        @triton.jit
        def powers(x, rounds, tiles):
            for turn in range(rounds):
                for i in al.parallel(0, tiles):
                    tile = tl.load(x + (turn * tiles + i) * 256 + square(16))
                    at = x + ((turn + 1) * tiles + i) * 256 + square(16)
                    tl.store(at, tl.dot(tile, tile) % 3)

        expected = whole_numbers(4, 2, 16, 16)
        x = expected.npu()
        for turn in range(3):
            expected[turn + 1] = (expected[turn] @ expected[turn]).fmod(3)
        powers[(1,)](x, 3, 2)
        assert torch.equal(x.cpu(), expected)
        assert not hazards_of(lambda: powers[(1,)](x, 3, 2))

    @pytest.mark.parametrize("through", ["tensor", "workspace"])
    def test_cores_that_only_the_authors_flags_order(self, through):
        @triton.jit
        def hand_over(a, slot, out, FLAG: tl.constexpr, THROUGH: tl.constexpr):
            product = tl.dot(tl.load(a + square(16)), tl.load(a + square(16)))
            if THROUGH == "tensor":
                tl.store(slot + square(16), product)
            if FLAG:
                al.sync_block_set("cube", "vector", 0)
                al.sync_block_wait("cube", "vector", 0)
            if THROUGH == "tensor":
                product = tl.load(slot + square(16))
            tl.store(out + square(16), product * 2)

        def launch(flag):
            slot, out = torch.zeros(2, 16, 16).npu()
            hand_over[(1,)](a.npu(), slot, out, flag, through, disable_auto_inject_block_sync=True)
            return out.cpu()

        a = whole_numbers(16, 16)
        with checking():
            assert torch.equal(launch(True), a @ a * 2)
        assert "only your own flags" in found(piton.RaceError, lambda: launch(False)).reason
