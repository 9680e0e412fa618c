"""Correlated residuals in growth: one class is lmm, and classes keep all that is done with them.

The likelihoods, gradients and errors with classes are among the cases of ``mixture_data``.
"""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from linear_data import assert_same_fit, block
from numpy.testing import assert_allclose
from residual_data import column, effects_covariance, estimates, residual_covariance, visits
from scipy import special, stats

import nestwise as nw
from nestwise.results.methods import methods
from nestwise.studies.planning.changes import Changes
from nestwise.studies.planning.plan import Plan

FRAME = visits(60, seed=1)
TWO_KINDS = visits(300, seed=2, classes=9, slopes=0)
AR1 = {"residual_correlation": "ar1", "time": "wave"}
UNSTRUCTURED = {"residual_correlation": "unstructured", "time": "wave"}
ONE_CLASS = [
    ("", UNSTRUCTURED | {"residual_by": "wave"}),
    (" + (1 | id)", AR1 | {"time": "age", "residual_by": "arm"}),
    (" + (1 | id) + (wave | site)", AR1),
]


def both(random, options, frame=FRAME, **more):
    formula = "y ~ wave + x" + random
    options = options | more | {"person": "id"}
    return nw.growth(formula, frame, **options), nw.lmm(formula, frame, method="ml", **options)


def of_model(fit, part):
    return fit.tidy().query("block != 'share'")[part].to_numpy()


@cache
def mixture():
    return nw.growth("y ~ wave + (1 | id)", TWO_KINDS, person="id", classes=2, class_residual="free", starts=8, **AR1)


@pytest.mark.parametrize(("random", "options"), ONE_CLASS)
def test_one_class_is_lmm(random, options):
    grown, mixed = both(random, options, se="robust")
    assert_allclose(grown.loglik, mixed.loglik, atol=1e-4)
    assert grown.n_params == mixed.n_params
    for part in ("estimate", "se", "lower"):
        assert_allclose(of_model(grown, part), of_model(mixed, part), rtol=2e-3, atol=2e-3)
    assert_allclose(grown.predict(), mixed.predict(), atol=2e-3)
    for level in mixed.sample.levels * bool(random):
        added = [nw.value_added(fit, "Intercept", group=level.name).sort_index() for fit in (grown, mixed)]
        assert_allclose(*(table["estimate"] for table in added), atol=2e-3)
        if level.name == "site":  # a weakly determined variance widens the errors in a way that depends on coordinates
            assert_allclose(*(table["se"] for table in added), rtol=0.05)


def test_one_class_is_lmm_in_long_series_and_under_the_jackknife():
    frame = visits(20, times=25, missing=0.3)
    grown, mixed = both(" + (1 | id)", AR1, frame, survey=nw.Survey(cluster_weight={"id": "id_w"}))
    assert_allclose(of_model(grown, "estimate"), of_model(mixed, "estimate"), rtol=2e-3, atol=2e-3)
    assert_allclose(of_model(grown, "se"), of_model(mixed, "se"), rtol=0.02)


def test_predictions_are_each_class_s_own_weighted_by_the_posterior():
    fit = mixture()
    values = estimates(fit)
    for person, rows in list(TWO_KINDS.groupby("id"))[:20]:
        logs, curves = [], []
        for k in (1, 2):
            own = f" (class {k})"
            mean = sum(values[term + own] * column(rows, term) for term in ("Intercept", "wave"))
            effects = effects_covariance(rows, values)
            v = effects + residual_covariance(rows, values, AR1, own)
            logs.append(np.log(values["share" + own]) + stats.multivariate_normal.logpdf(rows["y"], mean, v))
            curves.append(mean + effects @ np.linalg.solve(v, rows["y"] - mean))
        assert_allclose(fit.posterior().loc[person], special.softmax(logs), atol=1e-6)
        assert_allclose(fit.predict(rows), special.softmax(logs) @ curves, atol=1e-6)


def test_simulated_data_and_those_of_power_have_the_fitted_correlation():
    fit = mixture()
    plan = Plan.from_fit(fit, Changes({}, {}))
    rng = np.random.default_rng(0)
    for data in (fit.simulate(rng), plan.population.complete(plan.predictors(rng), rng)[0]):
        again = fit.refit(data).tidy()
        assert (np.abs(again["estimate"] - fit.tidy()["estimate"]) < 3.5 * again["se"]).all()
    assert block(fit, "residual_correlation", "lower")[0] > 0.2


def test_three_steps_agree_with_the_true_classes_where_those_are_clear():
    persons = TWO_KINDS.groupby("id", as_index=False).first()
    persons["later"] = 2 * persons["kind"] + np.random.default_rng(0).normal(size=len(persons))
    table = nw.class_outcomes(mixture(), "later", persons[["id", "later"]]).tidy()
    assert_allclose(table["estimate"][:2], persons.groupby("kind")["later"].mean(), atol=0.1)


def test_order_of_rows_unit_of_time_and_wide_data_change_nothing():
    fit = mixture()
    assert_same_fit(fit, fit.refit(TWO_KINDS.sort_values("x")), tolerance=2e-3)
    in_days = fit.refit(TWO_KINDS.assign(days=7 * TWO_KINDS["wave"]), time="days")
    assert_allclose(block(in_days, "residual_correlation")[1], block(fit, "residual_correlation")[0], atol=1e-3)
    wide = pd.pivot(TWO_KINDS, index="id", columns="wave", values="y").add_prefix("y").reset_index()
    assert_same_fit(fit, fit.refit(wide, wide={"y": list(wide)[1:], "wave": [0, 1, 2, 3]}), tolerance=2e-3)


def test_compare_constraints_and_the_texts_know_the_structure():
    fit = mixture()
    plain = fit.refit(TWO_KINDS, residual_correlation=None, time=None)
    assert nw.compare(plain, fit).iloc[1]["df"] == 1
    zero = fit.refit(TWO_KINDS, constraints=["`residual_correlation[rho]` == 0"])
    assert_allclose(zero.loglik, plain.loglik, atol=1e-3)
    assert "AR(1) over wave, within each id" in str(fit.summary())
    assert "AR(1) over wave, within each id" in methods(fit)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ wave", {"residual_correlation": "ar1"}, "needs time="),
        ("y ~ wave", {"time": "wave"}, "time applies only with residual_correlation"),
        ("y ~ wave", AR1 | {"time": "site"}, "'site' is repeated within"),
        ("y ~ wave", UNSTRUCTURED | {"time": "age"}, "the limit for unstructured"),
        ("y ~ wave + (1 | id)", UNSTRUCTURED | {"residual_by": "wave"}, "not identified.*random terms of id"),
        ("copied ~ 1", UNSTRUCTURED, "perfectly correlated"),
    ],
)
def test_bad_input_is_named(formula, options, message):
    frame = FRAME.assign(copied=FRAME.groupby("id")["y"].transform("first").where(FRAME["wave"] < 2, FRAME["y"]))
    with pytest.raises(nw.InputError, match=message):
        nw.growth(formula, frame, person="id", classes=2, starts=4, **options)
