"""What the `npu` device needs from the rest of Piton."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol


class Runtime(Protocol):
    """The chip behind the device. Any thread may call it, and its figures may change."""

    @property
    def chip_name(self) -> str:
        """The name without the vendor's prefix, such as "910B3"."""

    @property
    def cube_cores(self) -> int: ...

    @property
    def vector_cores(self) -> int: ...

    @property
    def hbm_bytes(self) -> int: ...

    @property
    def l2_bytes(self) -> int: ...

    def attach(self, address: int, nbytes: int) -> None:
        """A storage of at least one byte came alive at this host address."""

    def detach(self, address: int) -> None:
        """The storage is about to be freed. The garbage collector can cause this at any point."""

    def host_op(self, name: str, nbytes: int, flops: int) -> None:
        """A PyTorch op computed on npu tensors. `flops` is 0 unless it is like a matmul."""

    def mark(self) -> object:
        """The present point on the device's timeline."""

    def elapsed_ms(self, start: object, end: object) -> float:
        """Device time between two marks."""


active: Runtime  # Bound by install().


@contextmanager
def use_runtime(runtime: Runtime) -> Iterator[None]:
    """Puts `runtime` in place of the installed one, for all threads.

    A storage is always detached from the runtime that it was attached to.
    """
    global active
    previous, active = active, runtime
    try:
        yield
    finally:
        active = previous
