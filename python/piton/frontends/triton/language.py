"""Replaces the functions of `triton.language` that take other arguments or types on Ascend."""

from __future__ import annotations

import inspect
from typing import Any

import triton
import triton.language as tl
from triton.language.core import builtin

from piton import runtime
from piton.compat.triton import block_pointers, front_end, namespaces
from piton.compat.triton.front_end import unwrap
from piton.frontends.triton import extension, libdevice, standard
from piton.frontends.triton.extension import cores, unavailable
from piton.frontends.triton.inline_asm import inline_asm_elementwise

_stock_load = tl.load
_stock_store = tl.store
_stock_cast = tl.cast
_stock_ceil = tl.ceil

_NO_MASK = "`mask` and `other` arguments cannot be specified for block pointers"
_HALF_PRECISION = "exp exp2 log log2 cos sin sqrt sqrt_rn rsqrt div_rn erf floor ceil"
# Before version 3.2.1, the extensions were in `triton.language` itself.
OLD_NAMES = """compile_hint extract_slice get_element insert_slice multibuffer parallel
    sync_block_all sync_block_set sync_block_wait"""
OLD_MATH = """atan div_rz finitef flip fmod ilogb isfinited isinf isnan ldexp log1p pow reciprocal
    relu rint round tan tanh trunc"""
_MATH_EXTENSIONS = ("atan2", "finitef", "isfinited")
_EXTENSION_METHODS = """extract_slice gather_out_to_ub get_element index_put index_select_simd
    insert_slice scatter_ub_to_out"""


def _refuse_block_options(function: str, *options: Any) -> None:
    if any(map(unwrap, options)):
        raise ValueError(
            f"`boundary_check` and `padding_option` are not supported in `tl.{function}` of a "
            "tensor of pointers or a scalar. Use a mask, or a block pointer from `make_block_ptr`"
        )


@builtin
def load(
    pointer: Any,
    mask: Any = None,
    other: Any = None,
    boundary_check: Any = (),
    padding_option: Any = "",
    cache_modifier: Any = "",
    eviction_policy: Any = "",
    volatile: Any = False,
    care_padding: Any = True,
    _semantic: Any = None,
) -> Any:
    if block_pointers.is_block_pointer(pointer):
        if unwrap(mask) is not None or unwrap(other) is not None:
            raise ValueError(_NO_MASK)
        pointer = block_pointers.lanes(pointer, boundary_check, padding_option, _semantic)
    else:
        _refuse_block_options("load", boundary_check, padding_option)
    if not unwrap(care_padding) and unwrap(mask) is not None and unwrap(other) is None:
        dtype = pointer.type.scalar.element_ty
        dtype = tl.int8 if dtype == tl.int1 else dtype
        other = _semantic.undefined(dtype)
    policy = {"cache_modifier": cache_modifier, "eviction_policy": eviction_policy}
    return _stock_load(pointer, mask, other, **policy, volatile=volatile, _semantic=_semantic)


class _SignatureOfLoad(inspect.Signature):
    """Lists `care_padding` only if the target has it, since portable kernels test for it so."""

    @property
    def parameters(self) -> Any:
        listed = dict(super().parameters)
        if runtime.current().target.toolchain.front_end != "3.2":
            del listed["care_padding"]
        return listed


load.__signature__ = _SignatureOfLoad.from_callable(load)


@builtin
def store(
    pointer: Any,
    value: Any,
    mask: Any = None,
    boundary_check: Any = (),
    cache_modifier: Any = "",
    eviction_policy: Any = "",
    _semantic: Any = None,
) -> Any:
    if block_pointers.is_block_pointer(pointer):
        if unwrap(mask) is not None:
            raise ValueError(_NO_MASK)
        tile, value = pointer.type.element_ty, _semantic.to_tensor(value)
        if not value.type.is_block():
            value = _semantic.splat(value, tile.shape)
        if value.type != tile:
            raise ValueError(
                f"Block type ({tile}) and value type ({value.type}) mismatch: a store through a "
                "block pointer neither broadcasts nor casts"
            )
        pointer = block_pointers.lanes(pointer, boundary_check, None, _semantic)
    else:
        _refuse_block_options("store", boundary_check)
    policy = {"cache_modifier": cache_modifier, "eviction_policy": eviction_policy}
    return _stock_store(pointer, value, mask, **policy, _semantic=_semantic)


@builtin
def cast(
    input: Any,
    dtype: Any,
    fp_downcast_rounding: Any = None,
    bitcast: Any = False,
    overflow_mode: Any = None,
    _semantic: Any = None,
) -> Any:
    """Casts and, like Triton-Ascend, ignores `overflow_mode`. The extension's `cast` obeys it."""
    return _stock_cast(input, dtype, fp_downcast_rounding, bitcast, _semantic=_semantic)


@builtin
def _to_method(*args: Any, _semantic: Any = None, **kwargs: Any) -> Any:
    """This is `x.to(...)`, which accepts more types than `tl.cast` in Triton-Ascend 3.6."""
    return cast(*args, **kwargs, _semantic=_semantic)


@builtin
def _cast_method(*args: Any, _semantic: Any = None, **kwargs: Any) -> Any:
    """This is `x.cast(...)`, which in Triton-Ascend 3.6 is the extension's `cast`."""
    return (extension.cast if _semantic.is_3_6 else cast)(*args, **kwargs, _semantic=_semantic)


@builtin
def cdiv(x: Any, div: Any, _semantic: Any = None) -> Any:
    x, div = unwrap(x), unwrap(div)
    if not isinstance(x, tl.tensor) and not isinstance(div, tl.tensor):
        return tl.constexpr(int(-(-x // div)))
    x, div = _semantic.to_tensor(x), _semantic.to_tensor(div)
    if x.dtype.is_int() and div.dtype.is_int():
        return _semantic.floordiv(_semantic.add(x, _semantic.sub(div, 1, False), False), div)
    return _semantic.cast(tl.ceil(_semantic.truediv(x, div), _semantic=_semantic), x.dtype)


@builtin
def ceil(x: Any, _semantic: Any = None) -> Any:
    x = _semantic.to_tensor(x)
    return x if x.dtype.is_int() else _stock_ceil(x, _semantic=_semantic)


@triton.jit
def _scaled(tile: tl.tensor, exponents: tl.tensor, kind: tl.constexpr) -> tl.tensor:
    """Scales each run of 32 along a row by its exponent.

    The kind "e8m0" is a byte with a bias of 127, where 255 is NaN, and "fast" skips that test. With
    "by type", an int8 has no bias.
    """
    if exponents is not None:
        if kind == "by type":
            bits = (exponents.to(tl.int32) + (127 if exponents.dtype == tl.int8 else 0)) << 23
        else:
            bits = tl.maximum((exponents.to(tl.int32) & 0xFF) << 23, 1 << 22)
        if kind == "e8m0":
            bits = tl.where(bits == 0xFF << 23, -1, bits)
        factors = bits.to(tl.float32, bitcast=True).to(tile.dtype)
        runs = tl.reshape(
            tile, (tile.shape[0], exponents.shape[1], tile.shape[1] // exponents.shape[1])
        )
        tile = tl.reshape(runs * factors[:, :, None], tile.shape)
    return tile


@triton.jit
def _scale_and_dot(
    lhs: tl.tensor,
    lhs_scale: tl.tensor,
    rhs: tl.tensor,
    rhs_scale: tl.tensor,
    acc: tl.tensor,
    out_dtype: tl.constexpr,
    kind: tl.constexpr,
) -> tl.tensor:
    if rhs_scale is not None:
        rhs = tl.trans(_scaled(tl.trans(rhs), rhs_scale, kind))
    return tl.dot(_scaled(lhs, lhs_scale, kind), rhs, acc, out_dtype=out_dtype)


@builtin
def dot_scaled(
    lhs: Any,
    lhs_scale: Any,
    lhs_format: Any,
    rhs: Any,
    rhs_scale: Any,
    rhs_format: Any,
    acc: Any = None,
    fast_math: Any = False,
    lhs_k_pack: Any = True,
    rhs_k_pack: Any = True,
    out_dtype: Any = tl.float32,
    _semantic: Any = None,
    _generator: Any = None,
) -> Any:
    if unwrap(lhs_format) not in ("fp16", "bf16"):
        raise ValueError("this chip scales only fp16 and bf16")
    if unwrap(lhs_format) != unwrap(rhs_format) or not unwrap(lhs_k_pack) or not unwrap(rhs_k_pack):
        raise ValueError("operands must be alike, and packed along K")

    def emit_own() -> Any:
        kind = ("fast" if unwrap(fast_math) else "e8m0") if _semantic.is_3_6 else "by type"
        operands = [lhs, lhs_scale, rhs, rhs_scale, acc, out_dtype, tl.constexpr(kind)]
        return _generator.call_JitFunction(_scale_and_dot, operands, {})

    scales = [scale for scale in (lhs_scale, rhs_scale) if unwrap(scale) is not None]
    if _semantic.is_3_6 and any(scale.dtype == tl.int8 for scale in scales):
        _semantic.warn(
            "Triton-Ascend 3.6 reads an int8 scale e as an E8M0 byte, which gives 2**(e - 127), "
            "where 3.2 gave 2**e. Add 127 for the old meaning, and pass the scales as uint8"
        )
    result_dtype = unwrap(out_dtype) if unwrap(acc) is None else acc.dtype
    # Triton-Ascend 3.2.0 needs a scale on the left, takes int8 scales, and gives fp32.
    is_taken = _semantic.is_3_6 or all(scale.dtype == tl.int8 for scale in scales)
    is_plain = is_taken and lhs.dtype.name == unwrap(lhs_format) and result_dtype == tl.float32
    if unwrap(lhs_scale) is None or not is_plain:
        _semantic.note_for_vendor(emulated="this form of dot_scaled")
        return emit_own()
    shape = [*lhs.type.shape[:-1], rhs.type.shape[-1]]
    start = _semantic.full(shape, 0, tl.float32) if unwrap(acc) is None else acc
    vendors = _semantic.vendors_op(
        "dot_scaled", [lhs, rhs, start, *scales], start.type, fast_math=bool(unwrap(fast_math))
    )
    return _semantic.substitute(vendors, emit_own)


@builtin
def view(input: Any, *shape: Any, _semantic: Any = None) -> Any:
    return tl.reshape(input, *shape, _semantic=_semantic)


def install() -> None:
    for name in _HALF_PRECISION.split():
        namespaces.accept_dtypes(getattr(tl.math, name), ["fp16", "bf16"])
    for function in (
        load,
        store,
        block_pointers.make_block_ptr,
        block_pointers.advance,
        cast,
        cdiv,
        ceil,
        dot_scaled,
        view,
        inline_asm_elementwise,
        *standard.FUNCTIONS,
    ):
        namespaces.replace_in_language(function.__name__, function)
    namespaces.add_tensor_methods(
        {"advance": block_pointers.advance, "cast": _cast_method, "to": _to_method}
        | {name: getattr(extension, name) for name in _EXTENSION_METHODS.split()}
        | {name: getattr(libdevice, name) for name in _MATH_EXTENSIONS}
    )
    namespaces.add_to_language(
        {"tanh": libdevice.tanh, "index_select": unavailable.index_select}
        | {"hifloat8": unavailable.hifloat8}
        | {name: getattr(extension, name) for name in OLD_NAMES.split()}
    )
    namespaces.add_to_math(
        {"cdiv": cdiv} | {name: getattr(libdevice, name) for name in OLD_MATH.split()}
    )
    for name in _MATH_EXTENSIONS:
        setattr(extension, name, getattr(libdevice, name))
    front_end.loop_like_range(extension.parallel, cores.mark_parallel_loop)
