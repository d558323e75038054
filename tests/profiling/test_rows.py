"""A profile's typed rows: against the core's tables, as mappings, and through a file."""

import copy
import json
import pickle
from collections.abc import Mapping

import msgspec
import pytest
import torch
import triton
import triton.language as tl

import piton
from piton import _core, runtime
from piton.profiling import rows


@triton.jit
def sigmoid_of_product(a, b, out, scale, N: tl.constexpr):
    at = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    tl.store(out + at, tl.sigmoid(tl.dot(tl.load(a + at), tl.load(b + at))) * scale)


@triton.jit
def nothing():
    pass


def launch():
    a = torch.ones(32, 32, dtype=torch.float16).npu()
    sigmoid_of_product[(2,)](a, a, torch.zeros(32, 32).npu(), 2.0, 32)


@pytest.fixture(scope="module")
def profile():
    with piton.profile() as recorded:
        launch()
        nothing[(1,)]()
    return recorded


def test_the_structs_keep_every_field_of_the_cores_tables():
    with runtime.current().collecting() as calls:
        launch()
    request = _core.Request()
    request.attributes, request.timeline_events = True, 1000
    run = runtime.current().dry_run(*calls[0], request=request)
    tables = _core.Tables(run.kernel.binary, run.timing)
    for table, schema in (
        (tables.lines(), list[rows.LineCost]),
        (tables.stalls(), list[rows.Stall]),
        (tables.cores(), list[rows.CoreCost]),
        (tables.buffers(), list[rows.Buffer]),
        (tables.timeline(), rows.Timeline),
    ):
        assert table
        assert msgspec.to_builtins(msgspec.convert(table, schema)) == table


def test_a_row_is_a_mapping_of_its_json(profile):
    typed, saved = profile.launches[0], json.loads(profile.to_json())["launches"][0]
    assert isinstance(typed, Mapping) and typed == saved
    assert json.loads(json.dumps(dict(typed))) == saved
    assert (list(typed), len(typed), dict(typed.items())) == (list(saved), len(saved), saved)
    assert typed.pipes["aic.cube"]["busy"] == typed.pipes["aic.cube"].busy > 0
    tensor, *_, scalar = typed.args
    assert ("value" in tensor, tensor.get("value", "none"), scalar["value"]) == (False, "none", 2.0)
    with pytest.raises(KeyError):
        tensor["value"]


def test_a_profile_is_the_same_after_a_file_a_pickle_and_a_copy(profile, tmp_path):
    profile.save(tmp_path)
    again = [piton.Profile.load(tmp_path), pickle.loads(pickle.dumps(profile))]
    for other in (*again, copy.deepcopy(profile)):
        assert other.to_json() == profile.to_json()


def test_changing_the_dict_of_a_profile_leaves_the_profile_alone(profile):
    before = profile.to_json()
    plain = profile.to_dict()
    plain["launches"][0]["constants"]["N"] = 0
    plain["launches"][0]["bytes"].clear()
    plain["sources"].clear()
    assert profile.to_json() == before


def test_a_file_name_that_is_not_unicode_survives_a_file(profile, tmp_path):
    odd = msgspec.structs.replace(profile.launches[0], file="\udcb2\udce2.py")
    piton.Profile(profile.chip, [odd]).save(tmp_path)
    loaded = piton.Profile.load(tmp_path)
    assert (loaded.launches, loaded.limits) == ([odd], None)
