"""The jackknife against cold refits without each unit. The data are simulated."""

import numpy as np
import pytest
from linear_data import CLUSTERED, ITEMS, WEIGHTS, Case, pupils
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.engine.mixture.likelihood import Mixture
from nestwise.inference import resampling

DATA = pupils(14)
INTERCEPT = Case("lmm", "y ~ x + (1 | school)", {})
PAIRWISE = Case("lmm", "y ~ x + (1 | school)", {"method": "pairwise"})


def assert_jackknife(table, deviations, design_df, tolerance):
    squares = np.array(deviations) ** 2
    shown = table["se"].notna()
    assert shown.sum() >= 3
    assert_allclose(table["se"][shown], np.sqrt(squares.sum(axis=0))[shown], rtol=tolerance)
    df = np.minimum(3 * squares.sum(axis=0) ** 2 / (squares**2).sum(axis=0), design_df)
    assert_allclose(table["df"][shown], df[shown], rtol=4 * tolerance)


@pytest.mark.parametrize("case", [*CLUSTERED.values(), PAIRWISE], ids=[*CLUSTERED, "pairwise"])
def test_the_default_under_weights_leaves_out_each_cluster(case):
    data = case.lengthened(DATA)
    table = case.fit(data, **WEIGHTS).tidy()
    cold = case.with_errors("robust")
    refits = [cold.fit(data[data["school"] != school], **WEIGHTS).tidy()["estimate"] for school in range(14)]
    assert_jackknife(table, [(refit - table["estimate"]) * np.sqrt(13 / 14) for refit in refits], 13, 0.005)


@pytest.mark.parametrize("constraints", [None, ["x * z == 0.05"]])
def test_refits_from_the_linear_prediction_agree_with_cold_ones_and_are_short(constraints, monkeypatch):
    data = pupils(60)

    def fit(rows, se):
        return nw.glmm("absences ~ x + z + (1 | school)", rows, family="poisson", constraints=constraints, se=se)

    evaluations = []
    evaluate = Mixture.evaluate
    monkeypatch.setattr(Mixture, "evaluate", lambda *arguments: evaluations.append(1) or evaluate(*arguments))
    fit(data, "robust")
    for_the_fit = len(evaluations)
    table = fit(data, "jackknife").tidy()
    assert len(evaluations) - 2 * for_the_fit < 2 * 60
    refits = [fit(data[data["school"] != school], "model").tidy()["estimate"] for school in range(60)]
    assert_jackknife(table, [(refit - table["estimate"]) * np.sqrt(59 / 60) for refit in refits], 59, 0.005)


def test_a_stratum_makes_up_for_the_unit_left_out():
    data = DATA.assign(region=DATA["school"] % 3, town=DATA["school"] % 7)
    table = INTERCEPT(data, **WEIGHTS, strata="region").tidy()
    deviations = []
    for school in range(14):
        same = data["region"] == school % 3
        n = data.loc[same, "school"].nunique()
        factor = np.where(same, n / (n - 1), 1) * (data["school"] != school)
        refit = INTERCEPT.with_errors("robust")(data.assign(school_w=data["school_w"] * factor), **WEIGHTS)
        deviations.append((refit.tidy()["estimate"] - table["estimate"]) * np.sqrt((n - 1) / n))
    assert_jackknife(table, deviations, 11, 2e-3)


def test_reml_is_refitted_by_reml():
    table = nw.lmm(INTERCEPT.model, DATA, se="jackknife").tidy()
    refits = [nw.lmm(INTERCEPT.model, DATA[DATA["school"] != school]).tidy()["estimate"] for school in range(14)]
    assert_jackknife(table, [(refit - table["estimate"]) * np.sqrt(13 / 14) for refit in refits], 13, 5e-3)


def test_among_many_units_refitting_the_influential_ones_is_as_good_as_refitting_all(monkeypatch):
    data = pupils(400)
    data["school_w"] = np.random.default_rng(0).lognormal(0, 1, 400)[data["school"]]
    some = INTERCEPT(data, **WEIGHTS)
    monkeypatch.setattr(resampling, "MOST_REFITS", 400)
    every = INTERCEPT(data, **WEIGHTS)
    assert len(some.estimates[0].replicates.theta) < 100 < len(every.estimates[0].replicates.theta)
    assert_allclose(some.tidy()[["se", "df"]], every.tidy()[["se", "df"]], rtol=0.015)


def test_clusters_that_the_likelihood_ignores_still_widen_the_errors():
    options = {"classes": 2, "cluster": "school", "membership": "~ z"}
    default, asked = (nw.lca(ITEMS, DATA, **options, se=se) for se in (None, "jackknife"))
    assert_allclose(default.tidy()["se"], asked.tidy()["se"])
    assert "jackknife" in str(default)
    assert "model-based" in str(nw.lca(ITEMS, DATA, **options, se="model"))
    assert "model-based" in str(nw.lca(ITEMS, DATA, **options, cluster_classes=2))


def test_a_parameter_that_rests_on_one_unit_is_noted():
    fit = nw.lmm("y ~ x + I(school == 0) + (1 | school)", DATA, se="jackknife")
    assert any("rests on that unit alone" in note for note in fit.notes)


def test_errors_that_cannot_be_had_are_refused():
    with pytest.raises(nw.InputError, match="no model-based errors"):
        INTERCEPT.with_errors("model")(DATA, **WEIGHTS)
    with pytest.raises(nw.InputError, match="replicates give the errors"):
        INTERCEPT.with_errors("robust")(DATA, **WEIGHTS, jackknife_zone="zone", jackknife_half="half")
