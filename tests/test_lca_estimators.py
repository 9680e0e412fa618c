"""Two-step estimation and the weak prior."""

import numpy as np
import pytest
from mixture_data import ITEMS, Naive, Values, fitted, notes_of, rows_of, simulated_items

import nestwise as nw

TWO_STEP = ["predictors at both levels", "free slopes", "factor"]


def both_steps(name):
    second, data = fitted(name, estimator="two-step")
    return fitted(name, membership=None, cluster_membership=None, membership_slopes="shared")[0], second, data


@pytest.mark.parametrize("name", [*TWO_STEP, "three classes"])
def test_two_step_keeps_the_items_of_the_model_without_predictors(name):
    first, second, data = both_steps(name)
    for column in ("estimate", "se"):
        np.testing.assert_allclose(*(np.sort(rows_of(fit, "item")[column]) for fit in (first, second)), atol=2e-4)
    one_step = fitted(name)[0]
    assert second.converged
    assert second.n_params == one_step.n_params
    assert first.loglik < second.loglik < one_step.loglik
    assert second.loglik == pytest.approx(Naive(second, data).by_cluster().sum(), abs=0.005)
    assert "two-step" in second.title


@pytest.mark.parametrize("name", TWO_STEP[:2])
def test_two_step_errors_match_the_stacked_equations(name):
    first, second, data = both_steps(name)
    one, two = Naive(first, data), Naive(second, data)
    first_keys, keys = one.values.free(), two.values.free()
    items = sum(key[0] == "item" for key in keys)
    (first_scores, first_information), (scores, information) = one.derivatives(first_keys), two.derivatives(keys)
    first_inverse, inverse = np.linalg.inv(first_information), np.linalg.inv(information[items:, items:])
    passed = -inverse @ information[items:, :items]
    by_model = inverse + passed @ first_inverse[:items, :items] @ passed.T
    influence = scores[:, items:] @ inverse + first_scores @ first_inverse[:, :items] @ passed.T
    sandwich = np.cov(influence.T) * len(influence)
    for fit, covariance in (second, by_model), (second.refit(data, se="robust"), sandwich):
        errors = Values.of(fit, "se")
        np.testing.assert_allclose([errors[key] for key in keys[items:]], covariance.diagonal() ** 0.5, rtol=0.005)


def with_holes(data):
    """A fifth of the pupils lack x, and three whole schools lack w."""
    return data.assign(x=data.x.mask(data.index % 5 == 0), w=data.w.mask(data.school % 10 == 3))


@pytest.mark.parametrize("se", ["model", "robust"])
@pytest.mark.parametrize("name", [*TWO_STEP, "three classes"])
def test_a_row_without_a_predictor_still_counts_in_the_first_step(name, se):
    first, second, data = both_steps(name)
    holes = with_holes(data)
    first, second = first.refit(data, se=se), second.refit(holes, se=se)
    columns = ["estimate", "se"]
    np.testing.assert_allclose(*(np.sort(rows_of(fit, "item")[columns], axis=0) for fit in (first, second)), atol=2e-4)
    complete = holes[list(second.model.classes.variables)].notna().all(axis=1)
    assert second.posterior()[1].notna().equals(complete)
    assert second.loglik == pytest.approx(Naive(second, holes[complete]).by_cluster().sum(), abs=0.005)
    assert f"fitted to {len(data)} rows" in str(second)


def test_two_step_errors_with_missing_predictors_agree_with_replicates():
    data = with_holes(simulated_items(schools=120, size=15)).assign(one=1.0)
    data = data.assign(zone=data.school // 2, half=data.school % 2)
    options = {"cluster": "school", "cluster_classes": 2, "membership": "~ x + w", "estimator": "two-step"}
    designs = {"strata": "zone"}, {"jackknife_zone": "zone", "jackknife_half": "half"}
    fits = [nw.lca(ITEMS[:4], data, classes=2, survey=nw.Survey(cluster_weight="one", **d), **options) for d in designs]
    np.testing.assert_allclose(*(rows_of(fit, "membership")["se"][-2:] for fit in fits), rtol=0.06)


def test_two_steps_under_imputation_pool_the_separate_fits():
    data = with_holes(simulated_items(missing=0))
    frames = [data.assign(a=data.a.mask(data.index % 7 == n, 1)) for n in range(2)]
    options = {"classes": 2, "membership": "~ x", "estimator": "two-step"}
    each = [nw.lca(ITEMS, frame, **options).tidy()["estimate"] for frame in frames]
    np.testing.assert_allclose(nw.lca(ITEMS, frames, **options).tidy()["estimate"], np.mean(each, axis=0), atol=1e-4)


def simulated_separation():
    """Nobody in the first class has ``marker``, and everybody in the second answers ``a`` with 1."""
    data = simulated_items(missing=0)
    clear = data[ITEMS].sum(axis=1)
    return data.assign(marker=(clear == 7) * (data.x > 0) * 1, a=data.a.mask(clear > 1, 1))


@pytest.mark.parametrize("estimator", ["one-step", "two-step"])
def test_separation_and_boundaries_are_named_and_not_printed(estimator):
    fit = nw.lca(ITEMS, simulated_separation(), classes=2, membership="~ marker", estimator=estimator)
    values, errors = Values.of(fit), Values.of(fit, "se")
    assert np.isnan(values.find("membership", "marker", 2))
    assert np.isfinite(errors.find("membership", "Intercept", 2))
    assert "Separation" in notes_of(fit)
    assert "On the boundary" in notes_of(fit)
    assert rows_of(fit, "item").query("estimate in [0, 1]")["se"].isna().all()
    assert fit.odds_ratios()["odds_ratio"].isna().all()


@pytest.mark.parametrize("estimator", ["one-step", "two-step"])
def test_the_weak_prior_keeps_everything_finite(estimator):
    data = simulated_separation()
    fit = nw.lca(ITEMS, data, classes=2, membership="~ marker", prior="weak", estimator=estimator)
    assert np.isfinite(fit.tidy()[["estimate", "se"]]).all(axis=None)
    assert abs(Values.of(fit).find("membership", "marker", 2)) < 15
    assert fit.loglik == pytest.approx(Naive(fit, data).by_cluster().sum(), abs=1e-6)
    assert "Prior" in str(fit)


@pytest.mark.parametrize("name", ["free variances", "predictors at both levels", "factor", "scaled slope"])
def test_the_weak_prior_hardly_moves_a_regular_fit(name):
    plain, weak = fitted(name)[0], fitted(name, prior="weak")[0]
    assert -0.005 < plain.loglik - weak.loglik < 0.3
    assert ((plain.tidy()["estimate"] - weak.tidy()["estimate"]).abs() / plain.tidy()["se"]).max() < 0.5


def test_the_weak_prior_is_one_typical_person_in_each_item():
    data = simulated_items(missing=0)
    fit = nw.lca(ITEMS[:5], data, classes=2, prior="weak")
    posterior, yes = fit.posterior().to_numpy(), data[ITEMS[:5]].to_numpy()
    chances = (posterior.T @ yes + yes.mean(axis=0) / 2) / (posterior.sum(axis=0) + 1 / 2)[:, None]
    np.testing.assert_allclose(rows_of(fit, "item")["estimate"][1::2], chances.ravel(), atol=1e-5)
