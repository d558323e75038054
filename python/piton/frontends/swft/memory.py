"""Allocates GM for SWFT's tensors."""

from __future__ import annotations

import contextlib
import mmap
import weakref

import numpy as np

from piton import runtime
from piton.errors import LimitError
from piton.frontends.swft.errors import located

# Kernels run past their tensors' ends. This gap keeps such an access from landing in the next
# tensor, where it would pass as valid if its pointer may refer to any tensor.
_GAP_BYTES = 1 << 20
_HUGE_PAGE_BYTES = 2 << 20


class DeviceArray:
    """Zero-filled host memory that is attached to the device, so that kernels can access it."""

    def __init__(self, nbytes: int) -> None:
        try:
            pages = mmap.mmap(-1, nbytes + _GAP_BYTES, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        except OSError:
            error = LimitError(f"this machine has no room for a tensor of {nbytes} bytes")
            raise located(error, "limit", "Use smaller tensors.") from None
        if nbytes >= _HUGE_PAGE_BYTES:
            with contextlib.suppress(OSError):
                pages.madvise(mmap.MADV_HUGEPAGE)
        self.bytes = np.frombuffer(pages, np.uint8, nbytes)
        self.address: int = self.bytes.ctypes.data
        device = runtime.current().device
        device.attach(self.address, nbytes)
        weakref.finalize(self, device.detach, self.address)
