"""These modules adapt PyTorch's internals for the `npu` device, for the one supported version.

dispatcher     inspects ops and registers kernels     registration   adds the device to torch
raw_storage    reads and edits c10::StorageImpl       torch_patches  replaces parts of torch
cuda_redirect  implements `transfer_to_npu`
"""

from __future__ import annotations

from typing import Any

import torch

from piton.compat.environment import TORCH_SERIES
from piton.errors import UnsupportedError

if not torch.__version__.startswith(TORCH_SERIES + "."):
    raise UnsupportedError(
        f"the npu device needs torch {TORCH_SERIES}, and this is torch {torch.__version__}"
    )

# These are `torch` and `torch._C` without their annotations, which omit many private names.
untyped_torch: Any = torch
native: Any = untyped_torch._C
