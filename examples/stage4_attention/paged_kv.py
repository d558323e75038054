"""One decoding step over a paged KV cache: each sequence lists its pages in a table.

Scalar reads a page's number, and the page itself is then one regular transfer. The query heads that
share a KV head form the rows of the tile, so that the page is read once for all of them.

In the profile: the bytes read follow the sequences' lengths, not the size of the cache. The tiles
have few rows, so the Cube is nearly idle, and the time goes to loads and hand-overs.
"""

import torch
import torch_npu  # noqa: F401
import triton
import triton.language as tl
from triton.runtime import driver


def ai_cores() -> int:
    return driver.active.utils.get_device_properties(torch.npu.current_device())["num_aicore"]


@triton.jit
def decode_kernel(
    q,
    k_pages,
    v_pages,
    page_table,
    lengths,
    out,
    sequences,
    kv_heads,
    table_width,
    scale,
    GROUP: tl.constexpr,
    PAGE: tl.constexpr,
    D: tl.constexpr,
):
    d = tl.arange(0, D)[None, :]
    slot = tl.arange(0, PAGE)
    for tile in range(tl.program_id(0), sequences * kv_heads, tl.num_programs(0)):
        sequence, head = tile // kv_heads, tile % kv_heads
        rows = (tile * GROUP + tl.arange(0, GROUP)[:, None]) * D + d
        queries = tl.load(q + rows)
        length = tl.load(lengths + sequence)
        running_max = tl.full((GROUP,), -float("inf"), tl.float32)
        running_sum = tl.zeros((GROUP,), tl.float32)
        total = tl.zeros((GROUP, D), tl.float32)
        for step in range(tl.cdiv(length, PAGE)):
            page = tl.load(page_table + sequence * table_width + step)
            at = ((page * PAGE + slot[:, None]) * kv_heads + head) * D + d
            used = length - step * PAGE  # the rest of the last page may hold anything
            keys = tl.load(k_pages + at, slot[:, None] < used, other=0.0)
            values = tl.load(v_pages + at, slot[:, None] < used, other=0.0)
            scores = tl.dot(queries, tl.trans(keys)) * scale
            scores = tl.where(slot[None, :] < used, scores, -float("inf"))

            new_max = tl.maximum(running_max, tl.max(scores, 1))
            weights = tl.exp(scores - new_max[:, None])
            rescale = tl.exp(running_max - new_max)
            running_sum = running_sum * rescale + tl.sum(weights, 1)
            total = total * rescale[:, None] + tl.dot(weights.to(tl.float16), values)
            running_max = new_max
        # The largest weight is 1, so this only keeps a sequence with no keys from dividing by 0.
        tl.store(out + rows, (total / tl.maximum(running_sum, 1.0)[:, None]).to(tl.float16))


def decode(
    q: torch.Tensor,
    k_pages: torch.Tensor,
    v_pages: torch.Tensor,
    page_table: torch.Tensor,
    lengths: torch.Tensor,
    **options: object,
) -> torch.Tensor:
    """`q` is [sequences, heads, D], and the caches are [pages, page size, KV heads, D], in fp16."""
    sequences, heads, D = q.shape
    _, page_size, kv_heads, _ = k_pages.shape
    out = torch.empty_like(q)
    if programs := min(sequences * kv_heads, ai_cores()):
        tensors = (q, k_pages, v_pages, page_table, lengths, out)
        decode_kernel[(programs,)](
            *tensors,
            sequences,
            kv_heads,
            page_table.shape[1],
            D**-0.5,
            GROUP=heads // kv_heads,
            PAGE=page_size,
            D=D,
            **options,
        )
    return out


def main() -> None:
    sequences, pages_each, page_size, kv_heads, group, D = 10, 8, 128, 2, 16, 128
    q = torch.randn(sequences, kv_heads * group, D).half()
    k_pages, v_pages = torch.randn(2, sequences * pages_each, page_size, kv_heads, D).half()
    page_table = torch.randperm(len(k_pages), dtype=torch.int32).view(sequences, pages_each)
    lengths = torch.randint(1, pages_each * page_size, (sequences,), dtype=torch.int32)
    # Each Vector core has 8 heads. By default the compiler would halve that again, and a column of
    # 4 floats starts inside a block of 32 bytes, which leaves its work to Scalar.
    tensors = (x.npu() for x in (q, k_pages, v_pages, page_table, lengths))
    out = decode(*tensors, tile_mix_vector_loop=1).cpu()

    for query, pages, length, result in zip(q, page_table, lengths, out, strict=True):
        k, v = (x[pages].flatten(0, 1)[:length].transpose(0, 1).float() for x in (k_pages, v_pages))
        expected = torch.nn.functional.scaled_dot_product_attention(
            query.view(kv_heads, group, D).float(), k, v
        )
        torch.testing.assert_close(result.float(), expected.flatten(0, 1), atol=2e-3, rtol=2e-3)
    print("paged attention matches PyTorch")


if __name__ == "__main__":
    main()
