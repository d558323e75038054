"""`swft.api`: the operations that a kernel is made of."""

from piton.swft.api.cube import *  # noqa: F403
from piton.swft.api.layout import *  # noqa: F403
from piton.swft.api.moves import *  # noqa: F403
from piton.swft.api.sorting import *  # noqa: F403
from piton.swft.api.vector import *  # noqa: F403
from piton.swft.extents import get_block_idx as get_block_idx
from piton.swft.host import exec_kernel as exec_kernel
from piton.swft.host import sync_cores as sync_cores
