import pytest

from random_programs.compare import check
from random_programs.generate import generate


@pytest.mark.parametrize("seed", range(30))
def test_agrees_with_eager_mode(seed):
    program = generate(seed)
    assert check(program) is None, str(program)
