"""Under `--check`: which bytes of the storages from `torch.empty` have been written since."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch


class Record(Protocol):
    bits: bytes  # one for each byte that has been written

    @property
    def is_complete(self) -> bool: ...

    def mark_view(
        self, address: int, nbytes: int, shape: Sequence[int], strides: Sequence[int], /
    ) -> None: ...


new_record: Callable[[int, int], Record] | None = None  # from an address and a length
_records: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # by id


def note_empty(tensor: torch.Tensor) -> torch.Tensor:
    if new_record is not None and (storage := tensor.untyped_storage()).nbytes():
        _start_record(storage, new_record)
    return tensor


def note_resized(storage: torch.UntypedStorage, kept_bytes: int) -> None:
    """What a storage gains is unwritten. What it keeps counts as written, whether or not it was."""
    forget(storage)
    if new_record is not None and storage.nbytes() > kept_bytes:
        record = _start_record(storage, new_record)
        if kept_bytes:
            record.mark_view(storage.data_ptr(), kept_bytes, (), ())


def forget(storage: torch.UntypedStorage) -> None:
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
    """None if all of the storage has been written."""
    record: Record | None = vars(storage).get("written")
    return None if record is None or record.is_complete else record.bits


def set_written_bits(storage: torch.UntypedStorage, bits: bytes) -> None:
    if new_record is not None:
        _start_record(storage, new_record).bits = bits


def has_gaps(tensor: torch.Tensor) -> bool:
    return _record_of(tensor) is not None


def with_gaps() -> list[Any]:
    """It works on a snapshot, since other threads may be allocating."""
    live = [record for ref in _records.valuerefs() if (record := ref()) is not None]
    incomplete = []
    for record in live:
        if record.is_complete:
            _records.pop(id(record), None)
        else:
            incomplete.append(record)
    return incomplete
