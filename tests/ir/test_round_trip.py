"""The text forms lose nothing: a kernel can be printed and read back between any two passes."""

import copy
import functools
import itertools
import runpy
from pathlib import Path

import pytest

from piton import _core, runtime
from piton.cli.opt import pass_options
from piton.target import load_target
from random_kernels.compare import Arguments
from random_kernels.statements import generate
from support import at_release_1_1, profiled

SEEDS = Path(__file__).parents[1] / "fuzz" / "seeds"
TARGET = load_target("910B3@1.1").core
WITH_ROUTES = load_target(Path(__file__).parents[1] / "passes" / "direct-routes.toml").core
NEWER = [load_target(f"910B3@{release}").core for release in ("1.2", "2.1")]
SETTINGS = ["workspace_depth=2", "vector_pieces=2", "cube_pieces=2", "loop_over_grid=true"]


BF16_MATH = """func "k"(%s: bf16) {
  %a = undef : bf16[64]
  %y = math{mul} %a, %s : bf16[64]
  print %y "y" :
}"""

IRREGULAR = """func "k"(%x ptr: i64, %step: i64) {
  %i = iota : i32[8]
  %wide = math{cast} %i : i64[8]
  %bytes = math{mul} %wide, %step : i64[8]
  %xs = math{offset} %x, %bytes : i64[8]
  %v = load %xs, _, _ : f32[8]
  print %v "v" :
  %squares = math{mul} %bytes, %bytes : i64[8]
  %far = math{offset} %x, %squares : i64[8]
  %gathered = load %far, _, _ : i32[8]
  %old = atomic{and} %xs, _, %gathered, _ : i32[8]
}"""


def run(text, names, target=TARGET):
    return _core.run_passes(text, "text", target, pass_options(SETTINGS), names, "", "")


def test_a_kernel_that_is_read_back_after_each_pass_compiles_to_the_same_program():
    changing = set()
    sources = [path for path in (SEEDS / "tile").iterdir() if path.suffix != ".placed"]
    kernels = {path.name: path.read_text() for path in sources} | {
        "bf16": BF16_MATH,
        "irregular": IRREGULAR,
    }
    targets = (TARGET, WITH_ROUTES, *NEWER)
    for (kernel, source), target in itertools.product(kernels.items(), targets):
        text = run(source, [])
        at_once = run(text, _core.pass_names(), target)
        for name in _core.pass_names():
            before, text = text, run(text, [name], target)
            assert run(text, [], target) == text, (kernel, name)
            if text != before:
                changing.add(name)
        assert text == at_once, kernel
    assert changing == set(_core.pass_names())


def test_the_instructions_that_only_swft_makes_read_back():
    text = (SEEDS / "buffer" / "sorting").read_text().removeprefix("// 310P3\n")
    assert all(name in text for name in ("sort_runs", "merge"))
    assert run(text, [], load_target("310P3").core) == text


def products_and_others(count):
    cases = [generate(seed) for seed in range(40)]
    with_dot = [case for case in cases if "tl.dot" in case.function]
    return with_dot[:count] + [case for case in cases if "tl.dot" not in case.function][:count]


@pytest.mark.filterwarnings("ignore::piton.SemanticsWarning")
@at_release_1_1
def test_a_program_that_is_read_back_gives_the_same_values_and_cycles(tmp_path):
    for number, case in enumerate(products_and_others(3)):
        arguments = Arguments(case)
        path = tmp_path / f"kernel{number}.py"
        path.write_text(case.source)
        kernel = runpy.run_path(str(path))["kernel"].warmup(*arguments.values, grid=case.grid)
        reread = copy.copy(kernel)
        reread.binary = _core.load_program(kernel.binary.ir, kernel.target.core)
        cycles = []
        for each in (kernel, reread):
            arguments.reset()
            launch = functools.partial(runtime.current().launch, each, case.grid, arguments.values)
            cycles.append(profiled(launch, l2="cold").cycles)
            arguments.verify()
        assert cycles[0] == cycles[1]
