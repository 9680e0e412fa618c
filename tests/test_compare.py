"""Comparing fits, and Wald tests. The data are simulated."""

import numpy as np
import pytest
from linear_data import WEIGHTS, block, pupils
from scipy import stats

import nestwise as nw

DATA = pupils(40)
SMALL, LARGE = "y ~ x + (1 | school)", "y ~ x + track + (1 | school)"
SURVEY = nw.Survey(**WEIGHTS)


def ml(formula, data=DATA, **options):
    return nw.lmm(formula, data, **{"method": "ml"} | options)


@pytest.mark.parametrize(
    ("larger", "dfs"),
    [
        (LARGE, [2]),
        ("y ~ poly(x, 2) + (1 | school)", [1]),
        ("y ~ x + (noise | school)", [1, 2]),
        ("y ~ x + noise + (noise || school)", [1, 2]),
    ],
)
def test_likelihood_ratio_has_its_reference_distribution(larger, dfs):
    small, large = ml(SMALL), ml(larger)
    row, chi2 = nw.compare(small=small, large=large).loc["large"], 2 * (large.loglik - small.loglik)
    assert (row["against"], row["df"], row["bic"]) == ("small", dfs[-1], large.criteria["bic"])
    assert [row["chi2"], row["p_value"]] == pytest.approx([chi2, stats.chi2.sf(chi2, dfs).mean()], abs=1e-6)


def test_a_first_variance_halves_the_p_value():
    data = DATA.assign(y=DATA["noise"] + 0.25 * DATA["z"])
    row = nw.compare(nw.lmm("y ~ x", data), nw.lmm(SMALL, data)).iloc[1]
    assert row["p_value"] == pytest.approx(stats.chi2.sf(row["chi2"], 1) / 2)


def test_logistic_fits_are_tested_too():
    small, large = (nw.glmm(f"passed ~ {terms} + (1 | school)", DATA) for terms in ("x", "x + track"))
    assert nw.compare(large, small)["p_value"].iloc[0] == pytest.approx(np.exp(small.loglik - large.loglik))


@pytest.mark.parametrize(
    ("small", "large"),
    [(SMALL, "y ~ z + track + (1 | school)"), (SMALL, "y ~ x + z + (1 | zone)"), ("y ~ (x || school)", LARGE)],
)
def test_models_that_are_not_nested_get_criteria_but_no_test(small, large):
    table = nw.compare(ml(small), ml(large))
    assert table["p_value"].isna().all()
    assert table["aic"].notna().all()
    assert any("special case" in note for note in table.notes)


def test_how_a_grouping_is_written_does_not_hide_nesting():
    table = nw.compare(ml("y ~ x + (1 | room_id)"), ml("y ~ x + (1 | school/room)"))
    assert table["df"].iloc[1] == 1


def test_fits_to_a_shuffled_copy_are_comparable():
    table = nw.compare(ml(SMALL), ml(LARGE, DATA.sample(frac=1, random_state=0)))
    assert table["chi2"].iloc[1] == pytest.approx(nw.compare(ml(SMALL), ml(LARGE))["chi2"].iloc[1], abs=1e-5)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({}, {"data": DATA[1:]}, "different rows"),
        ({"data": DATA[:-1]}, {"data": DATA[1:]}, "different rows|different outcomes"),
        ({}, {"formula": "I(2 * y) ~ x + (1 | school)"}, "different scales"),
        ({}, {"method": "reml"}, "different estimators"),
        ({}, {"method": "pairwise"}, "different estimators"),
        ({}, {"survey": SURVEY}, "different estimators|different weights"),
        ({"survey": SURVEY}, {"survey": nw.Survey(**WEIGHTS, scale="effective")}, "different weights"),
        ({"method": "reml"}, {"method": "reml", "formula": LARGE}, "REML and different fixed effects"),
        ({"method": "reml"}, {"method": "reml", "data": DATA.assign(x=DATA["x"] * 2)}, "REML"),
    ],
)
def test_likelihoods_of_different_things_are_refused(first, second, message):
    with pytest.raises(nw.InputError, match=message):
        nw.compare(*(ml(**{"formula": SMALL} | options) for options in (first, second)))


def test_a_density_and_a_probability_are_not_compared():
    formula = "absences ~ x + (1 | school)"
    with pytest.raises(nw.InputError, match="cannot be compared") as error:
        nw.compare(ml(formula), nw.glmm(formula, DATA, family="poisson"))
    assert "FIML" not in str(error.value)


def test_two_binary_outcomes_with_as_many_events_are_not_compared():
    data = DATA.assign(other=DATA["passed"].to_numpy()[::-1])
    with pytest.raises(nw.InputError, match="different outcomes"):
        nw.compare(nw.glmm("passed ~ x + (1 | school)", data), nw.glmm("other ~ x + z + (1 | school)", data))


def test_the_same_weights_on_other_rows_are_not_compared():
    data = DATA.assign(other=DATA["w"].to_numpy()[::-1])
    with pytest.raises(nw.InputError, match="different weights"):
        nw.compare(*(ml("y ~ x", data, survey=nw.Survey(total_weight=name)) for name in ("w", "other")))


@pytest.mark.parametrize(
    "options",
    [
        {"se": "robust"},
        {"survey": SURVEY},
        {"survey": nw.Survey(**WEIGHTS, scale="raw", strata="zone")},
        {"survey": nw.Survey(**WEIGHTS, jackknife_zone="zone", jackknife_half="half")},
        {"survey": SURVEY, "method": "pairwise"},
    ],
    ids=["robust", "weights", "raw", "zones", "pairwise"],
)
def test_the_scaled_test_is_close_to_the_wald_test(options):
    small, large = ml(SMALL, **options), ml("y ~ x + noise + (1 | school)", **options)
    row = nw.compare(small, large).iloc[1]
    assert row["test"].startswith("scaled")
    assert row["chi2"] == pytest.approx(large.wald("noise")["chi2"].item(), rel=0.05)


def test_pooled_fits_get_no_likelihood_ratio_test():
    frames = [DATA, DATA.assign(y=DATA["y"] + 0.1 * DATA["noise"])]
    table = nw.compare(ml(SMALL, frames), ml(LARGE, frames))
    assert table["p_value"].isna().all()
    assert any("wald()" in note for note in table.notes)


def test_a_design_based_wald_test_is_hotellings():
    fit = ml(LARGE, survey=SURVEY, se="robust")
    beta, covariance = block(fit, "fixed")[2:], fit.covariance().to_numpy()[2:4, 2:4]
    chi2 = beta @ np.linalg.solve(covariance, beta)
    statistic = chi2 * 38 / (39 * 2)
    assert fit.wald("track").iloc[0].tolist() == pytest.approx([chi2, statistic, 2, 38, stats.f.sf(statistic, 2, 38)])


def test_a_joint_test_does_not_depend_on_the_reference_category():
    data = DATA.assign(kind=np.select([DATA["school"] < 2, DATA["a"] == 1], ["rare", "one"], "other"))
    data["y"] += 2.0 * (data["kind"] == "rare") - 0.5 * data["a"]
    tests = [nw.lmm(f"y ~ {term} + (1 | school)", data).wald(term) for term in ("C(kind, 'one')", "C(kind, 'rare')")]
    assert tests[0]["F"].item() == pytest.approx(tests[1]["F"].item())
    assert tests[0]["df_error"].item() == pytest.approx(tests[1]["df_error"].item(), rel=0.3)


@pytest.mark.parametrize(("terms", "message"), [((), "Name the terms"), (("trak",), "Did you mean 'track'")])
def test_wald_needs_known_terms(terms, message):
    with pytest.raises(nw.InputError, match=message):
        ml(LARGE).wald(*terms)
