"""What a Bayesian fit offers and refuses. The data are simulated."""

import pickle

import numpy as np
import pytest
from arviz_stats.base import array_stats
from contextual_data import by_label, contextual, schools
from linear_data import block
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.inference.bayes import chains

DATA, FEW = schools(), schools(8)


def mixed(data=DATA, formula="y ~ x + z + (1 | school)", **options):
    return nw.lmm(formula, data, **{"method": "bayes", "draws": 200} | options)


def latent(data=DATA, formula="y ~ x + z", **options):
    return contextual(data, formula, **{"method": "bayes", "draws": 200} | options)


def observed(data=DATA, **options):
    return latent(data, means="observed", **options)


every_model = pytest.mark.parametrize("model", [mixed, latent, observed])


@every_model
def test_the_table_and_diagnostics_describe_the_draws(model):
    fit = model(draws=None)
    draws, table, posterior = fit.draws, fit.tidy(0.9), fit.to_arviz()["posterior"]
    expected = [draws.median(), draws.std(), draws.quantile(0.05), draws.quantile(0.95)]
    assert_allclose(table[["estimate", "se", "lower", "upper"]].T, expected)
    assert list(posterior) == list(draws)
    values = posterior["residual"]
    assert_allclose(values[2], draws.loc[2, "residual"])
    tail = array_stats.ess(values, method="tail", prob=0.05)
    assert_allclose(fit.diagnostics.loc["residual"], [array_stats.rhat(values), array_stats.ess(values), tail])
    assert fit.converged
    assert not fit.notes


@every_model
def test_with_many_clusters_bayes_is_close_to_maximum_likelihood(model):
    data = schools(300)
    fit, best = model(data), model(data, method="ml", draws=None)
    table = best.tidy()
    assert_allclose((fit.tidy()["estimate"] - table["estimate"]) / table["se"], 0, atol=0.4)
    assert_allclose(fit.tidy()["se"], table["se"], rtol=0.15)
    assert best.loglik - 0.5 < fit.loglik < best.loglik
    assert fit.n_params == best.n_params
    assert_allclose(fit.predict(data), best.predict(), atol=0.05)
    added, expected = (nw.value_added(each, "Intercept").sort_index() for each in (fit, best))
    assert_allclose(added[["estimate", "se"]], expected[["estimate", "se"]], atol=0.08)
    assert fit.simulate(1)["y"].std() == pytest.approx(data["y"].std(), rel=0.15)


@every_model
def test_draws_repeat_whatever_the_threads(model, monkeypatch):
    found = []
    for threads in "13":
        monkeypatch.setenv("NESTWISE_THREADS", threads)
        found.append(model().draws)
    assert found[0].equals(found[1])
    assert not found[0].equals(model(seed=1).draws)


@every_model
def test_a_pickled_fit_is_the_same(model):
    fit = model()
    copy = pickle.loads(pickle.dumps(fit))
    assert str(copy) == str(fit)
    assert copy.simulate(0).equals(fit.simulate(0))


@pytest.mark.parametrize("n_chains", [1, 4])
def test_too_few_draws_have_not_converged(n_chains):
    fit = mixed(draws=21, chains=n_chains)
    assert fit.draws.shape == (21 * n_chains, 5)
    assert np.isfinite(fit.diagnostics).all(axis=None)
    assert not fit.converged
    assert "have not converged" in fit.notes[0]


def test_chains_are_lengthened_until_they_are_adequate(monkeypatch):
    monkeypatch.setattr(chains, "FIRST_DRAWS", 25)
    fit = mixed(draws=None)
    length = len(fit.draws) // 4
    assert fit.converged
    assert mixed(draws=length).draws.equals(fit.draws)
    assert not mixed(draws=length // 2).converged


def test_names_for_arviz_have_no_slash():
    assert "I(x ÷ 10)" in mixed(formula="y ~ I(x / 10) + (1 | school)").to_arviz()["posterior"]


@pytest.mark.parametrize(
    ("model", "given", "name"),
    [
        (mixed, "x", "x"),
        *((model, name, name) for model in (latent, observed) for name in ("Intercept", "within[x]", "contextual[x]")),
        *((model, "z", "between[z]") for model in (latent, observed)),
        (latent, "between[x]", "between[x]"),
    ],
)
def test_a_narrow_coefficient_prior_is_the_posterior(model, given, name):
    draws = model(coefficient_prior={given: "normal(0.7, 0.001)"}).draws[name]
    assert draws.mean() == pytest.approx(0.7, abs=2e-4)
    assert draws.std() == pytest.approx(0.001, rel=0.1)


def test_a_prior_on_the_contextual_effect_replaces_the_default():
    default = latent().posterior.coefficient_priors
    assert default == {"between[x]": pytest.approx((0, 2.5 * DATA["y"].std() / DATA["x"].std()))}
    given = latent(coefficient_prior={"contextual[x]": "normal(0, 9)"}).posterior.coefficient_priors
    assert given == {"contextual[x]": (0, 9)}


@every_model
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": "inverse_gamma(0, 0)"}, "improper"),
        ({"prior": "inverse_gamma(1, 0)"}, "improper"),
        ({"prior": "inverse_gamma(-1, 0)", "data": schools(4)}, "improper"),
        ({"prior": "uniform(0, inf)"}, "prior must be"),
        ({"prior": "uniform(1, 5)"}, "prior must be"),
        ({"prior": "cauchy"}, "prior must be"),
        ({"prior": "uniform(0, 0.5)"}, "Raise its limit"),
        ({"coefficient_prior": {"z": "normal(0, 0)"}}, "positive SD"),
        ({"coefficient_prior": {"age": "normal(0, 1)"}}, "no parameter 'age'"),
        ({"survey": nw.Survey(within_weight="w")}, "no survey"),
        ({"se": "robust"}, "se applies only"),
        ({"data": [DATA, DATA]}, "imputations"),
        ({"chains": 0}, "chains"),
        ({"draws": 5}, "draws"),
        ({"draws": 10**8}, "At most"),
        ({"seed": -1}, "seed"),
    ],
)
def test_refusals(model, options, message):
    with pytest.raises(nw.InputError, match=message):
        model(**options)


def test_a_term_with_several_coefficients_needs_its_block():
    with pytest.raises(nw.InputError, match=r"`within\[x\]`, `between\[x\]`, `contextual\[x\]`"):
        latent(coefficient_prior={"x": "normal(0, 1)"})


def test_a_uniform_prior_must_also_hold_the_predictors_variances():
    with pytest.raises(nw.InputError, match="Raise its limit"):
        latent(DATA.assign(x=100 * DATA["x"]), prior="uniform(0, 1000)")
    assert any("presses" in note for note in latent(DATA.assign(x=26 * DATA["x"]), prior="uniform(0, 1000)").notes)
    assert not latent(prior="uniform(0, 1000)").posterior.pressed


@every_model
@pytest.mark.parametrize("unit", [1, 1e-6])
def test_a_prior_that_swamps_the_data_in_their_units_is_noted(model, unit):
    fit = model(DATA.assign(y=unit * DATA["y"]), prior="inverse_gamma(0.001, 0.001)")
    assert any("is not vague" in note for note in fit.notes) == (unit < 1)


def test_a_chain_that_breaks_down_is_an_error():
    with pytest.raises(nw.InputError, match="determine the outcome"):
        mixed(DATA.assign(y=DATA["x"] + DATA["school"] % 5))


def test_standardised_effects_are_summaries_of_the_draws():
    fit = latent(formula="y ~ x", draws=51, chains=1)
    scaled = by_label(fit.standardised())
    assert scaled["r2", "within"] == pytest.approx(scaled["within", "x"] ** 2)
    assert scaled == pytest.approx(by_label(contextual(DATA).standardised()), abs=0.06)


@every_model
def test_prior_sensitivity_refits_under_each_prior(model):
    fit = model(FEW, seed=3)
    found, flat = nw.prior_sensitivity(fit), "inverse_gamma(-1, 0)"
    assert list(found.estimates["prior"].unique()) == [
        "half_t",
        "inverse_gamma(0.001, 0.001)",
        flat,
        "uniform(0, 1000)",
    ]
    assert found.fits[flat].draws.equals(model(FEW, seed=3, prior=flat).draws)
    assert block(found.fits[flat], "variance") > block(found.fits["inverse_gamma(0.001, 0.001)"], "variance")
    shifts = [(other.tidy()["estimate"] - fit.tidy()["estimate"]) / fit.tidy()["se"] for other in found.fits.values()]
    assert f"The largest shift is {np.abs(shifts).max():.2f} posterior SDs" in str(found)


def test_prior_sensitivity_skips_an_unsuitable_prior_unless_it_was_asked_for():
    fit = mixed(DATA.assign(y=100 * DATA["y"]))
    found = nw.prior_sensitivity(fit)
    assert "uniform(0, 1000)" not in found.fits
    assert any("rules out" in note for note in found.notes)
    with pytest.raises(nw.InputError, match="rules out"):
        nw.prior_sensitivity(fit, ["uniform(0, 1000)"])
    with pytest.raises(nw.InputError, match="method='bayes'"):
        nw.prior_sensitivity(contextual(DATA))


@pytest.mark.parametrize("model", [mixed, latent])
def test_chains_on_their_own_threads_agree_with_chains_in_lanes(model, monkeypatch):
    in_lanes = model(draws=3000).tidy()
    monkeypatch.setattr(chains, "LIGHT", 0)
    apart = model(draws=3000).tidy()
    assert (abs(apart["estimate"] - in_lanes["estimate"]) < 0.1 * in_lanes["se"]).all()
    assert_allclose(apart["se"], in_lanes["se"], rtol=0.1)


def test_value_added_warns_of_chains_that_have_not_converged():
    assert "have not converged" in " ".join(nw.value_added(mixed(draws=20)).notes)
