import pytest

import piton
from piton.target import chip_files, load_target

HEAD = 'format = 1\nextends = "910B3"\n'


@pytest.mark.parametrize("name", chip_files.built_in_names())
def test_every_figure_of_a_built_in_chip_has_a_source(name):
    assert not [
        key
        for key, figure in load_target(name).chip.parameters.items()
        if figure.source.endswith(".toml")
    ]


@pytest.mark.parametrize(
    ("name", "cube", "vector", "mhz"),
    [
        ("910B1", 24, 48, 1850),
        ("Ascend910B2", 24, 48, 1800),
        ("910b3", 20, 40, 1800),
        ("910B4", 20, 40, 1650),
        ("910_9391", 24, 48, 1850),
    ],
)
def test_chips_have_their_documented_cores_and_clock(name, cube, vector, mhz):
    chip = load_target(name).chip
    assert (chip.cube_cores, chip.vector_cores, chip.mhz) == (cube, vector, mhz)
    assert chip.cube_tflops == pytest.approx(2 * 4096 * cube * mhz / 1e6)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_overrides_single_figures(tmp_path, encoding):
    path = tmp_path / "我的 chip.toml"
    path.write_text(HEAD + "ai_cores = 4\n[hbm]\ngb_per_s = 100\n", encoding, newline="\r\n")
    chip = load_target(path).chip
    assert (chip.name, chip.vector_cores, chip.number("hbm.gb_per_s"), chip.mhz) == (
        "我的 chip",
        8,
        100,
        1800,
    )
    assert chip.parameters["ai_cores"].basis == "assumed"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("format = 2", "format is 2, and this Piton reads 1"),
        ("format = 1", "lacks clock_mhz"),
        ("format = 1\nextends = 'bad.toml'", "extends itself"),
        (HEAD + "ai_core = 4", "ai_core is not a parameter"),
        (HEAD + "ai_cores = '4'", "ai_cores has the wrong type"),
        (HEAD + "ai_cores = 2.5", "ai_cores must be a whole number"),
        (HEAD + "clock_mhz = 0", "clock_mhz must be a positive number"),
        (HEAD + "clock_mhz = nan", "clock_mhz must be"),
        (HEAD + "l2.line_bytes = 500", "power of two"),
        (HEAD + "routes.GM.UB.pipe = 'aiv.cube'", "names no pipe"),
        (HEAD + "ai_cores =", "line 3"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, text, complaint):
    (tmp_path / "bad.toml").write_text(text + "\n")
    with pytest.raises(piton.InvalidInputError, match=f"bad.toml: .*{complaint}"):
        load_target(tmp_path / "bad.toml")
