import gzip
from datetime import datetime

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import xlsxwriter
from pandas.testing import assert_frame_equal

from nestwise import InputError
from nestwise.data.files.read import read

DATA = pd.DataFrame(
    {
        "school": ["007", "7", None],
        "sex": [1, 2, 1],
        "math": [1.234, -99.0, np.nan],
        "town": ["None", "Oslo", "Ems"],
    }
)
WRITERS = {
    "sav": pyreadstat.write_sav,
    "zsav": lambda frame, path: pyreadstat.write_sav(frame, path, compress=True),
    "dta": pyreadstat.write_dta,
    "old.dta": lambda frame, path: frame.to_stata(path, write_index=False, version=114),
    "sas7bdat": pyreadstat.write_sas7bdat,
    "xpt": pyreadstat.write_xport,
    "parquet": pd.DataFrame.to_parquet,
    "xlsx": lambda frame, path: frame.to_excel(path, index=False, engine="xlsxwriter"),
}


@pytest.fixture(params=WRITERS)
def saved(request, tmp_path):
    path = tmp_path / f"data.{request.param}"
    WRITERS[request.param](DATA, str(path))
    return path


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for i, row in enumerate(rows):
                sheet.write_row(i, 0, row)
    return path


def test_every_format_gives_the_same_frame(saved):
    assert_frame_equal(read(saved), DATA)
    packed = saved.with_name(saved.name + ".gz")
    packed.write_bytes(gzip.compress(saved.read_bytes()))
    assert_frame_equal(read(packed), DATA)


def test_columns_and_missing_codes(saved):
    frame = read(saved, columns=["math", "sex"], missing_codes=[-99])
    assert_frame_equal(frame, pd.DataFrame({"math": [1.234, np.nan, np.nan], "sex": [1, 2, 1]}))
    assert frame.attrs["columns"] == tuple(DATA)
    assert list(read(saved, columns=lambda name: False)) == []
    with pytest.raises(InputError, match="Did you mean 'math'"):
        read(saved, columns=["MATH"])


def test_a_file_cut_short_is_refused(saved):
    saved.write_bytes(saved.read_bytes()[:300])
    with pytest.raises(InputError, match="damaged"):
        read(saved)


def test_spss_labels_and_declared_missing(tmp_path):
    path = tmp_path / "data.sav"
    pyreadstat.write_sav(
        DATA,
        str(path),
        column_labels={"math": "Mathematics"},
        variable_value_labels={"sex": {1: "girl", 2: "boy"}},
        missing_ranges={"math": [{"lo": -100, "hi": -90}], "town": ["Ems"]},
    )
    frame = read(path)
    assert frame.math.isna().tolist() == [False, True, True]
    assert frame.town.isna().tolist() == [False, False, True]
    assert frame.attrs["variable_labels"] == {"math": "Mathematics"}
    assert repr(frame.attrs["value_labels"]) == "{'sex': {1: 'girl', 2: 'boy'}}"


def test_stata_extended_missing(tmp_path):
    path = tmp_path / "data.dta"
    pyreadstat.write_dta(pd.DataFrame({"y": [1.5, "a"]}), str(path), missing_user_values={"y": ["a"]})
    assert read(path).y.isna().tolist() == [False, True]


def test_a_code_stored_in_single_precision(tmp_path):
    pd.DataFrame({"y": np.float32([1.5, 99.9])}).to_stata(tmp_path / "data.dta")
    assert read(tmp_path / "data.dta", missing_codes=[99.9]).y.isna().tolist() == [False, True]


def test_numbers_stored_as_text_are_flagged(tmp_path):
    path = tmp_path / "data.sav"
    pyreadstat.write_sav(pd.DataFrame({"y": ["1.10", "1.1", ""]}), str(path))
    assert read(path).y.nunique() == 2
    assert "row 1 holds '1.10'" in read(path).attrs["stray"]["y"]
    assert read(path, numeric=["y"]).y.tolist()[:2] == [1.1, 1.1]


def test_parquet_keeps_long_ids_and_a_named_index(tmp_path):
    ids = pd.array([2**53 + 1, 2**53, None], dtype="Int64")
    frame = pd.DataFrame({"id": ids, "n": pd.array([1, None, 3]), "c": pd.Categorical(["x", "9", "x"])})
    frame.set_axis(pd.Index(["a", "b", "c"], name="child")).to_parquet(tmp_path / "data.parquet")
    frame = read(tmp_path / "data.parquet", missing_codes=[9])
    assert frame.id.tolist()[:2] == [str(2**53 + 1), str(2**53)]
    assert frame.n.dtype == float
    assert frame.c.isna().tolist() == [False, True, False]
    assert frame.child.tolist() == ["a", "b", "c"]


def test_untidy_sheet(tmp_path):
    day = datetime(2020, 1, 2)
    rows = [
        ["Scores"],
        [],
        ["", "y ", "x", "day"],
        ["", 1.234, 1, day],
        [],
        ["", " 2.5", day, ""],
        ["", "NA", 3, day],
    ]
    frame = read(workbook(tmp_path / "data.xlsx", one=rows))
    assert list(frame) == ["y", "x", "day"]
    np.testing.assert_array_equal(frame.y, [1.234, 2.5, np.nan])
    assert frame.day[0] == day
    assert "row 6 holds '2020-01-02" in frame.attrs["stray"]["x"]


def test_several_sheets(tmp_path):
    path = workbook(tmp_path / "data.xlsx", notes=[["Read me"]], spring=[["a", "b"], [1, 2]], empty=[])
    assert read(path).b[0] == 2
    workbook(path, spring=[["a", "b"], [1, 2]], autumn=[["a", "b"], [3, 4]])
    assert read(path, sheet="autumn").b[0] == 4
    with pytest.raises(InputError, match=r"'spring', 'autumn'.*sheet="):
        read(path)
    with pytest.raises(InputError, match="Did you mean 'autumn'"):
        read(path, sheet="autum")


def test_cells_merged_down_a_column(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "data.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["school", "y"])
        sheet.merge_range(1, 0, 2, 0, "A")
        sheet.write_column(1, 1, [1, 2])
    assert read(tmp_path / "data.xlsx").school.tolist() == ["A", "A"]
