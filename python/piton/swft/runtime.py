"""`swft.runtime`."""

from piton.swft.host import NPUSession as NPUSession
from piton.swft.host import exec_kernel as exec_kernel
