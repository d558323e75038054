"""These tables say which ops run in a wider dtype than their operands. `widening` applies them.

Ops on 16-bit floats are widened by default, since PyTorch's CPU kernels often round, or even
accumulate, in 16 bits. So such an op that is missing from these tables is slower, but not wrong.
Ops on integers are not widened by default, and a missing one raises NotImplementedError.
"""

from __future__ import annotations

import torch


def _names(words: str) -> frozenset[str]:
    return frozenset(words.split())


HALF_FLOATS = (torch.float16, torch.bfloat16)
_FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2)
_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_UNSIGNED = {torch.uint16: torch.int32, torch.uint32: torch.int64, torch.uint64: torch.int64}

# These copy or compare bits in any dtype, or are defined by the dtype that they are given.
_NEVER_WIDENED = _names(
    "_assert_async _chunk_cat _fused_sdp_choice "
    "_index_put_impl _new_zeros_with_same_feature_meta _scaled_mm _stack _unsafe_index "
    "_unsafe_index_put as_strided_scatter bincount block_diag cat clone complex constant_pad_nd "
    "copy diag_embed diagonal_backward diagonal_scatter embedding eq equal eye fill from_file full "
    "full_like index index_put index_select isnan ne new_full new_ones new_zeros "
    "nextafter ones ones_like random repeat resize resize_as roll scalar_tensor select_backward "
    "select_scatter set slice_backward slice_scatter stack where zero zeros zeros_like"
)
# The CPU's 16-bit kernels for these round nothing, or draw random numbers of that type.
_EXACT_IN_16_BITS = _names(
    "abs all amax amin aminmax any argmax argmin bernoulli bucketize cauchy count_nonzero "
    "exponential flip gather ge geometric gt index_copy index_fill isin isinf isneginf isposinf "
    "le log_normal lt masked_fill masked_scatter masked_select max maximum min minimum neg "
    "nonzero normal rand rand_like randint randint_like randn randn_like randperm relu scatter "
    "searchsorted sort take topk tril triu uniform"
)
# With one of these arguments set, an op from the tables above accumulates, and is widened.
ACCUMULATING_ARGUMENTS = ("accumulate", "reduce")
# Between two tensors of one 16-bit type, the CPU's kernels compute these in fp32.
BASIC_ARITHMETIC = _names("add div mul sub")
# These take 16-bit data with fp32 parameters, and then only their first result has 16 bits.
MIXED_PRECISION = _names(
    "_batch_norm_no_update _batch_norm_with_update _native_batch_norm_legit "
    "_native_batch_norm_legit_no_training batch_norm batch_norm_backward group_norm instance_norm "
    "layer_norm native_batch_norm native_batch_norm_backward native_group_norm "
    "native_group_norm_backward native_layer_norm native_layer_norm_backward"
)
# The second result of these is in fp32 whatever the operands.
SECOND_RESULT_IN_FLOAT32 = _names(
    "_scaled_dot_product_flash_attention_for_cpu _weight_norm_interface"
)

# uint64 has no wider type. These ops give the same bits when they are run on int64.
SIGN_BLIND = _names(
    "__ilshift__ __lshift__ _index_put_impl _trilinear _unsafe_index_put _unsafe_masked_index "
    "_unsafe_masked_index_put_accumulate add addbmm addcmul addmm addmv addr baddbmm bitwise_not "
    "bitwise_left_shift bmm channel_shuffle convolution count_nonzero cumprod cumsum dot eye flip "
    "gather hash_tensor index_add index_copy index_fill index_put index_select isin linalg_cross "
    "logical_and logical_not logical_or logical_xor masked_fill masked_scatter masked_select mm "
    "mul mv neg nonzero nonzero_static pixel_shuffle pixel_unshuffle prod put reflection_pad1d "
    "reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d "
    "rot90 rsub scatter scatter_add sub sum take trace tril triu vdot where"
)
# These ops work on int64 once the top bit is flipped, which maps unsigned order to signed order.
ORDER_ONLY = _names(
    "amax amin aminmax argmax argmin cummax cummin fmax fmin ge gt kthvalue le lt max maximum "
    "median min minimum mode nanmedian topk"
)
_MISSING_FOR_UNSIGNED = (SIGN_BLIND | ORDER_ONLY) | _names(
    "__irshift__ __rshift__ abs arange avg_pool2d avg_pool3d bernoulli bincount "
    "bitwise_right_shift bucketize clamp clamp_max clamp_min div floor_divide fmod gcd geometric "
    "hardtanh heaviside index_reduce lcm linspace logspace max_pool2d_with_indices "
    "max_pool3d_with_indices pow relu remainder scatter_reduce searchsorted sgn sign signbit "
    "threshold tril_indices triu_indices"
)
# On bool, ops that add use int32: a uint8 count of 256 would come back as False.
_ADDING_FOR_BOOL = _names(
    "_trilinear addbmm addcmul addmm addmv baddbmm bmm convolution cumprod cumsum dot "
    "linalg_cross mm mv trace vdot"
)
_MISSING_FOR_BOOL = _names(
    "__ilshift__ __irshift__ __lshift__ __rshift__ _upsample_bilinear2d_aa "
    "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d abs arange "
    "argmax argmin bitwise_left_shift bitwise_right_shift bucketize ceil clamp div floor "
    "floor_divide fmod gcd geometric index_reduce kthvalue lcm logspace max_pool2d_with_indices "
    "max_pool3d_with_indices median nanmedian pow reflection_pad1d reflection_pad2d "
    "reflection_pad3d remainder replication_pad1d replication_pad2d replication_pad3d round "
    "scatter_reduce searchsorted threshold topk trunc upsample_bicubic2d upsample_bilinear2d "
    "upsample_nearest1d upsample_nearest2d upsample_nearest3d"
)
# The results of these are positions, counts or int64 totals, whatever the operands' integer type.
INT64_RESULT = _names(
    "argmax argmin bincount bucketize count_nonzero cumprod cumsum nonzero nonzero_static prod "
    "searchsorted sum tril_indices triu_indices"
)
# A number of a higher kind promotes the result of these, as in `x + 0.5`.
PROMOTING = _names(
    "__lshift__ __rshift__ add bitwise_left_shift bitwise_right_shift clamp clamp_max clamp_min "
    "div floor_divide fmod ge gt isin le lt mul pow remainder rsub sub"
)
# These parameters hold positions, masks and fp32 statistics. They do not set the result's dtype.
SIDE_PARAMETERS = _names(
    "attn_mask condition found_inf grad_scale index indices inv_scale logsumexp lr mask "
    "saved_norms sorter state_steps"
)
# Like the _foreach ops, these treat the tensors of their lists one at a time.
OPTIMISERS = _names(
    "aten::_fused_adagrad_ aten::_fused_adam_ aten::_fused_adamw_ aten::_fused_sgd_"
)


def wide_types(stem: str, accumulates: bool) -> dict[torch.dtype, torch.dtype]:
    """Maps each dtype that the ATen op named `stem` widens to the dtype in which it computes.

    `accumulates` says that the call sets one of `ACCUMULATING_ARGUMENTS`. An op that otherwise only
    moves elements then combines them, and so is widened too.
    """
    wide: dict[torch.dtype, torch.dtype] = {}
    copies = stem in _NEVER_WIDENED or (stem.endswith("_copy") and stem != "index_copy")
    if accumulates or not copies:
        wide |= dict.fromkeys(_FLOAT8, torch.float32)
        if accumulates or stem not in _EXACT_IN_16_BITS:
            wide |= dict.fromkeys(HALF_FLOATS, torch.float32)
    if stem in _MISSING_FOR_UNSIGNED:
        wide |= _UNSIGNED
    # Mixtures of experts count their tokens with this op. The CPU takes only floats.
    if stem == "histc":
        wide |= dict.fromkeys(_INTEGERS, torch.float64)
    if stem in _ADDING_FOR_BOOL:
        wide[torch.bool] = torch.int32
    elif stem in _MISSING_FOR_BOOL:
        wide[torch.bool] = torch.uint8
    return wide
