import re
from unittest.mock import patch

import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from nestwise import InputError
from nestwise.data.files.delimited import _columns, _rows
from nestwise.data.files.layout import Layout, data_rows
from nestwise.data.files.read import read

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)

CELLS = st.sampled_from(
    [
        *("1", "-2", "+3", "0", "007", "-01", "1.5", "1,5", "1.234", "1,234", "1.234,5", "1 234", ".5", "5."),
        *("1e3", "1e999", "inf", "9007199254740993", "9" * 30, "", " ", "NA", ".", "-", "None", " 4 "),
        *("True", "false", "é", "x y", "#", "Total", '"', '""', '"1,5"', '"a\nb"', '"08"', '5"', "\t"),
    ]
)
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "decimal": st.sampled_from(".,"),
        "missing_codes": st.lists(st.sampled_from([1, "None", 1.5, float("nan")]), max_size=2),
        "columns": st.just(["b"]),
    },
)


@st.composite
def tables(draw):
    separator = draw(st.sampled_from(",;\t"))
    row = st.lists(CELLS, min_size=2, max_size=2) | st.sampled_from([[], ["# so"], ["a note"], ["1", "2", ""]])
    return "\n".join(map(separator.join, draw(st.lists(row, max_size=6)))).encode(), separator


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "data.csv"


def outcome(path, content, **options):
    path.write_bytes(content)
    try:
        return read(path, **options)
    except InputError as error:
        return str(error)


@quick
@given(
    st.binary(max_size=60)
    | st.lists(CELLS | st.sampled_from([*",;\n\r|", "\n", "sep=;\n"])).map("".join).map(str.encode),
    st.fixed_dictionaries(
        {},
        optional={
            "names": st.lists(st.sampled_from(["a", "b", ""]), max_size=3),
            "header": st.integers(1, 3),
            "separator": st.sampled_from([",", "space", "^", "\\"]),
        },
    ),
)
def test_any_bytes_give_a_frame_or_an_input_error(path, content, options):
    assert isinstance(outcome(path, content, **options), pd.DataFrame | str)


@quick
@given(tables())
def test_the_cells_are_those_that_the_csv_module_finds(table):
    content, separator = table
    text = b"a,b\n1,2\n".replace(b",", separator.encode()) + content
    layout = Layout(["a", "b"], [0, 1], 2, 2, frozenset())
    try:
        expected = {
            line: [cell.strip() for cell in cells[:2]]
            for line, cells in data_rows(_rows(text, separator), layout, "line")
        }
    except InputError:
        with pytest.raises(InputError):
            _columns(text, separator, layout, {"a": 0, "b": 1})
    else:
        found = pd.DataFrame(_columns(text, separator, layout, {"a": 0, "b": 1}))
        assert {line: [cell.strip() for cell in cells] for line, *cells in found.itertuples()} == expected
        assert found.index.is_monotonic_increasing


@quick
@given(st.lists(CELLS, min_size=1, max_size=3), OPTIONS)
def test_the_shortcut_for_plain_numbers_changes_nothing(path, cells, options):
    content = "".join(f"1;{cell}\n" for cell in cells).join(["a;b\n", ""]).encode()
    fast = outcome(path, content, **options)
    with patch("nestwise.data.files.cells._plain_numbers", return_value=None):
        slow = outcome(path, content, **options)
    if isinstance(slow, str):
        assert fast == slow
    else:
        assert_frame_equal(fast, slow, check_exact=True)


@settings(quick, max_examples=60)
@given(st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=5), st.sampled_from([",.", ";,", "\t,", " ."]))
@example([1.234, -12.345], ";,")
@example([1.234, -12.345], "\t,")
@example([1.234, -12.345], ",.")
def test_numbers_are_read_rightly_and_refused_only_if_their_comma_may_group_thousands(path, values, style):
    separator, decimal = style
    frame = pd.DataFrame({"id": range(len(values)), "y": values})
    content = frame.to_csv(index=False, sep=separator, decimal=decimal).encode()
    assert_frame_equal(outcome(path, content, decimal=decimal), frame, check_exact=True)
    result = outcome(path, content)
    if decimal == "," and all(re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", str(value)) for value in values):
        assert "decimal=" in result
    else:
        assert_frame_equal(result, frame, check_exact=True)
