"""A capture replays one launch, with no help from the program that made it."""

import collections
import contextlib
import json
import runpy
import zipfile

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import piton
from piton.capture import Capture, formulas, is_capture, tracing
from piton.capture.watch import Watcher
from support import profiled

PROGRAM = """
import types

import triton
import triton.language as tl
from triton.language.extra.cann import libdevice
from triton.language.extra.cann.extension import get_element

FLOOR = tl.constexpr(float("-inf"))
utils = types.ModuleType("utils")


@triton.constexpr_function
def twice(n):
    return 2 * n


@triton.jit
def squash(x):
    return libdevice.tanh(x) + tl.sigmoid(x)


utils.squash = squash


def make(shift):
    @triton.jit(do_not_specialize=["n"])
    def kernel(pair, out, n, ACT: tl.constexpr, KIND: tl.constexpr, BLOCK: tl.constexpr = 8):
        at = tl.arange(0, twice(BLOCK))
        x = tl.load(pair.x + at * pair.step, at < n, other=FLOOR)
        y = ACT(utils.squash(x)) + get_element(x, (0,)) + shift
        tl.store(out + at, y.to(KIND), at < n)

    return kernel
"""
Pair = collections.namedtuple("Pair", "x step")


def saved(launch, path, **choice):
    watcher = Watcher(**choice)
    with watcher.watching():
        launch()
    (kept,) = watcher.kept.values()
    if isinstance(kept.capture, Exception):
        raise kept.capture
    kept.capture.save(path)
    return Capture.load(path)


def test_a_capture_holds_helpers_globals_closures_and_views(tmp_path):
    source = tmp_path / "program.py"
    source.write_text(PROGRAM)
    program = runpy.run_path(str(source))
    kernel = program["make"](tl.constexpr(3))
    memory = torch.randn(64).npu()
    x, out = memory[1:31:2], memory[40:55]

    def launch():
        kernel[(1,)](Pair(x, 2), out, 15, program["squash"], tl.float16, multibuffer=False)

    capture = saved(launch, tmp_path / "launch")
    original = profiled(launch)
    source.unlink()
    replayed = {}
    again = profiled(lambda: replayed.update(capture.replay()))
    assert torch.equal(replayed["out"], out)
    assert replayed["out"].data_ptr() - replayed["pair"].x.data_ptr() == 39 * 4
    for field in ("kernel", "file", "line", "args", "options", "cycles"):
        assert again[field] == original[field]
    assert is_capture(str(tmp_path / "launch"))


@triton.jit
def increment(x, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, tl.load(x + at, at < n) + 1, at < n)


@pytest.mark.parametrize(("number", "n", "before"), [(None, 9000, 1), (3, 200, 2)])
def test_the_longest_launch_or_the_requested_one_is_captured(number, n, before, tmp_path):
    x = torch.zeros(9000).npu()

    def program():
        for n in (100, 9000, 200):
            increment[(triton.cdiv(n, 64),)](x, n, 64)

    replayed = saved(program, tmp_path / "launch", number=number).replay()
    assert (replayed["n"], replayed["x"][0].item(), x[0].item()) == (n, before + 1, 3)


@pytest.mark.parametrize("lengths", [(64, 9000, 640), (9000, 64, 640), (64, 640, 9000)])
def test_the_longest_launch_is_captured_when_the_length_is_in_a_tensor(lengths, tmp_path):
    @triton.jit
    def clear(x, length):
        for start in range(0, tl.load(length), 8):
            tl.store(x + start + tl.arange(0, 8), 0.0)

    x, length = torch.ones(9000).npu(), torch.zeros(1, dtype=torch.int32).npu()

    def program():
        for each in lengths:
            clear[(1,)](x, length.fill_(each))

    assert saved(program, tmp_path / "launch").replay()["length"].item() == 9000


def test_a_launch_that_fails_the_check_is_preferred_to_a_longer_one(turn_on_check):
    @triton.jit
    def racy(x):
        tl.store(x, tl.program_id(0))

    turn_on_check()
    x, watcher = torch.zeros(9000).npu(), Watcher(only_one=True)
    with watcher.watching(), pytest.raises(piton.RaceError):
        increment[(141,)](x, 9000, 64)
        racy[(2,)](x)
    with pytest.raises(piton.RaceError):
        watcher.kept["racy"].capture.replay()


def test_a_capture_made_under_check_records_unwritten_bytes(turn_on_check, tmp_path, capsys):
    def launch(written):
        x = torch.empty(128, device="npu")
        x[:written] = 0
        with contextlib.suppress(piton.UndefinedValueError):
            increment[(2,)](x, 100, 64)

    untracked = saved(lambda: launch(99), tmp_path / "launch")
    turn_on_check()
    assert saved(lambda: launch(100), tmp_path / "launch").replay()["x"][99].item() == 1
    with pytest.raises(piton.UndefinedValueError, match=r"x\[99\]"):
        saved(lambda: launch(99), tmp_path / "launch").replay()
    assert capsys.readouterr().err == ""
    untracked.replay()
    assert "made without --check" in capsys.readouterr().err


def test_a_capture_replays_on_another_chip(tmp_path):
    def launch():
        increment[(100,)](torch.zeros(6400).npu(), 6400, 64)

    capture = saved(launch, tmp_path / "launch")
    assert profiled(capture.replay, chip="910B2").cycles == profiled(launch, chip="910B2").cycles


def test_a_capture_holds_a_descriptor(tmp_path):
    @triton.jit
    def corner(source, out):
        tl.store(out, tl.sum(source.load([4, 0])))

    x = torch.arange(64.0).reshape(8, 8).npu()
    source = TensorDescriptor.from_tensor(x, [4, 8])
    capture = saved(lambda: corner[(1,)](source, torch.zeros(1).npu()), tmp_path / "launch")
    assert capture.replay()["out"].item() == sum(range(32, 64))


def test_a_table_of_addresses_cannot_be_captured(tmp_path):
    @triton.jit
    def through(table):
        tl.store(tl.load(table).to(tl.pointer_type(tl.float32)), 1.0)

    x = torch.zeros(1).npu()
    with pytest.raises(piton.UnsupportedError, match="addresses of tensors"):
        saved(lambda: through[(1,)](torch.tensor([x.data_ptr()]).npu()), tmp_path / "launch")
    assert x.item() == 1


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"format": 2}, "format is 2"),
        ({"storages": [10**9]}, "not a capture"),
        ({"grid": "wide"}, r"got `str` - at `\$.grid`"),
        ({"functions": []}, r"length >= 1 - at `\$.functions`"),
        ({"args": {"x": {"library": ["os", "system"]}}}, "damaged"),
        (None, "not a capture"),
    ],
)
def test_a_damaged_file_is_a_clear_error(change, complaint, tmp_path):
    path = tmp_path / "launch.piton"
    saved(lambda: increment[(1,)](torch.zeros(64).npu(), 64, 64), path)
    with zipfile.ZipFile(path) as archive:
        manifest, storage = json.loads(archive.read("capture.json")), archive.read("storages/0")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("capture.json", json.dumps(manifest | (change or {})))
        archive.writestr("storages/0", storage)
    if change is None:
        path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(piton.InvalidInputError, match=complaint):
        Capture.load(path).replay()


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda meta: (triton.cdiv(1000, meta["B"]) * 3, 2), ["cdiv(1000, B) * 3", "2"]),
        (
            lambda meta: (min(40, (meta["n"] + meta["B"] - 1) // meta["B"]),),
            ["min(40, cdiv(n, B))"],
        ),
        (lambda meta: meta["n"] % meta["B"] == 0, ["n % B == 0"]),
        (lambda meta: (meta["B"] if meta["n"] > 5 else 1,), ["B"]),
        (lambda meta: (2 if meta["B"] > 5 else 1,), None),
    ],
)
def test_a_function_of_the_arguments_becomes_a_formula(function, expected):
    assert tracing.trace(function, {"n": 1000, "B": 64}, ["B"]) == expected


@pytest.mark.parametrize("formula", ["n ** n", "__import__('os')", "n.real", "m", "n // 0", "n +"])
def test_a_formula_is_only_arithmetic(formula):
    with pytest.raises(piton.InvalidInputError):
        formulas.evaluate(formula, {"n": 9})
