"""Warns of code that runs here, but that the target's Triton-Ascend would not compile.

See docs/reference/triton.md. A kernel that was written for another release therefore still runs.
"""

from __future__ import annotations

import functools
import os
import types
from collections.abc import Callable, Iterator
from typing import Any

import triton.language as tl
from triton.language.core import builtin

from piton import runtime
from piton.compat.triton import front_end
from piton.compat.triton.front_end import Call, unwrap
from piton.frontends.triton import extension, language, libdevice
from piton.frontends.triton.library import library_folders
from piton.frontends.triton.routines import ROUTINES
from piton.frontends.triton.semantic import is_bool, is_loaded_bool, warn_of_semantics
from piton.target import Target

# A rule gives what is refused in a call, and then what to do instead. It gives None if all is well.
_Complaint = tuple[str, str] | None
_Rule = Callable[[Call], _Complaint]

_CANN = "triton.language.extra.cann"
# The vendor's tests of that time leave reversed scans out as unsupported. One was timed on a board
# with release 1.0.
_WITHOUT_REVERSED_SCANS = "2025"
_MASKED_WRITES = """store atomic_add atomic_and atomic_max atomic_min atomic_or atomic_xchg
    atomic_xor"""

# These give, for some types of the first operand, the functions that accept only those in 3.6.
_WIDE_INTEGERS = "int32 uint32 int64 uint64"
_TYPES_IN_TL = {
    "fp32": "ceil cos div_rn erf exp2 floor log log2 rsqrt sin sqrt sqrt_rn",
    "fp32 fp16": "exp sigmoid",
    "int32 uint32": "umulhi",
    f"{_WIDE_INTEGERS} int16 uint16 int8 uint8 int1": "cdiv",
    _WIDE_INTEGERS: "atomic_and atomic_or atomic_xor",
    f"fp32 {_WIDE_INTEGERS}": "atomic_max atomic_min atomic_xchg",
    f"fp32 fp16 bf16 {_WIDE_INTEGERS}": "atomic_add",
    f"fp32 fp16 bf16 {_WIDE_INTEGERS} int16 uint16": "atomic_cas",
}
_TYPES_IN_LIBDEVICE = {
    "fp32": """asin ceil copysign cos erf erfinv exp2 fast_log2f fast_logf finitef float_as_int
        floor fmod gamma lgamma log log10 log2 nearbyint round rsqrt scalbn sin sqrt trunc""",
    "fp32 fp16": "atan cyl_bessel_i0 exp ilogb ldexp log1p nextafter reciprocal relu signbit tan",
    "fp32 fp16 bf16": "acos acosh asinh atanh cosh expm1 hypot pow rint sinh tanh",
    "int32": "brev byte_perm clz jn popc yn",
    "int32 int64": "ffs",
    "int32 uint32": "hadd mul24 mulhi rhadd sad uhadd umul24 umulhi urhadd usad",
    "fp32 int32": "max min",
}
_OF_MIXED_TYPES = {"jn", "sad", "usad", "yn"}


def _refuse(semantic: Any, what: str, remedy: str) -> None:
    series = runtime.current().target.toolchain.front_end
    semantic.warn(
        f"Triton-Ascend {series} refuses {what}. It runs here, but would not compile for a chip. "
        f"{remedy}"
    )


def _takes_only(name: str, dtypes: str) -> _Rule:
    def rule(call: Call) -> _Complaint:
        operand = unwrap(next(iter([*call.args, *call.kwargs.values()]), None))
        if not isinstance(operand, tl.tensor):
            return None
        dtype = operand.dtype.element_ty if operand.dtype.is_ptr() else operand.dtype
        if dtype.name in dtypes.split():
            return None
        return f"{name} of {dtype}", f"It takes only {', '.join(dtypes.split())}"

    return rule


def _always(what: str, remedy: str) -> _Rule:
    return lambda call: (what, remedy)


def _has_no_keyword(name: str, remedy: str) -> _Rule:
    return lambda call: (f"the keyword {name}", remedy) if name in call.kwargs else None


def _has_bool_mask(position: int, takes_and_of_bools: bool = False) -> _Rule:
    def rule(call: Call) -> _Complaint:
        mask = call.argument(position, "mask")
        if not isinstance(mask, tl.tensor):
            is_accepted = mask is None or isinstance(mask, bool)
        else:
            is_and = is_bool(mask) and not is_loaded_bool(mask)
            is_accepted = mask.dtype.is_bool() or (takes_and_of_bools and is_and)
        if is_accepted:
            return None
        return "a mask that is not int1, as a loaded bool is not", "Write mask != 0"

    return rule


def _casts_to_known_type(call: Call) -> _Complaint:
    dtype = call.argument(1, "dtype")
    if dtype not in (tl.uint16, tl.uint32, tl.uint64):
        return None
    return f"cast to {dtype}", f"Write x.to(tl.{dtype})"


def _accumulates_in_out_dtype(call: Call) -> _Complaint:
    acc = call.argument(2, "acc")
    if acc is None or acc.dtype == (call.argument(6, "out_dtype") or tl.float32):
        return None
    return f"tl.dot with an accumulator of {acc.dtype}", "Give that type as out_dtype too"


def _type_of(operand: Any) -> Any:
    operand = unwrap(operand)
    return getattr(operand, "dtype", tl.float32 if isinstance(operand, float) else tl.int32)


def _raises_to_own_type(call: Call) -> _Complaint:
    kinds = [_type_of(call.argument(0, "x")), _type_of(call.argument(1, "y"))]
    if kinds[1] in (kinds[0], tl.int32):
        return None
    return f"libdevice.pow of {kinds[0]} and {kinds[1]}", "Cast the base to tl.float32"


def _takes_one_type(name: str) -> _Rule:
    def rule(call: Call) -> _Complaint:
        kinds = dict.fromkeys(str(_type_of(each)) for each in (*call.args, *call.kwargs.values()))
        if len(kinds) < 2:
            return None
        return f"{name} of {' and '.join(kinds)}", "Give all its operands one type"

    return rule


def _scans_forwards(position: int) -> _Rule:
    def rule(call: Call) -> _Complaint:
        release = runtime.current().target.toolchain.release
        if release != _WITHOUT_REVERSED_SCANS or not call.argument(position, "reverse"):
            return None
        return f"a reversed scan with compiler {release}", "Flip the tile before and after"

    return rule


def _forms(name: str) -> list[Any]:
    """Returns a function of `tl`, and its method on tensors if that is another object."""
    function = getattr(tl, name)
    method = getattr(tl.tensor, name, function)
    return [function] if method is function else [function, method]


def _by_name(types: dict[str, str]) -> dict[str, str]:
    return {name: dtypes for dtypes, names in types.items() for name in names.split()}


def _rules_of_3_6() -> Iterator[tuple[list[Any], _Rule]]:
    for name, dtypes in _by_name(_TYPES_IN_TL).items():
        yield _forms(name), _takes_only(f"tl.{name}", dtypes)
    of_routines = {name: str(routine.takes) for name, routine in ROUTINES.items()}
    for name, dtypes in (of_routines | _by_name(_TYPES_IN_LIBDEVICE)).items():
        yield [getattr(libdevice, name)], _takes_only(f"libdevice.{name}", dtypes)
    for name in ROUTINES.keys() - _OF_MIXED_TYPES:
        yield [getattr(libdevice, name)], _takes_one_type(f"libdevice.{name}")
    yield [libdevice.pow], _raises_to_own_type
    yield [extension.sort], _takes_only("sort", "fp32 fp16 bf16 int8 int16 int32 int64")
    yield [tl.load], _has_no_keyword("care_padding", "Leave it out")
    yield [tl.load], _has_bool_mask(1, takes_and_of_bools=True)
    for name in _MASKED_WRITES.split():
        yield _forms(name), _has_bool_mask(2)
    yield [tl.cast, tl.tensor.to], _has_no_keyword("overflow_mode", "Use the extension's cast")
    yield [*_forms("cast"), extension.cast], _casts_to_known_type
    yield [tl.dot], _accumulates_in_out_dtype


def _rules_of_3_2() -> Iterator[tuple[list[Any], _Rule]]:
    later = "It came with Triton-Ascend 3.6"
    for name in (ROUTINES.keys() | {"scalbn"}) - {"div_rn", "div_rz", "sqrt_rn"}:
        yield [getattr(libdevice, name)], _always(f"libdevice.{name}", later)
    for name in ("conv1d", "conv2d", "dot"):
        yield [getattr(extension, name)], _always(f"the extension {name}", later)
    for name in ("map_elementwise", "mul", "sub"):
        yield _forms(name), _always(f"tl.{name}", later)
    for name, position in (("associative_scan", 3), ("cumprod", 2), ("cumsum", 2)):
        yield _forms(name), _scans_forwards(position)


@functools.cache
def _rules(is_3_6: bool) -> dict[int, list[_Rule]]:
    """Returns the rules for each function, by its id."""
    rules: dict[int, list[_Rule]] = {}
    for functions, rule in _rules_of_3_6() if is_3_6 else _rules_of_3_2():
        for function in functions:
            rules.setdefault(id(function), []).append(rule)
    return rules


def _check_call(call: Call, semantic: Any) -> None:
    for rule in _rules(semantic.is_3_6).get(id(call.function), ()):
        if complaint := rule(call):
            _refuse(semantic, *complaint)
    prints = call.function is tl.device_print
    if prints and os.environ.get("TRITON_DEVICE_PRINT", "").lower() not in ("1", "true", "on"):
        semantic.warn("a chip prints nothing unless TRITON_DEVICE_PRINT=1 is set")


def _check_attribute(owner: Any, name: str, semantic: Any) -> None:
    """Finds the names that have moved. An alias passes, since it may come from a `hasattr`."""
    if not isinstance(owner, types.ModuleType) or not semantic.is_3_6:
        return
    if owner is tl and name in language.OLD_NAMES.split():
        _refuse(semantic, f"tl.{name}", f"Import it from {_CANN}.extension")
    elif owner is tl and name == "tanh":
        _refuse(semantic, "tl.tanh", "Use tl.math.tanh")
    elif owner is tl.math and name in language.OLD_MATH.split() and name != "tanh":
        _refuse(semantic, f"tl.math.{name}", f"Import it from {_CANN}.libdevice")
    elif owner is tl.math and name == "cdiv":
        _refuse(semantic, "tl.math.cdiv", "Use tl.cdiv")
    elif owner is tl.extra and name == "ascend":
        _refuse(semantic, "tl.extra.ascend", "Use tl.extra.cann")


def _through_stock_libdevice(name: str) -> Any:
    """Returns a function of `libdevice`, as a kernel gets it from Triton's own module."""
    function = getattr(libdevice, name)
    if not callable(function):
        return function

    def call(*args: Any, _semantic: Any = None, _generator: Any = None, **kwargs: Any) -> Any:
        if not _semantic.is_3_6:
            _refuse(_semantic, "triton.language.extra.libdevice", f"Import {_CANN}.libdevice")
        _check_call(Call(function, list(args), kwargs), _semantic)
        return front_end.call_again(_generator, function, args, kwargs)

    return builtin(call)


# The front end puts this in place of `triton.language.extra.libdevice`, which has only stubs.
STOCK_LIBDEVICE = types.ModuleType("libdevice")
vars(STOCK_LIBDEVICE)["__getattr__"] = functools.cache(_through_stock_libdevice)


def check_target(target: Target, file: str, line: int) -> None:
    if target.chip.kind == "310P":
        warn_of_semantics(
            "Triton-Ascend cannot compile for a 310P. The kernel runs here, but not on a board",
            file,
            line,
        )


def install() -> None:
    front_end.watch_source(_check_call, _check_attribute, tuple(library_folders()))
