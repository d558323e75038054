"""`swft.runtime`."""

from piton.frontends.swft.host import NPUSession as NPUSession
from piton.frontends.swft.host import exec_kernel as exec_kernel
