"""Any label can be printed, drawn and saved, under any encoding. The data are simulated."""

import base64
import io
import re
from contextlib import redirect_stdout
from xml.etree import ElementTree

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from linear_data import pupils

import nestwise as nw
from nestwise.report.plots.power import power
from nestwise.report.save import save_tables
from nestwise.report.summary import Section, Summary

NASTY, SHOWN = "ř\x1b[2J\x07\x9b\u202e", r"ř\x1b[2J\x07\x9b\u202e"
CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")


@pytest.fixture(scope="module")
def fit():
    data = pupils(12)
    data = data.assign(kind=["a", NASTY] * (len(data) // 2) + ["a"] * (len(data) % 2))
    data["school"] = NASTY + data["school"].astype(str)
    data.attrs["variable_labels"] = {"x": f"x{NASTY}", "y": f"y{NASTY}"}
    return nw.lmm("y ~ x * kind + (1 | school)", data, survey=nw.Survey(cluster_weight="school_w"))


def printed(value, encoding):
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding)) as out:
        print(value, repr(value), sep="\n", flush=True)
    return out.buffer.getvalue().decode(encoding).replace("\r\n", "\n")


@pytest.mark.parametrize("encoding", ["ascii", "cp1252", "cp437", "utf-8"])
def test_results_print_under_any_encoding_without_control_codes(fit, encoding):
    for result in (fit, fit.summary(), nw.value_added(fit), nw.side_by_side(**{NASTY: fit})):
        text = printed(result, encoding)
        assert SHOWN[1:] in text
        assert not CONTROL.search(text)
    spelled = {"utf-8": "χ²", "ascii": "chi^2"}.get(encoding, "chi²")
    assert spelled in printed(Summary("χ²"), encoding)
    assert "nw.Survey" in printed(nw.Survey(strata=NASTY), encoding)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.text(), st.sampled_from([object, "category", "string"]))
def test_any_label_leaves_a_table_aligned(label, dtype):
    table = pd.DataFrame({f"χ²{label}": pd.Series([label, "b"], dtype=dtype), "n": [1, 2]})
    lines = printed(Summary("", sections=(Section("", table),)), "ascii").splitlines()
    assert len(lines) == 6
    assert len(set(map(len, lines))) == 1


def test_an_error_shows_control_codes():
    assert str(nw.InputError(f"No {NASTY}.")) == f"No {SHOWN}."


def test_reports_and_their_figures_show_control_codes(fit):
    html = fit.report(also=[nw.value_added(fit)])
    figures = [base64.b64decode(code).decode() for code in re.findall(r'base64,([^"]+)', html)]
    drawn = ["".join(ElementTree.fromstring(figure).itertext()) for figure in figures]
    assert not CONTROL.search("".join([html, *drawn]))
    assert SHOWN in html
    assert any(f"{SHOWN}11" in text for text in drawn)


@pytest.mark.parametrize("ending", ["txt", "html", "tex", "csv"])
def test_saved_models_show_control_codes(fit, tmp_path, ending):
    nw.side_by_side(**{NASTY: fit}).save(path := tmp_path / f"table.{ending}")
    text = path.read_text(encoding="utf-8")
    assert "x1b" in text
    assert not CONTROL.search(text)


def test_a_workbook_shows_control_codes(tmp_path):
    save_tables({"ids": pd.DataFrame({NASTY: [NASTY]})}, tmp_path / "ids.xlsx")
    assert nw.read(tmp_path / "ids.xlsx").to_dict("list") == {SHOWN: [SHOWN]}


@pytest.mark.parametrize("clusters", [[4, 5], [10, 30], [7]])
def test_the_power_plot_ticks_whole_clusters(clusters):
    key = {"block": "fixed", "group": None, "latent_class": None, "cluster_class": None, "term": "x"}
    table = pd.DataFrame({"clusters": clusters, "power": 0.5, "lower": 0.4, "upper": 0.6, **key})
    [ax] = power(table, ["clusters"]).axes
    ticks = [tick for tick in ax.get_xticks() if ax.get_xlim()[0] <= tick <= ax.get_xlim()[1]]
    assert ticks
    assert all(tick == round(tick) for tick in ticks)
