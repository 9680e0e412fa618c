"""Linear mixed models against dense matrix algebra, on simulated data."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from linear_data import (
    assert_maximum,
    assert_same_fit,
    block,
    derivatives,
    jacobian,
    pupils,
    slope_covariance,
    slope_logliks,
    symmetric,
    with_intercept,
)
from numpy.testing import assert_allclose
from scipy import stats

import nestwise as nw

DATA = pupils(16, sizes=(5, 8)).assign(
    district=lambda frame: frame["zone"],
    y=lambda frame: frame["y"] + 2 * np.cos(frame["zone"]) + frame["x"] * (frame["school"] % 3),
)
SLOPE = "y ~ x + (x | school)"
DEEP = "y ~ x + (1 | room_id) + (x | school) + (1 | district)"


def same(name):
    ids = DATA[name].to_numpy()
    return ids[:, None] == ids


def deep_covariance(values):
    return values[0] * same("room_id") + slope_covariance(DATA, values[[1, 2, 3, 5]]) + values[4] * same("district")


def generalised_least_squares(covariance, reml):
    """The profiled log-likelihood of y ~ x, the coefficients and their covariance."""
    x, y, inverse = with_intercept(DATA, "x"), DATA["y"].to_numpy(), np.linalg.inv(covariance)
    spread = np.linalg.inv(x.T @ inverse @ x)
    beta = spread @ x.T @ inverse @ y
    loglik = -(np.linalg.slogdet(2 * np.pi * covariance)[1] + (y - x @ beta) @ inverse @ (y - x @ beta)) / 2
    return loglik + reml * np.linalg.slogdet(2 * np.pi * spread)[1] / 2, beta, spread


@pytest.mark.parametrize("method", ["ml", "reml"])
def test_four_levels_equal_the_dense_likelihood(method):
    fit = nw.lmm(DEEP, DATA, method=method)
    variances = fit.tidy()["estimate"].to_numpy()[2:]
    loglik, beta, spread = generalised_least_squares(deep_covariance(variances), method == "reml")
    assert fit.loglik == pytest.approx(loglik, abs=1e-6)
    assert_allclose(block(fit, "fixed"), beta, rtol=1e-6)
    assert_allclose(block(fit, "fixed", "se"), np.sqrt(np.diag(spread)), rtol=1e-5)
    slopes = jacobian(lambda at: generalised_least_squares(deep_covariance(at), method == "reml")[0], variances)
    assert_allclose(slopes, 0, atol=2e-3)


def test_reml_variance_errors_and_satterthwaite_equal_dense_derivatives():
    fit = nw.lmm(SLOPE, DATA)
    variances = fit.tidy()["estimate"].to_numpy()[2:]

    def solved(at):
        return generalised_least_squares(slope_covariance(DATA, at), True)

    inverse = derivatives(lambda at: np.array([solved(at)[0]]), variances)[1]
    slopes = jacobian(lambda at: np.log(np.diag(solved(at)[2])), variances)
    assert_allclose(fit.tidy()["se"][2:], np.sqrt(np.diag(inverse)), rtol=2e-3)
    assert_allclose(block(fit, "fixed", "df"), 2 / np.diag(slopes @ inverse @ slopes.T), rtol=2e-3)


def test_robust_errors_equal_a_sandwich_by_hand():
    fit = nw.lmm(SLOPE, DATA, method="ml", se="robust")
    assert_maximum(fit, lambda at: slope_logliks(DATA, at), robust=True)
    assert (fit.tidy()["df"] == 15).all()
    assert any("only 16 units" in note for note in fit.notes)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ 0 + x"])
def test_without_random_terms_it_is_least_squares(formula):
    x = DATA[["x"]].to_numpy() if "0" in formula else with_intercept(DATA, "x")
    beta, squares, *_ = np.linalg.lstsq(x, DATA["y"])
    fit, df = nw.lmm(formula, DATA), len(x) - len(beta)
    assert_allclose(block(fit, "fixed"), beta)
    assert_allclose(block(fit, "fixed", "se") ** 2, squares / df * np.diag(np.linalg.inv(x.T @ x)), rtol=1e-5)
    assert_allclose(block(fit, "fixed", "df"), df, rtol=1e-4)
    assert_allclose(fit.predict(), x @ beta)


def test_a_model_may_have_no_fixed_effects():
    fit = nw.lmm("y ~ 0 + (1 | school)", DATA)
    between, within = fit.tidy()["estimate"]
    covariance = between * same("school") + within * np.eye(len(DATA))
    assert fit.loglik == pytest.approx(stats.multivariate_normal.logpdf(DATA["y"], cov=covariance))


def test_random_effects_and_predictions_are_the_best_linear_ones():
    fit = nw.lmm(DEEP, DATA)
    values, x = fit.tidy()["estimate"].to_numpy(), with_intercept(DATA, "x")
    covariance, residuals = deep_covariance(values[2:]), DATA["y"].to_numpy() - x @ values[:2]
    pulls, spread = np.linalg.solve(covariance, residuals), symmetric(values[3:6])
    schools = pd.DataFrame(x * pulls[:, None]).groupby(DATA["school"]).sum() @ spread
    assert_allclose(fit.random_effects("school")[["Intercept", "x"]], schools, atol=1e-6)
    rooms = values[2] * pd.Series(pulls).groupby(DATA["room_id"]).sum()
    assert_allclose(fit.random_effects("room_id")["Intercept"], rooms, atol=1e-6)
    assert_allclose(fit.predict(), DATA["y"] - values[-1] * pulls, atol=1e-6)
    assert_allclose(fit.predict(effects=False), x @ values[:2], atol=1e-6)


def test_errors_of_effects_are_a_little_above_hendersons():
    fit = nw.lmm("y ~ x + (1 | school)", DATA)
    between, within = fit.tidy()["estimate"][2:]
    columns = np.hstack([with_intercept(DATA, "x"), pd.get_dummies(DATA["school"]).to_numpy(float)])
    equations = columns.T @ columns / within + np.diag([0, 0, *[1 / between] * 16])
    ratios = fit.random_effects()["Intercept_se"] / np.sqrt(np.diag(np.linalg.inv(equations))[2:])
    assert ratios.between(0.999, 1.3).all()


def test_new_rows_use_known_schools_and_the_mean_for_new_ones():
    fit = nw.lmm(SLOPE, DATA)
    new = pd.DataFrame({"x": [1.0, 1.0, np.nan, 1.0], "school": [3, 99, 3, np.nan]}, index=list("dcba"))
    mean, own = block(fit, "fixed").sum(), fit.random_effects().loc[3, ["Intercept", "x"]].sum()
    assert list(fit.predict(new).index) == list("dcba")
    assert_allclose(fit.predict(new), [mean + own, mean, np.nan, mean])
    assert_allclose(fit.predict(new[["x"]]), [mean, mean, np.nan, mean])


def test_ids_of_another_type_are_not_silently_new_schools():
    fit = nw.lmm(SLOPE, DATA)
    with pytest.raises(nw.InputError, match="school"):
        fit.predict(DATA.astype({"school": str}))


def test_an_unknown_option_of_predict_is_an_input_error():
    with pytest.raises(nw.InputError, match="effects"):
        nw.lmm(SLOPE, DATA).predict(effect=False)


def test_icc_and_its_error_follow_from_the_variances():
    fit = nw.lmm("y ~ x + (1 | school/room)", DATA)
    variances, covariance = fit.tidy()["estimate"].to_numpy()[2:], fit.covariance().to_numpy()[2:, 2:]
    slopes, icc = jacobian(lambda at: at[:2] / at.sum(), variances), fit.icc()
    assert list(icc.index) == ["school:room", "school"]
    assert_allclose(icc["estimate"], variances[:2] / variances.sum())
    assert_allclose(icc["se"] ** 2, np.diag(slopes @ covariance @ slopes.T), rtol=1e-3)
    assert ((icc["lower"] > 0) & (icc["lower"] < icc["estimate"]) & (icc["upper"] < 1)).all()


def test_icc_with_slopes_is_averaged_over_rows():
    fit = nw.lmm(SLOPE, DATA)
    variances = fit.tidy()["estimate"].to_numpy()[2:]
    total = np.diag(slope_covariance(DATA, variances)).mean()
    assert fit.icc()["estimate"].item() == pytest.approx(1 - variances[-1] / total)


def test_intervals_and_criteria_follow_their_definitions():
    fit, n = nw.lmm(SLOPE, DATA, method="ml"), len(DATA)
    fixed = fit.tidy(0.8).query("block == 'fixed'")
    assert_allclose(fixed["upper"], fixed["estimate"] + stats.t.ppf(0.9, fixed["df"]) * fixed["se"])
    assert_allclose(fixed["p_value"], 2 * stats.t.sf(abs(fixed["estimate"] / fixed["se"]), fixed["df"]))
    assert (block(fit, "variance", "lower")[:2] >= 0).all()
    penalties = {"aic": 2, "aic3": 3, "aicc": 2 * n / (n - 7), "caic": np.log(n) + 1, "bic": np.log(n)}
    penalties |= {"bic_clusters": np.log(16), "sabic": np.log((n + 2) / 24)}
    assert fit.criteria == pytest.approx({name: 6 * each - 2 * fit.loglik for name, each in penalties.items()})


def test_simulation_recovers_the_fit_it_was_drawn_from():
    fit = nw.lmm("y ~ x + (1 | room_id) + (x | school)", pupils(1500))
    again = fit.refit(fit.simulate(1)).tidy()
    assert (abs(again["estimate"] - fit.tidy()["estimate"]) < 3.5 * again["se"]).all()


def test_simulation_is_fresh_unless_seeded():
    fit = nw.lmm(SLOPE, DATA)
    assert fit.simulate(3).equals(fit.simulate(3))
    assert not fit.simulate().equals(fit.simulate())


def test_a_computed_outcome_can_be_simulated_and_refitted():
    fit = nw.lmm("log(y + 20) ~ x + (1 | school)", DATA)
    assert block(fit.refit(fit.simulate(0)), "fixed")[0] == pytest.approx(np.log(22), abs=0.15)


def test_value_added_ranks_the_random_effects():
    fit = nw.lmm(SLOPE, DATA)
    table = nw.value_added(fit, "x")
    assert_allclose(table[["estimate", "se"]], fit.random_effects()[["x", "x_se"]])
    assert_allclose(table.filter(like="prob_q").sum(axis=1), 1)
    assert table["persons"].tolist() == DATA.groupby("school").size().tolist()
    assert table["rank"].tolist() == table["estimate"].rank(ascending=False).tolist()
    assert table["rank"].between(table["rank_lower"], table["rank_upper"]).all()
    assert table.sort_values("estimate")["quintile"].iloc[[0, -1]].tolist() == [1, 5]


def test_taking_points_one_at_a_time_changes_nothing(monkeypatch):
    together = nw.lmm(DEEP, DATA)
    table, effects = together.tidy(), together.random_effects("school")
    monkeypatch.setattr("nestwise.engine.linear.hierarchy.NUMBERS_AT_ONCE", 1)
    singly = nw.lmm(DEEP, DATA)
    pd.testing.assert_frame_equal(singly.tidy(), table, rtol=1e-5)
    assert_allclose(singly.random_effects("school"), effects, rtol=1e-5)


def test_value_added_never_calls_rooms_persons():
    table = nw.value_added(nw.lmm("y ~ x + (1 | school/room)", DATA))
    assert (table["n_school:room"] == 3).all()
    assert table["rows"].tolist() == DATA.groupby("school").size().tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"term": "z"}, "no random term"), ({"group": "town"}, "no grouping"), ({"level": 95}, "between 0 and 1")],
)
def test_value_added_refuses_what_the_fit_lacks(options, message):
    with pytest.raises(nw.InputError, match=message):
        nw.value_added(nw.lmm(SLOPE, DATA), **options)


def test_a_fit_is_immutable_and_survives_pickling():
    fit = nw.lmm(SLOPE, DATA)
    copy = pickle.loads(pickle.dumps(fit))
    assert str(copy) == str(fit)
    assert copy.predict(DATA).equals(fit.predict(DATA))
    with pytest.raises(AttributeError):
        fit.loglik = 0


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 10**6), st.integers(3, 10), st.floats(-50, 50), st.sampled_from(["ml", "reml"]))
def test_small_fits_converge_and_ignore_the_origin_of_x(seed, schools, shift, method):
    data = pupils(schools, seed, (3, 8))
    fit, moved = (nw.lmm(SLOPE, data.assign(x=data["x"] + by), method=method) for by in (0, shift))
    assert fit.converged
    assert moved.loglik == pytest.approx(fit.loglik, abs=1e-5)
    assert fit.loglik >= nw.lmm("y ~ x + (x || school)", data, method=method).loglik - 1e-5
    assert fit.loglik >= nw.lmm("y ~ x + (1 | school)", data, method=method).loglik - 1e-5


def test_separate_terms_equal_the_double_bar():
    assert_same_fit(nw.lmm("y ~ x + (x || school)", DATA), nw.lmm("y ~ x + (1 | school) + (0 + x | school)", DATA))
