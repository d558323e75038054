"""Tests SWFT's host flow with its files, the 310P, and the example."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from swft.api import exec_kernel, get_block_idx, move_to_ub, sync_cores, vcadd, vmuls
from swft.core import Scalar, Tensor, compile_kernel, native_jit, set_context, sub_kernel
from swft.runtime import NPUSession
from swft_support import floats

import piton
import swft
from piton.target import load_target
from support import profiled


@sub_kernel(core_num=20)
def scale(x, factor, scratch):
    scratch[get_block_idx()].load(vmuls(move_to_ub(x[get_block_idx()]), factor))


@sub_kernel(core_num=1)
def add_up(scratch, out):
    out.load(vcadd(move_to_ub(scratch), 0))


@pytest.fixture
def folder(tmp_path):
    """Returns a folder with the inputs of a compiled program of two stages."""
    x = Tensor("GM", "FP32", [20, 8], "ND", False)
    factor = Scalar("FP32")
    scratch, total = Tensor("GM", "FP32", [20, 8]), Tensor("GM", "FP32", [8])
    scale(x, factor, scratch)
    sync_cores(Tensor("GM", "INT32", [64]))
    add_up(scratch, total)
    compile_kernel(tmp_path / "op" / "op.cce", "op", hard_sync=True)
    (tmp_path / "op" / "input").mkdir()
    np.arange(160, dtype=np.float32).tofile(tmp_path / "op" / "input" / "x.bin")
    np.float32(0.5).tofile(tmp_path / "op" / "input" / "factor.bin")
    return tmp_path / "op", {"out": total}


def execute(folder, inputs=("x", "factor"), **settings):
    path, names = folder
    exec_kernel("op", names, path.parent, inputs, ["out"], **settings)
    return np.fromfile(path / "output" / "out_actual.bin", np.float32)


def test_stages_run_in_order_on_the_310p(folder, capsys):
    with piton.profile() as recorded:
        out = execute(folder, profiling=100)
    np.testing.assert_array_equal(out, np.arange(160).reshape(20, 8).sum(0) / 2)
    first, second = recorded.launches
    assert recorded.chip == "310P3"
    assert (first.kernel, first.grid, first.cores) == ("scale", [20, 1, 1], 8)
    assert first.args[1]["value"] == 0.5
    assert {"GM->UB", "vmuls"} <= set(first.uncalibrated)
    printed = capsys.readouterr().out
    assert f"{first.duration_us + second.duration_us:.2f} us (simulated; no measurement" in printed


def test_reading_past_a_short_file_is_out_of_bounds(folder, turn_on_check):
    np.ones(160, np.float16).tofile(folder[0] / "input" / "x.bin")
    sizes = "x.bin has 320 bytes, but FP32.20, 8. in GM takes 640"
    with (
        pytest.warns(piton.ShortInputWarning, match=sizes),
        pytest.warns(piton.StrayLoadWarning, match=f"in kernel scale: .*{sizes}"),
    ):
        execute(folder)
    turn_on_check()
    with pytest.warns(piton.ShortInputWarning), pytest.raises(piton.MemoryFault, match=sizes) as e:
        execute(folder)
    assert e.value.line == scale.function.__code__.co_firstlineno + 2


def test_a_short_scalar_file_is_out_of_bounds(folder, turn_on_check):
    np.float16(0.5).tofile(folder[0] / "input" / "factor.bin")
    turn_on_check()
    with pytest.warns(piton.ShortInputWarning), pytest.raises(piton.MemoryFault, match="2 bytes"):
        execute(folder)


def test_a_short_file_may_be_filled_in_place(tmp_path, turn_on_check):
    @sub_kernel(core_num=1)
    def fill_second_row(x):
        x[1].load(vmuls(move_to_ub(x[0]), Scalar("FP32", 2.0)))

    x, out = Tensor("GM", "FP32", [2, 8]), Tensor("GM", "FP32", [8])
    fill_second_row(x)
    add_up(x, out)
    compile_kernel(tmp_path / "op" / "op.cce", "op")
    (tmp_path / "op" / "input").mkdir()
    np.ones(8, np.float32).tofile(tmp_path / "op" / "input" / "x.bin")
    turn_on_check()
    with pytest.warns(piton.ShortInputWarning):
        np.testing.assert_array_equal(execute((tmp_path / "op", locals()), ["x"]), [3] * 8)


def test_a_store_to_what_a_short_file_has_does_not_fill_the_rest(tmp_path, turn_on_check):
    @sub_kernel(core_num=1)
    def double_first_row(x):
        x[0].load(vmuls(move_to_ub(x[0]), Scalar("FP32", 2.0)))

    x, out = Tensor("GM", "FP32", [2, 8]), Tensor("GM", "FP32", [8])
    double_first_row(x)
    add_up(x, out)
    compile_kernel(tmp_path / "op" / "op.cce", "op")
    (tmp_path / "op" / "input").mkdir()
    np.ones(8, np.float32).tofile(tmp_path / "op" / "input" / "x.bin")
    turn_on_check()
    with pytest.warns(piton.ShortInputWarning), pytest.raises(piton.MemoryFault, match="add_up"):
        execute((tmp_path / "op", locals()), ["x"])


@pytest.mark.parametrize(("size", "words"), [(None, "cannot read"), (0, "0 bytes"), (641, "640")])
def test_a_bad_input_file_leaves_no_output(folder, size, words):
    path = folder[0] / "input" / "x.bin"
    path.unlink() if size is None else path.write_bytes(bytes(size))
    with pytest.raises(piton.InvalidInputError, match=words):
        execute(folder)
    assert not (folder[0] / "output").exists()


def test_mistakes_in_host_code_are_reported(folder):
    with pytest.raises(piton.Error, match="'y' is not a tensor"):
        execute(folder, ["y"])
    with pytest.raises(piton.Error, match="`factor` is given no value"):
        execute(folder, ["x"])
    with pytest.raises(piton.Error, match="block_dim"):
        execute(folder, block_dim=4)
    with pytest.raises(piton.Error, match="compiled no kernel"):
        exec_kernel("other", {}, folder[0].parent)
    with pytest.raises(piton.Error, match="no stage"):
        compile_kernel(folder[0] / "other.cce")
    with pytest.raises(piton.Error, match="no kernel is being called"):
        move_to_ub(folder[1]["out"])
    with pytest.raises(piton.UnsupportedError, match="910B"):
        set_context("910B")
    with pytest.raises(piton.UnsupportedError, match="MindSpore"):
        swft.jit()


def test_native_jit_follows_its_arguments():
    @native_jit(core_num=1)
    def times(x, factor):
        x.load(vmuls(move_to_ub(x), factor))

    for seed, (length, factor) in enumerate([(8, 2), (8, 2), (8, 3), (9, 3)]):
        array = floats(length, seed=seed)
        x = Tensor(array)
        times(x, Scalar("FP16", factor))
        NPUSession.instance().sync_stream()
        np.testing.assert_array_equal(x.as_numpy(), array)
        x.sync_device_to_host()
        np.testing.assert_array_equal(x.as_numpy(), array * factor)


def test_a_child_process_can_import_swft():
    folders = [str(Path(piton.__file__).parent / "cli" / "startup"), *sys.path]
    inherited = {"PITON_INHERITED": "{}", "PYTHONPATH": os.pathsep.join(folders)}
    command = [sys.executable, "-c", "from swft.core import *; print(get_context())"]
    assert subprocess.check_output(command, env=os.environ | inherited, text=True) == "310P\n"


def test_no_time_of_the_310p_claims_a_measurement():
    figures = load_target("310P3").chip.parameters
    timed = [key for key in figures if key.startswith(("costs.", "routes.", "launch.", "flags."))]
    assert {figures[key].basis for key in timed} == {"assumed", "vendor-model"}


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples" / "swft")
    return lambda name: __import__(f"unpermute{name}")


@pytest.mark.parametrize(("tokens", "top_k"), [(29, 8), (3, 2)])
def test_the_example(example, tokens, top_k):
    data = example("_data")
    inputs = data.make_inputs(tokens, top_k)
    assert tokens % data.CORES and len(set(inputs["sorted_idx"])) < tokens * top_k
    launch = profiled(lambda: data.check(example("").run(inputs), inputs))
    row, tables = 2 * data.HIDDEN, 3 * 4 + tokens * top_k * (4 + 2)
    assert launch.bytes["gm_read"] == tokens * top_k * row + data.CORES * tables
    assert launch.bytes["gm_write"] == tokens * row


def test_the_examples_loads_overlap_its_arithmetic(example):
    inputs = example("_data").make_inputs(32)
    pipes = profiled(lambda: example("").run(inputs)).pipes
    # Two pipes can be this busy only by working at the same time.
    assert pipes["aic.mte2"]["busy"] + pipes["aic.vector"]["busy"] > 1.3


def test_the_example_in_triton(example):
    inputs = example("_data").make_inputs(11)
    with piton.profile("310P3") as recorded:
        example("_data").check(example("_triton").run(inputs), inputs)
    assert recorded.launches[0].kind == "vector"


def test_files_from_real_swft_are_kept_beside_pitons(folder):
    path, _ = folder
    expected = execute(folder)
    execute(folder)
    assert not list(path.rglob("*.orig*"))
    (path / "output" / "out_actual.bin").write_bytes(b"from a board")
    np.testing.assert_array_equal(execute(folder), expected)
    assert (path / "output" / "out_actual.bin.orig").read_bytes() == b"from a board"

    (path / "op.cce").write_text("real source")
    for _ in range(2):
        add_up(Tensor("GM", "FP32", [20, 8]), Tensor("GM", "FP32", [8]))
        compile_kernel(path / "op.cce", "op")
    assert [kept.read_text() for kept in path.glob("*.orig*")] == ["real source"]
