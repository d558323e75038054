"""Random kernels that each show one thing about the vendor's programs, in release 1.2.0."""

import dataclasses

import pytest

from random_kernels.statements import generate
from random_kernels.vendor import result_of

pytestmark = pytest.mark.usefixtures("old_vendor_toolchain")

RIGHT = {
    "rows of a run-time length": 201,
    "a branch that yields two layouts": 294,
    "a buffer with two addresses": 214,
    "a loop of comparisons in place": 795,
    "a load that the second Vector core makes after its last write": 1498,
}
WRONG = {"a block pointer with a negative offset": 177, "a product that lost its transposes": 239}


@pytest.fixture
def result(tmp_path):
    return lambda seed: result_of(generate(seed), tmp_path / "random_kernel.py")


@pytest.mark.parametrize("seed", RIGHT.values(), ids=RIGHT)
def test_a_right_program_is_imported_and_raises_no_alarm(result, seed):
    found = result(seed)
    assert found.outcome == "right", found
    assert not (found.under_auto or found.difference or found.hazard)


@pytest.mark.parametrize("seed", WRONG.values(), ids=WRONG)
def test_a_miscompile_is_reported_and_stays_out_of_the_tensors(result, seed):
    found = result(seed)
    assert found.outcome == "wrong" and not found.under_auto
    assert found.under_check.startswith("MiscompileError")


def test_a_load_that_feeds_a_write_of_the_second_vector_core_is_a_hazard(result):
    found = result(344)
    assert found.outcome == "right" and "(on aiv1.mte2) reads" in found.hazard


def test_a_race_between_vector_cores_that_the_vendors_program_lacks_is_not_reported(tmp_path):
    case = generate(232)
    # The block pointers must stay inside their shapes on unchecked axes, or `--check` stops there.
    body = tuple(
        line.replace("(7, n1, 7,)", "(7, 64, 7,)").replace("(13, 5, 7,)", "(13, 5, 8,)")
        for line in case.body
    )
    found = result_of(dataclasses.replace(case, body=body), tmp_path / "random_kernel.py")
    assert found.outcome == "right" and not found.under_check


def test_what_piton_cannot_run_is_not_blamed_on_the_compiler(result):
    found = result(886)
    assert found.outcome == "not imported" and "Piton cannot run" in found.detail
    assert not found.under_auto and found.under_check.startswith("UnsupportedError")
