"""This module is `swft.core`, which has SWFT's values, kernel decorators and control flow."""

from piton.frontends.swft.host import compile_kernel as compile_kernel
from piton.frontends.swft.host import get_context as get_context
from piton.frontends.swft.host import set_context as set_context
from piton.frontends.swft.kernels import native_jit as native_jit
from piton.frontends.swft.kernels import sub_kernel as sub_kernel
from piton.frontends.swft.kernels import sync_kernel as sync_kernel
from piton.frontends.swft.regions import code_block_context as code_block_context
from piton.frontends.swft.regions import custom_and as custom_and
from piton.frontends.swft.regions import custom_not as custom_not
from piton.frontends.swft.regions import custom_or as custom_or
from piton.frontends.swft.regions import dynamic_loop as dynamic_loop
from piton.frontends.swft.rewrite import compile_func as compile_func
from piton.frontends.swft.scalar import Scalar as Scalar
from piton.frontends.swft.tensor import Tensor as Tensor
from piton.frontends.swft.traced import name_tensor as name_tensor
