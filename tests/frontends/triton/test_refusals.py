"""Code that a board's Triton-Ascend would refuse runs, with one warning that names its line.

What version 3.6 refuses here was found by running its own front end on the same expressions.
"""

import inspect
import linecache
import warnings

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice as stock_libdevice
from triton.language.extra.cann import extension, libdevice

import piton
from support import targeting

SOURCE = """def kernel(p):
    i = tl.arange(0, 16)
    x = tl.load(p + i)
    {}
"""
# Each statement has the type of `x`, and a part of the warning at 2.1 and at 1.1, if there is one.
CASES = [
    ("tl.exp(x)", "float16", None, None),
    ("tl.exp(x)", "bfloat16", "tl.exp of bf16", None),
    ("x.sqrt()", "float16", "tl.sqrt of fp16", None),
    ("tl.sigmoid(x)", "bfloat16", "tl.sigmoid of bf16", None),
    ("tl.cdiv(x, x)", "float32", "tl.cdiv of fp32", None),
    ("libdevice.fast_expf(x)", "bfloat16", None, None),
    ("libdevice.log1p(x)", "bfloat16", "libdevice.log1p of bf16", None),
    ("libdevice.pow(x, 2)", "float16", None, None),
    ("libdevice.pow(x, 2.0)", "float16", "pow of fp16 and fp32", None),
    ("libdevice.erfc(x)", "float16", "erfc of fp16", "came with"),
    ("libdevice.max(0, x)", "float32", "max of int32 and fp32", "came with"),
    ("libdevice.max(0.0, x)", "float32", None, "came with"),
    ("stock_libdevice.tanh(x)", "float32", None, "extra.cann.libdevice"),
    ("stock_libdevice.tan(x)", "bfloat16", "tan of bf16", "extra.cann.libdevice"),
    ("tl.atomic_add(p + i, x)", "float16", None, None),
    ("tl.atomic_add(p + i, x)", "int8", "atomic_add of int8", None),
    ("(p + i).atomic_max(x)", "float16", "atomic_max of fp16", None),
    ("tl.load(p + i, i < 3, care_padding=False)", "float32", "care_padding", None),
    ("tl.load(p + i, x)", "bool", "mask that is not int1", None),
    ("tl.load(p + i, x & (i < 3))", "bool", None, None),
    ("tl.store(p + i, x, mask=x & (i < 3))", "bool", "mask that is not int1", None),
    ("x.to(tl.int8, overflow_mode='trunc')", "int32", "overflow_mode", None),
    ("x.to(tl.uint32)", "int32", None, None),
    ("tl.cast(x, tl.uint32)", "int32", "cast to uint32", None),
    ("tl.dot(x[:, None], x[None, :], tl.zeros((16, 16), tl.int32))", "int8", "out_dtype", None),
    ("tl.get_element(x, (0,))", "float32", "tl.get_element", None),
    ("extension.get_element(x, (0,))", "float32", None, None),
    ("tl.math.atan(x)", "float32", "tl.math.atan", None),
    ("tl.math.tanh(x)", "float32", None, None),
    ("tl.mul(x, x)", "float32", None, "tl.mul"),
    ("tl.cumsum(x, reverse=True)", "float32", None, None),
    ("tl.device_print('', x[:, None].sum())", "float32", "TRITON_DEVICE_PRINT", "TRITON_DEVICE"),
]


def warnings_of(statement, dtype, target):
    """Compiles a kernel that ends in `statement`, and returns the warnings."""
    text, file = SOURCE.format(statement), f"<{statement} {dtype} {target}>"
    linecache.cache[file] = (0, None, text.splitlines(keepends=True), file)
    names = {"tl": tl, "extension": extension, "libdevice": libdevice, "__name__": __name__}
    names["stock_libdevice"] = stock_libdevice
    exec(compile(text, file, "exec"), names)
    x = torch.ones(16, dtype=getattr(torch, dtype), device="npu")
    with targeting(target), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", piton.SemanticsWarning)
        triton.jit(names["kernel"]).warmup(x, grid=(1,))
    assert all(each.filename == file for each in caught)
    return [(each.lineno, str(each.message)) for each in caught]


@pytest.mark.parametrize(("statement", "dtype", "newest", "older"), CASES)
def test_each_release_warns_of_what_it_refuses(statement, dtype, newest, older, monkeypatch):
    monkeypatch.delenv("TRITON_DEVICE_PRINT", raising=False)
    for release, expected in (("2.1", newest), ("1.1", older)):
        found = warnings_of(statement, dtype, f"910B3@{release}")
        assert [(line, expected in text) for line, text in found] == [(4, True)] * bool(expected)


@pytest.mark.parametrize(("release", "is_listed"), [("2.1", False), ("1.2", True)])
def test_the_signature_of_load_has_care_padding_where_the_target_does(release, is_listed):
    with targeting(f"910B3@{release}"):
        assert ("care_padding" in inspect.signature(tl.load).parameters) == is_listed


def test_a_reversed_scan_warns_for_the_compilers_of_2025():
    ((_, text),) = warnings_of("tl.cumsum(x, reverse=True)", "float32", "910B3@2025")
    assert "reversed scan" in text


def test_a_print_that_is_turned_on_does_not_warn(monkeypatch):
    monkeypatch.setenv("TRITON_DEVICE_PRINT", "1")
    assert not warnings_of("tl.device_print('', x)", "float32", "910B3")


def test_triton_on_a_310p_warns():
    ((line, text),) = warnings_of("tl.store(p + i, x + x)", "float16", "310P3")
    assert line == 1
    assert "cannot compile for a 310P" in text
