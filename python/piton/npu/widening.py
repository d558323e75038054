"""Runs an op on CPU tensors in a wider dtype, and rounds its results once.

Whether to widen is decided before the op runs, from its name and its arguments.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from piton.compat.torch import dispatcher
from piton.errors import UnsupportedError
from piton.npu import wide_types
from piton.npu.wide_types import HALF_FLOATS

Call = Callable[..., Any]
Arguments = dict[str, Any]  # by name

_TOP_BIT = -(2**63)
_FOREACH = "_foreach_"


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


def deciding_dtypes(tensors: Sequence[torch.Tensor]) -> set[torch.dtype]:
    """Returns the dtypes that decide type promotion, in which 0-dim tensors count only
    if all are.
    """
    return {t.dtype for t in tensors if t.dim()} or {t.dtype for t in tensors}


def convert(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Like `tensor.to(dtype)`, but broadcast axes stay broadcast and take no memory."""
    if 0 not in tensor.stride():
        return tensor.to(dtype)
    distinct = tuple(slice(None if step else 1) for step in tensor.stride())
    return tensor[distinct].to(dtype).expand(tensor.shape)


class Widening:
    """Decides for each call of one op whether to widen it, and makes the call."""

    def __init__(self, signature: dispatcher.Signature) -> None:
        self.name = signature.name
        self.parameters = {parameter.name: parameter for parameter in signature.parameters}
        library, _, stem = self.name.partition("::")
        stem = stem if stem.endswith("__") else stem.removesuffix("_")
        self._is_foreach = stem.startswith(_FOREACH) or self.name in wide_types.OPTIMISERS
        self.stem = stem.removeprefix(_FOREACH)

        self._accumulating = [n for n in wide_types.ACCUMULATING_ARGUMENTS if n in self.parameters]
        self._plain = self._accumulated = dict[torch.dtype, torch.dtype]()
        if library == "aten":  # Another library's kernel gets the dtypes that its caller chose.
            self._plain = wide_types.wide_types(self.stem, accumulates=False)
            self._accumulated = wide_types.wide_types(self.stem, bool(self._accumulating))
        # A factory, such as arange, makes the default dtype if it is given none.
        self._is_factory = "device" in self.parameters and "self" not in self.parameters

    def may_apply(self, dtypes: set[torch.dtype], kwargs: Arguments) -> bool:
        """Quickly rules out most calls, from the `dtypes` of their tensors."""
        if not dtypes.isdisjoint(self._accumulated):
            return True
        default = torch.get_default_dtype() if self._is_factory else None
        return (kwargs.get("dtype") or default) in self._accumulated

    def call(self, call: Call, args: Sequence[Any], kwargs: Arguments) -> Any:
        named = dict(zip(self.parameters, args, strict=False)) | kwargs
        if self._is_foreach:
            return self._call_for_each(call, named)
        return self._call(call, named)

    def _call(self, call: Call, named: Arguments) -> Any:
        accumulates = any(named.get(name) for name in self._accumulating)
        wide = self._accumulated if accumulates else self._plain
        narrow = self._narrow_type(named) if wide else None
        if narrow is None or narrow not in wide:
            return call(**named)
        return _WidenedCall(self, narrow, wide[narrow]).run(call, named)

    def _call_for_each(self, call: Call, named: Arguments) -> Any:
        """Calls a foreach op for one tensor at a time, since a list's dtypes may differ."""
        if isinstance(named.get("scalars"), torch.Tensor):
            return self._call_with_scalar_list(named)
        lists = {name: value for name, value in named.items() if isinstance(value, list) and value}
        lengths = set(map(len, lists.values()))
        if len(lengths) != 1:
            return call(**named)  # The op raises, or has nothing to do.
        results = [
            self._call(call, named | {name: [items[index]] for name, items in lists.items()})
            for index in range(lengths.pop())
        ]
        return None if results[0] is None else [result[0] for result in results]

    def _call_with_scalar_list(self, named: Arguments) -> Any:
        op = getattr(torch.ops.aten, self.name.removeprefix("aten::"))
        return self._call_for_each(op, named | {"scalars": named["scalars"].tolist()})

    def _narrow_type(self, named: Arguments) -> torch.dtype | None:
        """Returns the dtype in which PyTorch would compute the call, if an operand has it."""
        requested: torch.dtype | None = named.get("dtype")
        if requested is not None:
            return requested
        if self.stem in ("linspace", "logspace") and "out" in named:  # Their ends may be tensors.
            return named["out"].dtype  # type: ignore[no-any-return]
        if self._is_factory:
            is_integer = self.stem in ("randint", "randperm") or self.stem.endswith("_indices")
            is_integer |= self.stem == "arange" and float not in map(type, named.values())
            return None if is_integer else torch.get_default_dtype()

        inputs, outputs = list[torch.Tensor](), list[torch.Tensor]()
        for name, value in named.items():
            if name in self.parameters and name not in wide_types.SIDE_PARAMETERS:
                (outputs if self.parameters[name].is_out else inputs).extend(tensors_in(value))
        if complex in map(type, named.values()) or any(t.is_complex() for t in inputs):
            return None
        if any(tensor.is_floating_point() for tensor in inputs or outputs):
            return self._narrow_float(named, inputs, outputs)
        return self._narrow_integer(named, inputs or outputs)

    def _narrow_float(
        self, named: Arguments, inputs: list[torch.Tensor], outputs: list[torch.Tensor]
    ) -> torch.dtype | None:
        floats = [tensor for tensor in inputs or outputs if tensor.is_floating_point()]
        dtypes = deciding_dtypes(floats)
        if self.stem in wide_types.MIXED_PRECISION:
            is_valid = dtypes <= {floats[0].dtype, torch.float32}
            return floats[0].dtype if is_valid else None
        dtypes |= {tensor.dtype for tensor in outputs if tensor.is_floating_point()}
        if len(dtypes) != 1 or self._is_basic_arithmetic(named, inputs):
            return None
        return dtypes.pop()

    def _is_basic_arithmetic(self, named: Arguments, inputs: list[torch.Tensor]) -> bool:
        return (
            self.stem in wide_types.BASIC_ARITHMETIC
            and len(inputs) == 2
            and inputs[0].dtype == inputs[1].dtype in HALF_FLOATS
            and named.get("alpha", 1) == 1
            and named.get("rounding_mode") is None
        )

    def _narrow_integer(self, named: Arguments, tensors: list[torch.Tensor]) -> torch.dtype | None:
        dtypes = deciding_dtypes(tensors)
        if len(dtypes) != 1:
            return None
        narrow = dtypes.pop()
        if self.stem == "div" and named.get("rounding_mode") is None:
            return None
        if self.stem in ("sum", "prod", "cumsum", "cumprod") and not self.name.endswith("_"):
            return narrow if "out" in named and named["out"].dtype == narrow else None
        if self.stem in wide_types.PROMOTING:
            kinds = {type(value) for name, value in named.items() if name != "alpha"}
            has_integers = int in kinds or any(t.dtype != torch.bool for t in tensors)
            if float in kinds or (narrow == torch.bool and has_integers):
                return None
        return narrow


class _WidenedCall:
    """Holds the wide copies of one call's operands, which are freed as soon as the call returns."""

    def __init__(self, rules: Widening, narrow: torch.dtype, wide: torch.dtype) -> None:
        self._rules, self._narrow, self._wide = rules, narrow, wide
        self._flips = narrow == torch.uint64 and rules.stem in wide_types.ORDER_ONLY
        self._written: list[tuple[torch.Tensor, torch.Tensor]] = []  # (given, passed to the op)
        self._has_float32_operands = False

    def run(self, call: Call, named: Arguments) -> Any:
        if named.get("dtype") is not None and isinstance(named.get("self"), torch.Tensor):
            named = self._cast_first(named)
        parameters = self._rules.parameters
        wide = {name: self._widen(value, parameters.get(name)) for name, value in named.items()}
        if "device" in named and "dtype" in parameters:
            wide["dtype"] = self._wide
        if self._flips and isinstance(wide.get("other"), int):
            wide["other"] += _TOP_BIT
        if self._rules.stem == "nan_to_num":  # Its defaults are the limits of the dtype.
            limits = torch.finfo(self._narrow)
            for name, limit in (("posinf", limits.max), ("neginf", limits.min)):
                wide[name] = limit if wide.get(name) is None else wide[name]
        result = call(**wide)
        del wide  # Only the results are needed from here on.

        for original, copy in self._written:
            if original.shape != copy.shape:
                original.resize_(copy.shape)
            if original is not copy:
                original.copy_(copy ^ _TOP_BIT if self._flips else copy)
        if not isinstance(result, list | tuple):
            return self._restore(result, 0, named)
        return type(result)(self._restore(item, at, named) for at, item in enumerate(result))

    def _cast_first(self, named: Arguments) -> Arguments:
        """Casts `self` to the requested dtype first, as `sum(x, dtype=...)` and similar ops do."""
        if "device" in self._rules.parameters or self._rules.parameters["self"].written:
            return named
        return named | {"self": named["self"].to(self._narrow)}

    def _widen(self, value: Any, parameter: dispatcher.Parameter | None) -> Any:
        if value is self._narrow:
            return self._wide
        if parameter is None:  # a generator that the device has added
            return value
        if isinstance(value, list | tuple):
            return [self._widen(item, parameter) for item in value]
        if not isinstance(value, torch.Tensor):
            return value
        is_mask = value.dtype == torch.bool and parameter.name in wide_types.SIDE_PARAMETERS
        if value.dtype != self._narrow or is_mask:
            if parameter.written:
                self._written.append((value, value))
            elif self._flips:
                name = self._rules.name
                raise UnsupportedError(f"{name} is not supported between uint64 and {value.dtype}")
            self._has_float32_operands |= value.dtype == torch.float32
            return value
        copy = convert(value, self._wide)
        if parameter.written:
            self._written.append((value, copy))
        if self._narrow == torch.uint64 and not parameter.is_out:
            return self._as_signed(copy, parameter)
        return copy

    def _as_signed(self, copy: torch.Tensor, parameter: dispatcher.Parameter) -> torch.Tensor:
        if self._flips:
            return copy.bitwise_xor_(_TOP_BIT) if parameter.written else copy ^ _TOP_BIT
        if self._rules.stem not in wide_types.SIGN_BLIND and bool((copy < 0).any()):
            raise UnsupportedError(
                f"{self._rules.name} is not supported on uint64 values of 2**63 or more"
            )
        return copy

    def _restore(self, result: Any, position: int, named: Arguments) -> Any:
        if isinstance(result, list):
            return [self._restore(item, position, named) for item in result]
        if not isinstance(result, torch.Tensor):
            return result
        for original, copy in self._written:
            if result is copy:
                return original
        if result.dtype != self._wide or not self._holds_values(position, named):
            return result
        return (result ^ _TOP_BIT if self._flips else result).to(self._narrow)

    def _holds_values(self, position: int, named: Arguments) -> bool:
        """Whether the result at `position` holds values, and must be cast back to the
        narrow type.
        """
        stem = self._rules.stem
        if not self._narrow.is_floating_point:
            if position:
                return stem == "aminmax"
            return stem not in wide_types.INT64_RESULT or named.get("dtype") is self._narrow
        if stem in wide_types.MIXED_PRECISION and self._has_float32_operands:
            return position == 0
        return not (position == 1 and stem in wide_types.SECOND_RESULT_IN_FLOAT32)
