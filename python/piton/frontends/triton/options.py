"""Validates Triton-Ascend's launch options, and converts them to those of Piton's compiler.

See docs/reference/options.md.
"""

from __future__ import annotations

import os
import types
from collections.abc import Mapping
from typing import Any

from piton import _core
from piton.errors import InvalidInputError, UnsupportedError
from piton.frontends.triton.option_names import OPTION_NAMES
from piton.target.toolchain import Toolchain

MAX_DEPTH = 16

_SIMD_MODES = ("simd", "simd_simt_template", "unstructured_in_simt")  # all one on an A2 or A3
_MEMORIES = ("gm", "l0c", "l1", "ub")  # the keys of `multibuffer_mode`
# Triton-Ascend passes this flag for every chip, so a compiler that lacks it refuses the kernel.
_INERT_BUT_PASSED = "enable_auto_vectorize_v2"


class LaunchOptions(types.SimpleNamespace):
    """A launch's options, one attribute each. None selects the default.

    One more attribute, `explicit_options`, has the name and value of each that the user gave.
    Triton hands a compile only `vars` of this object, in which the defaults have been filled in.
    """

    # These are slots, so that `vars` of an instance leaves them out.
    __slots__ = ("_modelled", "_names", "_series")

    def __init__(self, given: Mapping[str, Any], toolchain: Toolchain) -> None:
        self._modelled, self._series = toolchain.option_defaults, toolchain.front_end
        self._names = OPTION_NAMES[toolchain.front_end]
        defaults = self._defaults()
        explicit = dict(given.get("explicit_options", given))
        explicit = {name: value for name, value in explicit.items() if name in defaults}
        if explicit.get("multibuffer_mode") is not None:
            explicit["multibuffer_mode"] = _copies_by_memory(explicit)
        chosen = {name: value for name, value in explicit.items() if value is not None}
        super().__init__(**defaults | chosen, explicit_options=tuple(sorted(explicit.items())))
        self._require_valid()

    def _defaults(self) -> dict[str, Any]:
        return {**self._modelled, **self._names.defaults}

    def _require_valid(self) -> None:
        if not isinstance(self.ir_override, (str, os.PathLike, type(None))):
            raise InvalidInputError(f"ir_override must be a path, not {self.ir_override!r}")
        refused = self._changed(self._names.for_950)
        if self.compile_mode == "simt_only":
            refused.append("compile_mode")
        if refused:
            name = refused[0]
            raise UnsupportedError(
                f"{name}={getattr(self, name)!r} is for the Ascend 950, which Piton does not model"
            )
        if self.compile_mode not in (None, *_SIMD_MODES):
            raise InvalidInputError(
                f"compile_mode must be 'simd' or 'simd_simt_template', not {self.compile_mode!r}"
            )

    def changed(self, changes: Mapping[str, Any], toolchain: Toolchain) -> LaunchOptions:
        """Returns these options with `changes`. Those that were not given take `toolchain`'s."""
        return LaunchOptions({**dict(self.explicit_options), **changes}, toolchain)

    def values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._defaults()}

    def for_vendor(self) -> dict[str, Any]:
        """Returns the options that the user gave, and that can matter to the vendor's compiler."""
        names = {*self._modelled, *self._names.not_modelled, _INERT_BUT_PASSED}
        if not self._has_one_stage():  # Every other number of stages gives the same program.
            names.discard("num_stages")
        # Triton-Ascend passes no flag for `multibuffer=None`, which differs from leaving it out.
        return {
            name: value
            for name, value in self.explicit_options
            if name in names and (value is not None or name == "multibuffer")
        }

    def hash(self) -> str:
        return repr(self)

    def _changed(self, defaults: Mapping[str, Any]) -> list[str]:
        return [name for name, default in defaults.items() if getattr(self, name) != default]

    def _count(self, name: str) -> int:
        value = getattr(self, name)
        if type(value) is not int or not 1 <= value <= MAX_DEPTH:
            raise InvalidInputError(
                f"{name} must be a whole number from 1 to {MAX_DEPTH}, not {value!r}"
            )
        return value

    def for_profile(self) -> dict[str, Any]:
        """Returns `multibuffer` and the options that differ from their defaults, and can matter."""
        changed = self._changed({**self._modelled, **self._names.not_modelled})
        return {"multibuffer": bool(self.multibuffer)} | {
            name: getattr(self, name)
            for name in changed
            if name != "num_stages" or self._has_one_stage()
        }

    def complaints(self) -> list[str]:
        """Returns a sentence for each option that a board would ignore or refuse."""
        front_end = f"Triton-Ascend {self._series}"
        return [
            f"{front_end} ignores the launch option {name}, and so does Piton"
            for name in self._changed(self._names.retired)
        ] + [
            f"{front_end} has no launch option {name}, and raises KeyError on a board. Leave it out"
            for name, _ in self.explicit_options
            if name in self._names.unknown
        ]

    def ignored(self) -> list[str]:
        """Returns the options that are set but not modelled, as a profile lists them."""
        names = self._changed(self._names.not_modelled)
        # The built-in compiler gives a buffer on chip at most two copies.
        if any(count > 2 for memory, count in self._copies().items() if memory != "gm"):
            names.append("multibuffer_mode")
        return [f"option {name}" for name in names]

    def without_effect(self) -> list[str]:
        """Returns the Cube/Vector pipelining options that are set although pipelining is off."""
        if self._pipelines():
            return []
        shaping = ("set_workspace_multibuffer", "tile_mix_vector_loop", "tile_mix_cube_loop")
        return [name for name in shaping if name in self._changed(self._modelled)]

    def _has_one_stage(self) -> bool:
        return "num_stages" in self._modelled and self.num_stages == 1

    def _multibuffers(self) -> bool:
        return bool(self.multibuffer) and not self._has_one_stage()

    def _copies(self) -> dict[str, int]:
        return dict(getattr(self, "multibuffer_mode", None) or ())

    def _pipelines(self) -> bool:
        """Whether Cube and Vector are pipelined. In 3.6, only a depth of 1 prevents that."""
        if self._series == "3.6":
            return True
        return self._multibuffers() and not self.limit_auto_multi_buffer_only_for_local_buffer

    def for_core(self, loop_over_grid: bool) -> _core.Options:
        scope = self.limit_auto_multi_buffer_of_local_buffer
        if scope not in ("no-l0c", "no-limit"):
            raise InvalidInputError(
                "limit_auto_multi_buffer_of_local_buffer must be 'no-l0c' or 'no-limit', "
                f"not {scope!r}"
            )
        for name, default in self._modelled.items():
            if type(default) is bool and getattr(self, name) not in (True, False):
                raise InvalidInputError(
                    f"{name} must be True or False, not {getattr(self, name)!r}"
                )
        copies = self._copies()
        options = _core.Options()
        options.multibuffer = self._multibuffers()
        options.multibuffer_l0c = scope == "no-limit"
        if copies:
            options.multibuffer_ub = copies["ub"] > 1
            options.multibuffer_l1 = copies["l1"] > 1
            options.multibuffer_l0c = copies["l0c"] > 1
        if copies.get("gm", 1) > 1:
            options.workspace_depth = copies["gm"]
        elif self._pipelines():
            options.workspace_depth = self._count("set_workspace_multibuffer")
        options.vector_pieces = self._count("tile_mix_vector_loop")
        options.cube_pieces = self._count("tile_mix_cube_loop")
        options.subtile = bool(self.enable_auto_bind_sub_block)
        options.barrier_all = bool(self.inject_barrier_all)
        options.order_gm_between_cores = not self.disable_auto_inject_block_sync
        options.lock_merges = bool(self.enable_sync_block_lock)
        options.loop_over_grid = loop_over_grid
        return options


def _copies_by_memory(explicit: Mapping[str, Any]) -> tuple[tuple[str, int], ...]:
    """Returns `multibuffer_mode` as sorted pairs, in which form Triton-Ascend also takes it."""
    mode = explicit["multibuffer_mode"]
    if explicit.get("num_stages") is not None:
        raise InvalidInputError("give num_stages or multibuffer_mode, not both")
    try:
        copies = dict(mode)
    except (TypeError, ValueError):
        copies = {}
    if copies.keys() != set(_MEMORIES) or not all(
        type(count) is int and 1 <= count <= MAX_DEPTH for count in copies.values()
    ):
        raise InvalidInputError(
            f"multibuffer_mode must map each of {', '.join(_MEMORIES)} to a whole number from 1 to "
            f"{MAX_DEPTH}, not {mode!r}"
        )
    return tuple(sorted(copies.items()))
