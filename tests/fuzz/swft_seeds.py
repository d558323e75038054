"""Small SWFT kernels that between them use each op of a stage."""

from numpy import float16, float32, int32
from swft.core import dynamic_loop

from swft import api


def product(a, b, out):
    left = api.move_to_l0A(api.move_to_l1(api.nd_to_nz(api.move_to_ub(a))))
    right = api.move_to_l0B(api.move_to_l1(api.nd_to_nz(api.move_to_ub(b))), Transpose=True)
    total = api.mmad(left, right, api.mmad(left, right))
    api.insert_to_gm(
        out, api.nz_to_nd(api.move_to_ub(total)), [api.get_block_idx() * 16, 0], [16, 16]
    )


def rows(x, counts, out):
    total = api.slice_to_ub(x, [0, 0], [1, 32])
    for i in dynamic_loop(api.move_to_scalar(api.move_to_ub(counts)[0]) + 2):
        row = api.slice_to_ub(x, [i, 0], [1, 32])
        if i > 0:
            total = api.where(row, total, api.vcmpv(row, total, "GT"))
        else:
            total = api.vsub(row, api.vcmax(row, 1))
    api.insert_to_gm(out, api.vconv(total, "INT32", "f"), [api.get_block_idx(), 0], [1, 32])


def sorting(keys, out):
    picked = api.vgather(api.move_to_ub(keys), api.arange(32))
    runs = api.split_to_ub(api.vsort16(api.vconcat(picked)), [128, 256], 0)
    best, _ = api.vextract(api.vmrgsort4(*runs))
    out.load(api.vconv(api.vconv(api.vconv(best, "FP16", "o"), "INT4"), "FP16"))


SEEDS = {
    product: [(float16, (16, 32)), (float16, (16, 32)), (float32, (32, 16))],
    rows: [(float16, (4, 32)), (int32, (8,)), (int32, (2, 32))],
    sorting: [(float32, (32,)), (float16, (32,))],
}
