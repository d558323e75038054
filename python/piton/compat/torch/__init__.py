"""These modules adapt PyTorch's internals for the `npu` device.

dispatcher     inspects ops and registers kernels     registration   adds the device to torch
raw_storage    reads and edits c10::StorageImpl       torch_patches  replaces parts of torch
cuda_redirect  implements `transfer_to_npu`         shim           builds the device's C++ parts
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch

from piton.compat.environment import TORCH, series_of
from piton.errors import UnsupportedError

if _complaint := TORCH.complaint(torch.__version__, Path(torch.__file__).parent):
    raise UnsupportedError(_complaint)

SERIES = series_of(torch.__version__)

# These are `torch` and `torch._C` without their annotations, which omit many private names.
untyped_torch: Any = torch
native: Any = untyped_torch._C
