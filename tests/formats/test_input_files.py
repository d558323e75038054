"""Files and arguments as people save and type them."""

import os
import re

import fuzz_readers
import pytest

import piton
from piton.capture import formulas
from piton.cli.space import check_kinds, parse_space
from piton.support import reading
from piton.target import load_target
from piton.validation import board, measurements
from piton.validation.tables import Table

TABLE = "id,chip,time_us,l2\n加,910B3,2.5,loop\nb,910B4,1250.125,cold\n"
CHIP = 'format = 1\nextends = "910B3"\n'


@pytest.fixture
def saved(tmp_path):
    def save(content, encoding="utf-8"):
        (tmp_path / "file").write_bytes(content.encode(encoding))
        return tmp_path / "file"

    return save


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (TABLE.replace("\n", "\r\n"), "utf-8-sig"),
        (TABLE.replace(",", "\t").replace("\n", "\r"), "utf-16"),
        ("sep=;\n" + TABLE.replace(",", ";").replace(".", ","), "utf-8"),
        ("测量, March\n,,,\n\n" + TABLE.replace("\n", "\n,,,\n"), "utf-8"),
        (TABLE.upper().replace("TIME_US", '"Time (µs)"').replace(",", ", "), "utf-8"),
        (TABLE.replace("\nb", "\nid,chip,time_us,l2\nb"), "gbk"),
    ],
)
def test_a_table_reads_the_same_however_it_is_saved(saved, text, encoding):
    rows = [(row.chip, row.time_us, row.l2) for row in measurements.times(saved(text, encoding))]
    assert rows == [("910B3", 2.5, "loop"), ("910B4", 1250.125, "cold")]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("Title\n\nchip,time_us\n\n910B3,2,5", ":5: the row has 3 cells"),
        ("chip;time_us\n910B3;2,5\n910B3;1.250", ":3: time_us has both points and commas"),
        ("chip,time_us,Time us\n910B3,1,2", ":1: two columns are time_us"),
        ("time_us\n1", ":1: the header lacks chip"),
        ("chip,time_us,use\n910B3,1,keep", ":2: use must be one of"),
        ("chip,time_us\n910B3,1e-320", ":2: time_us must be"),
        ("PK\x03\x04\x14\x00\x06", "It must be CSV"),
    ],
)
def test_a_table_that_is_ambiguous_names_its_line(saved, text, complaint):
    with pytest.raises(piton.InvalidInputError, match=complaint):
        measurements.times(saved(text))


def test_msprofs_rows_are_found_under_a_title_and_a_near_name_is_pointed_out(saved):
    text = "run 3\nOP_NAME;Task Duration (us);Block Num\nscale;2,480\t;2\nSCALE;1,9;1\n"
    matches, left_out = board.match(Table(saved(text), *board.DURATIONS), fuzz_readers.PROFILE)
    assert [result.measurement.time_us for result, _ in matches] == [2.48]
    assert left_out == ["scale on 1 blocks: no measured row, but one of SCALE"]


def test_a_chip_file_takes_names_in_any_case(saved):
    text = 'format = 1\rextends = "ascend910b4"\rai_cores = { value = 4, basis = "Measured" }'
    chip = load_target(saved(text)).chip
    assert (chip.mhz, chip.cube_cores, chip.parameters["ai_cores"].basis) == (1650, 4, "measured")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (CHIP + "AI_Cores = 4", "did you mean ai_cores?"),
        (CHIP + "# 我的", "file:3: this is not UTF-8"),
        ("My chip\n" + CHIP, "line 1"),
        (CHIP + "ai_cores = " + "9" * 400, "ai_cores must be"),
        (CHIP + "ai_cores = " + "9" * 5000, "not valid TOML"),
        (CHIP + "a." * 100_000 + "a = 1", "file:3: a line has at most"),
        (CHIP + "costs.mmad_f16.per_unit = 0", "must be a positive number"),
        ('format = 1\nextends = "\\u0000"', "neither a chip file nor"),
        (CHIP + "#" * reading.MIB, "at most 1 MiB"),
    ],
    ids=range(9),
)
def test_a_bad_chip_file_names_its_cause(saved, text, complaint):
    with pytest.raises(piton.InvalidInputError, match=re.escape(complaint)):
        load_target(saved(text, "gbk"))


def test_a_huge_file_is_refused_unread(saved):
    os.truncate(path := saved("{}"), 1 << 31)
    with pytest.raises(piton.InvalidInputError, match="at most 1024 MiB"):
        piton.Profile.load(path)


def test_a_profile_may_have_a_bom_and_crlf_but_its_keys_keep_their_case(saved):
    text = (fuzz_readers.STORED / "profile.json").read_text()
    assert piton.Profile.load(saved(text.replace("\n", "\r\n\r\n"), "utf-8-sig")).cycles == 6311
    for old, new, complaint in (
        ('"cycles"', '"Cycles"', "missing required field `cycles` - at `$.launches[0]"),
        ('"launch":1', '"launch":2', "details[1] refers to something"),
    ):
        with pytest.raises(piton.InvalidInputError, match=re.escape(complaint)):
            piton.Profile.load(saved(text.replace(old, new)))


@pytest.mark.parametrize(
    "text", ["B=64,128", " B = [64, 128,]\r", "B=64;128", "B=064\uff0c0x80", "\ufeffB=(6_4、128)"]
)
def test_a_space_reads_the_same_however_it_is_typed(text):
    assert parse_space([text]) == {"B": [64, 128]}


def test_a_space_keeps_text_as_text_except_in_place_of_a_number():
    space = parse_space(["M=TRUE,False,no-l0c,'a,b','7',1e3", "B=64 128"])
    assert repr(space["M"]) == "[True, False, 'no-l0c', 'a,b', '7', 1000.0]"
    with pytest.raises(piton.InvalidInputError, match="'64 128' is not a number"):
        check_kinds(space, {"M": "text", "B": 32})


def test_formulas_accept_full_width_punctuation_and_refuse_huge_input():
    assert formulas.split("cdiv\uff08n\uff0cB\uff09; 2") == ["cdiv(n, B)", "2"]
    for formula, complaint in (
        ("-" * 900 + "1", "nests at most"),
        ("1+" * 9000 + "1", "at most 2000 characters"),
        ("n * n * n", "over 128 bits"),
        ("N", "did you mean n"),
    ):
        with pytest.raises(piton.InvalidInputError, match=complaint):
            formulas.evaluate(formula, {"n": 1 << 60})


@pytest.mark.parametrize("name", fuzz_readers.READERS)
def test_a_reader_takes_its_sample_and_survives_odd_values(name, tmp_path):
    sample = fuzz_readers.READERS[name][1]
    assert fuzz_readers.attempt(name, sample, tmp_path)
    for seed in range(15):
        fuzz_readers.attempt(name, fuzz_readers.mutated(sample, seed), tmp_path)
