"""The vendor's fused ops in plain PyTorch, for scripts that check a kernel against them."""

from .activation import npu_fast_gelu, npu_gelu, npu_silu, npu_swiglu
from .attention import npu_fusion_attention
from .conversion import npu_dtype_cast, npu_dynamic_quant, npu_format_cast
from .normalization import npu_add_rms_norm, npu_gemma_rms_norm, npu_rms_norm
from .rotary import npu_rotary_mul

__all__ = [
    "npu_add_rms_norm",
    "npu_dtype_cast",
    "npu_dynamic_quant",
    "npu_fast_gelu",
    "npu_format_cast",
    "npu_fusion_attention",
    "npu_gelu",
    "npu_gemma_rms_norm",
    "npu_rms_norm",
    "npu_rotary_mul",
    "npu_silu",
    "npu_swiglu",
]
