"""One behaviour of one pass at a time, on a few lines of hand-written tile IR."""

import re

import pytest

from piton import CapacityError, _core, chips

CHIP = chips.load("910B3").core
HEAD = """func "k"(%x "x" ptr: i64, %y "y" ptr: i64, %n "n": i32) @"k.py":1 {
  %zero = const{0} : i32  %one = const{1} : i32  %four = const{4} : i64
"""


def pointers(size):
    return f"""
      %i = iota : i32[{size}]  %wide = math{{cast}} %i : i64[{size}]
      %bytes = math{{mul}} %wide, %four : i64[{size}]
      %xs = math{{offset}} %x, %bytes : i64[{size}]  %ys = math{{offset}} %y, %bytes : i64[{size}]
    """


def after(name, body, **settings):
    options = _core.Options()
    for option, value in settings.items():
        setattr(options, option, value)
    return _core.dump_after(_core.parse_ir(HEAD + body + "}"), CHIP, options, name)


def buffers(listing, space="UB"):
    """The addresses of each buffer's copies."""
    found = re.findall(rf"= {space} .* at (\d+(?:, \d+)*)", listing)
    return [[int(address) for address in copies.split(",")] for copies in found]


def copy_where(test):
    return (
        pointers(8) + f"%m = math{{{test}}} %i, %n : i1[8]  %v = load %xs, %m, _ : f32[8] "
        "store %ys, %m, %v :"
    )


def exp_in_a_loop(size=64):
    return (
        pointers(size)
        + f"""for %zero, %n, %one : (%k) {{
      %v = load %xs, _, _ : f32[{size}]  %e = math{{exp}} %v : f32[{size}]
      store %ys, _, %e : }}"""
    )


@pytest.mark.parametrize("test", ["lt", "le", "ge", "eq"])
def test_a_box_mask_becomes_bounds_and_no_tile_is_left(test):
    listing = after("analyze-access", copy_where(test))
    assert re.findall(r"\w+\[8\]", listing) == ["f32[8]"]
    assert (listing.count("dma_load"), listing.count("dma_store")) == (1, 1)


def test_a_discrete_mask_makes_a_store_read_and_select_first():
    listing = after("analyze-access", copy_where("gt"))
    assert (listing.count("dma_load"), listing.count("math{select}")) == (2, 1)


def test_a_loop_carries_one_scalar_for_a_tile_of_pointers():
    body = (
        pointers(8)
        + """%end = for %zero, %n, %one, %xs : i64[8] (%k, %p) {
      %v = load %p, _, _ : f32[8]  store %ys, _, %v :
      %next = math{offset} %p, %four : i64[8]  yield %next }"""
    )
    listing = after("analyze-access", body)
    assert re.search(r"= for .* : i64 @", listing)
    assert "i64[8]" not in listing


@pytest.mark.parametrize(("columns", "pipe"), [(8, "mte2"), (7, "scalar")])
def test_a_row_gather_uses_dma_only_for_whole_blocks(columns, pipe):
    body = (
        pointers(4)
        + f"""%rows = load %ys, _, _ : i32[4]  %r = math{{cast}} %rows : i64[4]
      %down = reshape %r : i64[4x1]  %j = iota : i32[{columns}]
      %c = math{{cast}} %j : i64[{columns}]
      %cb = math{{mul}} %c, %four : i64[{columns}]  %across = reshape %cb : i64[1x{columns}]
      %at = math{{add}} %down, %across : i64[4x{columns}]
      %p = math{{offset}} %x, %at : i64[4x{columns}]
      %v = load %p, _, _ : f32[4x{columns}]  print %v "v" :"""
    )
    assert re.search(rf"{pipe} +b\d+\[4x{columns}\] = load GM\[x \+ b", after("insert-sync", body))


def test_an_elementwise_chain_runs_in_place_and_is_doubled_as_one():
    assert buffers(after("plan-memory", exp_in_a_loop())) == [[0, 256]]
    assert buffers(after("plan-memory", exp_in_a_loop(), multibuffer=False)) == [[0]]


def test_nothing_is_doubled_outside_a_loop():
    assert buffers(after("plan-memory", copy_where("lt"))) == [[0]]


@pytest.mark.parametrize(("size", "addresses"), [(1024, [[0], [4096]]), (32768, [[0], [0]])])
def test_buffers_share_only_when_they_do_not_fit_side_by_side(size, addresses):
    copy = f"load %xs, _, _ : f32[{size}]"
    body = pointers(size) + f"%a = {copy}  store %ys, _, %a :  %b = {copy}  store %ys, _, %b :"
    assert buffers(after("plan-memory", body)) == addresses


def test_the_largest_doubled_tile_fills_ub_exactly():
    assert buffers(after("plan-memory", exp_in_a_loop(24576))) == [[0, 98304]]
    with pytest.raises(CapacityError) as raised:
        after("plan-memory", exp_in_a_loop(24577))
    assert (raised.value.needed, raised.value.available) == (2 * (98304 + 32), 196608)


@pytest.mark.parametrize(("multibuffer", "copies"), [(True, 2), (False, 1)])
def test_three_flags_order_a_load_an_op_and_a_store(multibuffer, copies):
    listing = after("insert-sync", exp_in_a_loop(), multibuffer=multibuffer)
    flags = sorted(re.findall(r"set_flag f\d+ (\S+(?: preset \d)?)", listing))
    assert flags == ["mte2->vector", f"mte3->mte2, preset {copies}", "vector->mte3"]


@pytest.mark.parametrize("name", _core.pass_names()[: _core.pass_names().index("bufferize")])
def test_what_a_tile_pass_prints_reads_back(name):
    listing = after(name, exp_in_a_loop())
    assert str(_core.parse_ir(listing)) == listing


def test_a_scalar_divisor_takes_one_block_beside_the_tile():
    def divide(size):
        return (
            pointers(size)
            + f"""%v = load %xs, _, _ : f32[{size}]  %d = math{{cast}} %n : f32
          %q = math{{div}} %v, %d : f32[{size}]  store %ys, _, %q :"""
        )

    assert buffers(after("plan-memory", divide(49144))) == [[0], [196576]]
    with pytest.raises(CapacityError):
        after("plan-memory", divide(49145))
