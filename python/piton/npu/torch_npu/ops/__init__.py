"""These are the vendor's fused ops in plain PyTorch, for scripts that check a kernel with them."""

from .activation import npu_fast_gelu, npu_gelu, npu_silu, npu_swiglu
from .attention import npu_fusion_attention
from .conversion import (
    get_npu_format,
    npu_dtype_cast,
    npu_dynamic_quant,
    npu_format_cast,
    npu_format_cast_,
    npu_quantize,
)
from .experts import npu_moe_gating_top_k_softmax, npu_moe_token_permute, npu_moe_token_unpermute
from .indexing import npu_scatter_nd_update, npu_scatter_nd_update_, npu_top_k_top_p
from .matmul import npu_grouped_matmul, npu_quant_matmul
from .normalization import npu_add_rms_norm, npu_gemma_rms_norm, npu_rms_norm
from .rotary import npu_apply_rotary_pos_emb, npu_interleave_rope, npu_rotary_mul

__all__ = [
    "get_npu_format",
    "npu_add_rms_norm",
    "npu_apply_rotary_pos_emb",
    "npu_dtype_cast",
    "npu_dynamic_quant",
    "npu_fast_gelu",
    "npu_format_cast",
    "npu_format_cast_",
    "npu_fusion_attention",
    "npu_gelu",
    "npu_gemma_rms_norm",
    "npu_grouped_matmul",
    "npu_interleave_rope",
    "npu_moe_gating_top_k_softmax",
    "npu_moe_token_permute",
    "npu_moe_token_unpermute",
    "npu_quant_matmul",
    "npu_quantize",
    "npu_rms_norm",
    "npu_rotary_mul",
    "npu_scatter_nd_update",
    "npu_scatter_nd_update_",
    "npu_silu",
    "npu_swiglu",
    "npu_top_k_top_p",
]
