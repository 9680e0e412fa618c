"""What is particular to growth models: their options, wide data and predictions."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from mixture_data import ONE_LEVEL, TWO_LEVEL, Naive, Values, assert_same_estimates, fitted, rows_of, simulated_growth

import nestwise as nw

WIDE = {"y": ["y0", "y1", "y2", "y3"], "t": [0, 1, 2, 3]}


def growth(formula=ONE_LEVEL, data=None, **options):
    return nw.growth(formula, simulated_growth() if data is None else data, **{"person": "child"} | options)


@pytest.mark.parametrize("formula", [ONE_LEVEL, TWO_LEVEL, "y ~ poly(t, 2) + C(kind) + (1 | school/child)"])
def test_one_class_is_the_linear_mixed_model(formula):
    fit, linear = growth(formula), nw.lmm(formula, simulated_growth(), method="ml")
    assert fit.loglik == pytest.approx(linear.loglik, abs=1e-5)
    assert fit.n_params == linear.n_params
    np.testing.assert_allclose(np.sort(fit.tidy()["estimate"]), np.sort(linear.tidy()["estimate"]), atol=1e-3)
    np.testing.assert_allclose(fit.predict(), linear.predict(), atol=1e-3)


def test_a_scaled_covariance_is_proportional_between_classes():
    by_class = rows_of(fitted("scaled covariance")[0], "variance")["estimate"].to_numpy().reshape(2, 3)
    np.testing.assert_allclose(by_class[0] / by_class[0, 0], by_class[1] / by_class[1, 0])


def test_loadings_follow_the_list_of_classes():
    assert rows_of(fitted("listed")[0], "loading")["estimate"].tolist() == [0, 1]
    assert rows_of(fitted("two listed")[0], "loading")["estimate"].tolist() == [1, 0, 1]
    assert rows_of(fitted("two levels")[0], "loading")["estimate"].abs().max() == 1


def test_a_list_finds_the_better_of_the_two_labellings():
    fit, data = fitted("listed")
    other = fit.refit(data, cluster_effects={"t": [1]})
    assert other.loglik == pytest.approx(fit.loglik, abs=0.005)
    np.testing.assert_allclose(other.posterior()[1], fit.posterior()[2], atol=0.005)


def test_separate_effects_of_two_terms_match_the_dense_grid():
    data = simulated_growth(schools=20, size=3)
    options = {"classes": 2, "cluster_effects": {"t": "separate"}, "random_membership": None}
    fit = growth("y ~ t + (1 | child) + (t | school)", data, **options)
    assert fit.loglik == pytest.approx(Naive(fit, data, points=31).by_cluster().sum(), abs=0.01)


def test_a_scaled_slope_starts_from_the_first_wave_wherever_time_has_its_zero():
    fit, data = fitted("two levels")
    data = data.assign(t=data["t"] + 3)
    later = fit.refit(data)
    assert later.loglik == pytest.approx(fit.loglik, abs=0.005)
    assert later.loglik == pytest.approx(Naive(later, data).by_cluster().sum(), abs=0.005)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"person": "pupil"}, "pupil"),
        ({"classes": 0}, "classes"),
        ({"classes": 2, "mixture": "~ z"}, "z"),
        ({"class_covariance": "same"}, "class_covariance"),
        ({"residual_by": "t"}, "residual_by"),
        ({"classes": 2, "cluster_classes": 2}, "cluster="),
        ({"classes": 2, "random_membership": "factor"}, "cluster="),
        ({"classes": 2, "membership": "~ z"}, "'z'"),
        ({"classes": 2, "cluster": "school", "cluster_classes": 2, "cluster_membership": "~ x"}, "'x'"),
        ({"classes": 2, "cluster_effects": {"t": [2]}}, "cluster"),
        ({"classes": 2, "formula": TWO_LEVEL, "cluster_effects": {"t": [3]}}, "1 to 2"),
        ({"classes": 2, "formula": TWO_LEVEL, "cluster_effects": {"z": "shared"}}, "'z'"),
        ({"formula": TWO_LEVEL, "cluster": "kind"}, "kind"),
        ({"cluster": "child"}, "child"),
        ({"wide": {"y": ["x", "w"], "t": [0, 1, 2]}}, "wide"),
    ],
    ids=str,
)
def test_impossible_options_are_refused_by_name(options, named):
    with pytest.raises(nw.InputError, match=named):
        growth(**options)


def wide_and_long():
    long = simulated_growth().assign(t=lambda data: data.wave)
    wide = long.pivot(index=["child", "school", "x"], columns="wave", values="y").add_prefix("y").reset_index()
    return wide, long


@pytest.mark.parametrize(
    "form", [lambda wide: wide, lambda wide: wide.set_index("child"), lambda wide: pl.DataFrame(wide.to_dict("list"))]
)
def test_wide_data_give_the_fit_of_long_data(form):
    wide, long = wide_and_long()
    options = {"classes": 2, "membership": "~ x", "residual_by": "t", "cluster": "school"}
    fit, expected = growth(data=form(wide), wide=WIDE, **options), growth(data=long, **options)
    assert_same_estimates(fit, expected)
    assert fit.n_obs == expected.n_obs
    np.testing.assert_allclose(fit.posterior(), expected.posterior(), atol=1e-4)
    assert fit.refit(fit.simulate(1)).n_obs == fit.n_obs
    assert fit.refit(form(wide), classes=1).n_obs == fit.n_obs
    assert len(nw.class_outcomes(fit, "x", form(wide)).tidy()) == 2


def test_a_fit_of_wide_data_predicts_for_wide_data():
    wide = wide_and_long()[0]
    fit = growth(data=wide, wide=WIDE, classes=2)
    seen = wide[WIDE["y"]].notna().to_numpy().ravel()
    np.testing.assert_allclose(fit.predict(wide)[seen], fit.predict()[seen])


def test_predictions_are_posterior_means_of_each_curve():
    fit, data = fitted("free covariance")
    values, expected = Values.of(fit), pd.Series(0.0, data.index)
    for child, rows in data.query("child < 10").groupby("child"):
        x = np.column_stack([np.ones(len(rows)), rows.t])
        for k, chance in fit.posterior().loc[child].items():
            mean = x @ [values.find("fixed", term, k) for term in ("Intercept", "t")]
            shared = x @ values.covariance("child", [("Intercept", None), ("t", None)], k) @ x.T
            total = shared + values.find("residual", k=k) * np.eye(len(x))
            expected[rows.index] += chance * (mean + shared @ np.linalg.solve(total, rows.y - mean))
    np.testing.assert_allclose(fit.predict()[data.child < 10], expected[data.child < 10], atol=1e-6)


@pytest.mark.parametrize("name", ["two levels", "latent class growth", "cluster mixture", "effects and random logits"])
def test_new_rows_are_predicted_like_the_fitted_ones(name):
    fit, data = fitted(name)
    shuffled = data.sample(50, random_state=1)
    pd.testing.assert_series_equal(fit.predict(shuffled.drop(columns="y")), fit.predict()[shuffled.index])
    assert (data.y - fit.predict()).std() < 0.5 * data.y.std()


def test_strangers_get_the_average_curve_and_a_class_its_own():
    fit = fitted("two levels")[0]
    values, new = Values.of(fit), pd.DataFrame({"t": [0.0, 2.0], "child": -1, "school": -1})
    curves = np.array([values.find("fixed", "Intercept", k) + values.find("fixed", "t", k) * new.t for k in (1, 2)])
    average = rows_of(fit, "share")["estimate"].to_numpy() @ curves
    np.testing.assert_allclose(fit.predict(new), average, atol=1e-4)
    np.testing.assert_allclose(fit.predict(new[["t"]], effects=False), average, atol=1e-4)
    np.testing.assert_allclose(fit.predict(new[["t"]], latent_class=2), curves[1], atol=1e-6)


def test_a_strangers_curve_follows_the_predictors_of_class():
    fit = fitted("three curves")[0]
    low, high = fit.predict(pd.DataFrame({"t": 3.0, "child": [-1, -2], "x": [-2.0, 2.0]}))
    assert abs(high - low) > 0.5
