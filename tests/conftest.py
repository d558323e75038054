import pytest

import piton

piton.install()


@pytest.fixture(autouse=True)
def _repeatable():
    import torch

    torch.manual_seed(0)
