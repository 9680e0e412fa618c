"""Ids in two spellings, quantities as text, and rows that are not data. The data are simulated."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.data.checks.spellings import meaning, refuse_two_spellings

RNG = np.random.default_rng(3)
N = 240
DATA = pd.DataFrame({"school": np.arange(N) // 12 + 1, "x": RNG.normal(size=N)})
DATA["y"] = DATA["x"] + RNG.normal(size=21)[DATA["school"]] + RNG.normal(size=N)
MODEL = "y ~ x + (1 | school)"
NAMES = "École " + DATA["school"].astype(str)
DAYS = pd.Timestamp("2020-01-01", tz="Europe/Paris") + pd.to_timedelta(DATA["school"], "D")
STEPS = np.arange(N) % 8 + 1
ANSWERS = pd.DataFrame({f"q{i}": RNG.choice(["No", "Yes"], N) for i in range(4)})


@pytest.fixture(scope="module")
def fit():
    return nw.lmm(MODEL, DATA)


@pytest.fixture
def saved(tmp_path):
    def saved(frame, name="data.csv"):
        path = tmp_path / name
        frame.to_csv(path, index=False) if name.endswith("csv") else frame.to_excel(path, index=False)
        return path

    return saved


def n_coefficients(formula, data):
    return (nw.lmm(formula, data).tidy()["block"] == "fixed").sum()


SPELLINGS = {
    "number and text": (DATA["school"], DATA["school"].astype(str)),
    "with a decimal": (DATA["school"].astype(str), DATA["school"].astype(float).astype(str)),
    "padded": (DATA["school"].astype(str), DATA["school"].astype(str).str.zfill(3)),
    "case": (NAMES, NAMES.str.upper()),
    "blanks": (NAMES, NAMES + " "),
    "full stop": (NAMES + " High", NAMES + " High."),
    "no-break space": (NAMES, NAMES.str.replace(" ", "\u00a0")),
    "zero width": (NAMES, "\ufeff" + NAMES),
    "unicode": (NAMES, NAMES.str.normalize("NFD")),
    "accents": (NAMES, NAMES.str.replace("É", "E")),
    "abbreviation": ("St. " + NAMES, "St " + NAMES),
    "a spreadsheet's mark of text": (NAMES, "'" + NAMES),
    "as R writes them": (DATA["school"].map("{}00000".format), (DATA["school"] * 1e5).map("{:.1e}".format)),
    "time zones as text": (DAYS.astype(str), DAYS.dt.tz_convert("UTC").astype(str)),
    "with and without a zone": (DAYS, DAYS.dt.tz_localize(None)),
    "date and text": (DAYS.dt.date, DAYS.dt.date.astype(str)),
}
USES = {
    "cluster": lambda data: nw.lmm("y ~ x + (1 | g)", data),
    "category": lambda data: nw.lmm("y ~ C(g)", data),
    "describe": lambda data: nw.describe(data, ["y"], cluster="g"),
    "psu": lambda data: nw.lmm("y ~ x", data.assign(w=1), survey=nw.Survey(total_weight="w", psu="g")),
    "strata": lambda data: nw.lmm("y ~ x", data.assign(w=1), survey=nw.Survey(total_weight="w", strata="g")),
    "item": lambda data: nw.lca(["g", *ANSWERS], data.join(ANSWERS)),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize("pair", SPELLINGS.values(), ids=SPELLINGS)
def test_two_spellings_are_shown(pair, use):
    first, second = (ids.astype(object) for ids in pair)
    with pytest.raises(nw.InputError, match=r"'g' holds (both|dates with and without)"):
        use(DATA.assign(g=first.where(DATA.index % 2 == 0, second)))


@pytest.mark.parametrize("pair", SPELLINGS.values(), ids=SPELLINGS)
def test_new_data_in_another_spelling(pair, fit):
    own = nw.lmm(MODEL, DATA.assign(school=pair[0]))
    assert_allclose(own.predict(), fit.predict(), atol=1e-6)
    assert_allclose(own.predict(DATA.assign(school=pair[0])[::-1])[::-1], fit.predict(), atol=1e-6)
    with pytest.raises(nw.InputError, match=r"'school' .* fitted .* new data"):
        own.predict(DATA.assign(school=pair[1]))


def test_the_same_ids_in_another_type_are_found(fit):
    assert_allclose(fit.predict(DATA.astype({"school": float})), fit.predict())
    dated = nw.lmm(MODEL, DATA.assign(school=DAYS))
    assert_allclose(dated.predict(DATA.assign(school=DAYS.dt.tz_convert("Asia/Tokyo"))), fit.predict(), atol=1e-6)
    for absent in (np.nan, None, 99):
        assert_allclose(fit.predict(DATA.assign(school=absent)), fit.predict(effects=False))


@pytest.mark.parametrize("name", ["School", "SCHOOL", "school "])
def test_a_misnamed_id_column_is_not_passed_over(fit, name):
    with pytest.raises(nw.InputError, match=repr(name)):
        fit.predict(DATA.rename(columns={"school": name}))


def test_ids_that_differ_in_case_can_be_stated(fit):
    ids = np.array([*"abcdefghijABCDEFGHIJ"])[DATA["school"] - 1]
    data = DATA.assign(school=pd.Categorical(ids, ordered=True))
    assert_allclose(nw.lmm(MODEL, data).predict(data), fit.predict(), atol=1e-6)
    with pytest.raises(nw.InputError, match="ordered=True"):
        nw.lmm(MODEL, DATA.assign(school=pd.Categorical(ids)))


@pytest.mark.parametrize("odd", ["-99", "", "NA", "-", "1.5", "-99.0", "1e3", "unknown", " "])
@pytest.mark.parametrize("form", ["2024000100000{:04}", "2024000100000{:04}.0", "-2024000100000{:04}"])
def test_long_ids_keep_their_digits_beside_anything(saved, odd, form):
    ids = DATA["school"].map(form.format).mask(DATA.index == 7, odd)
    assert nw.read(saved(DATA.assign(school=ids)))["school"].drop(7).tolist() == ids.drop(7).tolist()


@pytest.mark.parametrize("ids", [["007", "7", "-99"], ["1.1", "1.10", "-99"]])
def test_other_ids_stay_apart_beside_a_code(saved, ids):
    assert nw.read(saved(pd.DataFrame({"id": ids, "y": 1})))["id"].tolist() == ids


@pytest.mark.parametrize(("offset", "dtype"), [(2024 * 10**13, "float64"), (10**8, "float32"), (10**17, "Float64")])
def test_ids_that_floats_have_rounded_are_refused(offset, dtype, fit):
    data = DATA.assign(school=DATA["school"] + offset)
    assert_allclose(nw.lmm(MODEL, data).predict(data), fit.predict(), atol=1e-6)
    with pytest.raises(nw.InputError, match=r"'school'.*floats"):
        nw.lmm(MODEL, data.astype({"school": dtype}))


@pytest.mark.parametrize(
    "form",
    [
        *("{}0%", "{},5 %", "${},000", "{}.000,50 €", "USD {}00", "({}.50)", "£{}k", "{},000", "{} 000", "{}.5D+00"),
        *("2024-01-0{}", "0{}/03/2024", "{} March 2024", "Mar {}, 2024", "0{}JAN2024", "2024-0{}", "201{}Q1"),
        *("2024-01-0{}T10:00:00Z", "{}:30", "0{}:15:00", "{}:30 PM", "1 days 0{}:00:00", "{}h 30m", "PT{}M"),
        *("{} years 2 months", "{} kg", "{}mg/dl", "{} books", "{}/10", "5'{}\"", "{}°C", "{};06"),
        *("{}．5", "\u200e{}.5", "{}分", "approx. {}0", "Rp {}.000", "R{}00.50", "${}0/hr", "={}.5", "{}.5 m²", "{}½"),
        *("{} janv. 2024", "{} de marzo de 2024", "{}. 3. 2024", "2024-01-0{} 10h30", "{}:05.3 min"),
    ],
)
def test_quantities_never_become_categories(form):
    data = DATA.assign(x=[form.format(step) for step in STEPS])
    with pytest.raises(nw.InputError, match=r"'x' holds.*C\(x\)"):
        nw.lmm(MODEL, data)
    with pytest.raises(nw.InputError, match="'x' holds"):
        nw.lmm(MODEL, data.assign(x=data["x"].mask(data.index == 3, "unknown")))
    assert n_coefficients("y ~ C(x)", data) == 8


@pytest.mark.parametrize(
    "values",
    [
        [datetime.date(2024, 1, step) for step in STEPS],
        [datetime.time(step) for step in STEPS],
        pd.Series([datetime.timedelta(days=int(step)) for step in STEPS], dtype=object),
        pd.period_range("2020-01", periods=9, freq="M")[STEPS],
        np.where(STEPS < 6, "<6", STEPS.astype(str)),
    ],
    ids=["dates", "times", "durations", "periods", "mostly below a limit"],
)
def test_nor_do_objects_or_censored_values(values):
    with pytest.raises(nw.InputError, match="'x' holds"):
        nw.lmm(MODEL, DATA.assign(x=values))


@pytest.mark.parametrize(
    "kinds",
    [
        ["A+", "A-", "0+", "0-", "AB+"],
        ["<18", "18-24", "25-34", "65+"],
        ["$0-$999", "$1,000-$1,999", "$2,000 or more"],
        ["<10k", "10k-20k", "20k+"],
        ["0", "1", "2", "3+"],
        ["0", "1", "2", "3", ">3"],
        ["None", "1", "2", "3", "4 or more"],
        [f"({i}.5, {i + 1}.5]" for i in range(15)],
        ["[1,2)", "[2,4)", "[4,5]"],
        ["K", "1", "2", "3"],
        ["3D", "4D", "5G"],
        ["T-1", "T1", "T+1"],
        ["1st", "2nd", "3rd", "4th", "5th", "6th"],
        ["5a", "5b", "5c", "5d"],
        ["1 low", "2 middle", "3 high"],
        ["Grade 1", "Grade 2", "Grade 3"],
        ["2009-10", "2010-11", "2011-12"],
        ["1. Never married", "2. Married", "3. Separated"],
        ["Decile 1", "Decile 2", "Junior 1"],
        ["March", "April", "May"],
        ["Kind", "Shy", "Mean"],
        ["Low", "High", "Average"],
        ["None", "Partial", "Total"],
        ["SA", "A", "N", "D", "SD"],
    ],
    ids=str,
)
def test_real_categories_are_kept(kinds, saved):
    for column in (np.resize(kinds, N), np.repeat(kinds, N // len(kinds))):
        data = nw.read(saved(DATA.assign(g=column)[["g", "y"]]))
        assert n_coefficients("y ~ g", data) == len(kinds)


@pytest.mark.parametrize(
    "scale",
    [["0", "1", "2", "3+"], ["<1", "1", "2", "3 or more"], ["1 = never", "2", "3", "4"], ["0", "1", "2", "3-5"]],
)
def test_the_ends_of_a_scale_are_answers(scale, saved):
    items = pd.DataFrame(np.random.default_rng(0).choice(scale, (N, 3)), columns=[*"abc"])
    assert nw.lca([*"abc"], nw.read(saved(items))).n_params == 9
    with pytest.raises(nw.InputError, match="absent"):
        nw.lca([*"abc"], items.assign(a=items["a"].mask(items.index == 50, "absent")))


def test_fortran_exponents_are_numbers(saved):
    assert nw.read(saved(pd.DataFrame({"x": ["1.5D+00", "-2.5d-01"], "y": 1})))["x"].tolist() == [1.5, -0.25]


def test_durations_and_far_dates(tmp_path):
    hours = np.array([6.0, 30, 54, np.nan])
    frame = pd.DataFrame({"took": hours * 3600, "day": [86400.0, 6.3e12, np.nan, 0]})
    pyreadstat.write_sav(frame, tmp_path / "a.sav", variable_format={"took": "TIME8", "day": "DATETIME20"})
    pyreadstat.write_xport(frame, tmp_path / "a.xpt", variable_format={"took": "TIME8", "day": "DATETIME20"})
    for name, second_day in [("a.sav", "1582-10-15"), ("a.xpt", "1960-01-02")]:
        data = nw.read(tmp_path / name)
        assert_allclose(data["took"].dt.total_seconds(), hours * 3600)
        assert data["day"][0] == pd.Timestamp(second_day)
        assert data["day"].isna().tolist() == [False, False, True, False]
    frame = pd.DataFrame({"took": hours * 3.6e6, "day": [1.0, 9999999, np.nan, 0]})
    pyreadstat.write_dta(frame, tmp_path / "a.dta", variable_format={"took": "%tcHH:MM:SS", "day": "%td"})
    data = nw.read(tmp_path / "a.dta")
    assert_allclose(data["took"].diff().dt.total_seconds()[1:3], 86400)
    assert data["day"][0] == pd.Timestamp("1960-01-02")


def test_durations_and_an_odd_date_in_a_sheet(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["took", "day"])
        sheet.write_column(1, 0, [0.25, 1.25, 2.25], book.add_format({"num_format": "[h]:mm"}))
        sheet.write_column(1, 1, [45000, 9999999, -99], book.add_format({"num_format": "yyyy-mm-dd"}))
    assert nw.read(tmp_path / "a.xlsx")["took"].dt.total_seconds().tolist() == [6 * 3600, 30 * 3600, 54 * 3600]


@pytest.mark.parametrize("cell", [[1, 2], {"a": 1}, b"\xff", None, "\udcff", 1.5], ids=ascii)
def test_whatever_an_unused_column_holds_does_not_matter(cell, fit):
    data = DATA.assign(other=pd.Series([cell] * N, dtype=object), more=pd.Series([cell] * N, dtype=object))
    assert nw.lmm(MODEL, data).loglik == fit.loglik


def test_later_steps_find_their_units():
    high = (DATA["y"] > 0).to_numpy()[:, None] ^ (np.random.default_rng(1).random((N, 4)) < 0.1)
    data = DATA.assign(school=NAMES).join(pd.DataFrame(high, columns=[*ANSWERS]))
    classes = nw.lca([*ANSWERS], data, classes=2, cluster="school", cluster_classes=2)
    with pytest.raises(nw.InputError, match="'School'"):
        classes.predict(data.rename(columns={"school": "School"}))
    with pytest.raises(nw.InputError, match="spelled in two ways"):
        classes.predict(data.assign(school=NAMES.str.upper()))
    with pytest.raises(nw.InputError, match="'share' holds amounts"):
        nw.class_outcomes(classes, "share", data.assign(share=[f"{step}0%" for step in STEPS]))
    with pytest.raises(nw.InputError, match="'sex' holds both"):
        nw.class_predictors(classes, "~ sex", data.assign(sex=np.resize(["f", "m", "F"], N)))


def summary(label, how, rows=DATA):
    return rows[["x", "y"]].agg(how).round(2).to_frame().T.assign(school=label)


def with_subtotals(label):
    named = DATA.assign(school=NAMES).groupby("school", sort=False)
    return [part for name, rows in named for part in (rows, summary(label.format(name), "mean", rows))]


SUMMARIES = {
    "total and mean": [DATA, summary("Total", "sum"), summary("Mean", "mean")],
    "above a note": [DATA.assign(school=NAMES), summary("TOTAL:", "sum"), pd.DataFrame({"school": ["Source: us"]})],
    "on top": [summary("All schools", "mean"), DATA.assign(school=NAMES)],
    "in German": [DATA.assign(school=NAMES), summary("Gesamt", "sum")],
    "any label": [DATA.assign(school=NAMES), summary("National", "mean")],
    "any label on top": [summary("California", "mean"), DATA.assign(school=NAMES)],
    "sums on top": [summary("California", "sum"), DATA.assign(school=NAMES)],
    "M and SD": [DATA.assign(school=NAMES), summary("M", "mean"), summary("SD", "std")],
    "spread": [DATA, summary("SD", "std")],
    "subtotals": with_subtotals("Subtotal"),
    "named subtotals": with_subtotals("{} Average"),
}


@pytest.mark.parametrize("parts", SUMMARIES.values(), ids=SUMMARIES)
def test_summary_rows_are_named(parts, saved):
    data = pd.concat(parts, ignore_index=True)[[*DATA]]
    for name in ("data.csv", "data.xlsx"):
        with pytest.raises(nw.InputError, match=r"(Line|Row) \d+ is labelled"):
            nw.read(saved(data, name), columns=["x", "y"])
    for frame in (
        data,
        data.set_index("school"),
        pd.read_csv(saved(data)),
        pl.read_csv(saved(data), infer_schema_length=None),
    ):
        with pytest.raises(nw.InputError, match="is labelled"):
            nw.lmm("y ~ x", frame)
    with pytest.raises(nw.InputError, match="is labelled"):
        nw.describe(data, cluster="school")
    with pytest.raises(nw.InputError, match="is labelled"):
        nw.growth("score ~ t + (1 | id)", data, person="id", wide={"score": ["x", "y"], "t": [0, 1]})


def test_totals_without_a_label():
    with pytest.raises(nw.InputError, match="index 240 holds the totals"):
        nw.lmm(MODEL, pd.concat([DATA, DATA.sum().to_frame().T], ignore_index=True))


@pytest.mark.parametrize("name", ["Total Learning Academy", "Mean", "All Saints", "Max"])
def test_a_school_may_have_such_a_name(name, fit, saved):
    data = nw.read(saved(DATA.assign(school=NAMES.replace("École 20", name))))
    assert nw.lmm(MODEL, data).loglik == pytest.approx(fit.loglik)


def test_and_may_be_the_last_row(saved):
    assert len(nw.read(saved(DATA.assign(school=NAMES.mask(DATA.index == N - 1, "Total Learning Academy"))))) == N


HEADERS = {
    "qualtrics": [[f"Did you try {i}?" for i in range(4)], [f'{{"ImportId":"QID{i}"}}' for i in range(4)]],
    "statements": [[f"I like subject {i}" for i in range(4)]],
    "labels": [["Beer", "Wine", "Gin", "Rum"]],
    "surveymonkey": [["Response"] * 4],
    "names again": [[*ANSWERS]],
}


@pytest.mark.parametrize("answers", [ANSWERS, (ANSWERS == "Yes") * 1], ids=["words", "numbers"])
@pytest.mark.parametrize("rows", HEADERS.values(), ids=HEADERS)
def test_extra_headers_are_named(rows, answers, saved):
    path = saved(pd.concat([pd.DataFrame(rows, columns=[*ANSWERS]), answers]))
    with pytest.raises(nw.InputError, match=r"Line 2 .* another header"):
        nw.read(path)
    with pytest.raises(nw.InputError, match=r"index 0 .* another header"):
        nw.lca([*ANSWERS], pd.read_csv(path))


def test_a_header_between_pasted_files(saved):
    data = pd.concat([ANSWERS[:100], pd.DataFrame([[*ANSWERS]], columns=[*ANSWERS]), ANSWERS[100:]])
    with pytest.raises(nw.InputError, match=r"Line 102 .* another header"):
        nw.read(saved(data))


def test_a_first_person_with_rare_answers_is_data(saved):
    data = ANSWERS.copy()
    data.loc[0] = "Prefer not to say"
    assert len(nw.read(saved(data))) == N


def test_a_first_person_may_ask_a_question(saved):
    assert len(nw.read(saved(DATA.assign(comment=["Why me?", *["none"] * (N - 1)])))) == N


@pytest.mark.parametrize("row", [0, N - 1])
def test_a_first_or_last_school_may_have_one_pupil(saved, row):
    assert len(nw.read(saved(DATA.assign(school=NAMES.mask(DATA.index == row, "National"))))) == N


def test_polars_labels_need_not_come_first():
    data = pd.concat(SUMMARIES["in German"])[["x", "school", "y"]]
    with pytest.raises(nw.InputError, match="Gesamt"):
        nw.lmm("y ~ x", pl.from_pandas(data))


@pytest.mark.parametrize("kinds", [["0"] * 5 + ["1-2", "3-5", "6+"], ["0%"] * 6 + ["1-49%", "50-100%"]], ids=str)
def test_bands_beside_a_crowded_zero(kinds):
    data = DATA.assign(g=np.resize(kinds, N))
    assert nw.lmm("y ~ g", data).loglik == nw.lmm("y ~ C(g)", data).loglik
    with pytest.raises(nw.InputError, match="must hold numbers"):
        nw.lmm("g ~ x", data)


@pytest.mark.parametrize(
    "kinds", [[*"12345", "3-4"], [*"12345", "2 or 3"], [*"12345", "99 = refused"], [*map(str, range(60, 90)), "90+"]]
)
def test_numbers_with_an_odd_answer_are_no_bands(kinds):
    with pytest.raises(nw.InputError, match="holds numbers, but also"):
        nw.lmm("y ~ g", DATA.assign(g=np.resize(kinds, N)))


def test_many_decimals_are_measurements_whatever_surrounds_them():
    with pytest.raises(nw.InputError, match="'g' holds amounts"):
        nw.lmm("y ~ g", DATA.assign(g=[f"{i % 20}.5 (0.3)" for i in range(N)]))
    assert n_coefficients("y ~ g", DATA.assign(g=[f"F{i % 20}.1" for i in range(N)])) == 20


@pytest.mark.parametrize("blank", ["", " ", "nan"])
@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_blank_text_is_missing(blank, dtype):
    gaps = DATA.index % 12 == 3
    data = DATA.assign(school=NAMES.mask(gaps, blank).astype(dtype))
    expected = nw.lmm(MODEL, DATA[~gaps])
    for frame in (data, pl.from_pandas(data)):
        own = nw.lmm(MODEL, frame)
        assert own.loglik == pytest.approx(expected.loglik)
        assert_allclose(own.predict(frame)[gaps], own.predict(DATA, effects=False)[gaps])
        assert n_coefficients("y ~ school", frame) == n_coefficients("y ~ C(school)", frame) == 20
    answers = ANSWERS.assign(q0=ANSWERS["q0"].mask(gaps, blank).astype(dtype))
    classes = nw.lca([*ANSWERS], answers)
    assert classes.loglik == nw.lca([*ANSWERS], ANSWERS.assign(q0=ANSWERS["q0"].mask(gaps))).loglik
    assert_allclose(classes.predict(answers), classes.predict())


def test_ids_that_a_spreadsheet_has_shortened(saved, fit):
    ids = 360007700000 + 400003 * DATA["school"]
    assert nw.lmm(MODEL, DATA.assign(school=ids.astype(float))).loglik == pytest.approx(fit.loglik)
    data = DATA.assign(school=ids.map("{:.5E}".format))
    for frame in (data, nw.read(saved(data))):
        with pytest.raises(nw.InputError, match="spreadsheet shortens"):
            nw.lmm(MODEL, frame)


PIECES = st.sampled_from([*"aAeE01 .,-+_'\"\té", "e+0", ".0", "2020-01-01", " 00:00"])


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(st.lists(PIECES, max_size=4).map("".join), min_size=2, max_size=12, unique=True))
def test_many_ids_are_checked_as_few_are(odd):
    kinds = pd.array([*odd, *(f"id{i}" for i in range(300))], "string")
    try:
        refuse_two_spellings("id", kinds)
    except nw.InputError:
        assert len(set(map(meaning, odd))) < len(odd)
    else:
        assert len(set(map(meaning, odd))) == len(odd)


def test_labels_are_found_among_many_ids():
    data = pd.concat([DATA] * 5, ignore_index=True).assign(pupil=lambda rows: "P" + rows.index.astype(str))
    data.loc[600, "pupil"] = "SUBTOTAL"
    for formula in ("y ~ x", "y ~ x + (1 | pupil)"):
        with pytest.raises(nw.InputError, match="SUBTOTAL"):
            nw.lmm(formula, data)


@pytest.mark.parametrize("odd", [",,,,,,7,", ",,,,,,,", '1,1,1,1,1,1,"two\nlines",1'])
def test_unwanted_columns_still_decide_what_a_row_is(odd, tmp_path):
    rows = [",".join(map(str, range(i, i + 8))) for i in range(100)]
    path = tmp_path / "wide.csv"
    path.write_text("\n".join(["a,b,c,d,e,f,g,h", *rows[:20], odd, *rows[20:], "1,1,1,1,1,1,1,absent"]))
    whole = nw.read(path)
    part = nw.read(path, columns=["b", "h"])
    pd.testing.assert_frame_equal(part, whole[["b", "h"]])
    assert part.attrs["stray"]["h"] == whole.attrs["stray"]["h"]
