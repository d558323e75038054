"""Tracks, under `--check`, which bytes of each storage from `torch.empty` have been written."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch


class Record(Protocol):
    """The bitmap of the written bytes of one storage."""

    bits: bytes  # one bit for each byte, set once that byte has been written

    @property
    def is_complete(self) -> bool: ...

    def mark_view(
        self, address: int, nbytes: int, shape: Sequence[int], strides: Sequence[int], /
    ) -> None: ...


new_record: Callable[[int, int], Record] | None = None  # takes an address and a length
_records: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # by id


def note_empty(tensor: torch.Tensor) -> torch.Tensor:
    if new_record is not None and (storage := tensor.untyped_storage()).nbytes():
        _start_record(storage, new_record)
    return tensor


def note_resized(storage: torch.UntypedStorage, kept_bytes: int) -> None:
    """Marks the bytes that a storage gains as unwritten, and all that it keeps as written."""
    forget(storage)
    if new_record is not None and storage.nbytes() > kept_bytes:
        record = _start_record(storage, new_record)
        if kept_bytes:
            record.mark_view(storage.data_ptr(), kept_bytes, (), ())


def forget(storage: torch.UntypedStorage) -> None:
    """Stops tracking the storage, which then counts as fully written."""
    vars(storage).pop("written", None)


def _start_record(storage: torch.UntypedStorage, new: Callable[[int, int], Record]) -> Record:
    vars(storage)["written"] = record = new(storage.data_ptr(), storage.nbytes())
    _records[id(record)] = record
    return record


def note_written(tensor: torch.Tensor) -> None:
    if _records and (record := _record_of(tensor)) is not None:
        size = tensor.element_size()
        record.mark_view(
            tensor.data_ptr(), size, tensor.shape, [stride * size for stride in tensor.stride()]
        )


def _record_of(tensor: torch.Tensor) -> Record | None:
    record: Record | None = vars(tensor.untyped_storage()).get("written")
    return None if record is None or record.is_complete else record


def written_bits(storage: torch.UntypedStorage) -> bytes | None:
    """Returns the storage's bitmap, or None if all of it has been written."""
    record: Record | None = vars(storage).get("written")
    return None if record is None or record.is_complete else record.bits


def set_written_bits(storage: torch.UntypedStorage, bits: bytes) -> None:
    if new_record is not None:
        _start_record(storage, new_record).bits = bits


def has_gaps(tensor: torch.Tensor) -> bool:
    """Whether some byte of the tensor's storage has not been written."""
    return _record_of(tensor) is not None


def with_gaps() -> list[Any]:
    """Returns the records of all storages with unwritten bytes, and drops the complete ones.

    It iterates over a snapshot, since other threads may be allocating.
    """
    live = [record for ref in _records.valuerefs() if (record := ref()) is not None]
    incomplete = []
    for record in live:
        if record.is_complete:
            _records.pop(id(record), None)
        else:
            incomplete.append(record)
    return incomplete
