"""Tests that SWFT's loops, branches and variables mean what they mean in Python."""

import random
import types

import numpy as np
import pytest
from swft.api import move_scalar_to_ub, move_to_scalar, move_to_ub, vadd, vector_dup
from swft.core import Scalar, code_block_context, dynamic_loop
from swft_support import integers, run, zeros

from swft import api

equal = np.testing.assert_array_equal
SCALARS, TENSORS = "abc", "xyz"


class RandomKernel:
    """A random kernel whose source runs both as SWFT and as plain Python on ints and arrays."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = 0

    def number(self, known):
        left, right = self.random.choices(known, k=2)
        return self.random.choice([left, f"({left} + {right}) % 7", f"({left} * 3 + 1) % 5"])

    def test(self, known):
        first, second = (f"{self.number(known)} < {self.random.randrange(1, 5)}" for _ in "12")
        return self.random.choice([first, f"{first} and {second}", f"not {first} or {second}"])

    def statement(self, known, depth, in_loop):
        s, t = self.random.sample(SCALARS, 2)
        u, v = self.random.sample(TENSORS, 2)
        kinds = ["plain"] * 4
        if depth < 3:
            kinds += ["if", "else", "for", "while"]
        if in_loop:
            kinds.append("skip")
        kind = self.random.choice(kinds)
        self.names += 1
        index = f"i{self.names}"
        if kind == "skip":
            return [f"if {self.test(known)}:", f" {u} = vadds({u}, 1)", " continue"]
        if kind == "for":
            body = self.block([*known, index], depth, True)
            return [f"for {index} in dynamic_loop({self.number(known)} % 4):", *body]
        if kind == "while":
            head = [f"{index} = {s} % 3", f"while {index} > 0:", f" {index} = {index} - 1"]
            return head + self.block(known, depth, True)
        if kind != "plain":
            otherwise = ["else:", *self.block(known, depth, in_loop)] if kind == "else" else []
            return [f"if {self.test(known)}:", *self.block(known, depth, in_loop), *otherwise]
        choices = [
            f"{s} = {self.number(known)}",
            f"{s}, {t} = {t}, {s}",
            f"{u} = {v}",
            f"{u}, {v} = {v}, {u}",
            f"{u} = vsub({v}, {u})",
            f"{u} = vadds({v}, {self.number(known)})",
            f"{u} = slice_to_ub(data, [{s} % 4], [8])",
            f"insert_to_gm(out, {u}, [32], [8])",
        ]
        return [self.random.choice(choices)]

    def block(self, known, depth, in_loop):
        count = self.random.randint(2, 4) if depth else 6
        parts = [self.statement(known, depth + 1, in_loop) for _ in range(count)]
        return [f" {line}" for part in parts for line in part]

    def text(self):
        lines = [
            "def kernel(data, out):",
            *(f" {u} = slice_to_ub(data, [{at}], [8])" for at, u in enumerate(TENSORS)),
            *(f" {s} = move_to_scalar(x[{at}])" for at, s in enumerate(SCALARS)),
            *self.block(list(SCALARS), 0, False),
            *(f" insert_to_gm(out, {u}, [{8 * at}], [8])" for at, u in enumerate(TENSORS)),
            " insert_to_gm(out, vadds(vsub(x, x), a + 10 * b + 100 * c), [24], [8])",
        ]
        return "\n".join(lines) + "\n"


IN_PYTHON = {
    "dynamic_loop": range,
    "move_to_scalar": int,
    "vsub": np.subtract,
    "vadds": np.add,
    "slice_to_ub": lambda x, at, size: x[at[0] : at[0] + size[0]].copy(),
    "insert_to_gm": lambda out, x, at, size: out.put(range(at[0], at[0] + size[0]), x),
}


@pytest.mark.parametrize("seed", range(40))
def test_random_control_flow(seed, tmp_path):
    path = tmp_path / "kernel.py"
    path.write_text(RandomKernel(seed).text())
    names = vars(api) | {"dynamic_loop": dynamic_loop}
    exec(compile(path.read_text(), str(path), "exec"), names)
    data, expected = integers(12, low=0, high=7, seed=seed), zeros(40, dtype=np.int32)
    types.FunctionType(names["kernel"].__code__, IN_PYTHON)(data, expected)
    equal(run(names["kernel"], data, 0 * expected), expected)


@pytest.mark.parametrize("trips", [0, 1, 6])
def test_a_plain_kernel_carries_tensors_and_scalars(trips):
    def kernel(count, out):
        one = before = now = vector_dup(Scalar("INT32", 1), [8], False)
        total = Scalar("INT32", 0).copy()
        for i in dynamic_loop(move_to_scalar(count)):
            before, now = now, vadd(vadd(before, now), one)
            total += i
        out.load(move_scalar_to_ub(total, now, 7))

    before = now = 1
    for _ in range(trips):
        before, now = now, before + now + 1
    out = run(kernel, np.array([trips], np.int32), zeros(8, dtype=np.int32), rewrite=False)
    equal(out, [now] * 7 + [sum(range(trips))])


def test_one_arm_reads_what_the_other_stored_in_an_earlier_iteration():
    def kernel(x, out):
        for row in dynamic_loop(5):
            if row == 0:  # noqa: SIM108
                total = move_to_ub(x[row])
            else:
                total = vadd(total, move_to_ub(x[row]))
        out.load(total)

    x = integers(5, 8)
    equal(run(kernel, x, 0 * x[0]), x.sum(0))


def test_an_arm_reads_an_accumulator_from_an_earlier_iteration():
    def kernel(x, out):
        tile = api.move_to_l1(api.nd_to_nz(move_to_ub(x)))
        for k in dynamic_loop(3):
            a = api.slice_to_l0A(tile, [0, 16 * k], [16, 16])
            b = api.slice_to_l0B(tile, [0, 16 * k], [16, 16], transpose=True)
            if k == 0:  # noqa: SIM108
                total = api.mmad(a, b)
            else:
                total = api.mmad(a, b, total)
        out.load(api.nz_to_nd(move_to_ub(total)))

    x = integers(16, 48, low=-5, high=5).astype(np.float16)
    equal(run(kernel, x, zeros(16, 16, dtype=np.float32)), x @ x.T)


def test_a_name_may_be_rebound_to_another_shape_or_another_gm_tensor():
    def kernel(a, b, out):
        tile = move_to_ub(a)
        for i in dynamic_loop(2):
            source = a
            if i == 1:
                source = b
            tile = api.slice_to_ub(source, [0], [4])
            api.insert_to_gm(out, tile, [4 * i], [4])

    a, b = integers(8), integers(8, seed=1)
    equal(run(kernel, a, b, 0 * a), [*a[:4], *b[:4]])


def test_python_values_keep_pythons_control_flow():
    wanted = 3

    def kernel(out, step=2):
        tile = vector_dup(Scalar("INT32", 0), [8], False)
        at = 0
        while True:
            at += 1
            if at % step and at != wanted:
                continue
            if at >= out.shape[0]:
                break
            tile = move_scalar_to_ub(at, tile, at)
        out.load(tile)

    equal(run(kernel, zeros(8, dtype=np.int32)), [0, 0, 2, 3, 4, 0, 6, 0])


def test_code_blocks():
    def kernel(x, out):
        tile = move_to_ub(x[api.get_block_idx()])
        with code_block_context("IF", api.get_block_idx() == 0):
            tile = api.vadds(tile, 1)
        with code_block_context("ELSE"):
            tile = api.vmuls(tile, 2)
        out[api.get_block_idx()].load(tile)

    x = integers(2, 8)
    equal(run(kernel, x, 0 * x, blocks=2, rewrite=False), [x[0] + 1, x[1] * 2])


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (lambda i, x: i / 2, -3),  # C's division, as the chip has it
        (lambda i, x: i // 2, -3),
        (lambda i, x: i % 4, -3),
        (lambda i, x: 10 - i * 2, 24),
        (lambda i, x: -i, 7),
        (lambda i, x: i.max(-9).min(5), -7),
        (lambda i, x: i * x, -43),
        (lambda i, x: x * i, -43.75),
        (lambda i, x: x.sqrt(), 2.5),
        (lambda i, x: 25 / x, 4),
        (lambda i, x: x // 2, 3),
        (lambda i, x: x.astype("INT32"), 6),
        (lambda i, x: (x.astype("FP16") * 1000 + 1).astype("INT16"), 6248),
        (lambda i, x: (i < x) + 0 * i, 1),
        (lambda i, x: i.astype("BOOL"), 1),
        (lambda i, x: Scalar("INT32", 7) / 2 + Scalar("INT32", 9).sqrt(), 6),
    ],
)
def test_scalar_arithmetic(expression, expected):
    def kernel(whole, real, out):
        result = expression(move_to_scalar(whole), move_to_scalar(real))
        out.load(vector_dup(result.astype("FP32"), [1], False))

    args = np.array([-7], np.int32), np.array([6.25], np.float32), zeros(1, dtype=np.float32)
    equal(run(kernel, *args, rewrite=False), [expected])


def test_a_sum_may_change_its_shape_between_iterations():
    def kernel(x, out):
        total = vector_dup(Scalar("INT32", 0), [8], False)
        for row in dynamic_loop(5):
            width = Scalar("INT32", 8)
            total = vadd(api.slice_to_ub(x, [row, 0], [1, width]), total)
        api.insert_to_gm(out, total, [0, 0], total.shape)

    x = integers(5, 8)
    equal(run(kernel, x, 0 * x[:1]), x.sum(0, keepdims=True))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_source_file_saved_on_windows(encoding, tmp_path):
    lines = [
        "if True:",
        "\tdef kernel(x, out):",
        "# 注释, at the margin",
        "\t\tif get_block_idx() == 0:",
        "\t\t\tout.load(move_to_ub(x))",
    ]
    path = tmp_path / "kernel.py"
    path.write_bytes("\r\n".join(lines).encode(encoding))
    names = dict(vars(api))
    exec(compile(path.read_bytes(), str(path), "exec"), names)
    x = integers(8)
    equal(run(names["kernel"], x, 0 * x), x)
