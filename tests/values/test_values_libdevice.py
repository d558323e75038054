"""Tests the functions that came with Triton-Ascend 3.6's libdevice, against PyTorch and Python."""

import math

import numpy as np
import pytest
import torch
from triton.language.extra.cann import libdevice

import piton
from piton.frontends.triton.routines import ROUTINES
from support import targeting
from values.harness import all_pairs, assert_same, edge_values, elementwise, wrapped

pytestmark = pytest.mark.filterwarnings("error::piton.SemanticsWarning")


@pytest.fixture(autouse=True)
def _newest():
    with targeting("910B3@2.1"):
        yield


def apply(name, dtype, *inputs):
    return elementwise(getattr(libdevice, name), inputs, [dtype])[0]


def bessel_j(n, x):
    """Bessel's integral. The midpoint rule is exact to rounding for its periodic integrand."""
    angles = (torch.arange(400).double() + 0.5) * math.pi / 400
    return torch.cos(n * angles - x[:, None] * angles.sin()).mean(1)


def bessel_y(n, x):
    """The integral form of Y, by Gauss-Legendre quadrature."""
    nodes, weights = map(torch.from_numpy, np.polynomial.legendre.leggauss(200))
    angles, t = (nodes + 1) * math.pi / 2, (nodes + 1) * 4
    turning = torch.sin(x[:, None] * angles.sin() - n * angles) @ weights / 2
    decaying = ((n * t).exp() + (-1) ** n * (-n * t).exp()) * (-x[:, None] * t.sinh()).exp()
    return turning - decaying @ weights * 4 / math.pi


WIDE = torch.cat([torch.linspace(-30, 30, 241), torch.linspace(-1, 1, 102)])
POSITIVE = torch.linspace(0.25, 30, len(WIDE))
UNIT = torch.cat([torch.linspace(0, 1, 101), torch.tensor([1e-30, 1e-7, 1.5, -0.5])])
OTHER = WIDE.roll(17) + 0.3


def norm(*parts):
    return torch.stack(parts).norm(dim=0)


# Each function has its reference, and its arguments.
OF_FLOATS = {
    "add_rn": (torch.add, WIDE, OTHER),
    "cbrt": (lambda x: x.sign() * x.abs() ** (1 / 3), WIDE),
    "cospi": (lambda x: torch.cos(math.pi * x), WIDE),
    "cyl_bessel_i1": (torch.special.i1, WIDE * 3),
    "erfc": (torch.erfc, WIDE),
    "erfcinv": (lambda y: -torch.special.ndtri(y / 2) / 2**0.5, UNIT * 2),
    "erfcx": (torch.special.erfcx, torch.cat([WIDE, POSITIVE * 1e4])),
    "exp10": (lambda x: 10**x, WIDE),
    "fast_cosf": (torch.cos, WIDE),
    "fast_exp10f": (lambda x: 10**x, WIDE),
    "fast_log10f": (torch.log10, POSITIVE),
    "fast_powf": (torch.pow, POSITIVE, OTHER / 4),
    "fast_sinf": (torch.sin, WIDE),
    "fast_tanf": (torch.tan, WIDE),
    "fast_tanhf": (torch.tanh, WIDE),
    "fdim": (lambda x, y: (x - y).clamp(min=0), WIDE, OTHER),
    "fma_rn": (lambda x, y, z: x * y + z, POSITIVE, POSITIVE.flip(0), POSITIVE),
    "j0": (lambda x: bessel_j(0, x), WIDE),
    "j1": (lambda x: bessel_j(1, x), WIDE),
    "logb": (lambda x: x.abs().log2().floor(), WIDE),
    "max": (torch.fmax, *all_pairs(edge_values(torch.float32))),
    "min": (torch.fmin, *all_pairs(edge_values(torch.float32))),
    "mul_rn": (torch.mul, WIDE, OTHER),
    "nan": (lambda x: x * math.nan, WIDE),
    "norm3d": (norm, WIDE, OTHER, POSITIVE),
    "norm4d": (norm, WIDE, OTHER, POSITIVE, WIDE.flip(0)),
    "normcdf": (torch.special.ndtr, WIDE / 4),
    "normcdfinv": (torch.special.ndtri, UNIT),
    "rcbrt": (lambda x: x ** (-1 / 3), POSITIVE),
    "rcp_rn": (torch.reciprocal, WIDE),
    "remainder": (lambda x, y: x - y * (x / y).round(), WIDE, OTHER),
    "rhypot": (lambda *parts: 1 / norm(*parts), WIDE, OTHER),
    "rnorm3d": (lambda *parts: 1 / norm(*parts), WIDE, OTHER, POSITIVE),
    "rnorm4d": (lambda *parts: 1 / norm(*parts), WIDE, OTHER, POSITIVE, WIDE.flip(0)),
    "rsqrt_rn": (torch.rsqrt, POSITIVE),
    "saturatef": (lambda x: x.nan_to_num().clamp(0, 1), edge_values(torch.float32)),
    "sinpi": (lambda x: torch.sin(math.pi * x), WIDE),
    "sub_rn": (torch.sub, WIDE, OTHER),
    "tgamma": (lambda x: x.lgamma().exp(), POSITIVE),
    "y0": (lambda x: bessel_y(0, x), POSITIVE),
    "y1": (lambda x: bessel_y(1, x), POSITIVE),
}


def assert_close(actual, exact):
    torch.testing.assert_close(actual, exact.float(), rtol=1e-6, atol=1e-12, equal_nan=True)


@pytest.mark.parametrize("name", OF_FLOATS)
def test_functions_of_floats(name):
    reference, *inputs = OF_FLOATS[name]
    assert_close(apply(name, torch.float32, *inputs), reference(*(x.double() for x in inputs)))


@pytest.mark.parametrize(("name", "reference"), [("jn", bessel_j), ("yn", bessel_y)])
def test_bessel_functions_of_any_order(name, reference):
    orders = torch.full(POSITIVE.shape, 3, dtype=torch.int32)
    assert_close(apply(name, torch.float32, orders, POSITIVE), reference(3, POSITIVE.double()))


def test_scalbn():
    x, n = torch.tensor([1.5, 2.0**100]), torch.tensor([3, -200], dtype=torch.int32)
    assert apply("scalbn", torch.float32, x, n).tolist() == [12, 2.0**-100]


def low_24_bits(n, is_signed):
    return (n + (is_signed << 23)) % 2**24 - (is_signed << 23)


def byte_perm(x, y, selector):
    table = (x % 2**32 | y % 2**32 << 32).to_bytes(8, "little")
    return int.from_bytes([table[selector >> 4 * byte & 7] for byte in range(4)], "little")


# Each function has its reference on Python's integers, and its number of arguments.
OF_INT32 = {
    "brev": (lambda x: int(f"{x % 2**32:032b}"[::-1], 2), 1),
    "byte_perm": (byte_perm, 3),
    "clz": (lambda x: 32 - (x % 2**32).bit_length(), 1),
    "ffs": (lambda x: (x & -x).bit_length(), 1),
    "mul24": (lambda x, y: low_24_bits(x, True) * low_24_bits(y, True), 2),
    "popc": (lambda x: (x % 2**32).bit_count(), 1),
}
OF_EITHER_SIGN = {
    "hadd": (lambda x, y: (x + y) // 2, 2),
    "mulhi": (lambda x, y: x * y >> 32, 2),
    "rhadd": (lambda x, y: (x + y + 1) // 2, 2),
    "sad": (lambda x, y, z: abs(x - y) + z, 3),
}
OF_UINT32 = {f"u{name}": case for name, case in OF_EITHER_SIGN.items()} | {
    "umul24": (lambda x, y: low_24_bits(x, False) * low_24_bits(y, False), 2)
}
INTEGER_CASES = [
    *((name, torch.int32, *case) for name, case in (OF_INT32 | OF_EITHER_SIGN).items()),
    *((name, torch.uint32, *case) for name, case in OF_UINT32.items()),
    ("ffs", torch.int64, *OF_INT32["ffs"]),
]


@pytest.mark.parametrize(
    ("name", "dtype", "reference", "arity"), INTEGER_CASES, ids=[c[0] for c in INTEGER_CASES]
)
def test_functions_of_integers(name, dtype, reference, arity):
    x, y = all_pairs(edge_values(dtype).long())
    inputs = [each.to(dtype) for each in (x, y, torch.randint(0, 2**16, x.shape))[:arity]]
    expected = map(reference, *(each.tolist() for each in inputs))
    assert_same(apply(name, dtype, *inputs), wrapped(expected, dtype), *inputs)


INTEGER_TYPES = {"int": torch.int32, "uint": torch.uint32, "ll": torch.int64, "ull": torch.uint64}
ROUNDINGS = {"rn": round, "rz": math.trunc, "rd": math.floor, "ru": math.ceil}


@pytest.mark.parametrize("kind", INTEGER_TYPES)
def test_conversions_between_floats_and_integers(kind):
    dtype = INTEGER_TYPES[kind]
    x = torch.cat([torch.arange(-10, 11) / 4, torch.tensor([-1e20, 2.0**31, 1e20])])
    limits = torch.iinfo(dtype)
    for mode, rounding in ROUNDINGS.items():
        expected = [min(max(rounding(each), limits.min), limits.max) for each in x.tolist()]
        assert apply(f"float2{kind}_{mode}", dtype, x).tolist() == expected
    whole = edge_values(dtype)
    assert_same(apply(f"{kind}2float_rn", torch.float32, whole), whole.float())


def test_other_conversions():
    x = torch.tensor([-2.5, -0.1, 0.5, 1.5, 2049.0])
    assert apply("llrint", torch.int64, x).tolist() == [-2, 0, 0, 2, 2049]
    assert apply("llround", torch.int64, x).tolist() == [-3, 0, 1, 2, 2049]
    assert_same(apply("float2half_rn", torch.float32, x), x.half().float())
    assert_same(apply("half2float", torch.float32, x.half()), x.half().float())
    assert_same(apply("float_as_uint", torch.int64, x), x.view(torch.uint32).long())
    assert_same(apply("int_as_float", torch.float32, x.view(torch.int32)), x)
    assert_same(apply("uint_as_float", torch.float32, x.view(torch.uint32)), x)


@pytest.mark.parametrize("name", [name for name, each in ROUTINES.items() if each.ignores_rounding])
def test_a_directed_rounding_is_to_nearest_and_warns(name):
    stem = name.partition("_")[0]
    if kind := INTEGER_TYPES.get(stem.removesuffix("2float")):
        inputs, expected = [edge_values(kind)], edge_values(kind).float()
    else:
        cases = OF_FLOATS | {"div_rn": (torch.div, WIDE, OTHER)}
        cases["sqrt_rn"] = (lambda x: x.double().sqrt().float(), POSITIVE)
        reference, *inputs = cases[f"{stem}_rn"]
        expected = reference(*inputs)
    with pytest.warns(piton.SemanticsWarning, match=f"rounding that libdevice.{name} names"):
        assert_same(apply(name, torch.float32, *inputs), expected)


@pytest.mark.parametrize(("name", "count"), [("norm3d", 3), ("norm4d", 4)])
def test_a_norm_survives_squares_that_do_not_fit(name, count):
    parts = [torch.tensor([1e30, -1e-30, 3e20, 2.0]) * (i + 1) for i in range(count)]
    expected = norm(*(part.double() for part in parts)).float()
    torch.testing.assert_close(apply(name, torch.float32, *parts), expected, rtol=1e-6, atol=0)


def test_an_integer_operand_does_not_truncate_a_float():
    whole, x = torch.zeros(4, dtype=torch.int32), torch.tensor([0.5, 1.5, -2.5, 7.25])
    with pytest.warns(piton.SemanticsWarning, match="max of int32 and fp32"):
        assert apply("max", torch.float32, whole, x).tolist() == [0.5, 1.5, 0, 7.25]
