"""Lists the ops that the sweep treats specially, and why. Names are OpInfo's, and may be globs."""

from fnmatch import fnmatchcase

LEFT_OUT = {
    "its result is uninitialised memory": "empty empty_* new_empty new_empty_strided",
    "it draws random numbers in 16 bits, which are not the fp32 ones rounded": (
        "bernoulli cauchy exponential geometric log_normal normal normal.* rand_like randint "
        "randint_like randn randn_like uniform nn.functional.fractional_max_pool?d"
    ),
    "the dtype defines its result": "nextafter",
    "it takes no real 16-bit floats": (
        "__rand__ __ror__ __rxor__ bincount bitwise_* gcd imag istft lcm nn.functional.one_hot "
        "torch._scaled_mm* tril_indices triu_indices unravel_index view_as_real"
    ),
    "PyTorch refuses 16-bit floats for it, above the device": (
        "fft.*fft fft.*fft[2n] linalg.matrix_rank.hermitian logdet nanquantile quantile "
        "signal.windows.*"
    ),
    "it exists only for CUDA": "jiterator_* torch.ops.aten._*_attention_forward",
    "npu tensors are dense": "sparse.* to_sparse",
    "it is a program of many ops, each of which is rounded once": (
        "linalg.pinv.singular nn.functional.multi_head_attention_forward pca_lowrank svd_lowrank "
        "nn.functional.linear_cross_entropy*"
    ),
    "its samples all bring a distance function of their own, which gets 16-bit tensors": (
        "nn.functional.triplet_margin_with_distance_loss"
    ),
    "the CPU's own fp32 result differs from one call to the next": "linalg.lstsq linalg.lstsq.*",
}

# The device gives complex64 for these on every release, where later CPU kernels give complex32.
DTYPES_LEFT_OUT = "polar"

# Samples that are dropped from ops which are otherwise compared: (op, test, reason).
SAMPLES_LEFT_OUT = [
    (
        "nn.functional.embedding_bag",
        lambda args, kwargs: kwargs.get("max_norm") is not None,
        "`max_norm` first stores the scaled table in 16 bits",
    ),
    (
        "nn.functional.embedding_bag",
        lambda args, kwargs: _is_unsorted(kwargs.get("offsets")),
        "enlarging has repeated its offsets, which must rise",
    ),
    (
        "nn.functional.embedding*",
        lambda args, kwargs: kwargs.get("sparse"),
        "npu tensors are dense",
    ),
    (
        "cov",
        lambda args, kwargs: kwargs.get("aweights") is not None,
        "its weights are in fp32, and mixed dtypes promote part by part",
    ),
    (
        "tensor_split",
        lambda args, kwargs: hasattr(args[1], "device"),
        "its indices must stay on the CPU",
    ),
]

# The reference for these ops is the device itself in fp32, which draws the same numbers.
RANDOM = "*dropout* multinomial nn.functional.rrelu nn.functional.scaled_dot_product_attention"
# These ops' time grows faster than their tensors do.
SLOW = (
    "cholesky* combinations geqrf grid_sampler_3d linalg.* nn.functional.ctc_loss "
    "nn.functional.multilabel_margin_loss nn.functional.pdist qr triangular_solve unbind*"
)
# Enlarging would break these ops' lengths, and the CPU kernel would overrun its buffers.
NOT_ENLARGED = "_segment_reduce.*"

# PyTorch decomposes these ops above the device. Their gradients must be rounded once too.
SPLIT = (
    "*.batch_norm *.bilinear *.cosine_embedding_loss *.cosine_similarity *.cross_entropy "
    "*.ctc_loss *.gaussian_nll_loss *.group_norm *.hinge_embedding_loss *.instance_norm *.kl_div "
    "*.l1_loss *.layer_norm *.local_response_norm *.margin_ranking_loss "
    "*.multilabel_soft_margin_loss *.nll_loss *.normalize *.pairwise_distance *.poisson_nll_loss "
    "*.rms_norm *.softsign *.tanhshrink *.triplet_margin_loss __rdiv__ cdist corrcoef cov "
    "cumulative_trapezoid diff gradient ldexp linalg.matrix_power linalg.multi_dot linalg.vecdot "
    "masked.mean masked.std masked.var nanmean special.ndtr tensordot trapezoid trapz"
)
# Any other gradient is autograd's formula: a few ops on the stored 16-bit result, each of them
# rounded once, as on a chip. These formulas magnify that rounding without bound.
GRADIENTS_LEFT_OUT = {
    "a step of the formula overflows fp16, near a pole or in a power or a product": (
        "__rpow__ digamma pow polygamma.* special.polygamma.* special.erfcx tan *prod "
        "_foreach_div _foreach_pow _foreach_tan _foreach_reciprocal _segment_reduce.* "
        "_foreach_norm linalg.vector_norm norm hypot"
    ),
    "the formula subtracts the rounded result from a number close to it": (
        "dist logcumsumexp native_layer_norm nn.functional.pdist sigmoid _foreach_sigmoid "
        "_foreach_tanh masked.softmax"
    ),
    "the formula solves a system, which may be ill-conditioned": (
        "linalg.cond linalg.householder_product linalg.solve* linalg.svd linalg.tensorsolve "
        "linalg.eigh linalg.inv* linalg.lu_solve linalg.pinv* lu_solve ormqr pinverse "
        "svd triangular_solve cholesky_solve linalg.polar"
    ),
    "the formula compares with a number, which PyTorch first rounds to 16 bits": (
        "_foreach_clamp_m?? _foreach_m??imum"
    ),
}


def _is_unsorted(offsets):
    return offsets is not None and bool((offsets.diff() < 0).any())


def is_among(name, patterns):
    return any(fnmatchcase(name, pattern) for pattern in patterns.split())


def reason_for(name, reasons):
    return next((reason for reason, patterns in reasons.items() if is_among(name, patterns)), None)
