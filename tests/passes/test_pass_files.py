"""Runs the cases in the `.ir` files here. Each file is named after the pass that it tests.

A case starts with a line `// CASE: title`, and is a few lines of IR among comments like these:

    // SET: NAME=VALUE ...   options of the passes, as for `piton opt --set`
    // CHIP: FILE            a chip file in this folder, in place of the 910B3
    // RELEASE: NAME         a release of the compiler, in place of the default
    // FROM: PASS            start at this earlier pass, and not at the file's own
    // CHECK: text           a line of the output contains this, after that of the previous CHECK
    // CHECK-NEXT: text      the same, on the very next line
    // CHECK-NOT: text       no line of the output contains this
    // ERROR: text           the pass fails, with a message that contains this

In a text, `...` matches anything, and a name in capitals, such as `%SUM`, matches one value, the
same one each time. The output that is matched has no source lines, and each constant of the tile
IR is written in place of its value's name.
"""

import re
from pathlib import Path

import pytest

from piton import CapacityError, Error, _core
from piton.cli.opt import pass_options
from piton.target import load_target
from support import at_release_1_1

pytestmark = at_release_1_1

TARGET = load_target("910B3").core
FILES = sorted(Path(__file__).parent.glob("*.ir"))
DIRECTIVES = "CASE SET CHIP RELEASE FROM CHECK CHECK-NEXT CHECK-NOT ERROR".split()  # noqa: SIM905


def cases():
    for path in FILES:
        for text in re.split(r"(?m)^(?=// CASE:)", path.read_text())[1:]:
            title = text.splitlines()[0].removeprefix("// CASE: ")
            yield pytest.param(path.stem, text, id=f"{path.stem}: {title}")


def simplified(output):
    output = re.sub(r' @(?:"[^"]*":)?\d+', "", output)
    for name, value in re.findall(r"(%\d+) = const\{(.*)\}", output):
        output = re.sub(rf" *{name} = const.*\n", "", output)
        output = re.sub(rf"{name}\b", value, output)
    return output


def as_regex(text, bound):
    """`bound` holds the names in capitals that earlier lines have used, and gains this line's."""

    def value(match):
        name = match[1]
        pattern = f"(?P={name})" if name in bound else rf"(?P<{name}>%\w+)"
        bound.add(name)
        return pattern + r"\b(?::\w+)?"

    return re.sub(r"%([A-Z]\w*)", value, ".*".join(map(re.escape, text.split("..."))))


def check(output, directives):
    pattern, bound = "", set()
    for kind, text in directives:
        if kind == "CHECK-NOT":
            assert not re.search(as_regex(text, set()), output), f"found: {text}\n{output}"
        elif kind in ("CHECK", "CHECK-NEXT"):
            skipped = r"(?:.*\n)*?" if kind == "CHECK" else ""
            pattern += rf"{skipped}.*{as_regex(text, bound)}.*\n"
            assert re.match(pattern, output), f"not found: {text}\n{output}"


@pytest.mark.parametrize(("name", "text"), list(cases()))
def test_case(name, text):
    directives = re.findall(r"(?m)^ *// ([A-Z-]+): (.*)", text)
    assert {kind for kind, _ in directives} <= set(DIRECTIVES)
    given = dict(directives)
    options = pass_options(given.get("SET", "").split())

    chip = Path(__file__).with_name(given["CHIP"]) if "CHIP" in given else "910B3"
    target = load_target(f"{chip}@{given['RELEASE']}" if "RELEASE" in given else chip).core

    def run():
        return _core.run_passes(text, "case", target, options, [], given.get("FROM", name), name)

    if "ERROR" in given:
        with pytest.raises(Error, match=as_regex(given["ERROR"], set())):
            run()
        return
    assert "CHECK" in given
    output = run()
    check(simplified(output), directives)
    assert _core.run_passes(output, "output", target, options, [], "", "") == output


def test_every_pass_has_cases():
    assert {case.values[0] for case in cases()} == set(_core.pass_names())


@pytest.mark.parametrize(
    "directives",
    [
        [("CHECK", "%1 = sub")],
        [("CHECK", "mul"), ("CHECK", "add")],
        [("CHECK", "add"), ("CHECK-NEXT", "mul")],
        [("CHECK", "%A = add"), ("CHECK", "mul %A")],
        [("CHECK-NOT", "%2 = ...p")],
    ],
)
def test_a_wrong_expectation_fails(directives):
    with pytest.raises(AssertionError):
        check("%1 = add %0\n%2 = exp %1\n%3 = mul %2\n", directives)


def test_an_overflow_counts_both_copies_and_their_alignment():
    text = """program "k"(%x ptr: i64, %c: i1) {
      b0 = buffer{space=UB, bytes=98308}
      loop
        b0:f32[24577] = declare{fresh}
        b0:f32[24577] = load{gm_dtype=f32} gm[%x; 0 to 24577 by 4]
      end_loop %c
    }"""
    with pytest.raises(CapacityError) as raised:
        _core.run_passes(text, "case", TARGET, _core.Options(), [], "", "plan-memory")
    assert (raised.value.needed, raised.value.available) == (2 * (98304 + 32), 192 * 1024)
