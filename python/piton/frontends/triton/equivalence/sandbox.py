"""Runs launches on substitute memory contents, without changing any tensor, clock or profile."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from piton import _core
from piton.errors import MemoryFault, RaceError, UnsupportedError
from piton.frontends.triton.equivalence.elements import Array
from piton.frontends.triton.equivalence.footprints import Footprint, Region
from piton.frontends.triton.options import LaunchOptions
from piton.runtime import Call
from piton.runtime.arguments import overlapping, tensor_of, tensors_among
from piton.runtime.memory_use import memory_of

# The bytes of each of a launch's storages. An array is never changed once it is in such a list.
Contents = list[Array]
# A hazard is a fault that only a chip would show: a race, or a masked-off lane out of bounds.
Hazard = RaceError | MemoryFault


def storages_of(call: Call) -> list[torch.UntypedStorage]:
    """Returns the launch's distinct storages, in the order of the arguments."""
    tensors = tensors_among(call.kernel.core_args(call.args)).values()
    return list({id(s): s for s in (tensor.untyped_storage() for tensor in tensors)}.values())


def bytes_of(storage: torch.UntypedStorage) -> Array:
    """Returns a read-only view of a storage's bytes, which must not outlive the storage."""
    from piton.npu.storage import host_storage  # This import needs the npu device.

    on_host = host_storage(storage, writes=False) if storage.device.type == "npu" else storage
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(on_host).numpy()


@contextlib.contextmanager
def time_allowed(seconds: float) -> Iterator[None]:
    """Makes this thread's compiles and launches raise `TimeLimitError` after `seconds`."""
    deadline = time.monotonic() + seconds
    outer = _core.set_deadline(deadline)
    _core.set_deadline(min(outer, deadline))
    try:
        yield
    finally:
        _core.set_deadline(outer)


class Sandbox:
    """Runs any launch that uses the same tensors as `call`, on contents of the caller's choice."""

    def __init__(self, call: Call) -> None:
        self._storages = storages_of(call)
        self._index = {storage.data_ptr(): index for index, storage in enumerate(self._storages)}

    @functools.cached_property
    def contents(self) -> Contents:
        return [bytes_of(storage) for storage in self._storages]

    def index_of(self, tensor: torch.Tensor) -> int:
        """Returns the index of the tensor's storage in `contents`."""
        return self._indices({tensor.untyped_storage().data_ptr()}).pop()

    def address_inputs(self, call: Call) -> set[int]:
        """Returns the storages that the launch's addresses, masks and branches depend on."""
        memory = memory_of(call)
        return (
            self._indices(memory.address_inputs) if memory.is_known else set(self._index.values())
        )

    def run(self, call: Call, inputs: Contents, binary: _core.Kernel | None = None) -> Contents:
        """Returns the contents after the launch. `binary`, if given, replaces its kernel."""
        memory = self._with_outputs_copied(call, inputs)
        device, launch = self._prepare(call, memory)
        device.run(binary or call.kernel.binary, *launch)
        return memory

    def run_perturbed(self, call: Call, inputs: Contents, sample: int) -> Contents:
        """Like `run`, with a version of the kernel that rounds differently."""
        kernel: Any = call.kernel
        function = _core.perturb_rounding(kernel.tile_ir, kernel.target.core, sample)
        return self.run(call, inputs, _core.compile(function, kernel.target.core, _options(call)))

    def footprint(self, call: Call, inputs: Contents) -> Footprint:
        """Returns the bytes that the launch touches, found by a dry run."""
        used = memory_of(call)
        writes_its_address_inputs = used.address_inputs & used.writes or not used.is_known
        memory = self._with_outputs_copied(call, inputs) if writes_its_address_inputs else inputs
        device, launch = self._prepare(call, memory)
        recorded = _core.Footprint()
        output = device.dry_run(call.kernel.binary, *launch, recorded, values=False)
        index = {array.ctypes.data: at for at, array in enumerate(memory)}
        regions = []
        for address, name, access, dtype, nbytes, file, line, bits in recorded.regions():
            if address in index:
                name, bitmap = name or "a tensor", np.frombuffer(bits, np.uint8)
                regions.append(
                    Region(index[address], name, access, dtype, nbytes, file, line, bitmap)
                )
        out_of_bounds = output.out_of_bounds if output else []
        description = out_of_bounds[0].description if out_of_bounds else None
        return Footprint(regions, recorded.work_checksum, description)

    def run_checked(self, call: Call, inputs: Contents) -> tuple[list[Hazard], Contents | None]:
        """Returns the launch's hazards, and the contents that `run` would give.

        The check runs the vendor compiler's lowering. Where that differs from Piton's, the contents
        are None.
        """
        kernel: Any = call.kernel
        vendor = _core.compile_as_vendor(
            kernel.tile_ir, kernel.target.core, kernel.binary, _options(call, False)
        )
        binary = vendor or kernel.binary
        memory = self._with_outputs_copied(call, inputs)
        device, launch = self._prepare(call, memory)
        checker = _core.Checker(binary, {}, [])
        output = device.run(binary, *launch, checker)
        found: list[Hazard] = [
            MemoryFault(
                f"{access.description}, in a masked-off lane", None, access.file, access.line
            )
            for access in (output.out_of_bounds if output else ())
            if access.kind is not _core.OutOfBoundsKind.unmasked
        ]
        try:
            checker.raise_finding()
        except RaceError as race:
            found.append(race)
        return found, None if vendor else memory

    def _indices(self, addresses: set[int]) -> set[int]:
        if not addresses <= self._index.keys():
            raise UnsupportedError("the launch's tensors change with its config")
        return {self._index[address] for address in addresses}

    def _with_outputs_copied(self, call: Call, inputs: Contents) -> Contents:
        used = memory_of(call)
        written = self._indices(used.writes) if used.is_known else range(len(inputs))
        return [array.copy() if at in written else array for at, array in enumerate(inputs)]

    def _prepare(
        self, call: Call, memory: Contents
    ) -> tuple[_core.Device, tuple[tuple[int, int, int], list[Any], int]]:
        """Returns a device with `memory` attached, and the launch's grid, arguments and threads."""
        device = _core.Device()
        for array in filter(len, memory):
            device.attach(array.ctypes.data, len(array))

        def relocated(arg: Any) -> Any:
            if (tensor := tensor_of(arg)) is None:
                return arg
            if tensor.numel() == 0:
                return 0
            offset = tensor.storage_offset() * tensor.element_size()
            return memory[self.index_of(tensor)].ctypes.data + offset

        args = [relocated(arg) for arg in call.kernel.core_args(call.args)]
        return device, (call.grid, args, torch.get_num_threads())


def _options(call: Call, allow_overflow: bool = True) -> _core.Options:
    kernel: Any = call.kernel
    options = LaunchOptions(vars(kernel.metadata), kernel.target.toolchain).for_core(
        kernel.folds_grid
    )
    options.aliases = overlapping(kernel.core_args(call.args))
    options.allow_overflow = allow_overflow
    return options
