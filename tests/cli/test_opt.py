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


def test_a_byte_order_mark_and_crlf_change_nothing(opt):
    assert opt(text="\ufeff" + KERNEL.replace("\n", "\r\n")) == opt()


@pytest.mark.parametrize(
    ("words", "text", "complaint"),
    [
        ([], "", "k.ir, line 1: expected `func`"),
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
