"""This package is `swft.api`, the operations that a kernel is made of."""

from piton.frontends.swft.api.cube import *  # noqa: F403
from piton.frontends.swft.api.layout import *  # noqa: F403
from piton.frontends.swft.api.moves import *  # noqa: F403
from piton.frontends.swft.api.sorting import *  # noqa: F403
from piton.frontends.swft.api.vector import *  # noqa: F403
from piton.frontends.swft.extents import get_block_idx as get_block_idx
from piton.frontends.swft.host import exec_kernel as exec_kernel
from piton.frontends.swft.host import sync_cores as sync_cores
