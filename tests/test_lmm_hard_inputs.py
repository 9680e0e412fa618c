"""Awkward and faulty data in linear and generalised mixed models. The data are simulated."""

import numpy as np
import pandas as pd
import pytest
from linear_data import Case, assert_same_fit, block, pupils
from numpy.testing import assert_allclose

import nestwise as nw

DATA = pupils(20)
INTERCEPT = "y ~ x + (1 | school)"
MODELS = {
    "reml": Case("lmm", "y ~ x + track + (x | school)", {}),
    "pairwise": Case("lmm", INTERCEPT, {"method": "pairwise"}),
    "logistic": Case("glmm", "passed ~ x + (1 | school)", {}),
}
IDS = {
    "text": lambda ids: "s" + ids.astype(str),
    "floats": lambda ids: ids + 0.5,
    "categories": lambda ids: pd.Categorical(ids, categories=range(30, -5, -1)),
    "huge": lambda ids: ids + 2**60,
    "mixed": lambda ids: ids.map(lambda each: each if each % 2 else f"s{each}"),
}
every_model = pytest.mark.parametrize("case", MODELS.values(), ids=MODELS)


@every_model
@pytest.mark.parametrize("recode", IDS.values(), ids=IDS)
def test_row_order_ids_and_a_repeated_index_change_nothing(case, recode):
    order = np.random.default_rng(0).permutation(len(DATA))
    awkward = DATA.assign(school=recode(DATA["school"])).iloc[order].set_axis(order % 7)
    before, plain, fit = awkward.copy(), case(DATA), case(awkward)
    assert_same_fit(fit, plain)
    assert fit.predict().index.equals(awkward.index)
    assert_allclose(fit.predict(), plain.predict().iloc[order], atol=1e-4)
    assert_allclose(fit.predict(awkward), fit.predict())
    ids = list(recode(pd.Series(range(20))))
    assert_allclose(nw.value_added(fit).loc[ids, "estimate"], nw.value_added(plain)["estimate"], atol=1e-4)
    assert awkward.equals(before)


def test_ids_that_repeat_in_every_school_equal_unique_ones_when_nested():
    assert_same_fit(nw.lmm("y ~ x + (1 | school/room)", DATA), nw.lmm("y ~ x + (1 | room_id) + (1 | school)", DATA))


def test_ids_that_repeat_in_every_school_are_crossed_as_written_and_the_other_reading_is_shown():
    assert "(1 | school/room)" in " ".join(nw.lmm("y ~ x + (1 | room) + (1 | school)", DATA).notes)
    assert "school/room" not in " ".join(nw.lmm("y ~ x + (1 | C(room)) + (1 | school)", DATA).notes)


@pytest.mark.parametrize("code", [-99, "Unknown"])
def test_a_code_for_missing_among_the_ids_is_noted(code):
    ids = DATA["school"] if code == -99 else DATA["school"].map("S{}".format)
    assert not nw.lmm("y ~ x + (1 | school)", DATA.assign(school=ids)).notes
    fit = nw.lmm("y ~ x + (1 | school)", DATA.assign(school=ids.mask(DATA.index < 5, code)))
    assert f"school is {code!r} in 5 rows" in " ".join(fit.notes)


def test_movers_are_counted_and_not_steered_to_nesting():
    moved = DATA.assign(school=DATA["school"].mask(DATA.index < 2, 5))
    fit = nw.lmm("y ~ x + (1 | room_id) + (1 | school)", moved)
    assert f"2 of {DATA['room_id'].nunique()} room_id in more than one school" in str(fit)
    assert "school/" not in str(fit)


@every_model
def test_missing_values_in_an_unused_column_change_nothing(case):
    assert_same_fit(case(DATA.assign(noise=np.nan)), case(DATA), tolerance=1e-10)


def test_missing_values_are_dropped_once_counted_by_cause_and_left_blank():
    holes = {"y": [0, 1, 2], "x": [2, 30, 31], "school": [40], "w": [50]}
    data = DATA.assign(**{name: DATA[name].mask(DATA.index.isin(rows)) for name, rows in holes.items()})
    formula, survey = "y ~ center(x) + (1 | school)", nw.Survey(within_weight="w")
    fit = nw.lmm(formula, data, survey=survey)
    assert_same_fit(fit, nw.lmm(formula, data.dropna(), survey=survey))
    assert fit.n_obs == len(DATA) - 7
    assert "7 dropped: 3 missing y, 2 missing x, 1 missing school, 1 missing w" in " ".join(str(fit).split())
    assert np.flatnonzero(fit.predict().isna()).tolist() == [0, 1, 2, 30, 31, 40, 50]


@pytest.mark.parametrize("options", [{"method": "ml"}, {"method": "ml", "se": "robust"}, {"method": "pairwise"}])
@pytest.mark.parametrize(("origin", "unit"), [(1e9, 1), (0, 1e9), (0, 1e-6)])
def test_units_only_rescale_the_fit(origin, unit, options):
    plain = nw.lmm("y ~ x + (x | school)", DATA, **options).tidy()
    fit = nw.lmm("y ~ x + (x | school)", DATA.assign(y=origin + unit * DATA["y"], x=365 * DATA["x"]), **options)
    factors = np.array([unit, unit / 365, unit**2, (unit / 365) ** 2, unit**2 / 365, unit**2])
    assert_allclose((fit.tidy()["estimate"] - origin * np.eye(6)[0]) / factors, plain["estimate"], rtol=1e-3)
    assert_allclose(fit.tidy()["se"] / factors, plain["se"], rtol=2e-3)
    assert fit.converged


def with_school_variance(share):
    """Balanced data whose ANOVA estimate of the between variance is ``share`` of the within variance."""
    rng = np.random.default_rng(0)
    within, means = rng.normal(size=(30, 8)), rng.normal(size=30)
    within -= within.mean(axis=1, keepdims=True)
    within /= np.sqrt((within**2).sum() / 210)
    means *= np.sqrt(1 / 8 + share) / means.std(ddof=1)
    return pd.DataFrame({"y": (within + means[:, None]).ravel(), "school": np.repeat(range(30), 8)})


def test_no_cluster_variance_is_the_ordinary_regression_with_a_note():
    data = with_school_variance(-0.05)
    fit = nw.lmm("y ~ (1 | school)", data)
    assert fit.converged
    assert fit.loglik == pytest.approx(nw.lmm("y ~ 1", data).loglik)
    assert block(fit, "variance") == 0
    assert np.isnan(block(fit, "variance", "se"))
    assert any("ordinary regression" in note for note in fit.notes)
    assert "supports no ranking" in " ".join(nw.value_added(fit).notes)


def with_own_slopes(share):
    """Schools whose slope on x is half their intercept, plus a share of a slope of their own. Slopes on z are free."""
    rng = np.random.default_rng(0)
    intercept, own, on_z = rng.normal(size=(3, 30, 1))
    x, z = np.array([[-1, 1, -1, 1] * 2, [-1, -1, 1, 1] * 2])
    noise = rng.normal(size=(30, 1)) * x * z  # which no school's line can absorb
    y = intercept + (intercept / 2 + share * own) * x + on_z * z + noise
    return pd.DataFrame({"school": np.arange(30).repeat(8), "x": np.tile(x, 30), "z": np.tile(z, 30), "y": y.ravel()})


@pytest.mark.parametrize("origin", [0, 1e6])
@pytest.mark.parametrize(("share", "singular"), [(0, True), (1, False)])
def test_only_perfectly_correlated_effects_lose_their_errors(share, singular, origin):
    data = with_own_slopes(share).assign(x=lambda frame: frame["x"] + origin)
    fit = nw.lmm("y ~ x + z + (x | school) + (0 + z | school)", data)
    table = fit.tidy()
    blank = table.loc[table["se"].isna(), ["block", "term"]].to_numpy().tolist()
    assert blank == [["variance", term] for term in ("Intercept", "x", "Intercept,x") if singular]
    assert table["estimate"].notna().all()
    assert fit.boundary == singular == any("perfectly correlated" in note for note in fit.notes)


@pytest.mark.parametrize("shares", [(0, 0), (0, 1), (1, 0)])
def test_a_pooled_matrix_is_singular_only_if_it_always_is(shares):
    fit = nw.lmm("y ~ x + z + (x | school) + (0 + z | school)", list(map(with_own_slopes, shares)))
    assert fit.tidy()["se"].isna().any() == (not any(shares))


@pytest.mark.parametrize("share", [5e-4, 1e4, 1e8])
def test_tiny_and_huge_cluster_variances_are_found(share):
    fit = nw.lmm("y ~ (1 | school)", with_school_variance(share))
    assert_allclose(fit.tidy()["estimate"][1:], [share, 1], rtol=0.01)
    assert np.isfinite(fit.tidy()["se"]).all()


@pytest.mark.parametrize(("function", "outcome"), [("lmm", "y"), ("glmm", "passed")])
@pytest.mark.parametrize(
    ("terms", "message"),
    [("x + mean + centred", "'x', 'mean', 'centred' are collinear"), ("x + one", "'one' is const")],
)
def test_dependent_and_constant_predictors_are_named(function, outcome, terms, message):
    mean = DATA.groupby("school")["x"].transform("mean")
    with pytest.raises(nw.InputError, match=message):
        getattr(nw, function)(
            f"{outcome} ~ {terms} + (1 | school)", DATA.assign(mean=mean, centred=DATA.x - mean, one=3)
        )


@every_model
@pytest.mark.parametrize("code", [-99, 999])
def test_an_undeclared_missing_code_is_named(case, code):
    fit = case(DATA.assign(x=DATA["x"].mask(DATA.index < 3, code)))
    assert any(f"x is {code} in 3 rows" in note for note in fit.notes)


@every_model
def test_a_huge_cluster_beside_clusters_of_one(case):
    parts = pupils(1, 1, (20_000, 20_001)).assign(school=-1), DATA, pupils(3, 2).assign(school=lambda f: 100 + f.index)
    fit = case(pd.concat(parts))
    assert fit.converged
    assert np.isfinite([fit.loglik, *block(fit, "fixed", "se")]).all()
    assert np.isfinite(fit.random_effects()).all(axis=None)


def test_a_slope_that_no_school_can_show_is_called_unidentified():
    fit = nw.lmm("y ~ half + (half | school)", DATA)
    assert any("Not identified" in note for note in fit.notes)
    assert np.isfinite(block(fit, "fixed", "se")).all()


def test_a_variance_absorbed_by_fixed_effects_is_called_unidentified():
    fit = nw.lmm("y ~ C(school) + (1 | school)", DATA)
    assert fit.notes
    assert np.isnan(block(fit, "variance", "se"))


@pytest.mark.parametrize(
    ("formula", "data", "message"),
    [
        (INTERCEPT, DATA.iloc[:0], "No rows"),
        (INTERCEPT, DATA.assign(y=np.nan), "missing y"),
        (INTERCEPT, DATA.assign(y=1.0), "constant"),
        (INTERCEPT, DATA.assign(y=2 * DATA["x"]), "fitted exactly"),
        (INTERCEPT, DATA.assign(y=2 * DATA["x"] + DATA["z"]), "exactly|does not vary"),
        (INTERCEPT, DATA.assign(y=DATA["z"]), "does not vary within"),
        (INTERCEPT, DATA.assign(y=DATA["y"].mask(DATA.index == 4, np.inf)), r"infinite in 1 row \(index 4\)"),
        (INTERCEPT, DATA.assign(x=DATA["x"].astype(object).mask(DATA.index == 4, "n/a")), "'n/a' in 1 row"),
        (INTERCEPT, DATA.assign(x=pd.Timestamp("2020-01-01")), "dates"),
        (INTERCEPT, DATA.assign(school=1), "at least two units"),
        (INTERCEPT, "scores.csv", "nw.read"),
        (INTERCEPT, pd.concat([DATA, DATA["x"]], axis=1), "several columns named 'x'"),
        ("y ~ x + (1 | pupil)", DATA, "one row"),
        ("y ~ x + (1 | shcool)", DATA, "Did you mean 'school'"),
        ("track ~ x + (1 | school)", DATA, "must hold numbers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_data_are_refused_with_the_cause(formula, data, message):
    with pytest.raises(nw.InputError, match=message):
        nw.lmm(formula, data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "REML"}, "'reml' or 'ml'"),
        ({"metod": "ml"}, "Did you mean 'method'"),
        ({"survey": {"within_weight": "w"}}, "must be a Survey"),
        ({"method": "reml", "survey": nw.Survey(within_weight="w")}, "REML is not defined"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(nw.InputError, match=message):
        nw.lmm(INTERCEPT, DATA, **options)
