import os

import pytest

import piton

# Most tests are of the built-in compiler, and must not depend on what is installed.
os.environ["PITON_COMPILER"] = "builtin"
piton.install()


@pytest.fixture(autouse=True)
def _repeatable():
    import torch

    torch.manual_seed(0)


@pytest.fixture
def release_1_1(monkeypatch):
    """Makes 1.1 the default release, in this process and its children."""
    from piton import runtime
    from piton.target import load_target

    active = runtime.current()
    before = active.target
    monkeypatch.setenv("PITON_TOOLCHAIN", "1.1")
    active.settings_stack.update(target=load_target("910B3"))
    yield
    active.settings_stack.update(target=before)


@pytest.fixture
def turn_on_check():
    """A function that turns on `--check` for the rest of the test."""
    yield lambda: piton.install(check=True)
    piton.install(check=False)


@pytest.fixture
def vendor_toolchain(tmp_path_factory, monkeypatch):
    """The default release of the vendor's compiler, linked into a PITON_HOME of the test's own."""
    from piton.vendor import toolchains, wheels

    try:
        folders = toolchains.find(wheels.DEFAULT_RELEASE).sealed_folders
    except piton.Error as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))
    monkeypatch.setenv("PITON_HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.delenv("PITON_TOOLCHAIN", raising=False)
    toolchains.root().mkdir()
    for folder in folders:
        (toolchains.root() / folder.name).symlink_to(folder)
    return toolchains.find()


@pytest.fixture
def vendor_compiler(vendor_toolchain):
    """Turns on `--compiler vendor` in this process, for the length of the test."""
    from piton import runtime

    with runtime.current().settings_stack.override(compiler="vendor"):
        yield
