"""Turns a Triton launch that is about to run into a `Capture`."""

from __future__ import annotations

import builtins
from typing import Any

import numpy as np

from piton import runtime
from piton.capture import Capture, tracing
from piton.capture.values import Encoder
from piton.compat.triton import jit_calls
from piton.errors import UnsupportedError
from piton.frontends.triton.equivalence.sandbox import bytes_of
from piton.frontends.triton.options import LaunchOptions
from piton.npu import uninitialised
from piton.runtime.memory_use import memory_of

# Smaller numbers cannot be addresses of tensors, since no memory is mapped there.
_LOWEST_ADDRESS = 1 << 16
_MAX_WORDS_TRIED = 256


def capture_of(call: jit_calls.JitCall) -> Capture:
    """Copies the call's kernel and inputs. It must be called while the call is in progress."""
    function, grid, settings = call.function, call.grid, runtime.current().settings
    args = jit_calls.bind_arguments(call)
    constants = jit_calls.constexpr_names(function)
    decorators = jit_calls.decorators_of_call(function)
    derived = {}
    for name, heuristic in decorators.heuristics.items():
        formulas = tracing.trace(heuristic, call.kwargs | args, constants)
        if name in args and formulas and len(formulas) == 1:
            derived[name] = formulas[0]
    option_names = (
        LaunchOptions({}, settings.target.toolchain).values().keys() - {"stream"} - args.keys()
    )
    options = {name: value for name, value in call.kwargs.items() if name in option_names}
    if isinstance(mode := options.get("multibuffer_mode"), dict):
        options["multibuffer_mode"] = tuple(mode.items())  # A capture holds no dicts.
    encoder = Encoder()
    encoder.encode(function, function.__name__)
    return Capture(
        kernel=function.__name__,
        chip=settings.target.name,
        functions=encoder.functions,
        args={k: encoder.encode(v, f"the argument {k!r}") for k, v in args.items()},
        options={k: encoder.encode(v, f"the option {k!r}") for k, v in options.items()},
        loops_over_grid=settings.loop_over_grid,
        grid=[int(extent) for extent in (grid(args) if callable(grid) else grid)][:3],
        grid_formulas=tracing.trace(grid, args, constants) if callable(grid) else None,
        derived=derived,
        configs=[
            {k: v for k, v in config.kwargs.items() if type(v) in (bool, int, str)}
            for config in decorators.configs
        ],
        storages=[bytes_of(storage).copy() for storage in encoder.storages],
        config_hook=_name_of_hook(decorators.pre_hook, function.__name__),
        written=_written_bits(encoder.storages) if settings.check else None,
    )


def _name_of_hook(hook: Any, kernel: str) -> str | None:
    """Returns the name of the user's `pre_hook`, if there is one.

    A config that was pasted from `piton tune` has a generated hook, which may call the user's.
    """
    if hook is None:
        return None
    name: str = getattr(hook, "__qualname__", "<unnamed>")
    if name != f"{kernel}_check":
        return name
    called = (each for each in hook.__code__.co_names if not hasattr(builtins, each))
    return next((each for each in called if each != f"{kernel}_grid"), None)


def _written_bits(storages: list[Any]) -> dict[int, bytes]:
    found = enumerate(map(uninitialised.written_bits, storages))
    return {index: bits for index, bits in found if bits is not None}


def refuse_raw_addresses(call: runtime.Call) -> None:
    """Raises if the launch is given a tensor's address as a number, or inside another tensor.

    Tensors lie at other addresses in a replay, so such a number would point nowhere.
    """
    memory = memory_of(call)
    if memory.is_known:
        return
    numbers = [arg for arg in call.kernel.core_args(call.args) if type(arg) is int]
    for address in memory.address_inputs:
        content = bytes_of(memory.storages[address])
        words = content[: len(content) // 8 * 8].view(np.int64)
        numbers += words[words > _LOWEST_ADDRESS][:_MAX_WORDS_TRIED].tolist()
    if any(map(runtime.current().device.holds, numbers)):
        raise UnsupportedError(
            "a capture cannot hold a launch that is given the addresses of tensors as numbers"
        )
