"""This package is `torch.npu`, also known as `torch_npu.npu`."""

from . import amp, graphs, memory, random, streams, tensor_types, utils
from .amp import get_amp_supported_dtype
from .graphed_callables import *  # noqa: F403
from .graphs import *  # noqa: F403
from .markers import *  # noqa: F403
from .memory import *  # noqa: F403
from .options import *  # noqa: F403
from .random import *  # noqa: F403
from .streams import *  # noqa: F403
from .utils import *  # noqa: F403

__all__ = ["amp", "get_amp_supported_dtype", "graphs", "memory", "random", "streams", "utils"]

globals().update(tensor_types.BY_NAME)
