"""`swft.api`: the operations that a kernel is made of."""

from piton.swft.api.cube import *  # noqa: F403
from piton.swft.api.layout import *  # noqa: F403
from piton.swft.api.moves import *  # noqa: F403
from piton.swft.api.sorting import *  # noqa: F403
from piton.swft.api.vector import *  # noqa: F403
from piton.swft.extents import block_index
from piton.swft.host import exec_kernel as exec_kernel
from piton.swft.host import sync_cores as sync_cores

get_block_idx = block_index

# A star import must not bring these names along.
del block_index, checks, cube, layout, moves, sorting, vector  # noqa: F821
