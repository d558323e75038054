"""Tests conflicts with other packages, using small fakes that raise if they are imported."""

import os
import subprocess
import sys
import tomllib
import types
from pathlib import Path

import pytest

import piton
from piton.compat import environment

AUTOLOAD = "TORCH_DEVICE_BACKEND_AUTOLOAD"
TRAP = "raise ImportError('libhccl.so')\n"


def fake(folder, name, package, version):
    (folder / package).mkdir()
    for file in ("__init__.py", "version.py"):
        (folder / package / file).write_text(f"{TRAP}__version__ = '{version}'\n")
    (about := folder / f"{name}-{version}.dist-info").mkdir()
    (about / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    if package == "torch_npu":
        (about / "entry_points.txt").write_text("[torch.backends]\ntorch_npu = torch_npu:load\n")


@pytest.fixture
def check(tmp_path, monkeypatch):
    def run(**modules):
        """Runs the check as in a process that has imported none of the three packages yet."""
        with monkeypatch.context() as patch:
            patch.syspath_prepend(tmp_path)
            for name in ("torch", "triton", "torch_npu"):
                patch.delitem(sys.modules, name)
            for name, module in modules.items():
                patch.setitem(sys.modules, name, module)
            environment.check.__wrapped__()

    monkeypatch.delenv(AUTOLOAD, raising=False)
    return run


@pytest.mark.parametrize(
    ("installed", "complaint"),
    [
        (
            ("triton_ascend", "triton", "3.6.0"),
            "triton-ascend 3.6.0 .* pip uninstall triton-ascend",
        ),
        (("triton", "triton", "3.60.1"), r"triton is 3.60.1 .* 'triton>=3.6,<3.10'"),
        (("flagtree", "triton", "3.2.0"), "triton is 3.2.0"),
        (("torch", "torch", "2.1.0+cpu"), r"torch is 2.1.0\+cpu .* 'torch>=2.10,<2.17'"),
        (("torch", "torch", "2.17.0"), "torch is 2.17.0 .* supports 2.10 to 2.16"),
        (("torch_npu", "torch_npu", "2.10.0"), f"torch_npu 2.10.0 .* {AUTOLOAD}=0"),
    ],
)
def test_a_conflict_names_the_package_and_the_fix(check, tmp_path, installed, complaint):
    fake(tmp_path, *installed)
    with pytest.raises(piton.UnsupportedError, match=complaint):
        check()


def test_the_package_asks_for_the_supported_releases():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert {environment.TORCH.requirement, environment.TRITON.requirement} <= {
        *project["dependencies"]
    }


def test_a_real_torch_npu_may_stay_if_nothing_loads_it(check, tmp_path, monkeypatch):
    fake(tmp_path, "torch_npu", "torch_npu", "2.10.0")
    monkeypatch.setenv(AUTOLOAD, "0")
    check()
    with pytest.raises(piton.UnsupportedError, match="already imported"):
        check(torch_npu=types.SimpleNamespace(__file__=str(tmp_path / "torch_npu/__init__.py")))


def test_a_boards_environment_gets_one_message_and_the_chips_are_still_listed(tmp_path):
    fake(tmp_path, "triton_ascend", "triton", "3.2.0")
    fake(tmp_path, "torch_npu", "torch_npu", "2.6.0")
    fake(tmp_path, "torch", "torch", "2.6.0")
    paths = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    listed, demo = (
        subprocess.run(
            [sys.executable, "-m", "piton", command],
            env=os.environ | {"PYTHONPATH": paths, AUTOLOAD: "1"},
            capture_output=True,
            text=True,
        )
        for command in ("chips", "demo")
    )
    assert (listed.returncode, "910B3" in listed.stdout) == (0, True)
    assert (demo.returncode, demo.stderr.count("\n- ")) == (2, 3)
    assert demo.stderr.startswith("piton: Piton cannot run in this Python environment")
