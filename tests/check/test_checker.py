"""Tests `--check`: each faulty kernel is reported on its line, and its corrected version is not."""

import re

import pytest
import torch
import triton
import triton.extension.buffer.language as bl
import triton.language as tl

import piton
from support import line_of


@pytest.fixture(autouse=True)
def _checked():
    piton.install(check=True)
    yield
    piton.install(check=False)


def npu(*values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype, device="npu")


def counting(*shape, dtype=torch.float32):
    return torch.arange(torch.Size(shape).numel()).reshape(shape).to(dtype).npu()


def reported(kind, kernel, grid, *args, at, **constants):
    with pytest.raises(kind) as caught:
        kernel[grid](*args, **constants)
    error = caught.value
    assert type(error) is kind
    assert (error.kernel, error.file, error.line) == (
        kernel.__name__,
        __file__,
        line_of(kernel, at),
    )
    return error.reason


@triton.jit
def copy(x, y, to_load, to_store, BLOCK: tl.constexpr = 8):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tile = tl.load(x + i, i < to_load, other=0)
    tl.store(y + i, tile, i < to_store)


class TestBounds:
    def test_an_out_of_bounds_load_is_reported(self):
        said = reported(
            piton.MemoryFault, copy, (2,), counting(11), counting(16), 12, 16, at="tl.load"
        )
        assert said.startswith("program (1, 0, 0) loads x[11]")

    def test_a_store_into_the_rest_of_the_storage_is_reported(self):
        mine, neighbour = torch.zeros(16, device="npu").split([11, 5])
        said = reported(piton.MemoryFault, copy, (2,), counting(16), mine, 16, 12, at="tl.store")
        assert said.startswith("program (1, 0, 0) stores to y[11]")
        assert neighbour.tolist() == [0] * 5

    def test_an_access_before_a_view_is_reported(self):
        @triton.jit
        def previous(x, y):
            tl.store(y, tl.load(x - 1))

        said = reported(piton.MemoryFault, previous, (1,), counting(8)[4:], npu(0), at="tl.load")
        assert "x[-1]" in said

    def test_a_view_may_access_its_whole_span(self):
        @triton.jit
        def add_100(t, stride):
            at = t + tl.arange(0, 2)[:, None] * stride + tl.arange(0, 2)
            tl.store(at, tl.load(at) + 100)

        t = counting(2, 6)
        add_100[(1,)](t[:, 2:4], 6)
        assert t.tolist() == [[0, 1, 102, 103, 4, 5], [6, 7, 108, 109, 10, 11]]

    def test_every_line_with_an_out_of_bounds_load_is_named(self):
        @triton.jit
        def two_strays(x, y):
            before = tl.load(x - 1)
            after = tl.load(x + 4)
            tl.store(y, before + after)

        said = reported(piton.MemoryFault, two_strays, (3,), counting(4), npu(0), at="x - 1")
        assert said.startswith("program (0, 0, 0) loads x[-1]")
        assert f"On line {line_of(two_strays, 'x + 4')}, program (0, 0, 0) loads x[4]" in said


@triton.jit
def fill(y, step, stride, per_program, BLOCK: tl.constexpr):
    pid = tl.program_id(0)
    tl.store(y + pid * step + tl.arange(0, BLOCK) * stride, 7 + pid * per_program)


class TestRaces:
    @pytest.mark.parametrize("dtype", [torch.int8, torch.float16, torch.int64])
    @pytest.mark.parametrize("block", [3, 200, 9000])
    def test_overlapping_stores_race(self, dtype, block):
        y = torch.zeros(3 * block, dtype=dtype, device="npu")
        said = reported(piton.RaceError, fill, (3,), y, block - 1, 1, 1, BLOCK=block, at="tl.store")
        assert said.startswith(f"race on y[{block - 1}]: program (0, 0, 0) stores to it")
        assert "program (1, 0, 0) stores another value" in said

    @pytest.mark.parametrize("dtype", [torch.int8, torch.float32])
    def test_neighbours_interleaved_lanes_and_equal_values_do_not_race(self, dtype):
        y = torch.zeros(300, dtype=dtype, device="npu")
        fill[(3,)](y, 100, 1, 1, BLOCK=100)
        assert y.tolist() == [7] * 100 + [8] * 100 + [9] * 100
        fill[(3,)](y, 1, 3, 1, BLOCK=100)
        assert y.tolist() == [7, 8, 9] * 100
        fill[(101,)](y, 1, 1, 0, BLOCK=200)
        assert y.tolist() == [7] * 300

    @pytest.mark.parametrize("shift", [-1, 1])
    def test_reading_what_another_program_writes_races(self, shift):
        @triton.jit
        def shifted(x, y, shift):
            i = 1 + tl.program_id(0) * 4 + tl.arange(0, 4)
            tile = tl.load(x + i + shift)
            tl.store(y + i, tile + 1)

        x, y = counting(10), counting(10)
        shifted[(2,)](x, y, shift)
        said = reported(piton.RaceError, shifted, (2,), x, x, shift, at="tl.store")
        assert f"y[{4 if shift < 0 else 5}]" in said
        assert f"loads it on line {line_of(shifted, 'tl.load')}" in said

    def test_a_write_after_two_reads_races(self):
        @triton.jit
        def last_resets(x, y, writer):
            pid = tl.program_id(0)
            tl.store(y + pid, tl.load(x))
            if pid == writer:
                tl.store(x, 0.0)

        for writer in (0, 2):
            reported(piton.RaceError, last_resets, (3,), npu(1), counting(3), writer, at="(x, 0")

    def test_duplicate_scatter_indices_race(self):
        @triton.jit
        def scatter(y, indices):
            i = tl.program_id(1) * 2 + tl.arange(0, 2)
            tl.store(y + tl.load(indices + i), i)

        y = counting(4)
        scatter[(1, 2)](y, npu(3, 1, 0, 2, dtype=torch.int32))
        assert y.tolist() == [2, 1, 3, 0]
        indices = npu(3, 1, 0, 3, dtype=torch.int32)
        said = reported(piton.RaceError, scatter, (1, 2), y, indices, at="tl.store")
        assert re.match(r"race on y\[3\]: program \(0, 0, 0\).* program \(0, 1, 0\)", said)

    def test_every_program_may_fill_and_read_one_table(self):
        @triton.jit
        def shared_table(table, y):
            i = tl.arange(0, 4)
            for _ in range(2):
                tl.store(table + i, i * i)
                tl.store(y + tl.program_id(0), tl.sum(tl.load(table + i)))

        y = torch.empty(50, device="npu")
        shared_table[(50,)](torch.empty(4, device="npu"), y)
        assert y.tolist() == [14] * 50

    @pytest.mark.parametrize("reader", [0, 3])
    def test_a_program_that_reads_a_table_without_filling_it(self, reader):
        @triton.jit
        def shared_table(table, y, reader):
            i = tl.arange(0, 4)
            if tl.program_id(0) != reader:
                tl.store(table + i, i * i)
            tl.store(y + tl.program_id(0), tl.sum(tl.load(table + i)))

        reported(piton.RaceError, shared_table, (4,), counting(4), counting(4), reader, at="i * i")

    def test_zeroing_in_the_launch_that_accumulates(self):
        @triton.jit
        def total(y, ZERO: tl.constexpr):
            if ZERO and tl.program_id(0) == 0:
                tl.store(y, 0.0)
            tl.atomic_add(y, 1.0)

        y = npu(0)
        total[(64,)](y, False)
        assert y.item() == 64
        assert "y[0]" in reported(piton.RaceError, total, (2,), y, True, at="atomic_add")

    def test_resetting_an_atomic_counter_in_the_same_launch(self):
        @triton.jit
        def tickets(count, y, FIRST: tl.constexpr):
            if FIRST and tl.program_id(0) == 0:
                tl.store(count, 0)
            ticket = tl.atomic_add(count, 1)
            tl.store(y + tl.program_id(0), ticket)
            if not FIRST and ticket == 4:
                tl.store(count, 0)

        count, y = npu(0, dtype=torch.int32), counting(5)
        tickets[(5,)](count, y, False)
        assert (count.item(), sorted(y.tolist())) == (0, [0, 1, 2, 3, 4])
        assert "count[0]" in reported(piton.RaceError, tickets, (5,), count, y, True, at="_add")

    @pytest.mark.parametrize("atomic", [tl.atomic_add, tl.atomic_max, tl.atomic_or])
    def test_using_the_result_does_not_make_an_atomic_a_lock(self, atomic):
        @triton.jit
        def running(best, y, trips, ATOMIC: tl.constexpr):
            if tl.program_id(0) == 0:
                tl.store(best, 0)
            for trip in range(trips):
                tl.store(y + tl.program_id(0), ATOMIC(best, trip + 1))

        best = npu(0, dtype=torch.int32)
        assert "best[0]" in reported(
            piton.RaceError, running, (2,), best, counting(2), 3, atomic, at="ATOMIC(best"
        )

    def test_a_load_in_a_while_loop_is_not_mistaken_for_a_spin_wait(self):
        @triton.jit
        def neighbours(x, n):
            trip = 0
            while trip < n:
                tl.store(x + tl.program_id(0), tl.load(x + 1 - tl.program_id(0)) + 1)
                trip += 1

        reported(piton.RaceError, neighbours, (2,), counting(2), 2, at="tl.store")

    def test_different_locks_order_nothing(self):
        @triton.jit
        def locked_add(locks, y, n_locks, n_totals):
            lock, total = locks + tl.program_id(0) % n_locks, y + tl.program_id(0) % n_totals
            while tl.atomic_cas(lock, 0, 1) == 1:
                pass
            tl.store(total, tl.load(total) + 1)
            tl.atomic_xchg(lock, 0)

        locks, y = npu(0, 0, dtype=torch.int32), npu(0, 0, 0)
        locked_add[(100,)](locks, y, 2, 2)
        assert y.tolist() == [50, 50, 0]
        reported(piton.RaceError, locked_add, (100,), locks, y, 2, 3, at="tl.store")

    def test_ordering_by_flags_is_transitive(self):
        @triton.jit
        def relay(flags, x):
            me = tl.program_id(0)
            if me > 0:
                while tl.load(flags + me - 1, volatile=True) == 0:
                    pass
            tl.store(x + me + 1, tl.load(x + me // 2) + 1)
            tl.store(flags + me, 1)

        x = torch.zeros(701, device="npu")
        relay[(700,)](torch.zeros(700, dtype=torch.int32, device="npu"), x)
        assert x[-1].item() == 9

    def test_a_lock_may_be_taken_by_adding(self):
        @triton.jit
        def locked_add(lock, y):
            while tl.atomic_add(lock, 1) != 0:
                pass
            tl.store(y, tl.load(y) + 1)
            tl.store(lock, 0)

        y = npu(0)
        locked_add[(9,)](npu(0, dtype=torch.int32), y)
        assert y.item() == 9

    def test_a_flag_may_be_polled_by_adding_zero(self):
        @triton.jit
        def hand_over(flag, y):
            if tl.program_id(0) == 1:
                tl.store(y, 7.0)
                tl.store(flag, 1)
            else:
                while tl.atomic_add(flag, 0) == 0:
                    pass
                tl.store(y + 1, tl.load(y))

        y = counting(2)
        hand_over[(2,)](npu(0, dtype=torch.int32), y)
        assert y.tolist() == [7, 7]

    @pytest.mark.parametrize("unlock", ["atomic", "store"])
    def test_a_lock_orders_its_holders(self, unlock):
        @triton.jit
        def locked_add(lock, y, LOCKED: tl.constexpr, UNLOCK: tl.constexpr):
            if LOCKED:
                while tl.atomic_cas(lock, 0, 1) == 1:
                    pass
            at = y + tl.arange(0, 4)
            tl.store(at, tl.load(at) + 1)
            if UNLOCK == "atomic":
                tl.atomic_xchg(lock, 0)
            else:
                tl.store(lock, 0)

        lock, y = npu(0, dtype=torch.int32), torch.zeros(4, device="npu")
        locked_add[(100,)](lock, y, True, unlock)
        assert y.tolist() == [100] * 4
        reported(piton.RaceError, locked_add, (2,), lock, y, False, unlock, at="tl.store(at")

    def test_the_last_program_may_read_what_was_stored_before_an_atomic_count(self):
        @triton.jit
        def two_stage(count, parts, y, EARLY: tl.constexpr):
            pid = tl.program_id(0)
            if not EARLY:
                tl.store(parts + pid, pid * 1.0)
            arrived = tl.atomic_add(count, 1)
            if EARLY:
                tl.store(parts + pid, pid + 0.0)
            if arrived == 7:
                tl.store(y, tl.sum(tl.load(parts + tl.arange(0, 8))))

        y, parts = npu(0), torch.empty(8, device="npu")
        two_stage[(8,)](npu(0, dtype=torch.int32), parts, y, False)
        assert y.item() == 28
        reported(
            piton.RaceError, two_stage, (8,), npu(0, dtype=torch.int32), parts, y, True, at="+ 0.0"
        )

    def test_programs_that_share_a_block(self, monkeypatch):
        monkeypatch.setenv("TRITON_ALL_BLOCKS_PARALLEL", "1")

        @triton.jit
        def wraps(y, period):
            tl.store(y + tl.program_id(0) % period, tl.program_id(0))

        y = torch.empty(70_000, dtype=torch.int32, device="npu")
        wraps[(70_000,)](y, 70_000)
        assert torch.equal(y.cpu(), torch.arange(70_000, dtype=torch.int32))
        assert "(40, 0, 0)" in reported(piton.RaceError, wraps, (41,), y, 40, at="tl.store")

    def test_a_race_through_a_loaded_pointer(self):
        @triton.jit
        def through(table):
            pid = tl.program_id(0)
            tl.store(tl.load(table + pid).to(tl.pointer_type(tl.float32)) + 2, pid)

        a, b = counting(4), counting(4)
        through[(2,)](npu(a.data_ptr(), b.data_ptr(), dtype=torch.int64))
        table = npu(a.data_ptr(), a.data_ptr(), dtype=torch.int64)
        assert "element 2 of" in reported(piton.RaceError, through, (2,), table, at="tl.store")


@triton.jit
def through_op(x, y, n, OP: tl.constexpr, OTHER: tl.constexpr):
    i = tl.arange(0, 8)
    tile = tl.load(x + i, i < n, other=OTHER)
    result = OP(tile, i < n, i)
    tl.store(y + i, result, i < n)


@triton.jit
def _sum(tile, valid, i):
    return tile + tl.sum(tile)


@triton.jit
def _argmax(tile, valid, i):
    return tile + tl.argmax(tile, 0)


@triton.jit
def _reverse_scan(tile, valid, i):
    return tl.cumsum(tile, 0, reverse=True)


@triton.jit
def _flip(tile, valid, i):
    return tl.flip(tile, 0)


@triton.jit
def _sort(tile, valid, i):
    return tl.extra.cann.extension.sort(tile)


@triton.jit
def _gather_next(tile, valid, i):
    return tl.gather(tile, (i + 1) % 8, 0)


@triton.jit
def _histogram(tile, valid, i):
    return tl.histogram(tile.to(tl.int32), 8)


@triton.jit
def _times_mask(tile, valid, i):
    return tile + tl.sum(tile * valid)


@triton.jit
def _carried(tile, valid, i):
    total = tl.zeros_like(tile)
    for _ in range(tl.num_programs(0) + 1):
        total, tile = total + tl.sum(tile), total
    return total


@triton.jit
def _elementwise(tile, valid, i):
    return tl.exp(tile).to(tl.int32, bitcast=True) * 2


@triton.jit
def _sum_where(tile, valid, i):
    return tile + tl.sum(tl.where(valid, tile, 0))


@triton.jit
def _sum_and(tile, valid, i):
    return tile + tl.max((tile > 0) & valid) + tl.min((tile > 0) | ~valid)


@triton.jit
def _whole_times_mask(tile, valid, i):
    return tile + tl.sum(tile.to(tl.int32) * valid)


@triton.jit
def _scan(tile, valid, i):
    return tl.cumsum(tile, 0)


@triton.jit
def _gather_previous(tile, valid, i):
    return tl.gather(tile, tl.maximum(i - 1, 0), 0)


@triton.jit
def _masked_histogram(tile, valid, i):
    return tl.histogram(tile.to(tl.int32), 8, valid)


@triton.jit
def _flip_twice(tile, valid, i):
    return tl.flip(tl.flip(tile, 0) + i, 0)


@triton.jit
def _first_half(tile, valid, i):
    halves = tl.sum(tl.trans(tl.reshape(tile, (2, 4))), 0)
    return tile + tl.split(halves)[0]


@triton.jit
def matmul(a, b, c, M, N, K, OTHER: tl.constexpr):
    i = tl.arange(0, 16)
    rows, columns = i[:, None], i[None, :]
    total = tl.zeros((16, 16), tl.float32)
    for k in range(0, K, 16):
        left = tl.load(a + rows * K + k + columns, (rows < M) & (k + columns < K), other=OTHER)
        right = tl.load(b + (k + rows) * N + columns, (k + rows < K) & (columns < N), other=0)
        total += tl.dot(left, right)
    tl.store(c + rows * N + columns, total, (rows < M) & (columns < N))


def name_of(op):
    return op.__name__


class TestMaskedLanes:
    @pytest.mark.parametrize(
        "op",
        [
            _sum,
            _argmax,
            _reverse_scan,
            _flip,
            _sort,
            _gather_next,
            _histogram,
            _times_mask,
            _carried,
        ],
        ids=name_of,
    )
    def test_undefined_lanes_propagate_through_ops_that_mix_lanes(self, op):
        x, y = counting(8), counting(8)
        through_op[(1,)](x, y, 5, op, 0)
        through_op[(1,)](x, y, 8, op, None)
        said = reported(
            piton.UndefinedValueError, through_op, (1,), x, y, 5, op, None, at="tl.load"
        )
        first = 4 if op is _gather_next else 0
        store = line_of(through_op, "tl.store")
        assert said.startswith(f"program (0, 0, 0) stores to y[{first}], on line {store}, a value")
        assert "this load from x masks off" in said

    @pytest.mark.parametrize(
        "op",
        [
            _elementwise,
            _sum_where,
            _sum_and,
            _whole_times_mask,
            _scan,
            _gather_previous,
            _masked_histogram,
            _first_half,
            _flip_twice,
        ],
        ids=name_of,
    )
    def test_ops_that_discard_undefined_lanes_are_not_reported(self, op):
        with_other, without = counting(8), counting(8)
        through_op[(1,)](counting(8), with_other, 5, op, 3)
        through_op[(1,)](counting(8), without, 5, op, None)
        assert torch.equal(with_other, without)

    def test_a_dot_mixes_lanes_only_along_k(self):
        a, b, c = counting(5, 32), counting(32, 7), torch.empty(5, 7, device="npu")
        matmul[(1,)](a, b, c, 5, 7, 32, None)
        assert torch.equal(c.cpu(), a.cpu() @ b.cpu())
        matmul[(1,)](a, b, c, 5, 7, 20, 0)
        reported(piton.UndefinedValueError, matmul, (1,), a, b, c, 5, 7, 20, None, at="left =")

    def test_the_report_names_the_first_program_and_its_element(self):
        @triton.jit
        def padded(x, y, columns):
            at = (tl.program_id(0) * 2 + tl.arange(0, 2))[:, None] * 8 + tl.arange(0, 8)
            tl.store(y + at, tl.load(x + at, at < columns, care_padding=False))

        x, y = counting(48), counting(48)
        said = reported(piton.UndefinedValueError, padded, (3,), x, y, 27, at="tl.load")
        assert said.startswith("program (1, 0, 0) stores to y[27]")

    def test_undefined_padding_of_a_block_pointer(self):
        @triton.jit
        def total(x, y, PAD: tl.constexpr):
            window = tl.make_block_ptr(x, (5,), (1,), (0,), (8,), (0,))
            tl.store(y, tl.sum(tl.load(window, boundary_check=(0,), padding_option=PAD)))

        y = npu(0)
        total[(1,)](counting(5), y, "zero")
        assert y.item() == 10
        reported(piton.UndefinedValueError, total, (1,), counting(5), y, "", at="tl.load")

    @pytest.mark.parametrize(
        ("use", "words"),
        [
            ("address", "through an address"),
            ("mask", "under a mask"),
            ("atomic", "updates y[3]"),
            ("if", "branches or loops"),
            ("for", "branches or loops"),
            ("while", "branches or loops"),
        ],
    )
    def test_other_uses_of_undefined_values(self, use, words):
        @triton.jit
        def uses(x, y, n, USE: tl.constexpr):
            i = tl.arange(0, 4)
            index = tl.load(x + i, i < n)
            if USE == "address":
                tl.store(y + index, 1)
            elif USE == "mask":
                tl.store(y + i, 1, index > 0)
            elif USE == "atomic":
                tl.atomic_add(y + i, index)
            elif USE == "if":
                if tl.max(index) > 0:
                    tl.store(y, 1)
            elif USE == "for":
                for k in range(tl.max(index)):
                    tl.store(y + k, 1)
            else:
                k = 0
                while k < tl.max(index):
                    k += 1
                tl.store(y, k)

        x, y = counting(4, dtype=torch.int32), counting(4, dtype=torch.int32)
        uses[(1,)](x, y, 4, use)
        assert words in reported(piton.UndefinedValueError, uses, (1,), x, y, 3, use, at="tl.load")

    def test_division_by_zero(self):
        @triton.jit
        def ratio(x, y, n):
            i = tl.arange(0, 4)
            quotient = 12 // tl.load(x + i)
            tl.store(y + i, quotient, i < n)

        x, y = npu(3, 4, 6, 0, dtype=torch.int32), counting(4)
        ratio[(1,)](x, y, 3)
        assert y.tolist() == [4, 3, 2, 3]
        said = reported(piton.UndefinedValueError, ratio, (1,), x, y, 4, at="12 //")
        assert "y[3]" in said and "division by zero" in said

    def test_more_sources_of_undefined_values_than_fit_a_byte(self):
        @triton.jit
        def many(x, y, n):
            i = tl.arange(0, 4)
            total = tl.zeros((4,), tl.float32)
            for k in tl.static_range(130):
                total += tl.load(x + i, i < n + k + 1)
            total += tl.load(x + i, n > i)
            tl.store(y + i, total)

        reported(piton.UndefinedValueError, many, (1,), counting(4), counting(4), 3, at="n > i")


class TestUnwrittenMemory:
    @pytest.mark.parametrize(
        "make",
        [
            lambda: torch.empty(16, device="npu"),
            lambda: torch.empty_like(counting(16)),
            lambda: counting(1).new_empty(16),
            lambda: torch.empty_strided((16,), (1,), device="npu"),
        ],
    )
    def test_a_kernel_fills_only_part_of_an_empty_tensor(self, make):
        scratch, y = make(), counting(16)
        copy[(2,)](counting(16), scratch, 16, 13)
        copy[(2,)](scratch, y, 13, 16)
        copy[(2,)](scratch, y, 16, 13)
        said = reported(piton.UndefinedValueError, copy, (2,), scratch, y, 16, 16, at="tl.load")
        assert said.startswith("program (1, 0, 0) stores to y[13]")
        assert said.endswith("never written: this load read x[13]")

    @pytest.mark.parametrize(
        "write",
        [
            lambda t: t.zero_(),
            lambda t: t.copy_(torch.ones(4, 2)),
            lambda t: t.normal_(),
            lambda t: torch.add(counting(4, 2), 1, out=t),
            lambda t: torch._foreach_zero_([t]),
        ],
    )
    def test_pytorch_writes_a_view(self, write):
        scratch, y = torch.empty(4, 4, device="npu"), counting(16)
        write(scratch[:, :2])
        copy[(2,)](scratch, y, 2, 16)
        said = reported(piton.UndefinedValueError, copy, (2,), scratch, y, 16, 16, at="tl.load")
        assert said.endswith("x[2]")
        write(scratch[:, 2:])
        copy[(2,)](scratch, y, 16, 16)

    def test_writing_back_unchanged_lanes(self):
        @triton.jit
        def merge(y, ADD: tl.constexpr):
            i = tl.arange(0, 4)
            old = tl.load(y + i)
            tl.store(y + i, tl.where(i < 2, 5.0, old + 1 if ADD else old))

        y = torch.empty(4, device="npu")
        merge[(1,)](y, False)
        assert y[:2].tolist() == [5, 5]
        copy[(1,)](y, counting(8), 2, 8)
        said = reported(piton.UndefinedValueError, copy, (1,), y, counting(8), 4, 8, at="tl.load")
        assert said.endswith("x[2]")
        y = torch.empty(4, device="npu")
        assert "y[2]" in reported(piton.UndefinedValueError, merge, (1,), y, True, at="tl.load")

    def test_spinning_on_a_flag_from_empty(self):
        @triton.jit
        def wait(flag):
            if tl.program_id(0) == 1:
                tl.store(flag, 1)
            while tl.load(flag, volatile=True) != 1:
                pass

        wait[(2,)](npu(0, dtype=torch.int32))
        flag = torch.empty(1, dtype=torch.int32, device="npu")
        reported(piton.UndefinedValueError, wait, (2,), flag, at="tl.load")

    def test_tracking_undefined_values_does_not_update_a_tensor_twice(self):
        @triton.jit
        def add_one(x):
            at = x + tl.program_id(0) * 2 + tl.arange(0, 2)
            tl.store(at, tl.load(at) + 1)

        x = torch.empty(8, device="npu")
        x[:4] = 5
        add_one[(2,)](x)
        assert x[:4].tolist() == [6] * 4

    def test_an_on_chip_buffer_that_is_filled_in_part(self):
        @triton.jit
        def through_a_buffer(y, rows):
            whole = bl.alloc(tl.float32, [4, 8])
            for row in range(rows):
                part = bl.subview(whole, [row, 0], [1, 8], [1, 1])
                bl.to_buffer(tl.full((1, 8), 1, tl.float32), bind_buffer=part)
            tl.store(y + tl.arange(0, 4)[:, None] * 8 + tl.arange(0, 8), bl.to_tensor(whole))

        y = counting(32)
        through_a_buffer[(1,)](y, 4)
        said = reported(piton.UndefinedValueError, through_a_buffer, (1,), y, 3, at="bl.alloc")
        assert said.startswith("program (0, 0, 0) stores to y[24]")

    def test_a_custom_scan_fills_its_own_buffer(self):
        @triton.jit
        def later(a, b):
            return tl.where(b > 2, b, a)

        @triton.jit
        def scanned(x):
            at = x + tl.arange(0, 2)[:, None] * 3 + tl.arange(0, 3)
            tl.store(at, tl.associative_scan(tl.load(at), 1, later))

        x = counting(6)
        scanned[(1,)](x)
        assert x.tolist() == [0, 0, 0, 3, 4, 5]

    def test_accumulating_into_empty(self):
        @triton.jit
        def count(y):
            tl.atomic_add(y + tl.arange(0, 4), 1.0)

        y = torch.empty(4, device="npu")
        y[:2] = 0
        said = reported(piton.UndefinedValueError, count, (3,), y, at="atomic_add")
        assert said.startswith("program (0, 0, 0) updates y[2], which was never written")

    def test_a_program_reads_back_what_its_cube_stored(self):
        @triton.jit
        def cubed(a, scratch, y):
            at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)
            tile = tl.load(a + at)
            tl.store(scratch + at, tl.dot(tile, tile))
            tl.store(y + at, tl.dot(tl.load(scratch + at), tile))

        a = counting(16, 16) % 3
        y = torch.empty_like(a)
        cubed[(1,)](a, torch.empty_like(a), y)
        assert torch.equal(y.cpu(), a.cpu().matrix_power(3))


def test_a_timed_launch_is_checked_and_keeps_its_time():
    def timed():
        y = counting(16)
        with piton.profile() as profile:
            copy[(2,)](counting(16) + 1, y, 16, 16)
        assert y.tolist() == list(range(1, 17))
        return profile.launches[0].cycles

    with piton.profile():
        reported(piton.RaceError, fill, (2,), counting(8), 1, 1, 1, BLOCK=4, at="tl.store")
    checked = timed()
    piton.install(check=False)
    assert checked == timed()
