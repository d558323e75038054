"""The buffer IR's reader and verifier refuse each broken program, and name the line at fault."""

import pytest

from piton import InvalidInputError, _core
from piton.target import load_target

TARGET = load_target("910B3").core
HEADER = 'program{{stage={}}} "k"(%x ptr: i64, %c: i1, %n: i32) {{\n'
UNPLANNED = """
  b0 = buffer{space=UB, bytes=256}
  b1 = buffer{space=L0A, bytes=512}
  b2 = buffer{space=L0B, bytes=512}
  b3 = buffer{space=L0C, bytes=1024}
  f0 = flag{from=aiv.mte2, to=aiv.vector}
"""
VECTOR = "on{pipe=vector, cores=[aiv]}"
SCALAR = "on{pipe=scalar, cores=[aiv]}"
GM = "gm[%x; 0 to 8 by 4]"


def read(text):
    return _core.run_passes(text, "k.ir", TARGET, _core.Options(), [], "", "")


def assert_refused(text, complaint):
    """The line at fault ends in `// here`, and is otherwise the last before the closing brace."""
    lines = text.split("\n")
    marked = [number for number, line in enumerate(lines, 1) if line.endswith("// here")]
    with pytest.raises(InvalidInputError) as raised:
        read(text + "\n}")
    assert f"k.ir, line {marked[0] if marked else len(lines)}: " in str(raised.value)
    assert complaint in str(raised.value)


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        # Syntax
        ("shuffle", "unknown instruction 'shuffle'"),
        ("print b9:f32[8]", "'b9' is not a declared buffer"),
        ("set_flag{f3}", "'f3' is not a declared flag"),
        ("print %z", "%z is new, so it needs a type"),
        ("print %z:i32", "nothing writes %z"),
        ("print 300:i8", "not a number of type i8"),
        ("print b0:f32[8", "expected ']'"),
        ("barrier barrier", "'barrier' is not an operand"),
        ("loop{7}", "loop has no attribute '7'"),
        ("b0:f32[8] = scan{add} b0:f32[8]", "scan needs the attribute 'axis'"),
        ("b0 = buffer{space=UB, bytes=8}", "b0 is declared twice"),
        ("f1 = flag{from=gpu.mte2, to=aiv.mte3}", "has no core called 'gpu'"),
        ("b0:f32[2x4] = load{gm_dtype=f32} " + GM, "a stride for each axis"),
        # Views and registers
        ("print b0:f32[65]", "not inside its buffer"),
        ("print b0:f32[8 at 57]", "not inside its buffer"),
        ("print b0:f32[8 at -1]", "not inside its buffer"),
        ("print b0:f32[8 by -1 at 6]", "not inside its buffer"),
        ("print b0:f32[2 by 9223372036854775807]", "not inside its buffer"),
        ("print b0:f32[65 at 0 + %x]", "larger than its buffer"),
        ("print b0:f32[2x2 by 1]", "a stride for each axis"),
        ("print %n:i64", "a type of another width"),
        ("%n = math{add} %n, %n", "writes a constant, a parameter or a built-in register"),
        ("b0:f32[8 by 0] = copy 0:f32", "repeats its elements"),
        # Shapes, types and memories
        ("b0:f32[8] = math{add} b0:f32[8]", "wrong number of inputs"),
        ("b0:f32[8] = math{add} b0:f32[8], b0:f32[4]", "mixes shapes"),
        ("b0:f32[8] = math{add} b0:f32[8], %n", "mixes element types"),
        ("b0:i32[8] = math{exp} b0:i32[8]", "exp does not take i32"),
        ("b0:f32[8] = math{lt} b0:f32[8], b0:f32[8]", "wrong output type"),
        ("b3:f32[8] = math{exp} b0:f32[8]", "a view of UB"),
        ("%z:f32 = math{exp} b0:f32[]", "only from registers"),
        ("%z:f32 = read b0:f32[2]", "reads one element"),
        ("b0:f32[8] = iota", "a row of i32"),
        ("b0:f32[1] = reduce{add, axis=1} b0:f32[8]", "no such axis"),
        ("b0:f32[1] = reduce{exp, axis=0} b0:f32[8]", "cannot combine"),
        ("b0:f32[2] = reduce{add, axis=0} b0:f32[8]", "wrong output shape"),
        ("b0:f32[1] = reduce{add, axis=0} b0:f32[8 by 2]", "dense views"),
        ("b0:f32[8] = sort{add, axis=0} b0:f32[8]", "needs a min or a max"),
        ("b0:f32[8] = gather{axis=0} b0:f32[8], b0:f32[8]", "indices of the wrong type"),
        ("b0:i32[4] = histogram b0:i32[8], b0:i1[4]", "mask of the wrong type"),
        ("b0:i8[8] = convert{rounding=even, to_encoding=nibbles} b0:f16[8]", "mixes shapes"),
        ("b0:i32[8] = convert{rounding=odd} b0:f32[8]", "cannot convert"),
        ("b0:f32[64] = sort_runs{run_length=3} b0:f32[64]", "whole runs"),
        ("b0:f32[64] = merge{repeats=1} b0:f32[64]", "a length for each list"),
        ("b3:f32[4x4] = mmad b2:f16[4x4], b1:f16[4x4], _", "L0A by L0B"),
        ("b3:f32[4x4] = mmad b1:f16[4x8], b2:f16[4x4], _", "mixes shapes"),
        ("b3:f32[4x4] = mmad b1:f16[4x4], b2:f16[4x4], b3:f32[4x4 at 16]", "only in place"),
        ("b0:f32[8] = copy{pads} 0:f32", "the next load"),
        ("b0:f32[8] = load{gm_dtype=f16} " + GM, "cannot convert"),
        ("b0:f32[8] = load{gm_dtype=f32, origin=%n} " + GM, "no pointer parameter"),
        ("b0:f32[8] = load{gm_dtype=f32} gm[%n; 0 to 8 by 4]", "an i64 address"),
        (f"b0:f32[8] = load{{gm_dtype=f32}} {GM} where b0:i1[4]", "mixes shapes"),
        ("atomic{add, gm_dtype=i32, mode=compare_exchange} b0:i32[8], " + GM, "an expected value"),
        ("rotate b0", "nothing reads or writes"),
        # Nesting
        ("else", "else has no if"),
        ("if %c\nend_loop %c", "end_loop has no loop"),
        ("loop\nend_if", "end_if has no if"),
        ("if %c\nelse\nelse", "else has no if"),
        ("loop // here\nif %c\nend_if", "loop is never ended"),
        ("if %n // here\nend_if", "needs an i1 register"),
        ("loop\n" * 1024 + "loop", "nested too deeply"),
        # Flags
        ("wait_flag{f0}", "would wait for ever"),
        ("set_flag{f0}", "as often as it waits"),
        ("set_flag{f0}\nloop\nwait_flag{f0} // here\nend_loop %c", "as often as it waits"),
        ("set_flag{f0}\n" * 4 + "set_flag{f0}", "too often"),
        ("f1 = flag{from=aiv.mte1, to=aiv.mte3}", "a pipe that its core does not have"),
        ("f1 = flag{from=aiv.mte2, to=aiv.mte3, initial=5}", "a count from 0 to 4"),
        # What belongs to a later stage
        ("barrier " + VECTOR, "before the stage `pipes`"),
        ("b4 = buffer{space=UB, bytes=8, addresses=[0]}", "before the stage `addresses`"),
        ("b4 = buffer{space=GM, bytes=8}", "must be on chip"),
        ("b4 = buffer{space=UB, bytes=8, copies=3}", "one or two copies"),
    ],
    ids=lambda text: text[:40],
)
def test_a_broken_instruction_is_refused(code, complaint):
    assert_refused(HEADER.format("buffers") + UNPLANNED + code, complaint)


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ("b0:i32[8] = iota", "must run on aiv.scalar"),
        ("b0:i32[8] = iota on{pipe=mte2, cores=[aiv]}", "must run on aiv.vector"),
        (f"b0:f32[8] = load{{gm_dtype=f32}} {GM} {VECTOR}", "must run on aiv.mte2"),
        (f"b0:f32[8] = load{{gm_dtype=f32}} {GM} {SCALAR}", "needs a step"),
        ("b0:f32[8] = copy 0:f32 " + VECTOR, "needs steps"),
        ("barrier on{pipe=mte1, cores=[aiv]}", "a pipe that its core does not have"),
        ("barrier", "runs on no core"),
        (f"loop {VECTOR} // here\nend_loop %c {SCALAR}", "must run on Scalar"),
        (f"loop {SCALAR}\nend_loop %c on{{pipe=scalar, cores=[aic]}}", "the cores that began it"),
        (
            f"loop {SCALAR}\nbarrier on{{pipe=cube, cores=[aic]}} // here\nend_loop %c {SCALAR}",
            "skips the loop or branch",
        ),
        (
            f"%z:i32 = math{{abs}} %n {SCALAR}\nprint %z on{{pipe=scalar, cores=[aic]}}",
            "only another core writes",
        ),
        ("barrier on{pipe=scalar, cores=[aic], steps=[vadd{count=-1}]}", "impossible count"),
        ("b1 = buffer{space=UB, bytes=8} // here\nprint b1:i8[8] " + SCALAR, "an address for each"),
        ("b1 = buffer{space=UB, bytes=8, addresses=[8]}", "not aligned to 32 bytes"),
        ("b1 = buffer{space=UB, bytes=64, addresses=[196576]}", "not inside UB"),
        ("b1 = buffer{space=UB, bytes=64, addresses=[-64]}", "not inside UB"),
        ("b1 = buffer{space=UB, bytes=64, copies=2, addresses=[0, 32]}", "copies that overlap"),
    ],
    ids=lambda text: text[:40],
)
def test_a_wrong_pipe_core_or_address_is_refused(code, complaint):
    planned = "core aic x1\ncore aiv x2\nb0 = buffer{space=UB, bytes=256, addresses=[0]}\n"
    assert_refused(HEADER.format("synchronised") + planned + code, complaint)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('program{stage=cores} "k"() {', "uses no core"),
        ('program{stage=cores} "k"() { // here\ncore aiv x3', "more cores than an AI Core has"),
        ('program "k"(%x ptr: i32) {', "takes pointers as i64"),
        ('program{stage=done} "k"() {', "'done' is not one of buffers, pipes"),
    ],
)
def test_a_wrong_header_is_refused(text, complaint):
    assert_refused(text, complaint)


EVERY_FORM = r"""program{stage=pipes, orders_l0} "k \22q\22"(%x ptr: i64, %0 "a.b": i32) @"k.py":1 {
  b0 = buffer{space=UB, bytes=256, copies=2} "tile" @2
  b7 = buffer{space=UB, bytes=32} @"other.py":3
  f0 = flag{from=aic.fixpipe, to=aiv.scalar, initial=1}
  %1:i64 = math{cast} $program_id1 @2
  %2:f32 = math{select} 1:i1, 0x7fc00123:f32, -inf:f32 @2
  loop{parallel} @3
    rotate b0 @3
    if undef:i1 @4
      print{signed, hex} %2:i32 "bits" @5
    else @4
      %3:i8 = load{gm_dtype=i8, volatile} gm[$barrier_counter] where 0:i1 on{pipe=scalar, steps=[s]} @6
    end_if @4
    atomic{add, gm_dtype=i32, origin=%x, mode=compare_exchange} b0:i32[2 by -2 at 2 + %1], gm[%x + %0 * 4; 0 to %1 by 8] expected b7:i32[2] on{pipe=mte3, cores=[aiv], steps=[a{count=2, units=3}, b], estimated} @7
    set_flag{f0, set_by=mte2} on{pipe=mte2, cores=[aic]} @8
  end_loop 0:i1 @3
}
"""  # noqa: E501


@pytest.mark.parametrize(("start", "line_end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_every_form_reads_back(start, line_end):
    assert read(start + EVERY_FORM.replace("\n", line_end)) == EVERY_FORM


def test_every_truncation_is_refused():
    for length in range(len(EVERY_FORM) - 1):
        with pytest.raises(InvalidInputError, match=r"k\.ir, line \d+: "):
            read(EVERY_FORM[:length])
