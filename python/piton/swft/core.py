"""`swft.core`: values, kernels and control flow."""

from piton.swft.host import compile_kernel as compile_kernel
from piton.swft.host import get_context as get_context
from piton.swft.host import set_context as set_context
from piton.swft.kernels import native_jit as native_jit
from piton.swft.kernels import sub_kernel as sub_kernel
from piton.swft.kernels import sync_kernel as sync_kernel
from piton.swft.regions import code_block_context as code_block_context
from piton.swft.regions import custom_and as custom_and
from piton.swft.regions import custom_not as custom_not
from piton.swft.regions import custom_or as custom_or
from piton.swft.regions import dynamic_loop as dynamic_loop
from piton.swft.rewrite import compile_func as compile_func
from piton.swft.scalar import Scalar as Scalar
from piton.swft.tensor import Tensor as Tensor
from piton.swft.traced import name_tensor as name_tensor
