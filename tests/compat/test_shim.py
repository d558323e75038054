"""Tests how the npu device's C++ shim is built and kept. `tests/npu` tests what it does."""

import pytest

import piton
from piton.compat.torch import shim


def test_it_is_built_once_and_again_if_its_file_is_damaged(tmp_path, monkeypatch):
    assert shim.load(tmp_path / "first").piton_point_at
    (kept,) = (tmp_path / "first").iterdir()
    (tmp_path / "damaged").mkdir()
    (tmp_path / "damaged" / kept.name).write_bytes(kept.read_bytes()[:5000])

    monkeypatch.setenv("CXX", "no-such-compiler")
    assert shim.load(tmp_path / "first").piton_point_at
    with pytest.raises(piton.UnsupportedError, match=r"needs a C\+\+20 .* no-such-compiler failed"):
        shim.load(tmp_path / "damaged")


def test_it_needs_no_folder_to_keep_it(tmp_path):
    (tmp_path / "file").touch()
    assert shim.load(tmp_path / "file" / "shims").piton_point_at
