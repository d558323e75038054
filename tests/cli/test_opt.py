"""`piton opt` runs the passes that it is given, and explains bad input in one line."""

import sys

import pytest

from piton.cli.commands import main

KERNEL = """func "k"(%x ptr: i64) {
  %v = load %x, _, _ : f32
  store %x, _, %v :
}
"""


@pytest.fixture
def opt(tmp_path, monkeypatch, capsys):
    def run(*words, text=KERNEL):
        (tmp_path / "k.ir").write_bytes(text if isinstance(text, bytes) else text.encode())
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["piton", "opt", "k.ir", *words])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run


def test_the_pipeline_can_stop_and_go_on_at_any_pass(opt):
    _, whole, _ = opt("--from", "import")
    assert whole.startswith("program{stage=synchronised")
    _, tiles, _ = opt("--to", "place-tiles")
    _, planned, _ = opt("--from", "legalize-math", "--to", "plan_memory", text=tiles)
    assert opt("--pass", "insert-sync", text=planned) == (0, whole, "")


def test_a_program_that_is_read_for_another_chip_names_that_chip(opt):
    _, program, _ = opt("--from", "import", "--chip", "310P3")
    assert opt("--chip", "310P3", text=program) == (0, program, "")
    status, _, errors = opt(text=program)
    assert status == 2
    assert "(the chip is the 910B3)" in errors


def test_an_op_on_constant_scalars_keeps_the_shape_of_its_result(opt):
    kernel = """func "k"(%x ptr: i64) {
      %two = const{2} : i64
      %tile = math{cast} %two : f32[8]
      %sum = reduce{add, axis=0} %tile : f32[1]
      print %sum "sum" :
    }"""
    status, output, _ = opt("--pass", "place-tiles", text=kernel)
    assert status == 0
    assert ": f32[8]" in output


def test_a_byte_order_mark_and_crlf_change_nothing(opt):
    assert opt(text="\ufeff" + KERNEL.replace("\n", "\r\n")) == opt()


@pytest.mark.parametrize(
    ("words", "text", "complaint"),
    [
        ([], "", "k.ir, line 1: expected `func`"),
        ([], 2 * KERNEL, "k.ir, line 4: text follows the function, but a file holds only one"),
        ([], b"func \xff", "k.ir:1: this is not UTF-8"),
        ([], KERNEL.replace("load", "lod"), "k.ir, line 2: unknown op 'lod'"),
        ([], KERNEL.replace("%x, _, %v", "%v, _, %v"), "k.ir, line 3: invalid tile IR: store"),
        (["--pass", "nothing"], KERNEL, "unknown pass 'nothing': the passes are import, "),
        (["--pass", "bufferize"], KERNEL, "k.ir:2: bufferize takes tile IR at the stage `placed`"),
        (["--pass", "pad-rows"], KERNEL, "pad-rows takes buffer IR"),
        (["--pass", "fuse-dots"], 'program "k"() {\n}', "fuse-dots takes tile IR"),
        (["--from", "pad-rows", "--to", "import"], KERNEL, "import comes before pad-rows"),
        (["--pass", "import", "--to", "import"], KERNEL, "either --pass, or --from and --to"),
        (["--set", "multibufer=false"], KERNEL, "did you mean multibuffer?"),
        (["--set", "multibuffer=2"], KERNEL, "true or false"),
        (["--set", "workspace_depth=0"], KERNEL, "a number from 1 to 64"),
    ],
)
def test_bad_input_gets_one_line(opt, words, text, complaint):
    status, output, errors = opt(*words, text=text)
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert complaint in errors
