"""Runs an op in a wider dtype, where the CPU has no kernel for the given one or a very slow one."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from piton.errors import UnsupportedError

_WIDER = {
    torch.bool: torch.uint8,
    torch.uint16: torch.int32,
    torch.uint32: torch.int64,
    torch.uint64: torch.int64,
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.float8_e4m3fn: torch.float32,
    torch.float8_e5m2: torch.float32,
}
_BY_ATEN_NAME = {
    "bool": torch.bool,
    "uint16": torch.uint16,
    "uint32": torch.uint32,
    "uint64": torch.uint64,
    "half": torch.float16,
    "bfloat16": torch.bfloat16,
    "float8_e4m3fn": torch.float8_e4m3fn,
    "float8_e5m2": torch.float8_e5m2,
}
_MISSING_KERNEL = re.compile(
    r"(?:not implemented for '|does not support |Unsupported dtype |on the CPU for )(\w+)"
)


def _names(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Their results are positions, counts or int64 totals, whatever the operands' dtype.
_INT64_RESULT = _names(
    "argmax argmin bincount bucketize count_nonzero cumprod cumsum nonzero prod searchsorted sum "
    "tril_indices triu_indices"
)
# uint64 has no wider type. These give the same bits on int64...
_SIGN_BLIND = _names(
    "__lshift__ __ilshift__ add addcmul bitwise_and bitwise_left_shift bitwise_not bitwise_or "
    "bitwise_xor bmm count_nonzero cumprod cumsum dot flip gather index index_add index_copy "
    "index_fill index_put index_select masked_fill masked_scatter masked_select mm mul neg "
    "nonzero prod put roll rsub scatter scatter_add sub sum take tril triu where"
)
# ...and these once the top bit is flipped, which maps unsigned order onto signed order.
_ORDER_ONLY = _names(
    "amax amin aminmax argmax argmin cummax cummin ge gt kthvalue le lt max maximum median min "
    "minimum sort topk"
)
_TOP_BIT = -(2**63)


def missing_dtype(error: Exception) -> torch.dtype | None:
    """The dtype that `error` says has no CPU kernel, if widening can help."""
    match = _MISSING_KERNEL.search(str(error))
    return _BY_ATEN_NAME.get(match[1].lower()) if match else None


def is_integer_fill(name: str, error: Exception) -> bool:
    """Whether the CPU refused to give an integer tensor values that an NPU just converts."""
    if name in ("aten::fill_", "aten::scalar_tensor"):
        return "without overflow" in str(error) and "Half" not in str(error)
    is_random = name in ("aten::normal_", "aten::uniform_", "aten::rand", "aten::randn")
    return is_random and re.search("for '(Char|Byte|Short|Int|Long)'", str(error)) is not None


def fill_integers(
    name: str, call: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    is_whole = name in ("aten::fill_", "aten::scalar_tensor") and isinstance(args[-1], int)
    wide = torch.int64 if is_whole else torch.float64
    if name.endswith("_"):
        return args[0].copy_(call(args[0].to(wide), *args[1:], **kwargs))
    return call(*args, **kwargs | {"dtype": wide}).to(kwargs["dtype"])


def call_widened(
    name: str,
    call: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    narrow: torch.dtype,
    written: Sequence[torch.Tensor],
) -> Any:
    """`call` on CPU tensors with `narrow` widened; results, and the tensors `written`, narrowed."""
    stem = name.removeprefix("aten::")
    stem = stem if stem.endswith("__") else stem.removesuffix("_")
    wide = _WIDER[narrow]
    flip = narrow == torch.uint64 and stem in _ORDER_ONLY
    widened: list[tuple[torch.Tensor, torch.Tensor]] = []

    def widen(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [widen(item) for item in value]
        if value is narrow:
            return wide
        if not isinstance(value, torch.Tensor) or value.dtype != narrow:
            return value
        copy = value.to(wide)
        if flip:
            copy ^= _TOP_BIT
        elif narrow == torch.uint64 and stem not in _SIGN_BLIND:
            is_output = any(value is out for out in written) and value is not args[0]
            if not is_output and bool((copy < 0).any()):
                raise UnsupportedError(f"{name} is not supported on uint64 values of 2**63 or more")
        widened.append((value, copy))
        return copy

    def narrowed(value: torch.Tensor) -> torch.Tensor:
        return (value ^ _TOP_BIT if flip else value).to(narrow)

    def restore(value: Any, may_narrow: bool) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        for original, copy in widened:
            if value is copy:
                return original
        return narrowed(value) if may_narrow and value.dtype == wide else value

    wide_args = widen(args)
    if flip and stem in ("ge", "gt", "le", "lt") and not isinstance(args[1], torch.Tensor):
        wide_args[1] += _TOP_BIT
    elif flip and len(args) > 1 and isinstance(args[1], torch.Tensor) and args[1].dtype != narrow:
        raise UnsupportedError(f"{name} is not supported between uint64 and {args[1].dtype}")
    result = call(*wide_args, **{key: widen(value) for key, value in kwargs.items()})

    for original, copy in widened:
        if any(original is out for out in written):
            original.resize_(copy.shape).copy_(narrowed(copy))
    is_float = narrow.is_floating_point
    first_holds_values = is_float or stem not in _INT64_RESULT or kwargs.get("dtype") is narrow
    if not isinstance(result, list | tuple):
        return restore(result, first_holds_values)
    rest_hold_values = is_float or stem == "aminmax"
    return type(result)(
        restore(item, rest_hold_values if position else first_holds_values)
        for position, item in enumerate(result)
    )
