"""Tests the use of Inductor's disk cache."""

import torch
import triton
import triton.language as tl

import piton


def test_a_damaged_cache_is_repaired(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    x = torch.arange(64.0).npu()
    # The runs see a fresh cache, then one with truncated code, then with truncated graphs too.
    for damaged in ("*.py", "*", None):
        torch.compiler.reset()
        assert torch.compile(lambda x: x * 2 + 1)(x).tolist() == list(range(1, 129, 2))
        torch._inductor.codecache.PyCodeCache.cache_clear()
        files = [path for path in tmp_path.rglob(damaged or "*") if path.is_file()]
        assert files
        for path in files:
            path.write_bytes(path.read_bytes()[:-300])


def compiled_anew(function, **options):
    """Compiles as a later run of the script would, with only the disk cache to draw on."""
    torch.compiler.reset()
    return torch.compile(function, **options)


def test_autocast_and_the_default_dtype_are_part_of_the_key():
    def ops(x, counts):
        return x @ x, counts / 3

    args = torch.ones(16, 16).npu(), torch.arange(3).npu()
    for dtype in (torch.float16, torch.bfloat16):
        with torch.autocast("npu", dtype):
            assert compiled_anew(ops)(*args)[0].dtype == dtype
    for dtype in (torch.float16, torch.float32):
        torch.set_default_dtype(dtype)
        try:
            assert compiled_anew(ops)(*args)[1].dtype == dtype
        finally:
            torch.set_default_dtype(torch.float32)


def test_a_time_does_not_depend_on_what_was_compiled_before():
    def total(x):
        return x.sum()

    def time_of(compiled, length, chip="910B3"):
        with piton.profile(chip, detail="times") as profile:
            compiled(torch.ones(length, device="npu"))
        return profile.cycles

    length = 40 * 48 * 128  # divisible among either chip's cores
    with torch._inductor.config.patch(fx_graph_cache=False):
        expected = time_of(compiled_anew(total, dynamic=True), length)
    time_of(compiled_anew(total, dynamic=True), 10)
    assert time_of(compiled_anew(total, dynamic=True), length) == expected
    compiled = compiled_anew(total, dynamic=True)
    time_of(compiled, length, "910B1")
    assert time_of(compiled, length) == expected


@triton.jit
def scale_kernel(x, out, FACTOR: tl.constexpr):
    tl.store(out + tl.arange(0, 4), tl.load(x + tl.arange(0, 4)) * FACTOR)


def test_an_edited_op_is_compiled_again():
    for factor in (2, 3):

        @torch.library.triton_op("piton_tests::scale", mutates_args=())
        def scale(x: torch.Tensor) -> torch.Tensor:
            out = torch.empty_like(x)
            torch.library.wrap_triton(scale_kernel)[(1,)](x, out, factor)  # noqa: B023
            return out

        compiled = compiled_anew(lambda x: torch.ops.piton_tests.scale(x + 1))
        assert compiled(torch.zeros(4).npu()).tolist() == [factor] * 4
