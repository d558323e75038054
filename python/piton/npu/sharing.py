"""Moves npu storages to shared memory and sends them to other processes, as for CPU storages."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable
from multiprocessing import reduction
from typing import Any, NoReturn

import torch
from torch.multiprocessing import get_sharing_strategy, reductions

from piton.compat.torch import raw_storage
from piton.errors import UnsupportedError
from piton.npu import runtime, uninitialised
from piton.npu.allocation import allocation_of, parent_of
from piton.runtime import pins
from piton.support.locks import Lock

# This process's shared storages, by address, so that one that is received twice stays one.
_shared: weakref.WeakValueDictionary[int, torch.UntypedStorage] = weakref.WeakValueDictionary()
_receive_lock = Lock(blocks_fork=True)


def is_shared(storage: torch.UntypedStorage) -> bool:
    allocation = allocation_of(parent_of(storage)[0])
    return allocation is not None and allocation.sharing_strategy is not None


def share(storage: torch.UntypedStorage) -> torch.UntypedStorage:
    """Moves the storage, with all its views, to shared memory."""
    parent = parent_of(storage)[0]
    allocation, strategy = allocation_of(parent), get_sharing_strategy()  # type: ignore[no-untyped-call]
    if allocation is None:
        _refuse_foreign()
    if allocation.sharing_strategy == strategy or not parent.nbytes():
        return storage
    allocation.expose()
    memory = raw_storage.new_shared_memory(parent.nbytes())
    with pins.moving_memory():
        if allocation.sharing_strategy != strategy:  # Another thread may have come first.
            memory.copy_(allocation.memory)
            allocation.move_to(memory)
            _note_shared(parent, strategy)
    return storage


def _refuse_foreign() -> NoReturn:
    raise UnsupportedError("an npu storage that native code made cannot be shared: clone it first")


def _note_shared(storage: torch.UntypedStorage, strategy: str) -> None:
    allocation = allocation_of(storage)
    assert allocation is not None
    allocation.sharing_strategy = strategy
    allocation.expose()
    uninitialised.forget(storage)  # Another process may write it.
    _shared[allocation.address] = storage


def _reduce(storage: torch.UntypedStorage) -> Any:
    """Pickles a storage for multiprocessing."""
    if storage.device.type != "npu":
        return reductions.reduce_storage(storage)  # type: ignore[no-untyped-call]
    if not storage.nbytes():
        return _receive, (None, "", runtime.install_in_receiver)
    parent, start = parent_of(storage)
    if parent is not storage:
        return operator.getitem, (parent, slice(start, start + storage.nbytes()))
    allocation = allocation_of(storage)
    if allocation is None:
        # A queue would only log an error here, and leave its reader waiting.
        return _refuse_foreign, ()
    share(storage)
    return _receive, (allocation.memory, allocation.sharing_strategy, runtime.install_in_receiver)


def _receive(
    memory: torch.UntypedStorage | None, strategy: str, install: Callable[[], None]
) -> torch.UntypedStorage:
    if not hasattr(torch, "npu"):  # as in a spawned child of a script that installs in its main()
        install()
    from piton.npu.storage import adopt_storage, allocate

    if memory is None:
        return allocate(0)
    with _receive_lock:
        storage = _shared.get(raw_storage.address_of(memory))
        if storage is None:
            storage = adopt_storage(memory)
            _note_shared(storage, strategy)
    return storage


def register() -> None:
    reduction.register(torch.UntypedStorage, _reduce)
