"""Random kernels that each show one thing about the vendor's programs, in release 2.1."""

import pytest

from random_kernels.statements import generate
from random_kernels.vendor import result_of

MIXED_WITH_LOCKS = (12, 14)


@pytest.mark.parametrize("seed", MIXED_WITH_LOCKS)
def test_vector_cores_take_a_lock_in_turn(vendor_toolchain, tmp_path, seed):
    found = result_of(generate(seed), tmp_path / "random_kernel.py")
    assert found.outcome == "right", found
    assert not (found.under_auto or found.difference or found.hazard)
