"""Importing this module makes a script that asks for CUDA use the NPU instead."""

from piton.compat.torch.cuda_redirect import redirect_cuda

from .. import npu

redirect_cuda(npu)
