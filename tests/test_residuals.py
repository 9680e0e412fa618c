"""Residual structures in lmm: against dense matrices, by invariants, under each design, and on bad input."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from linear_data import assert_maximum, assert_same_fit, block, derivatives, jacobian, public
from numpy.testing import assert_allclose
from residual_data import column, effects_covariance, estimates, residual_covariance, visits
from scipy import stats

import nestwise as nw
from nestwise.results.methods import methods
from nestwise.studies.planning.changes import Changes
from nestwise.studies.planning.plan import Plan

FRAME = visits(40, seed=1)
FIXED = "y ~ wave + x"
TERMS = ["Intercept", "wave", "x"]
AR1 = {"residual_correlation": "ar1", "time": "wave"}
UNEVEN = {"residual_correlation": "ar1", "time": "age"}
UNSTRUCTURED = {"residual_correlation": "unstructured", "time": "wave"}
MMRM = UNSTRUCTURED | {"residual_by": "wave", "person": "id"}
MODELS = {
    "by group alone": ("", {"residual_by": "arm"}),
    "by group": (" + (1 | id) + (1 | site)", {"residual_by": "arm"}),
    "ar1 alone": ("", AR1 | {"person": "id"}),
    "ar1 in three levels": (" + (1 | id) + (wave | site)", AR1 | {"residual_by": "arm"}),
    "uneven": (" + (1 | site)", UNEVEN | {"person": "id"}),
    "mmrm": ("", MMRM),
    "mmrm in sites": (" + (1 | site)", MMRM),
}
each_model = pytest.mark.parametrize("name", MODELS)


def fitted(name, frame=FRAME, **more):
    random, options = MODELS[name]
    return nw.lmm(FIXED + random, frame, **options, **more)


def design(frame):
    return np.column_stack([column(frame, term) for term in TERMS])


def covariance(frame, values, options):
    return residual_covariance(frame, values, options) + effects_covariance(frame, values)


def by_cluster(fit):
    names = list(fit.tidy()["name"])
    top = fit.sample.levels[-1].name if fit.sample.levels else None
    cluster = FRAME[top].to_numpy() if top else np.arange(len(FRAME))
    order = np.argsort(cluster, kind="stable")
    frame = FRAME.iloc[order]
    firsts = np.flatnonzero(np.diff(cluster[order], prepend=-1))

    def logliks(point):
        root = np.linalg.cholesky(covariance(frame, dict(zip(names, point, strict=True)), fit.spec.options))
        whitened = np.linalg.solve(root, frame["y"] - design(frame) @ point[:3])
        return np.add.reduceat(stats.norm.logpdf(whitened) - np.log(root.diagonal()), firsts)

    return logliks


@each_model
def test_maximum_and_sandwich_agree_with_dense_matrices(name):
    fit = fitted(name, method="ml", se="robust")
    assert fit.converged
    assert not fit.boundary
    assert_maximum(fit, by_cluster(fit), robust=True)


@pytest.mark.parametrize("name", ["by group", "uneven", "mmrm"])
def test_reml_and_satterthwaite_agree_with_dense_matrices(name):
    fit = fitted(name)
    table = fit.tidy()
    x, y = design(FRAME), FRAME["y"].to_numpy()

    def parts(point):
        v = covariance(FRAME, dict(zip(table["name"][3:], point, strict=True)), fit.spec.options)
        inverse = np.linalg.inv(v)
        phi = np.linalg.inv(x.T @ inverse @ x)
        left = y - x @ phi @ x.T @ inverse @ y
        logs = np.linalg.slogdet(v)[1] - np.linalg.slogdet(phi)[1] + (len(y) - 3) * np.log(2 * np.pi)
        return -(logs + left @ inverse @ left)[None] / 2, phi.diagonal()

    point = table["estimate"].to_numpy()[3:]
    value, variances = parts(point)
    inverse = derivatives(lambda at: parts(at)[0], point)[1]
    slopes = jacobian(lambda at: parts(at)[1], point)
    assert_allclose(fit.loglik, value[0], atol=1e-6)
    assert_allclose(table["se"], np.sqrt([*variances, *inverse.diagonal()]), rtol=2e-3)
    assert_allclose(table["df"][:3], 2 * variances**2 / (slopes @ inverse * slopes).sum(axis=1), rtol=2e-3)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.sampled_from(list(MODELS)), st.integers(0, 1000), st.sampled_from(["ml", "reml", "weighted"]))
def test_the_gradient_is_the_slope_of_the_value(name, seed, method):
    rng = np.random.default_rng(seed)
    spec = fitted(name, method="ml" if method == "weighted" else method).spec
    model = spec.prepare(visits(25, seed))
    tiers = model.weighting.tiers
    if method == "weighted":
        first = int(model.serial is not None)
        tiers = [*tiers[:first], *(rng.uniform(0.5, 2, tier.shape) for tier in tiers[first:])]
    engine = model.objective(tiers)
    points = engine.start + rng.normal(0, 0.2, (3, len(engine.start)))
    slopes = [jacobian(lambda at: engine.evaluate(at[None]).value[0], point, 1e-6) for point in points]
    assert_allclose(engine.evaluate(points).gradient, slopes, rtol=1e-5, atol=1e-5)


@each_model
def test_the_whitening_matrix_inverts_the_covariance_and_values_give_back_coordinates(name):
    fit = fitted(name)
    model, theta = fit.model, fit.estimates[0].optimum.theta
    w = model.structure.whitening(theta[None]).matrix().toarray() / model.linear.unit / np.exp(theta[3] / 2)
    r = residual_covariance(FRAME.iloc[fit.sample.rows], estimates(fit), fit.spec.options)
    assert_allclose(w @ r @ w.T, np.eye(len(r)), atol=1e-8)
    values = fit.tidy()["estimate"].to_numpy()
    assert_allclose(model.parameters(model.table.coordinates(values, 0 * theta)[None]).values[0], values, atol=1e-8)


@each_model
def test_the_order_of_rows_and_the_outcomes_unit_change_nothing(name):
    fit = fitted(name)
    assert_same_fit(fit, fitted(name, FRAME.sort_values("x")), ("estimate", "se", "lower", "upper"))
    scaled = fitted(name, FRAME.assign(y=1e6 * FRAME["y"] + 1e9))
    assert_allclose(block(scaled, "residual"), 1e12 * block(fit, "residual"), rtol=1e-4)
    assert_allclose(block(scaled, "residual_correlation"), block(fit, "residual_correlation"), atol=1e-4)


@pytest.mark.parametrize("unit", [365.25, 1 / 12])
@pytest.mark.parametrize(("time", "rho"), [("wave", 0.5), ("wave", -0.5), ("age", 0.5)])
def test_time_in_another_unit_gives_rho_to_a_power(time, rho, unit):
    frame = visits(rho=rho).assign(other=lambda rows: 2000 + unit * rows[time])
    first, second = (nw.lmm(FIXED + " + (1 | id)", frame, **AR1 | {"time": own}) for own in (time, "other"))
    assert_allclose(first.loglik, second.loglik, atol=1e-6)
    assert first.n_params == second.n_params
    for part in ("estimate", "lower", "upper"):
        original, rescaled = (block(fit, "residual_correlation", part) for fit in (first, second))
        assert np.sign(original[0]) == np.sign(rho) or part != "estimate"
        assert_allclose(np.sign(rescaled[0]) * abs(rescaled[0]) ** unit, original[0], atol=2e-3)
        lag = float(second.tidy()["term"].iloc[-1].removeprefix("lag "))
        assert_allclose(abs(rescaled[1]), abs(original[0]) ** (lag / unit), atol=2e-3)
    assert any("changes its sign" in note for note in second.notes) == (rho < 0)


def test_a_negative_autocorrelation_at_uneven_times_is_near_zero_with_a_note():
    frame = visits(rho=-0.6)
    formula = FIXED + " + (1 | id) + (wave | site)"
    fit = nw.lmm(formula, frame, **UNEVEN)
    assert fit.converged
    assert fit.loglik > nw.lmm(formula, frame).loglik - 1e-6
    assert 0 <= block(fit, "residual_correlation")[0] < 0.01
    assert "wave's number" in " ".join(fit.notes)


def test_intervals_of_correlations_stay_in_their_range():
    for options in (AR1, UNEVEN, UNSTRUCTURED):
        rows = nw.lmm(FIXED, visits(10, rho=0.97, missing=0), person="id", **options).tidy(0.9999)
        rows = rows[rows["block"] == "residual_correlation"]
        assert ((rows["lower"] > -1) & (rows["lower"] < rows["estimate"]) & (rows["upper"] < 1)).all()


def test_complete_mmrm_gives_each_visits_t_test():
    frame = visits(30, missing=0)
    row = nw.lmm("y ~ C(wave) * arm", frame, **MMRM).tidy().set_index("term").loc["arm[T.placebo]"]
    first = frame[frame["wave"] == 0]
    test = stats.ttest_ind(*(first.loc[first["arm"] == arm, "y"] for arm in ("placebo", "drug")))
    assert_allclose([row["estimate"] / row["se"], row["df"], row["p_value"]], [test[0], 28, test[1]], rtol=1e-4)


def test_variances_by_group_give_welchs_test():
    row = nw.lmm("y ~ arm", FRAME, residual_by="arm").tidy().iloc[1]
    test = stats.ttest_ind(*(FRAME.loc[FRAME["arm"] == arm, "y"] for arm in ("placebo", "drug")), equal_var=False)
    assert_allclose([row["df"], row["p_value"]], [test.df, test.pvalue], rtol=1e-4)


def test_agrees_with_nlme_on_the_orthodontic_data():
    fit = nw.lmm("distance ~ age", public("nlme", "Orthodont"), person="Subject", **AR1 | {"time": "age"})
    assert_allclose(fit.loglik, -228.5634, atol=1e-3)
    assert_allclose(estimates(fit)["residual_correlation[lag 2]"], 0.69841, atol=1e-4)


def test_a_variance_may_be_zero_where_random_effects_take_its_place():
    frame = visits(rho=0, missing=0).sort_values(["id", "wave"])
    means = frame.groupby("id")["y"].transform("mean")
    frame["y"] = frame["y"].where(frame["wave"] > 0, 1.1 * means)
    fit = nw.lmm("y ~ C(wave) + (1 | id)", frame, residual_by="wave")
    assert fit.converged
    assert block(fit, "residual")[0] == 0
    assert "Estimated at zero" in fit.notes[0]
    assert_allclose(block(fit, "variance")[0], frame.loc[frame["wave"] == 0, "y"].var(), rtol=1e-3)


def test_effects_predictions_and_icc_agree_with_dense_matrices():
    fit = nw.lmm(FIXED + " + (1 | id) + (1 | site)", FRAME, residual_by="arm", **AR1)
    values = estimates(fit)
    fixed = design(FRAME) @ block(fit, "fixed")
    pull = np.linalg.solve(covariance(FRAME, values, fit.spec.options), FRAME["y"] - fixed)
    assert_allclose(fit.predict(), fixed + effects_covariance(FRAME, values) @ pull, atol=1e-8)
    of_sites = pd.Series(pull).groupby(FRAME["site"].to_numpy()).sum() * values["variance[site: Intercept]"]
    assert_allclose(nw.value_added(fit)["estimate"].sort_index(), of_sites, atol=1e-8)
    total = block(fit, "variance").sum() + residual_covariance(FRAME, values, fit.spec.options).diagonal().mean()
    assert_allclose(fit.icc()["estimate"], block(fit, "variance") / total)


@pytest.mark.parametrize("name", ["ar1 in three levels", "mmrm"])
def test_simulated_outcomes_have_the_fitted_covariance(name):
    frame = visits(1500, missing=0.1)
    fit = fitted(name, frame)
    again = fit.refit(fit.simulate(1)).tidy()
    assert (np.abs(again["estimate"] - fit.tidy()["estimate"]) < 3.5 * again["se"]).all()


def test_constraints_give_the_simpler_structures():
    ar1 = fitted("ar1 alone")
    assert_allclose(
        ar1.refit(FRAME, constraints=["`residual_correlation[rho]` == 0"]).loglik, nw.lmm(FIXED, FRAME).loglik
    )
    in_days = ar1.refit(FRAME.assign(wave=7 * FRAME["wave"]), constraints=["`residual_correlation[rho]` == 0"])
    assert list(block(in_days, "residual_correlation")) == [0, 0]
    assert_allclose(block(in_days, "residual"), block(nw.lmm(FIXED, FRAME), "residual"))
    pairs = [f"`residual_correlation[{a},{b}]`" for a in range(4) for b in range(a + 1, 4)]
    equal = [f"{pairs[0]} == {other}" for other in pairs[1:]]
    symmetric = nw.lmm(FIXED, FRAME, person="id", constraints=equal, **UNSTRUCTURED)
    intercept = nw.lmm(FIXED + " + (1 | id)", FRAME)
    assert_allclose(symmetric.loglik, intercept.loglik, atol=1e-6)
    assert_allclose(block(symmetric, "fixed", "df"), block(intercept, "fixed", "df"), rtol=1e-3)
    tied = fitted("by group alone", constraints=["`residual[drug]` == `residual[placebo]`", "wave == x"])
    assert_allclose(tied.loglik, nw.lmm(FIXED, FRAME, constraints=["wave == x"]).loglik, atol=1e-6)


def test_compare_knows_which_structures_are_nested():
    plain = nw.lmm(FIXED, FRAME)
    ar1 = fitted("ar1 alone")
    uneven = nw.lmm(FIXED, FRAME, person="id", **UNEVEN)
    intercept = nw.lmm(FIXED + " + (1 | id)", FRAME)
    by_arm = fitted("by group alone")
    mmrm = fitted("mmrm")
    for small, large, df in [(plain, by_arm, 1), (plain, ar1, 1), (ar1, mmrm, 8), (intercept, mmrm, 8)]:
        row = nw.compare(small, large).iloc[1]
        assert (row["df"], row["test"]) == (df, "likelihood ratio")
    assert "boundary" in nw.compare(plain, uneven).iloc[1]["test"]
    for small, large in [(uneven, mmrm), (by_arm, mmrm)]:
        assert nw.compare(small, large).reindex(columns=["p_value"])["p_value"].isna().all()


@pytest.mark.parametrize("name", ["by group", "uneven", "mmrm in sites"])
def test_a_weight_is_so_many_copies(name):
    copies = pd.concat(
        FRAME[FRAME["site_w"] > n].assign(site=lambda f, n=n: f["site"] + 100 * n, id=lambda f, n=n: f["id"] + 100 * n)
        for n in range(3)
    )
    weighted = fitted(name, survey=nw.Survey(cluster_weight="site_w", scale="raw"))
    assert_same_fit(weighted, fitted(name, copies, method="ml"), ["estimate"], 1e-3)


def test_a_rows_weight_is_so_many_copies_under_variances_by_group():
    survey = nw.Survey(within_weight="row_w", scale="raw")
    copies = FRAME.loc[FRAME.index.repeat(FRAME["row_w"])]
    assert_same_fit(fitted("by group", survey=survey), fitted("by group", copies, method="ml"), ["estimate"], 1e-3)


@pytest.mark.parametrize("name", ["uneven", "mmrm in sites"])
def test_the_jackknife_and_replicates_are_refits_without_each_site(name):
    fit = fitted(name, method="ml", se="jackknife")
    refits = [fitted(name, FRAME[FRAME["site"] != site], method="ml").tidy() for site in range(8)]
    moves = np.array([rows["estimate"] - fit.tidy()["estimate"] for rows in refits])
    assert_allclose(fit.tidy()["se"], np.sqrt(7 / 8 * (moves**2).sum(axis=0)), rtol=5e-3)
    replicates = {f"r{site}": (FRAME["site"] != site) * 8 / 7 for site in range(8)}
    survey = nw.Survey(cluster_weight="one", replicate_weights=list(replicates), replicate_method="jk1")
    assert_same_fit(fit, fitted(name, FRAME.assign(one=1, **replicates), survey=survey), tolerance=5e-3)


@pytest.mark.parametrize("options", [MMRM, AR1 | {"person": "id", "time": "days"}])
def test_power_draws_correlated_residuals(options):
    fit = nw.lmm(FIXED, FRAME.assign(days=FRAME["age"] * 365), **options)
    plan = Plan.from_fit(fit, Changes({}, {}))
    rng = np.random.default_rng(0)
    again = fit.refit(plan.population.complete(plan.predictors(rng, 1500), rng)[0]).tidy()
    assert (np.abs(again["estimate"] - fit.tidy()["estimate"]) < 3.5 * again["se"]).all()


def test_imputations_are_pooled():
    frames = [FRAME.assign(x=FRAME["x"] + np.random.default_rng(n).normal(0, 0.3, len(FRAME))) for n in range(2)]
    separate = [fitted("mmrm", frame).tidy()["estimate"] for frame in frames]
    assert_allclose(fitted("mmrm", frames).tidy()["estimate"], np.mean(separate, axis=0), atol=1e-6)


def test_a_fit_without_random_terms_says_what_it_is():
    frame = FRAME.assign(wave=FRAME["wave"].where(FRAME.index != FRAME.index[0]))
    fit = pickle.loads(pickle.dumps(nw.lmm("y ~ x", frame, **MMRM)))
    text = str(fit.summary())
    assert "Residual correlations" in text
    assert "1 missing wave" in text
    assert "ICC" not in text
    assert not fit.notes
    assert "unstructured over 4 values of wave" in methods(fit)
    assert "Residual correlations" in str(nw.side_by_side(fit))
    for ask in (fit.icc, fit.random_effects, lambda: nw.value_added(fit)):
        with pytest.raises(nw.InputError, match="no random"):
            ask()


ODD = FRAME.assign(
    one=1,
    half=FRAME["wave"] // 2,
    row=np.arange(len(FRAME)),
    first=np.arange(len(FRAME)) == 0,
    shifted=FRAME["wave"] + FRAME["id"] % 2,
    copied=FRAME.groupby("id")["y"].transform("first").where(FRAME["wave"] < 2, FRAME["y"]),
)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (FIXED, {"residual_correlation": "ar1", "person": "id"}, "needs time="),
        (FIXED, AR1, "Name the column of ids as person="),
        (FIXED, {"time": "wave"}, "time applies only with residual_correlation"),
        (FIXED, {"person": "id", "residual_by": "arm"}, "person applies only with residual_correlation"),
        (FIXED, {"residual_by": "one"}, "one value, so it would have no effect"),
        (FIXED, {"residual_by": "age"}, "the limit is 60"),
        (FIXED + " + first", {"residual_by": "first", "method": "ml"}, "'first' is True are fitted exactly"),
        (FIXED, AR1 | {"person": "row"}, "Every 'row' has one row"),
        (FIXED, AR1 | {"person": "id", "time": "arm"}, "must hold numbers"),
        (FIXED, AR1 | {"person": "id", "time": "half"}, "'half' is repeated within"),
        (FIXED, MMRM | {"time": "half"}, "'half' is repeated within"),
        (FIXED + " + (1 | site)", AR1, "tells them apart as person="),
        (FIXED + " + (1 | id)", AR1 | {"person": "site"}, "the lowest grouping, which is 'id'"),
        (FIXED, MMRM | {"time": "age"}, "the limit for unstructured correlations is 20"),
        (FIXED, MMRM | {"time": "shifted"}, "cannot be estimated: 0 and 4"),
        (FIXED, UNEVEN | {"person": "id", "constraints": ["`residual_correlation[rho]` == 0"]}, "At uneven times"),
        (FIXED, MMRM | {"constraints": ["`residual[0]` == 0"]}, "cannot be fixed at exactly 0"),
        ("copied ~ 1", MMRM, "perfectly correlated"),
        (FIXED + " + (1 | id)", MMRM, "not identified.*random terms of id"),
        (FIXED + " + (1 | id)", UNSTRUCTURED, "not identified.*random terms of id"),
        (FIXED + " + (0 + wave | id)", MMRM, "not identified.*random terms of id"),
        (FIXED + " + (1 | id)", AR1 | {"df": "kenward-roger"}, "kenward-roger' is not available"),
        (FIXED + " + (1 | id)", AR1 | {"method": "bayes"}, "not available with method='bayes'"),
        (FIXED + " + (1 | id)", {"residual_by": "arm", "method": "pairwise"}, "not available with method='pairwise'"),
        (FIXED + " + (1 | id)", AR1 | {"survey": nw.Survey(within_weight="row_w")}, "a whole id at a time"),
    ],
)
def test_bad_input_is_named(formula, options, message):
    with pytest.raises(nw.InputError, match=message):
        nw.lmm(formula, ODD, **options)


def test_two_waves_cannot_tell_an_autocorrelation_from_an_intercept():
    with pytest.raises(nw.InputError, match="not identified"):
        nw.lmm(FIXED + " + (1 | id)", visits(times=2), **AR1)
