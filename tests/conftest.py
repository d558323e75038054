import pytest

import piton

piton.install()


@pytest.fixture(autouse=True)
def _repeatable():
    import torch

    torch.manual_seed(0)


@pytest.fixture
def turn_on_check():
    """A function that turns on `--check` for the rest of the test."""
    yield lambda: piton.install(check=True)
    piton.install(check=False)
