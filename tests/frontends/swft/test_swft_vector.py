"""Tests that each SWFT vector op gives NumPy's values."""

import numpy as np
import pytest
from swft.api import move_to_ub, vconv
from swft.core import Scalar
from swft_support import floats, gm, integers, packed, run, zeros

from swft import api

equal = np.testing.assert_array_equal


def on_ub(function, *arrays, like):
    """Applies a function of UB tensors to whole arrays."""

    def kernel(a, b, out):
        out.load(function(*[move_to_ub(each) for each in (a, b)[: len(arrays)]]))

    return run(kernel, arrays[0], arrays[-1], like, rewrite=False)


def check(function, expected, *arrays, rtol=0.0):
    actual = on_ub(function, *arrays, like=np.zeros_like(expected))
    np.testing.assert_allclose(actual, expected, rtol=rtol)


def sample(dtype, *shape, seed=0):
    if np.issubdtype(dtype, np.floating):
        return floats(*shape, dtype=dtype, low=0.5, high=3, seed=seed)
    return integers(*shape, dtype=dtype, seed=seed)


BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int32, np.int16])
@pytest.mark.parametrize("name", BINARY)
def test_with_a_tensor_and_with_a_number(name, dtype):
    a, b = sample(dtype, 3, 37), sample(dtype, 3, 37, seed=1)
    check(getattr(api, f"v{name}"), BINARY[name](a, b), a, b)
    check(lambda x: getattr(api, f"v{name}s")(x, 2), BINARY[name](a, dtype(2)), a)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (api.vexp, np.exp),
        (api.vln, np.log),
        (api.vsqrt, np.sqrt),
        (api.vrec, np.reciprocal),
        (api.tanh, np.tanh),
        (lambda x: api.vdivs(x, 3), lambda x: x / 3),
        (lambda x: api.vdiv(api.vexp(x), x), lambda x: np.exp(x) / x),
        (lambda x: api.vabs(api.vsubs(x, 2)), lambda x: abs(x - 2)),
        (lambda x: api.vrelu(api.vsubs(x, 2)), lambda x: np.maximum(x - 2, 0)),
    ],
)
def test_float_functions(function, reference, dtype):
    x = sample(dtype, 70)
    check(function, reference(x), x, rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.int16, np.uint16])
def test_bits(dtype):
    a, b = (integers(40, dtype=dtype, low=-(2**15), high=2**15, seed=seed) for seed in (0, 1))
    check(api.vand, a & b, a, b)
    check(api.vor, a | b, a, b)
    check(api.vnot, ~a, a)


@pytest.mark.parametrize("shape", [(32,), (8,), (4, 1), (2, 16), (1, 1), (3, 4, 32)])
def test_the_shorter_extent_repeats(shape):
    a, b = floats(4, 32), floats(*shape, seed=1)
    whole = np.tile(b, (4 // np.atleast_2d(b).shape[-2], 32 // shape[-1]))
    check(api.vsub, a - whole, a, b)
    check(api.vsub, whole - a, b, a)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize(("name", "reference"), [("add", np.sum), ("max", np.max), ("min", np.min)])
def test_reductions(name, reference, axis):
    x = integers(3, 5, 70).astype(np.float32)
    check(lambda t: getattr(api, f"vc{name}")(t, axis), reference(x, axis, keepdims=True), x)


@pytest.mark.parametrize("name", ["EQ", "NE", "LT", "LE", "GT", "GE"])
def test_compare_and_select(name):
    a, b = (integers(4, 16, low=0, high=3, seed=seed).astype(np.float16) for seed in (0, 1))
    holds = getattr(a, f"__{name.lower()}__")
    check(
        lambda x, y: api.where(x, api.vmuls(y, -1), api.vcmpv(x, y, name)),
        np.where(holds(b), a, -b),
        a,
        b,
    )
    check(
        lambda x, y: api.where(x, y, api.vcmpvs(x, 1, name)), np.where(holds(1), a, b[0]), a, b[0]
    )


HALVES = np.array([-2.5, -1.5, -0.5, -0.25, 0.5, 1.5, 2.5, 2.75], np.float32)


@pytest.mark.parametrize("source", [np.float16, np.float32])
@pytest.mark.parametrize(
    ("letter", "expected"),
    [
        (None, [-2, -2, 0, 0, 0, 2, 2, 3]),
        ("r", [-2, -2, 0, 0, 0, 2, 2, 3]),
        ("a", [-3, -2, -1, 0, 1, 2, 3, 3]),
        ("f", [-3, -2, -1, -1, 0, 1, 2, 2]),
        ("c", [-2, -1, 0, 0, 1, 2, 3, 3]),
        ("z", [-2, -1, 0, 0, 0, 1, 2, 2]),
    ],
)
def test_rounding_to_integers(letter, expected, source):
    check(lambda x: vconv(x, "INT32", letter), np.array(expected, np.int32), HALVES.astype(source))


@pytest.mark.parametrize("dtype", ["INT8", "UINT8", "INT16", "UINT16", "INT32", "UINT32"])
def test_conversions_saturate_and_keep_the_sign(dtype):
    x = np.array([-np.inf, -1e12, -200, -1, np.nan, 200, 1e12, np.inf], np.float32)
    limits = np.iinfo(dtype.lower())
    expected = np.clip(np.nan_to_num(x.astype(float)), limits.min, limits.max).astype(dtype.lower())
    check(lambda t: vconv(t, dtype), expected, x)
    check(lambda t: vconv(t, "FP32"), expected.astype(np.float32), expected)


def test_rounding_to_odd():
    step = 2.0**-10
    x = np.array([1, 1 + step / 4, 1 + step, 1 + 1.75 * step, -1 - 2.25 * step, 1e-9, 1e9, np.inf])
    odd = [1, 1 + step, 1 + step, 1 + step, -1 - 3 * step, 2.0**-24, 65504, np.inf]
    check(lambda t: vconv(t, "FP16", "o"), np.array(odd, np.float16), x.astype(np.float32))


def test_int4_packs_the_first_element_low():
    x = np.arange(-10, 10).astype(np.float16).reshape(2, 10)
    nibbles = packed(np.clip(x, -8, 7).astype(np.int8))
    out = gm(zeros(10, dtype=np.uint8), "INT4", [2, 10])
    equal(on_ub(lambda t: vconv(t, "INT4"), x, like=out), nibbles)
    check(lambda t: vconv(t, "FP16"), np.clip(x, -8, 7), gm(nibbles, "INT4", [2, 10]))


def test_int4_is_padded_with_zeros():
    x = integers(1, 64, low=-8, high=8).astype(np.float16)
    check(
        lambda t: vconv(api.pad_to_ub(vconv(t, "INT4"), [16, 64]), "FP16"),
        np.pad(x, [(0, 15), (0, 0)]),
        x,
    )


def test_planar_nibbles():
    nibbles = integers(4, 32, low=-7, high=8)
    words = (
        sum((nibbles[k] & 15) << (12 - 4 * k) for k in range(4)).astype(np.uint16).view(np.int16)
    )
    check(api.vconv_s42f16, nibbles.reshape(-1).astype(np.float16), words)
    check(api.vconv_s42s8, nibbles.reshape(-1).astype(np.int8), words)


@pytest.mark.parametrize("bounds", [(533,), (5, 90, 7), (9, -20, -3)])
@pytest.mark.parametrize("dtype", ["INT32", "INT16"])
def test_arange(bounds, dtype):
    expected = np.arange(*bounds).astype(dtype.lower())
    check(lambda _: api.arange(*bounds, dtype=dtype), expected, zeros(1))


def test_broadcast_and_fill():
    x = floats(3, 1, 5)
    check(lambda t: api.vbrcb(t, 1, Scalar("INT32", 4)), x.repeat(4, 1), x)
    mask = np.full(9, 0xF0F0, np.uint16).view(np.int16)
    check(lambda _: api.vector_dup(Scalar("INT16", 0xF0F0), [9], False), mask, x)


def test_gather():
    table, picks = floats(3, 20), integers(3, 7, low=0, high=20)
    check(api.vgather, table[0][picks], table[0], picks)
    check(lambda t, i: api.vgather(t, i, 1, 1), np.take_along_axis(table, picks, 1), table, picks)


def descending(keys):
    return np.argsort(-keys, kind="stable")


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_sorting_is_stable(dtype):
    keys = integers(64, low=-5, high=5).astype(dtype)

    def sort(x, index):
        runs = api.split_to_ub(api.vsort16(api.vconcat(x, index)), [128, 256, 384, 512], 0)
        return api.concat(list(api.vextract(api.vmrgsort4(*runs))), 0)

    order = descending(keys)
    check(
        sort, np.concatenate([keys[order], order.astype(dtype)]), keys, np.arange(64, dtype=dtype)
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"len0": 3, "len1": 1}, [9, 8, 7, 2]),
        ({"len0": 2, "len1": 2, "rep": 2}, [9, 8, 7, 6, 5, 4, 2, 1]),
        ({"len0": 2, "len1": 4, "all_local": False}, [9, 8, 7, 0, 0, 0]),
    ],
)
def test_merging(options, expected):
    def merge(a, b):
        return api.vextract(api.vmrgsort4(api.vconcat(a), api.vconcat(b), **options))[0]

    lists = np.array([[9, 7, 2, 1], [8, 6, 5, 4]], np.float32)
    check(merge, np.array(expected, np.float32), *lists)


@pytest.mark.parametrize("length", [1, 300, 700, 1200])
def test_merging_runs_in_gm(length):
    keys = integers(length, low=-20, high=20).astype(np.float32)
    order = np.concatenate([at + descending(keys[at : at + 300]) for at in range(0, length, 300)])

    def kernel(x, index, x_out, index_out):
        api.mgr_sort(x, index, x_out, index_out, length, 1200)

    merged = run(kernel, keys[order], order.astype(np.float32), 0 * keys, 0 * keys)
    equal(merged, descending(keys))
