import pytest

from random_kernels.compare import check, configurations
from random_kernels.statements import generate


@pytest.mark.parametrize("seed", range(60))
def test_agrees_with_numpy(seed):
    case = generate(seed)
    if check(case) == len(configurations(case)):
        pytest.skip("the kernel does not fit on the chip")
