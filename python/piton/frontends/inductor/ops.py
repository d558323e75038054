"""These tables give the Triton source for each of Inductor's elementwise ops and reductions."""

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

# For these ops, the operands and the result have one dtype.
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
    "ldexp": "helpers.ldexp({0}, {1})",
    "modified_bessel_i0": "libdevice.cyl_bessel_i0({0})",
    # These propagate NaN as PyTorch does, which is also the cheapest form on the chip.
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
# For these ops, the operands have one dtype and the result is bool.
PREDICATES = {
    **{name: f"{{0}} {operator} {{1}}" for name, operator in COMPARISONS.items()},
    "isinf": "libdevice.isinf({0})",
    "isnan": "{0} != {0}",
    "signbit": "(libdevice.signbit({0}) != 0)",
}
# On bools, these ops become bitwise ones.
ON_BOOLS = {"add": "or_", "maximum": "or_", "mul": "and_", "minimum": "and_", "bitwise_and": "and_"}
# The logical ops take any dtype, and compare it with zero first.
LOGICAL = {
    "logical_and": "and_",
    "logical_or": "or_",
    "logical_xor": "xor",
    "logical_not": "bitwise_not",
}
# These round, and then convert to the type that is their second argument.
TO_INTEGER = {f"{name}_to_int": name for name in ("ceil", "floor", "round", "trunc")}
# For these ops, the operands keep their own dtypes.
OTHERS = {
    "where": "tl.where({0}, {1}, {2})",
    "rand": "tl.rand({0}, {1})",
    "randn": "tl.randn({0}, {1})",
    "randint64": "helpers.random_integer({0}, {1}, {2}, {3})",
}
FORMATS = ARITHMETIC | PREDICATES | OTHERS
# These ops accept a Python literal as an operand.
TAKE_NUMBERS = {*_OPERATORS, *COMPARISONS, "where", "maximum", "minimum"}

# These are rough instruction counts for the expensive ops. They only guide tiling and fusion.
WEIGHTS = dict.fromkeys(("erf", "erfc", "pow", "sin", "cos", "tan"), 20) | {"tanh": 7, "sigmoid": 5}

# Each reduction has its source along one axis, and the op that joins two partial results.
REDUCTIONS = {
    "sum": ("tl.sum({0}, {1}, keep_dims=True)", "add"),
    "prod": ("tl.reduce({0}, {1}, helpers.multiply, keep_dims=True)", "mul"),
    "max": ("tl.reduce({0}, {1}, helpers.maximum, keep_dims=True)", "maximum"),
    "min": ("tl.reduce({0}, {1}, helpers.minimum, keep_dims=True)", "minimum"),
    "xor_sum": ("tl.xor_sum({0}, {1}, keep_dims=True)", "xor"),
}
