"""Runs launches on other contents than their tensors have. No tensor, clock or profile changes."""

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
# What would go wrong on a chip alone: a race, or a masked-off lane outside a tensor.
Hazard = RaceError | MemoryFault


def storages_of(call: Call) -> list[torch.UntypedStorage]:
    """Each once, in the order of the arguments."""
    tensors = tensors_among(call.kernel.core_args(call.args)).values()
    return list({id(s): s for s in (tensor.untyped_storage() for tensor in tensors)}.values())


def bytes_of(storage: torch.UntypedStorage) -> Array:
    """A view, for reading only. It must not outlive the storage."""
    from piton.npu.storage import host_storage  # which needs Piton to be installed

    on_host = host_storage(storage, writes=False) if storage.device.type == "npu" else storage
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(on_host).numpy()


@contextlib.contextmanager
def time_allowed(seconds: float) -> Iterator[None]:
    """Past that time, this thread's compiles and launches raise `TimeLimitError`."""
    outer = _core.set_deadline(deadline := time.monotonic() + seconds)
    _core.set_deadline(min(outer, deadline))
    try:
        yield
    finally:
        _core.set_deadline(outer)


class Sandbox:
    """It serves any launch with the tensors of the one that it is made for."""

    def __init__(self, call: Call) -> None:
        self._storages = storages_of(call)
        self._index = {storage.data_ptr(): index for index, storage in enumerate(self._storages)}

    @functools.cached_property
    def contents(self) -> Contents:
        return [bytes_of(storage) for storage in self._storages]

    def index_of(self, tensor: torch.Tensor) -> int:
        """That of the tensor's storage."""
        return self._indices({tensor.untyped_storage().data_ptr()}).pop()

    def steering(self, call: Call) -> set[int]:
        """The storages that feed the launch's addresses, masks and branches."""
        memory = memory_of(call)
        return (
            self._indices(memory.address_inputs) if memory.is_known else set(self._index.values())
        )

    def run(self, call: Call, inputs: Contents, binary: _core.Kernel | None = None) -> Contents:
        """Returns the contents that the launch leaves. `binary` takes the place of its own."""
        memory = self._with_outputs_copied(call, inputs)
        device, launch = self._prepare(call, memory)
        device.run(binary or call.kernel.binary, *launch)
        return memory

    def run_perturbed(self, call: Call, inputs: Contents, sample: int) -> Contents:
        """The same, with a kernel that rounds differently."""
        kernel: Any = call.kernel
        function = _core.perturb_rounding(kernel.tile_ir, kernel.chip.core, sample)
        return self.run(call, inputs, _core.compile(function, kernel.chip.core, _options(call)))

    def footprint(self, call: Call, inputs: Contents) -> Footprint:
        used = memory_of(call)
        steers_itself = used.address_inputs & used.writes or not used.is_known
        memory = self._with_outputs_copied(call, inputs) if steers_itself else inputs
        device, launch = self._prepare(call, memory)
        recorded = _core.Footprint()
        output = device.dry_run(call.kernel.binary, *launch, recorded, values=False)
        index = {array.ctypes.data: at for at, array in enumerate(memory)}
        regions = [
            Region(index[address], name or "a tensor", access, dtype, moved, file, line, bitmap)
            for address, name, access, dtype, moved, file, line, bits in recorded.regions()
            if address in index
            for bitmap in [np.frombuffer(bits, np.uint8)]
        ]
        stray = output.out_of_bounds[0].description if output and output.out_of_bounds else None
        return Footprint(regions, recorded.work_checksum, stray)

    def run_checked(self, call: Call, inputs: Contents) -> tuple[list[Hazard], Contents | None]:
        """Returns the launch's hazards, and the contents that `run` would give.

        There are no contents if the real compiler's lowering, which is what runs, is not Piton's.
        """
        kernel: Any = call.kernel
        vendor = _core.compile_as_vendor(kernel.tile_ir, kernel.binary, _options(call, False))
        binary = vendor or kernel.binary
        memory = self._with_outputs_copied(call, inputs)
        device, launch = self._prepare(call, memory)
        checker = _core.Checker(binary, {}, [])
        output = device.run(binary, *launch, checker)
        found: list[Hazard] = [
            MemoryFault(f"{stray.description}, in a masked-off lane", None, stray.file, stray.line)
            for stray in (output.out_of_bounds if output else ())
            if stray.kind is not _core.OutOfBoundsKind.unmasked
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
        """A device with that memory, and the launch's grid, arguments and threads."""
        device = _core.Device()
        for array in filter(len, memory):
            device.attach(array.ctypes.data, len(array))

        def moved(arg: Any) -> Any:
            if (tensor := tensor_of(arg)) is None:
                return arg
            if tensor.numel() == 0:
                return 0
            offset = tensor.storage_offset() * tensor.element_size()
            return memory[self.index_of(tensor)].ctypes.data + offset

        args = [moved(arg) for arg in call.kernel.core_args(call.args)]
        return device, (call.grid, args, torch.get_num_threads())


def _options(call: Call, allow_overflow: bool = True) -> _core.Options:
    kernel: Any = call.kernel
    options = LaunchOptions(vars(kernel.metadata)).for_core(kernel.settings.loop_over_grid)
    options.aliases = overlapping(kernel.core_args(call.args))
    options.allow_overflow = allow_overflow
    return options
