"""The npu device's random number generators, from which each op takes a CPU generator."""

from __future__ import annotations

import struct
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from piton.compat.torch import dispatcher
from piton.npu.storage import CPU, NPU, require_device
from piton.runtime import recording
from piton.support.locks import Lock

_TorchGenerator = torch.Generator

_STATE = struct.Struct("<QQ")  # the seed and the offset
_OFFSET_STEP = 4  # Philox makes four numbers at a time
_ODD_STRIDE = 0x9E3779B9
_offset_lock = Lock()
_live: weakref.WeakValueDictionary[int, NpuGenerator] = weakref.WeakValueDictionary()


def _capture() -> recording.Recording | None:
    into = recording.current()
    return into if into is not None and into.is_replayed else None


def _refuse_in_capture(method: str) -> None:
    if _capture():
        raise RuntimeError(f"Cannot call Generator.{method} while a graph is captured")


class _CapturedOffsets:
    """The offsets in the states that one capture reads from one generator, and writes to it.

    They count from the start of the capture, as on a board. Each stands for the offset that the
    generator has at that point of a replay, so restoring a state repeats that replay's numbers.
    """

    def __init__(self, owner: NpuGenerator) -> None:
        self._owner = owner
        self._next = 0
        self._in_replay: dict[int, int] = {}

    def read(self, into: recording.Recording) -> int:
        offset, self._next = self._next, self._next + _OFFSET_STEP
        self._in_replay[offset] = 0
        into.add(lambda: self._in_replay.update({offset: self._owner.get_offset()}))
        return offset

    def write(self, into: recording.Recording, offset: int) -> None:
        if not self._in_replay:
            self.read(into)
        base = max(each for each in self._in_replay if each <= offset)
        self._next = max(self._next, offset)
        into.add(lambda: self._owner.set_offset((self._in_replay[base] + offset - base) % 2**64))


class NpuGenerator(_TorchGenerator):
    """A generator whose state is a seed and an offset, as Philox's is on a board.

    Triton kernels take both from that state and move the offset on, so ops must follow it too.
    """

    def __init__(self) -> None:
        _live[dispatcher.generator_identity(self)] = self
        self._offset = 0
        self._captured: weakref.WeakKeyDictionary[recording.Recording, _CapturedOffsets] = (
            weakref.WeakKeyDictionary()
        )

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return NPU

    def manual_seed(self, seed: int) -> NpuGenerator:
        if _capture():
            self._require_same_seed(seed % 2**64)
            return self
        super().manual_seed(seed)  # Checks the range, and maps negative seeds.
        self._offset = 0
        return self

    def _require_same_seed(self, seed: int) -> None:
        if seed != self.initial_seed():
            raise RuntimeError("A generator's seed cannot change while a graph is captured")

    def _offsets_in(self, into: recording.Recording) -> _CapturedOffsets:
        return self._captured.setdefault(into, _CapturedOffsets(self))

    def seed(self) -> int:
        _refuse_in_capture("seed")
        self._offset = 0
        return super().seed()

    def get_offset(self) -> int:
        _refuse_in_capture("get_offset")
        return self._offset

    def set_offset(self, offset: int) -> NpuGenerator:
        _refuse_in_capture("set_offset")
        self._offset = _checked(offset)
        return self

    def get_state(self) -> torch.Tensor:
        offset = self._offsets_in(into).read(into) if (into := _capture()) else self._offset
        packed = bytearray(_STATE.pack(self.initial_seed(), offset))
        with dispatcher.without_modes():
            return torch.frombuffer(packed, dtype=torch.uint8).clone()

    def set_state(self, new_state: torch.Tensor) -> NpuGenerator:
        if new_state.dtype != torch.uint8 or new_state.device != CPU:
            raise TypeError("RNG state must be a torch.ByteTensor")
        with dispatcher.without_modes():
            packed = bytes(new_state.flatten().tolist())
            if len(packed) != _STATE.size:
                packed = _migrated(new_state)
        seed, offset = _STATE.unpack(packed)
        if into := _capture():
            self._require_same_seed(seed)
            self._offsets_in(into).write(into, _checked(offset))
        else:
            self.set_offset(offset)
            super().manual_seed(seed)
        return self

    def next_stream(self) -> torch.Generator:
        """Returns the CPU generator that one op draws from, and moves the offset on."""
        with _offset_lock:
            step = self._offset // _OFFSET_STEP
            self._offset = (self._offset + _OFFSET_STEP) % 2**64
        # The CPU's generator uses 32 bits of a seed. An odd stride gives each step other ones.
        first = zlib.crc32(self.initial_seed().to_bytes(8, "little"))
        return _TorchGenerator().manual_seed((first + step * _ODD_STRIDE) % 2**32)

    def take_back_stream(self, offset: int) -> None:
        """Undoes the `next_stream` that started at `offset`, unless another op has taken one."""
        with _offset_lock:
            if self._offset == offset + _OFFSET_STEP:
                self._offset = offset

    def clone_state(self) -> NpuGenerator:
        _refuse_in_capture("clone_state")
        clone = NpuGenerator()
        clone.set_state(self.get_state())
        return clone

    def __reduce__(self) -> tuple[Any, ...]:
        return NpuGenerator, (), self.get_state()

    def __setstate__(self, state: Any) -> None:
        self.set_state(state)


def _checked(offset: int) -> int:
    if offset % _OFFSET_STEP or not 0 <= offset < 2**64:
        raise RuntimeError(f"offset must be a multiple of 4 that fits 64 bits, not {offset}")
    return offset


def _migrated(state: torch.Tensor) -> bytes:
    """Converts the state in a checkpoint of Piton 0.1.0, which was a CPU generator's."""
    stored = _TorchGenerator().set_state(state)  # It refuses a state of any other size.
    seed = stored.initial_seed() ^ 0x9E3779B97F4A7C15
    return _STATE.pack(seed, _OFFSET_STEP * zlib.crc32(bytes(state.tolist())))


class _GeneratorType(type(_TorchGenerator)):  # type: ignore[misc]
    """This metaclass makes `Generator(device)` return an `NpuGenerator` for the npu."""

    def __instancecheck__(cls, instance: object) -> bool:
        if cls is Generator:
            return isinstance(instance, _TorchGenerator)
        return bool(super().__instancecheck__(instance))

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls is not Generator:
            return super().__call__(*args, **kwargs)
        device = torch.device(args[0] if args else kwargs.get("device") or CPU)
        if device.type != "npu":
            return _TorchGenerator(*args, **kwargs)
        require_device(device)
        return NpuGenerator()


class Generator(_TorchGenerator, metaclass=_GeneratorType):
    """Replaces torch.Generator, whose constructor a backend made in Python cannot extend."""


default = NpuGenerator().manual_seed(torch.initial_seed())
_swap_lock = Lock(blocks_fork=True)


def for_op(requested: torch.Generator | None) -> torch.Generator:
    """Returns the CPU generator from which an npu op draws. `requested` must be of the npu."""
    return (default if requested is None else owner_of(requested)).next_stream()


def owner_of(requested: torch.Generator) -> NpuGenerator:
    """Returns the npu's generator behind the wrapper that PyTorch hands to a kernel."""
    if (own := _live.get(dispatcher.generator_identity(requested))) is None:
        raise RuntimeError(
            f"Expected a 'npu' device type for generator but found '{requested.device.type}'"
        )
    return own


@contextmanager
def as_cpu_default() -> Iterator[None]:
    """Makes the npu's stream the CPU's default, for an op that takes no generator argument."""
    with _swap_lock:
        cpu_state, offset = torch.get_rng_state(), default.get_offset()
        start = default.next_stream().get_state()
        torch.set_rng_state(start)
        try:
            yield
            if torch.get_rng_state().equal(start):  # It drew nothing, as attention with no dropout.
                default.take_back_stream(offset)
        finally:
            torch.set_rng_state(cpu_state)
