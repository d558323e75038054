"""These base classes give public names to the private methods of Triton's that Piton needs."""

from __future__ import annotations

from typing import Any

import triton
from triton.language.core import base_type, base_value
from triton.language.semantic import TritonSemantic

from piton.compat.triton.front_end import libtriton_ir


class Semantic(TritonSemantic):
    """Triton's IR-building class, which also accepts Ascend's "hf32" as a dot's precision."""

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
