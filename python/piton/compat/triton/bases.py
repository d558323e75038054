"""These base classes give public names to the private methods of Triton's that Piton needs."""

from __future__ import annotations

from typing import Any

import triton
import triton.language as tl
from triton.language.core import base_type, base_value
from triton.language.semantic import TritonSemantic

from piton.compat.triton.front_end import libtriton_ir
from piton.compat.triton.versions import INSTALLED

_HALVES = {"fp16", "bf16"}


def _on_tensors(name: str) -> Any:
    """Returns a binary op that gives a number its own type first, so that it can widen the tile."""

    def op(self: Any, lhs: Any, rhs: Any) -> Any:
        return getattr(TritonSemantic, name)(self, self.to_tensor(lhs), self.to_tensor(rhs))

    return op


class Semantic(TritonSemantic):
    """Triton's IR-building class, with the rules of version 3.6 wherever a later one differs.

    It also accepts Ascend's "hf32" as a dot's precision.
    """

    equal, not_equal = _on_tensors("equal"), _on_tensors("not_equal")
    less_than, less_equal = _on_tensors("less_than"), _on_tensors("less_equal")
    greater_than, greater_equal = _on_tensors("greater_than"), _on_tensors("greater_equal")

    def without_bf16(self, value: Any) -> Any:
        """Returns a value as a tensor, and as fp32 if it is bf16."""
        value = self.to_tensor(value)
        return self.cast(value, tl.float32) if value.dtype.is_bf16() else value

    def minimum(self, x: Any, y: Any, propagate_nan: Any) -> Any:
        x, y = map(self.to_tensor, (x, y))
        return super().minimum(self.without_bf16(x), self.without_bf16(y), propagate_nan)

    def maximum(self, x: Any, y: Any, propagate_nan: Any) -> Any:
        x, y = map(self.to_tensor, (x, y))
        return super().maximum(self.without_bf16(x), self.without_bf16(y), propagate_nan)

    def clamp(self, x: Any, low: Any, high: Any, propagate_nan: Any) -> Any:
        x, low, high = map(self.without_bf16, [self.to_tensor(each) for each in (x, low, high)])
        low, high = self.binary_op_type_checking_impl(low, high)
        x, low = self.binary_op_type_checking_impl(x, low)
        x, high = self.binary_op_type_checking_impl(x, high)
        if not x.dtype.is_floating():
            raise TypeError(f"Unexpected dtype {x.dtype}. Only floating point clamp is supported")
        handle = self.builder.create_clampf(x.handle, low.handle, high.handle, propagate_nan)
        return tl.tensor(handle, x.type)

    def ternary_op_type_checking_impl(self, *operands: Any) -> tuple[Any, Any, Any]:
        """Promotes the operands of `tl.fma`, in Triton 3.9."""
        x, y, z = map(self.to_tensor, operands)
        x, y = self.binary_op_type_checking_impl(x, y)
        z, x = self.binary_op_type_checking_impl(z, x)
        z, y = self.binary_op_type_checking_impl(z, y)
        return x, y, z

    def fdiv(self, input: Any, other: Any, *rounding: Any) -> Any:
        return super().fdiv(self.to_tensor(input), self.to_tensor(other), False)

    def minus(self, input: Any) -> Any:
        """Subtracts a float from zero, so that the negation of 0.0 is 0.0."""
        if input.dtype.is_floating():
            return self.sub(self.scalar_constant(0, input.dtype), input, True)
        return super().minus(input)

    def scalar_constant(self, value: Any, dtype: Any) -> Any:
        """Emits a constant, with 0.0 for -0.0."""
        if value == 0 and dtype is not None:
            return tl.tensor(self.builder.get_null_value(dtype.to_ir(self.builder)), dtype)
        return super().scalar_constant(value, dtype)

    def cast(self, input: Any, dst_ty: Any, fp_downcast_rounding: Any = None) -> Any:
        """Casts a value, and goes through fp32 between fp16 and bf16."""
        if fp_downcast_rounding is None and {input.dtype.name, dst_ty.scalar.name} == _HALVES:
            input = super().cast(input, tl.float32)
        return super().cast(input, dst_ty, fp_downcast_rounding)

    def load(self, ptr: Any, *rest: Any) -> Any:
        pointee = getattr(ptr.dtype, "element_ty", None)
        if INSTALLED >= (3, 9) and isinstance(pointee, tl.pointer_type):
            addresses = super().load(self.cast(ptr, tl.pointer_type(tl.int64)), *rest)
            return self.cast(addresses, pointee)
        return super().load(ptr, *rest)

    def histogram(self, input: Any, *rest: Any) -> Any:
        """Counts integers of any width. Triton 3.9 checks the width, and uses only the handle."""
        if input.dtype.is_int() and input.type.is_block():
            input = tl.tensor(input.handle, input.type.with_element_ty(tl.int32))
        return super().histogram(input, *rest)

    def _check_tensor_descriptor_alignment_static(self, *strides_and_size: Any) -> None:
        """Accepts any strides. Triton 3.9 has this check for the sake of GPUs."""

    def ordering_and_scope(self, sem: str, scope: str) -> tuple[Any, Any]:
        """Converts an atomic's `sem` and `scope` arguments to the IR builder's enums."""
        return self._str_to_sem(sem), self._str_to_scope(scope)

    def _str_to_dot_input_precision(self, input_precision: str) -> Any:
        if input_precision.lower() in ("hf32", "tf32"):
            return libtriton_ir().INPUT_PRECISION.TF32
        return super()._str_to_dot_input_precision(input_precision)


class Autotuner(triton.runtime.Autotuner):
    """Triton's autotuner, which gets each config's time from `time_config`."""

    @property
    def custom_do_bench(self) -> Any:
        """The `do_bench` argument that the user gave, or None."""
        return self._do_bench

    def run_benchmark(self, *args: Any, config: Any, **meta: Any) -> Any:
        """Times one config as Triton does, with its hooks."""
        return super()._bench(*args, config=config, **meta)

    def time_config(self, *args: Any, config: Any, **meta: Any) -> Any:
        """Returns the time by which a config is ranked. Subclasses override this."""
        return self.run_benchmark(*args, config=config, **meta)

    def _bench(self, *args: Any, config: Any, **meta: Any) -> Any:
        return self.time_config(*args, config=config, **meta)


class TupleBackedValue(base_value):
    """A front-end value that is represented in the IR by the `tl.tuple` in its `values`."""

    values: Any

    def _flatten_ir(self, handles: list[Any]) -> None:
        self.values._flatten_ir(handles)


class TupleBackedType(base_type):
    """The type of a `TupleBackedValue`. Its `values` holds the type of the tuple."""

    values: Any

    def from_values(self, values: list[Any]) -> TupleBackedValue:
        """Builds a value of this type from the elements of its tuple."""
        raise NotImplementedError

    def _flatten_ir_types(self, builder: Any, out: list[Any]) -> None:
        self.values._flatten_ir_types(builder, out)

    def _unflatten_ir(self, handles: list[Any], cursor: int) -> tuple[TupleBackedValue, int]:
        values, cursor = self.values._unflatten_ir(handles, cursor)
        return self.from_values(list(values)), cursor
