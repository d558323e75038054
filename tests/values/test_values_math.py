"""Tests `tl.math` and libdevice against PyTorch in fp64, in units in the last place (ulps)."""

import math

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra.cann import libdevice

from piton import _core
from piton.frontends.triton.routines import ROUTINES
from values.harness import FLOATS, all_pairs, assert_same, edge_values, elementwise, every_pattern


def _gamma(x):
    sign = torch.where((x < 0) & (x.floor() % 2 == 1), -1, 1)
    value = torch.where(x == 0, 1 / x, sign * x.lgamma().exp())
    return torch.where((x < 0) & (x == x.floor()), math.nan, value)


# Each function has its reference, and its largest error in fp32 ulps. In 16 bits, the limit is 1.
UNARY = {
    **{name: (getattr(torch, name), 0) for name in ("floor", "ceil", "trunc", "relu")},
    **{name: (getattr(torch, name), 0.5) for name in ("sqrt", "reciprocal")},
    **{name: (getattr(torch, name), 2) for name in ("exp", "exp2", "log", "log2", "rsqrt")},
    **{name: (getattr(torch, name), 2) for name in ("sin", "cos", "tan", "asin", "acos", "atan")},
    **{name: (getattr(torch, name), 3) for name in ("sinh", "cosh", "tanh", "erf", "erfinv")},
    **{name: (getattr(torch, name), 3) for name in ("asinh", "acosh", "atanh")},
    **{name: (getattr(torch, name), 3) for name in ("expm1", "log1p", "log10")},
    "sqrt_rn": (torch.sqrt, 0.5),
    "rint": (torch.round, 0),
    "nearbyint": (torch.round, 0),
    "round": (lambda x: (x.abs() + 0.5).floor().copysign(x), 0),
    "lgamma": (torch.lgamma, 8),
    "gamma": (_gamma, 8),
}
BINARY = {
    "pow": (torch.pow, 1),
    "atan2": (torch.atan2, 2),
    "hypot": (torch.hypot, 1),
    "copysign": (torch.copysign, 0),
    "div_rn": (torch.div, 0.5),
}


def _apply(name, *inputs):
    return elementwise(getattr(libdevice, name), inputs, [inputs[0].dtype])[0]


def _assert_within(ulps, actual, exact, *inputs):
    info, rounded = torch.finfo(actual.dtype), exact.to(actual.dtype)
    ulp = exact.abs().clamp(min=info.tiny).log2().floor().exp2() * info.eps
    error = ((actual.double() - exact).abs() / ulp).nan_to_num(math.inf)
    error[(actual == rounded) | (actual.isnan() & exact.isnan())] = 0
    worst = error.argmax()
    allowed = ulps if actual.dtype == torch.float32 else min(ulps, 1)
    assert error[worst] <= allowed, (
        f"{(error > allowed).sum()} wrong: {[t[worst].item() for t in inputs]} gives "
        f"{actual[worst].item()} for {exact[worst].item()}"
    )


def _samples(dtype):
    if dtype != torch.float32:
        return every_pattern(dtype)
    anywhere = torch.randint(-(2**31), 2**31, (10000,)).int().view(dtype)
    return torch.cat(
        [edge_values(dtype), anywhere, torch.randn(10000), torch.rand(10000) * 280 - 150]
    )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", UNARY)
def test_unary(name, dtype):
    x, (reference, ulps) = _samples(dtype), UNARY[name]
    _assert_within(ulps, _apply(name, x), reference(x.double()), x)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", BINARY)
def test_binary(name, dtype):
    x, y = all_pairs(torch.cat([edge_values(dtype)[:-1], torch.randn(40).to(dtype)]))
    reference, ulps = BINARY[name]
    _assert_within(ulps, _apply(name, x, y), reference(x.double(), y.double()), x, y)


@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float32, 2e-6), (torch.bfloat16, 2**-8)])
def test_bessel(dtype, rtol):
    x = torch.cat([torch.linspace(-88, 88, 1001), torch.randn(1000)]).to(dtype)
    actual = _apply("cyl_bessel_i0", x).double()
    torch.testing.assert_close(actual, x.double().i0(), rtol=rtol, atol=0)


def _half(x):
    return np.asarray(x).astype(np.float16).astype(np.float64)


def _bessel_in_fp16_steps(x):
    """Cephes' Chebyshev series for I0 up to 8, with each step taken in fp64 and rounded to fp16.

    NumPy's own fp16 `exp`, and so its `i0`, gives other bits on a host with AVX-512.
    """
    angles = np.pi * (np.arange(64) + 0.5) / 64
    nodes = 4 * (np.cos(angles) + 1)
    series = np.cos(np.outer(np.arange(30), angles)) @ (np.i0(nodes) / np.exp(nodes)) / 32
    t = _half(_half(np.abs(x) / 2) - 2)
    last = before = oldest = 0
    for coefficient in _half(series[::-1]):
        oldest, before = before, last
        last = _half(_half(_half(t * before) - oldest) + coefficient)
    return _half(_half(np.exp(np.abs(x))) / 2 * _half(last - oldest))


def test_bessel_of_fp16_rounds_at_every_step():
    x = torch.linspace(-8, 8, 1001, dtype=torch.float64).half()
    assert_same(_apply("cyl_bessel_i0", x), _bessel_in_fp16_steps(x.double().numpy()), x)


@triton.jit
def _vectorized(x):
    return tl.exp(x), tl.exp2(x), tl.log(x), tl.erf(x), libdevice.tanh(x), tl.rsqrt(x)


def test_values_depend_on_neither_lane_nor_simd_level(at_each_simd_level):
    x = _samples(torch.float32)
    on_scalars = elementwise(_vectorized, [x], [x.dtype] * 6, block=1)
    for results in at_each_simd_level(lambda: elementwise(_vectorized, [x], [x.dtype] * 6)):
        for result, expected in zip(results, on_scalars, strict=True):
            assert_same(result, expected, x)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("isnan", torch.isnan),
        ("isinf", torch.isinf),
        ("finitef", torch.isfinite),
        ("signbit", torch.signbit),
    ],
)
def test_classification(name, reference, dtype):
    x = edge_values(dtype)[:-1] if name == "signbit" else edge_values(dtype)
    assert_same(_apply(name, x), reference(x), x)


@pytest.mark.parametrize("dtype", FLOATS)
def test_nextafter(dtype):
    x, y = all_pairs(edge_values(dtype))
    assert_same(_apply("nextafter", x, y), x.nextafter(y), x, y)


def test_ldexp():
    x, n = torch.tensor([1.5, -3, 2.0**-100, 2.0**100, 0]), torch.tensor([3, -4, 200, -200, 200])
    assert_same(_apply("ldexp", x, n.int()), [12, -0.1875, 2.0**100, 2.0**-100, 0], x, n)


def test_ilogb():
    x = torch.tensor([1, 0.75, -8, 1000, 2.0**-130, 2.0**24 - 1])
    assert_same(_apply("ilogb", x), [0, -1, 3, 9, -130, 23], x)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_integer_powers_are_exact(dtype):
    x, n = torch.tensor([[2, -3, 7, 0, 3], [10, 5, 0, 3, 19]], dtype=dtype)
    assert_same(_apply("pow", x, n), x**n, x, n)


@triton.jit
def _composites(x):
    return tl.sigmoid(x), tl.fma(x, x, x), tl.fdiv(x, x + 9)


def test_composites():
    x = torch.randn(1000)
    results = elementwise(_composites, [x], [x.dtype] * 3)
    torch.testing.assert_close(results, [x.double().sigmoid().float(), x * x + x, x / (x + 9)])


def test_relu_keeps_large_unsigned_values():
    x = torch.tensor([0, 127, 128, 255], dtype=torch.uint8)
    assert _apply("relu", x).tolist() == [0, 127, 128, 255]


def test_each_float_op_is_compared_with_a_reference():
    in_other_tests = {"div", "fma", "fmod", "maxnum", "minnum"} | ROUTINES.keys()
    assert not _core.math_ops().keys() - UNARY.keys() - BINARY.keys() - in_other_tests
