"""Inductor's elementwise ops, as Triton."""

from __future__ import annotations

_FROM_LIBDEVICE = (
    "acos acosh asin asinh atan atanh cosh erfinv expm1 lgamma log10 log1p sinh tan tanh trunc"
)
_FROM_LANGUAGE = "abs ceil cos erf exp exp2 floor log log2 rsqrt sin sqrt"
_OPERATORS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "truncdiv": "//",
    "mod": "%",
    "fmod": "%",
    "and_": "&",
    "or_": "|",
    "xor": "^",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
    "lshift": "<<",
    "rshift": ">>",
    "bitwise_left_shift": "<<",
    "bitwise_right_shift": ">>",
}
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
DIVISIONS = ("floordiv", "truncdiv", "mod", "remainder")

# The operands have one type, and so has the result.
ARITHMETIC = {
    **{name: f"{{0}} {operator} {{1}}" for name, operator in _OPERATORS.items()},
    **{name: f"tl.{name}({{0}})" for name in _FROM_LANGUAGE.split()},
    **{name: f"libdevice.{name}({{0}})" for name in _FROM_LIBDEVICE.split()},
    **{
        n: f"libdevice.{n}({{0}}, {{1}})"
        for n in ("atan2", "copysign", "hypot", "nextafter", "pow")
    },
    "bitwise_not": "~{0}",
    "erfc": "helpers.erfc({0})",
    "floordiv": "helpers.floor_divide({0}, {1})",
    "float_floordiv": "helpers.floor_divide_floats({0}, {1})",
    "fma": "{0} * {1} + {2}",
    "i0": "libdevice.cyl_bessel_i0({0})",
    "modified_bessel_i0": "libdevice.cyl_bessel_i0({0})",
    # As in PyTorch; it is also the form that needs no test for NaN on the chip.
    "maximum": "tl.maximum({0}, {1}, tl.PropagateNan.ALL)",
    "minimum": "tl.minimum({0}, {1}, tl.PropagateNan.ALL)",
    "neg": "{0} * -1",
    "reciprocal": "1.0 / {0}",
    "relu": "libdevice.relu({0})",
    "remainder": "helpers.remainder({0}, {1})",
    "round": "libdevice.rint({0})",
    "sigmoid": "1.0 / (1.0 + tl.exp({0} * -1.0))",
    "sign": "({0} > 0).to({0}.dtype) - ({0} < 0).to({0}.dtype)",
    "square": "{0} * {0}",
}
# The operands have one type, and the result is bool.
PREDICATES = {
    **{name: f"{{0}} {operator} {{1}}" for name, operator in COMPARISONS.items()},
    "isinf": "libdevice.isinf({0})",
    "isnan": "{0} != {0}",
    "signbit": "libdevice.signbit({0})",
}
# What an op means for bools. The logical ones take any type, and test it against zero first.
ON_BOOLS = {"add": "or_", "maximum": "or_", "mul": "and_", "minimum": "and_", "bitwise_and": "and_"}
LOGICAL = {
    "logical_and": "and_",
    "logical_or": "or_",
    "logical_xor": "xor",
    "logical_not": "bitwise_not",
}
# These round, and then convert to the type that is their second argument.
TO_INTEGER = {f"{name}_to_int": name for name in ("ceil", "floor", "round", "trunc")}
# The operands keep their types.
OTHERS = {
    "where": "tl.where({0}, {1}, {2})",
    "rand": "tl.rand({0}, {1})",
    "randn": "tl.randn({0}, {1})",
    "randint64": "helpers.random_integer({0}, {1}, {2}, {3})",
}
FORMATS = ARITHMETIC | PREDICATES | OTHERS
TAKE_NUMBERS = {*_OPERATORS, *COMPARISONS, "where", "maximum", "minimum"}

# About how many instructions an op takes, where that is several. It only guides tiling.
WEIGHTS = dict.fromkeys(("erf", "erfc", "pow", "sin", "cos", "tan"), 20) | {"tanh": 7, "sigmoid": 5}

# For each reduction: how it runs along an axis, and the op that joins two partial results.
REDUCTIONS = {
    "sum": ("tl.sum({0}, {1}, keep_dims=True)", "add"),
    "prod": ("tl.reduce({0}, {1}, helpers.multiply, keep_dims=True)", "mul"),
    "max": ("tl.reduce({0}, {1}, helpers.maximum, keep_dims=True)", "maximum"),
    "min": ("tl.reduce({0}, {1}, helpers.minimum, keep_dims=True)", "minimum"),
    "xor_sum": ("tl.xor_sum({0}, {1}, keep_dims=True)", "xor"),
}
