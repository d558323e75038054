"""This module is `swft.runtime`, which has the session and `exec_kernel`."""

from piton.frontends.swft.host import NPUSession as NPUSession
from piton.frontends.swft.host import exec_kernel as exec_kernel
