"""A target's toolchain comes from its name or its chip file, and a chip file states its kind."""

import dataclasses
import json
import pickle

import pytest

import piton
from piton.frontends.triton.options import LaunchOptions
from piton.target import chip_files, load_target
from piton.target.toolchain import toolchain_of_release


def saved(folder, text):
    path = folder / "mine.toml"
    path.write_text("format = 1\n" + text)
    return path


def test_a_release_changes_the_toolchain_and_not_the_chip():
    default, old = load_target("910B3"), load_target("910B3@2025")
    assert (default.toolchain.release, old.toolchain.release) == ("2.1", "2025")
    assert old.chip.parameters == default.chip.parameters
    assert default.toolchain.choices["max_tests_nan"]
    assert not old.toolchain.choices["max_tests_nan"]
    assert old.digest != default.digest


def test_a_chip_file_names_its_default_release(tmp_path):
    path = saved(tmp_path, 'extends = "910B3"\ntoolchain = "1.0"\n')
    assert load_target(path).toolchain.release == "1.0"
    assert load_target(f"{path}@1.1").toolchain.release == "1.1"


def test_an_unknown_release_in_a_file_is_refused(tmp_path):
    with pytest.raises(piton.InvalidInputError, match=r"mine\.toml: unknown compiler release '9'"):
        load_target(saved(tmp_path, 'extends = "910B3"\ntoolchain = "9"\n'))


def test_a_file_with_compiler_keys_keeps_its_choices(tmp_path):
    text = 'extends = "910B3"\ncompiler.padding_stalls = 1\ncompiler.tests_nan = 0\n'
    choices = load_target(saved(tmp_path, text)).toolchain.choices
    assert choices == toolchain_of_release("2025").choices


def test_launch_options_take_their_defaults_from_the_toolchain():
    usual = toolchain_of_release("1.1")
    defaults = {**usual.option_defaults, "multibuffer": False}
    other = dataclasses.replace(usual, option_defaults=defaults)
    options = LaunchOptions({"tile_mix_cube_loop": 2}, usual)
    moved = options.changed({}, other)
    assert (options.multibuffer, moved.multibuffer, moved.tile_mix_cube_loop) == (True, False, 2)


@pytest.mark.parametrize("name", chip_files.built_in_names())
def test_a_built_in_chip_states_its_kind(name):
    kind = load_target(name).chip.parameters["kind"]
    assert (kind.value, kind.basis) == ("310P" if name == "310P3" else "910B", "documented")


@pytest.mark.parametrize(("name", "kind"), [("910B3", "910B"), ("310P3", "310P")])
def test_a_whole_chip_file_without_a_kind_still_opens(tmp_path, name, kind):
    parameters = load_target(name).chip.parameters
    lines = [
        f"{key} = {json.dumps(each.value)}\n" for key, each in parameters.items() if key != "kind"
    ]
    assert load_target(saved(tmp_path, "".join(lines))).chip.kind == kind


def test_an_unknown_kind_is_refused(tmp_path):
    with pytest.raises(piton.InvalidInputError, match="kind must be one of 910B, 310P, not '950'"):
        load_target(saved(tmp_path, 'extends = "910B3"\nkind = "950"\n'))


def test_a_target_that_is_in_use_can_be_pickled():
    target = load_target("910B4@1.0")
    assert target.core is not None
    assert pickle.loads(pickle.dumps(target)).digest == target.digest


def test_the_environment_can_choose_the_default_release(monkeypatch):
    monkeypatch.setenv("PITON_TOOLCHAIN", "1.0.0")
    assert load_target("910B3").toolchain.release == "1.0"
    assert load_target("910B3@1.2").toolchain.release == "1.2"
    monkeypatch.setenv("PITON_TOOLCHAIN", "9")
    with pytest.raises(piton.InvalidInputError, match=r"PITON_TOOLCHAIN must be .* not '9'"):
        load_target("910B3")
