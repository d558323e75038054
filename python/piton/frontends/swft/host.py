"""Implements SWFT's host API: the context, `compile_kernel`, and `exec_kernel` with its files."""

from __future__ import annotations

import contextlib
import json
import os
import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from piton import runtime
from piton.frontends.swft import trace
from piton.frontends.swft.dtypes import DTYPES, either
from piton.frontends.swft.errors import rule_error, unsupported, user_location
from piton.frontends.swft.launch import CompiledStage
from piton.frontends.swft.memory import DeviceArray
from piton.frontends.swft.scalar import Scalar
from piton.frontends.swft.short_inputs import ShortInput, check_stage
from piton.frontends.swft.tensor import Tensor, require_tensor
from piton.support import ownership
from piton.support.files import write_together, write_whole

_CONTEXT = "310P"
_HEADER = "// Piton's AI Core program, in place of SWFT's CCE source. Nothing reads this file.\n"
_MANIFEST = ".piton-outputs.json"

Argument = Tensor | Scalar

_programs: dict[Path, list[CompiledStage]] = {}  # by the file that each was compiled to


def set_context(chip_type: str, code_type: str = "ASCENDC") -> None:
    if not str(chip_type).upper().removeprefix("ASCEND").startswith(_CONTEXT):
        raise unsupported(f"SWFT runs on the {_CONTEXT}, not on {chip_type!r}", 'Pass "310P".')


def get_context() -> str:
    return _CONTEXT


def sync_cores(sync: Tensor) -> None:
    """Does nothing: each stage is its own launch, so there is a grid barrier between any two."""
    require_tensor("sync_cores", sync)
    if trace.tracer.stage is not None:
        raise rule_error(
            "control-flow",
            "sync_cores is called inside a kernel",
            "Split the kernel in two, and call sync_cores between them on the host.",
        )


def compile_kernel(
    file_path: str | os.PathLike[str],
    name: str | None = None,
    hard_sync: bool = False,
    idx: int = -1,
) -> None:
    """Compiles the stages traced since the last call, or only number `idx` among them."""
    stages, trace.tracer.finished = trace.tracer.finished, []
    if not stages or not -1 <= idx < len(stages):
        raise rule_error(
            "argument",
            f"there is no stage to compile: {len(stages)} are traced, and idx is {idx}",
            "Call a @sub_kernel function first.",
        )
    path = Path(file_path).absolute()
    _programs.pop(path, None)
    program = [CompiledStage(stage) for stage in (stages if idx == -1 else [stages[idx]])]
    path.parent.mkdir(parents=True, exist_ok=True)
    ownership.keep_if_foreign(path, re.escape(_HEADER.encode()))
    write_whole(path, _HEADER + "\n".join(str(stage.binary) for stage in program))
    _programs[path] = program


def _program_at(path: Path) -> list[CompiledStage]:
    for compiled, program in reversed(_programs.items()):
        if compiled.resolve() == path.resolve():
            return program
    raise rule_error(
        "argument",
        f"this process has compiled no kernel to {path}",
        f'Call compile_kernel("{path}") first.',
    )


class _Launch:
    """Holds the memory and the scalar values of one `exec_kernel`. Tensors start as zeros."""

    def __init__(self, program: list[CompiledStage], names: Mapping[str, Any]) -> None:
        self._names = names
        self.short_inputs: dict[DeviceArray, ShortInput] = {}
        self._arguments = {
            id(param.argument): param.argument
            for stage in program
            for param in stage.params
            if isinstance(param.argument, Tensor | Scalar)
        }
        self._held: dict[int, Any] = {
            key: DeviceArray(each.nbytes)
            for key, each in self._arguments.items()
            if isinstance(each, Tensor)
        }

    def _argument(self, name: str) -> Argument:
        if id(self._names.get(name)) in self._arguments:
            return self._arguments[id(self._names[name])]
        known = {each.get_name(): each for each in self._arguments.values() if each.get_name()}
        if name not in known:
            raise rule_error(
                "argument",
                f"{name!r} is not a tensor or a run-time Scalar that the kernel was called with",
                f"Use the name of the host's variable{': ' + either(known) if known else ''}.",
            )
        return known[name]

    def _is_constant(self, name: str) -> bool:
        found = self._names.get(name)
        return isinstance(found, Scalar) and found.has_value()

    def read(self, name: str, path: Path) -> None:
        """Reads an argument from its file, which may be shorter than the tensor."""
        if self._is_constant(name):
            return
        argument = self._argument(name)
        if isinstance(argument, Tensor):
            array = self._held[id(argument)]
            if short := _read_into(array.bytes, path, argument):
                self.short_inputs[array] = short
            return
        number = np.zeros(1, DTYPES[argument.dtype].numpy or "bool")
        if short := _read_into(number.view(np.uint8), path, argument):
            short.report_read(None, *user_location())
        self._held[id(argument)] = number.item()

    def output(self, name: str) -> memoryview:
        argument = self._argument(name)
        if not isinstance(argument, Tensor):
            raise rule_error(
                "argument", f"{name!r} is a Scalar, not an output", "Store it in a tensor."
            )
        return memoryview(self._held[id(argument)].bytes)

    def actual(self, argument: Argument) -> Any:
        """Returns the memory of a tensor argument, or the value of a scalar one."""
        if id(argument) not in self._held:
            name = argument.get_name()
            raise rule_error(
                "argument",
                f"the Scalar `{name}` is given no value",
                f"Write {name}.bin beside the other inputs, and add {name!r} to `inputs`.",
            )
        return self._held[id(argument)]


def _read_into(target: np.ndarray[Any, Any], path: Path, argument: Argument) -> ShortInput | None:
    """Reads a file into `target`. If it is too short, warns and returns its description."""
    fix = "Write it with ndarray.tofile, in the dtype and the shape that were declared."
    try:
        size = path.stat().st_size
        if not 0 < size <= target.size:
            raise rule_error(
                "input", f"{path} has {size} bytes, but {argument} takes {target.size}", fix
            )
        with path.open("rb") as file:
            file.readinto(target.data)
    except OSError as error:
        raise rule_error("input", f"cannot read {path}: {error.strerror}", fix) from None
    if size == target.size:
        return None
    short = ShortInput(path, size, str(argument), target.size)
    short.warn()
    return short


def exec_kernel(
    kernel_name: str,
    local_vars: Mapping[str, Any],
    prefix_path: str | os.PathLike[str] = ".",
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    block_dim: int = 8,
    device_id: int = 0,
    profiling: int = 0,
) -> None:
    """Reads `input/NAME.bin`, runs each stage once, and writes `output/NAME_actual.bin`."""
    folder = Path(prefix_path) / kernel_name
    program = _program_at(folder / f"{kernel_name}.cce")
    target = program[0].target
    cores = min(target.chip.cube_cores, max(stage.blocks for stage in program))
    if block_dim < cores:
        raise unsupported(
            f"block_dim is {block_dim}, but the kernel is compiled for {cores} cores",
            "Leave block_dim out, and set core_num.",
        )
    launch = _Launch(program, local_vars)
    for name in inputs:
        launch.read(name, folder / "input" / f"{name}.bin")
    results = {f"{name}_actual.bin": launch.output(name) for name in outputs}
    clock = runtime.current().clock
    before = clock.now()
    with clock.running() if profiling > 0 else contextlib.nullcontext():
        for stage in program:
            held = stage.arguments(launch.actual)
            check_stage(stage, held, launch.short_inputs)
            stage.launch(held)
    if profiling > 0:
        print(
            f"program avg duration {clock.now().kernel_us - before.kernel_us:.2f} us "
            f"(simulated; no measurement on a {target.name} backs it)",
            flush=True,
        )
    _write_outputs(folder / "output", results)


def _write_outputs(folder: Path, results: dict[str, memoryview]) -> None:
    """Writes the outputs, and keeps aside any existing file that Piton did not write.

    Raw bytes do not show who wrote them, so a hidden manifest lists the checksums of Piton's files.
    """
    manifest = folder / _MANIFEST
    checksums = {}
    with contextlib.suppress(FileNotFoundError, ValueError):
        checksums = json.loads(manifest.read_bytes())
    for name, content in results.items():
        path = folder / name
        if ownership.has_content(path) and checksums.get(name) != zlib.crc32(path.read_bytes()):
            ownership.keep_beside(path)
        checksums[name] = zlib.crc32(content)
    write_together(folder, [*results.items(), (_MANIFEST, json.dumps(checksums))])


class NPUSession:
    """SWFT's device session for `native_jit`. Launches have finished when they return."""

    _instance: ClassVar[NPUSession | None] = None
    stream = 0

    def __init__(self, device_id: int = 0, context: str = _CONTEXT, codeType: str = "ASCENDC"):
        set_context(context, codeType)
        self.current_device, self.context = device_id, context

    @classmethod
    def create(cls, *args: Any, **kwargs: Any) -> NPUSession:
        if cls._instance is not None:
            raise RuntimeError("the session exists already: use NPUSession.instance()")
        cls._instance = cls(*args, **kwargs)
        return cls._instance

    @classmethod
    def instance(cls) -> NPUSession:
        return cls._instance or cls.create()

    def sync_stream(self) -> None:
        pass
