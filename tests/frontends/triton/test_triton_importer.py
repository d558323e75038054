"""Tests what the importer takes from Triton's IR besides the ops."""

import torch
import triton
import triton.language as tl

from support import profiled


@triton.jit
def copy_one(输入, x_输出):
    tl.store(x_输出, tl.load(输入))


def test_parameters_keep_names_that_are_not_ascii():
    x, out = torch.ones(1, device="npu"), torch.zeros(1, device="npu")
    launch = profiled(lambda: copy_one[(1,)](x, out))
    assert (launch.inputs, launch.outputs) == (["输入"], ["x_输出"])
