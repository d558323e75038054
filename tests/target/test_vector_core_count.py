"""The number of Vector cores in an AI Core is a chip parameter that the whole pipeline follows."""

import pytest
import torch
import triton
import triton.language as tl

import piton
from support import at_release_1_1, hazards_of, profiled


@triton.jit
def exp_of_product(a, b, out, N: tl.constexpr):
    at = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    product = tl.dot(tl.load(a + at), tl.load(b + at))
    tl.store(out + at, tl.exp(product) + tl.erf(product))


def chip_with(folder, vector_cores):
    path = folder / f"vectors{vector_cores}.toml"
    path.write_text(f'format = 1\nextends = "910B3"\ncores.aiv.per_ai_core = {vector_cores}\n')
    return path


def run_on(chip):
    a, b = (torch.randn(64, 64).half() / 4 for _ in range(2))
    out = torch.full((64, 64), torch.nan, device="npu")

    def launch():
        exp_of_product[(1,)](a.npu(), b.npu(), out, 64)

    record = profiled(launch, chip=chip)
    product = a.float() @ b.float()
    torch.testing.assert_close(out.cpu(), product.exp() + product.erf(), atol=1e-4, rtol=1e-4)
    with piton.profile(chip=chip):
        assert not hazards_of(launch)
    return record


@at_release_1_1
def test_more_vector_cores_give_the_same_values_sooner(tmp_path):
    one, two, four = (run_on(chip_with(tmp_path, count)) for count in (1, 2, 4))
    assert one.cycles > two.cycles > four.cycles
    assert one.memory["UB"] == 2 * two.memory["UB"] == 4 * four.memory["UB"]


def test_a_tile_that_does_not_divide_among_the_cores_stays_on_one(tmp_path):
    assert run_on(chip_with(tmp_path, 3)).memory == run_on(chip_with(tmp_path, 1)).memory


def test_too_many_vector_cores_are_refused(tmp_path):
    with pytest.raises(piton.InvalidInputError, match="per_ai_core must be a whole number up to 4"):
        run_on(chip_with(tmp_path, 5))


def test_a_second_cube_in_an_ai_core_is_refused(tmp_path):
    path = tmp_path / "cubes.toml"
    path.write_text('format = 1\nextends = "910B3"\ncores.aic.per_ai_core = 2\n')
    with pytest.raises(piton.UnsupportedError, match="2 Cube cores in an AI Core"):
        run_on(path)
