import bz2
import gzip
import lzma
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from nestwise import InputError
from nestwise.data.files.read import read

CLEAN = "school,town,math,books\n007,Zürich,1234.5,10\n7,None,-2.25,1200\n12,São Paulo,,3\n"
EXPECTED = pd.DataFrame(
    {
        "school": ["007", "7", "12"],
        "town": ["Zürich", "None", "São Paulo"],
        "math": [1234.5, -2.25, np.nan],
        "books": [10, 1200, 3],
    }
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
UNTIDY = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": 'school town  math books\n 007 Zürich 1234.5 10\n7\tNone -2.25 1200 \n12 "São Paulo" . 3',
    "decimal commas": EUROPEAN,
    "quoted decimal commas": CLEAN.replace("1234.5", '"1234,5"').replace("-2.25", '"-2,25"'),
    "thousands with points": EUROPEAN.replace("1234", "1.234").replace("1200", "1.200"),
    "thousands with commas": CLEAN.replace("1234.5", '"1,234.5"').replace("1200", '"1,200"'),
    "thousands with spaces": EUROPEAN.replace("1234", "1\u00a0234").replace("1200", "1 200"),
    "typeset minus": CLEAN.replace("-", "−"),
    "declared separator": "sep=;\r\n" + EUROPEAN,
    "windows lines": CLEAN.replace("\n", "\r\n") + "\x1a",
    "old mac lines": CLEAN.replace("\n", "\r"),
    "empty lines": "\n" + CLEAN.replace("\n", "\n\n"),
    "empty rows": CLEAN.replace("\n", "\n,,,\n"),
    "title": "Scores, spring 2020\n\n" + CLEAN,
    "wide title": "Scores, spring, by school\n" + CLEAN,
    "padded title": "Scores;;;\n;;;\n" + EUROPEAN,
    "comments": "# a, b, c, d, e\n" + CLEAN + "# end\n",
    "note below": CLEAN + ",,,\nSource: the survey,,,\n",
    "stray spaces": CLEAN.replace(",", " , ").replace("\n", "\u00a0\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "empty first column": "".join("," + line for line in CLEAN.splitlines(keepends=True)),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    **{
        f"missing as {word}": CLEAN.replace(",,", f",{word},")
        for word in ["NA", "n/a", ".", "-", "#N/A", " ", "Missing", ".a", "#DIV/0!"]
    },
}


@pytest.fixture
def load(tmp_path):
    def load(content, **options):
        path = tmp_path / "data.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read(path, **options)

    return load


@pytest.mark.parametrize("kind", UNTIDY)
def test_untidy_files_give_the_clean_frame(load, kind):
    assert_frame_equal(load(UNTIDY[kind]), EXPECTED)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(load, encoding):
    assert_frame_equal(load(CLEAN.encode(encoding)), EXPECTED)


def test_a_named_encoding(load):
    assert load("town,y\nŁódź,1\n".encode("cp1250"), encoding="cp1250").town[0] == "Łódź"


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
def test_compressed(load, module):
    packed = module.compress(EUROPEAN.encode("cp1252"))
    assert_frame_equal(load(packed), EXPECTED)
    with pytest.raises(InputError, match="damaged"):
        load(packed[:-12])


def test_zip_must_hold_one_file(tmp_path):
    path = tmp_path / "data.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("study/data.csv", CLEAN)
        archive.writestr("__MACOSX/study/._data.csv", "x")
    assert_frame_equal(read(path), EXPECTED)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("other.csv", CLEAN)
    with pytest.raises(InputError, match=r"several files.*other\.csv"):
        read(path)


def test_mplus_file(load):
    frame = load(
        "  1.000   *  -999\n  2.000 .5\t 0.1E+02\n  3.000   .  4\n",
        names=["u", "y", "x"],
        missing_codes=[-999],
    )
    assert_frame_equal(frame, pd.DataFrame({"u": [1.0, 2, 3], "y": [None, 0.5, None], "x": [None, 10.0, 4]}))


def test_names_and_header(load):
    assert load("A,B\n1,2\n", names=["a", "b"]).to_dict("list") == {"a": [1], "b": [2]}
    assert load("x,y\n1,2\n", names=["a", "b"], header=1).to_dict("list") == {"a": [1], "b": [2]}
    assert list(load("id,2019,2020\n1,2,3\n")) == ["id", "2019", "2020"]
    assert list(load("id,2019\nA,2\n", header=1)) == ["id", "2019"]
    assert list(load(",a,b\n0,1,2\n1,3,4\n")) == ["column_1", "a", "b"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a;b\n1;987\n2;1.234\n", {}, r"'b', line 3 holds '1\.234'.*decimal="),
        ('a,b\n1,"1,234"\n', {}, r"'b', line 2 holds '1,234'.*decimal="),
        ("a\tb\n1\t987\n2\t1.234\n", {}, "line 3 holds"),
        ('a,b\n1,1.234\n2,"1,5"\n3,2.345\n', {}, "line 2 holds"),
        ("a,b,a\n1,2,3\n", {}, "Columns 1 and 3 are both named 'a'"),
        ("a,b,c\n1,2,3\n\n4,5\n6,7,8\n", {"columns": ["a"]}, "line 4 has 2 values"),
        ("a,b\n1,2\n3,4,5\n6\n7,8\n", {"columns": ["a"]}, "line 3 has 3 values"),
        ("a,b\n1,2,5\n3,4,5\n", {}, "line 2 has 3 values"),
        ("1 2 3\n4 5 6\n", {}, "no header.*names="),
        ("f,2,3.5\nm,5,6\n", {}, "no header"),
        ("1 2 3\n4 5 6\n", {"names": ["a", "b"]}, "2 column names, but line 1 has 3"),
        ('a,b\n1,"x\n2,y\n', {}, "quote.*line 2"),
        ('a,b\n1,"x\n2,y\n3,z"\n4,w\n', {}, "quote.*line 2"),
        ("a,b\nx,1\ny,2\nTotal,3\n", {}, "Line 4.*summary"),
        ("", {}, "empty"),
        ("a,b\n", {}, "no rows"),
        (b"\x89PNG\r\n\x1a\n\0\0\0", {}, "not text"),
        (CLEAN, {"columns": ["maths"]}, "Did you mean 'math'"),
        (CLEAN, {"missing_codes": {"maths": [9]}}, "Did you mean 'math'"),
        (CLEAN, {"numeric": ["town"]}, "line 2 holds 'Zürich'"),
        (CLEAN, {"encoding": "ascii"}, "ascii.*encoding="),
        (CLEAN, {"encoding": "klingon"}, "klingon.*encoding="),
        (CLEAN, {"separator": "::"}, "one character"),
        (CLEAN, {"decimal": ";"}, "decimal must"),
        (CLEAN, {"header": 0}, "counted from 1"),
        (CLEAN, {"sheet": "a"}, "does not apply"),
    ],
)
def test_refusals_name_the_cause(load, content, options, message):
    with pytest.raises(InputError, match=message):
        load(content, **options)


def test_decimal_settles_an_ambiguous_file(load):
    assert load("a;b\n1;1.234\n", decimal=".").b[0] == 1.234
    assert load("a;b\n1;1.234\n", decimal=",").b[0] == 1234


def test_faults_in_unused_columns_do_not_matter(load):
    frame = load("a;b;c;c\n1;1.234;x;y\n", columns=lambda name: name == "a")
    assert list(frame) == ["a"]
    assert frame.attrs["columns"] == ("a", "b", "c", "c")


@pytest.mark.parametrize("cell", ["absent", "None", "4,5", "45%", "1O"])
def test_stray_text_is_named(load, cell):
    frame = load(f"id;y\n1;1.5\n\n2;{cell}\n3;2.5\n")
    assert frame.y.tolist() == ["1.5", cell, "2.5"]
    assert f"line 4 holds {cell!r}" in frame.attrs["stray"]["y"]
    assert pickle.loads(pickle.dumps(frame)).attrs == frame.attrs


def test_numbers_with_units_are_not_categories(load):
    assert "line 2 holds '45%'" in load("id,y\n1,45%\n2,50%\n").attrs["stray"]["y"]


def test_lists_of_answers_are_not_decimals(load):
    assert load('y,ticked\n0.5,"1,2"\n1.5,3\n').ticked.tolist() == ["1,2", "3"]


def test_spaces_with_decimal_commas(load):
    assert load("a b\n1 2,5\n2 3,5\n").b.tolist() == [2.5, 3.5]


def test_words_are_kept(load):
    frame = load('a,b,c,d\nNone,+,True,"two\nlines"\nSome,-,FALSE,5\'11"\nNA,?,true,x\n')
    assert frame.a.tolist()[:2] == ["None", "Some"] and pd.isna(frame.a[2])
    assert frame.b.tolist() == ["+", "-", "?"]
    assert frame.c.tolist() == [True, False, True]
    assert frame.d.tolist() == ["two\nlines", "5'11\"", "x"]
    assert frame.attrs["stray"] == {}


def test_long_ids_keep_their_digits(load):
    ids = ["9007199254740993", "9007199254740992"]
    frame = load(f"a,b,c\n{ids[0]},{ids[0]}000000,1\n{ids[1]},{ids[1]}000000,2\n,5,3\n")
    assert frame.a.tolist()[:2] == ids
    assert frame.b.nunique() == 3


def test_padded_numbers_on_request(load):
    assert "numeric=['month']" in load("month,y\n01,1\n12,2\n").attrs["stray"]["month"]
    assert load("month,y\n01,1\n12,2\n", numeric=["month"]).month.tolist() == [1, 12]


def test_missing_codes(load):
    text = "a,b,c\n-99,-99.0,x\n9,refused,-99\n1,9,y\n"
    assert load(text, missing_codes=["-99", "refused"]).isna().sum().tolist() == [1, 2, 1]
    assert load(text, missing_codes={"a": [9, -99]}).isna().sum().tolist() == [2, 0, 0]


def test_oddities_far_down_a_large_file(load):
    rows = '1,"x, y",2.5,3\n' * 140_000
    frame = load(f"a,b,c,d\n{rows}\n\n007,z,oops,4\n")
    assert frame.a.iloc[[0, -1]].tolist() == ["1", "007"]
    assert "line 140004 holds 'oops'" in frame.attrs["stray"]["c"]
    assert frame.d.dtype == "int64"


def test_paths(tmp_path):
    (tmp_path / "scores.csv").write_text(CLEAN, encoding="utf-8")
    assert read(tmp_path / "scores.csv").attrs["source"] == str((tmp_path / "scores.csv").resolve())
    with pytest.raises(InputError, match=r"Did you mean 'scores\.csv'"):
        read(tmp_path / "score.csv")
    with pytest.raises(InputError, match="not an ordinary file"):
        read(tmp_path)


def test_text_needs_no_library_of_another_format(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n1,2\n")
    script = "import sys, nestwise; nestwise.read('a.csv');"
    script += "assert not {'pyreadstat', 'python_calamine'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize("footer", ["", "2.1\n"], ids=["regular", "ragged"])
def test_dotted_ids_stay_distinct_and_scores_stay_numbers(tmp_path, footer):
    path = tmp_path / "classes.csv"
    path.write_text(
        "class,score,half\n1.1,2.5,0.5\n1.9,2.50,1.5\n1.10,2.05,2.5\n" + footer.replace("\n", ",3,0.5\n\n,,\n")
    )
    data = read(path)
    assert list(data["class"][:3]) == ["1.1", "1.9", "1.10"]
    assert list(data["score"][:3]) == [2.5, 2.5, 2.05]
    assert list(data["half"][:3]) == [0.5, 1.5, 2.5]
