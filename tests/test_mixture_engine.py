"""The engine's analytic gradients, its quadrature where posteriors have two modes, and plain EM."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from mixture_data import CASES, ITEMS, Naive, assert_same_estimates, fitted, rows_of, simulated_items

import nestwise as nw
from nestwise.engine.quadrature.adaptive import Rule


@pytest.mark.parametrize("name", CASES)
def test_gradients_match_differences_under_weights_and_the_prior(name):
    fit, rng = fitted(name)[0], np.random.default_rng(0)
    mixture, theta = fit.model.mixture, fit.estimates[0].optimum.theta
    clusters = mixture.people.n_clusters
    weights = (rng.uniform(0.5, 1.5, n) for n in (len(mixture.people.weights), clusters))
    mixture = replace(mixture.reweighted(*weights), prior=True)
    mixture = replace(mixture, rule=Rule(np.full(clusters, 6), long=False))  # fine enough to be smooth
    theta, steps = theta + rng.uniform(0.03, 0.1, len(theta)), 1e-5 * np.eye(len(theta))
    value, gradient, curvature = mixture.evaluate(np.vstack([theta, theta + steps, theta - steps]))
    above, below = np.split(value[1:], 2)
    np.testing.assert_allclose(gradient[0], (above - below) / 2e-5, rtol=1e-4, atol=1e-3 if mixture.effects else 1e-5)
    assert (curvature > 0).all()


def simulated_ambiguous_schools(size, seed):
    """A school whose pupils are all alike is either a high school of the low class, or the reverse."""
    rng = np.random.default_rng(seed)
    school = np.repeat(np.arange(60), size)
    high = rng.random(len(school)) < rng.choice([0, 0.5, 1], 60)[school]
    data = pd.DataFrame({"school": school, "level": 3 * high + rng.normal(0, 1.5, 60)[school]})
    data["slope"] = rng.normal(0, 0.3, 60)[school]
    data = data.loc[data.index.repeat(4)].rename_axis("child").reset_index()
    data["t"] = data["wave"] = np.tile(np.arange(4), len(school))
    return data.assign(y=data.level + data.slope * data.t + rng.normal(0, 0.8, len(data)))


@pytest.mark.parametrize(
    ("effects", "size", "seed"), [("1", 1, 1), ("1", 2, 4), ("1", 3, 2), ("1", 3, 3), ("1", 12, 12), ("t", 4, 4)]
)
def test_quadrature_is_accurate_when_posteriors_have_two_modes(effects, size, seed):
    data = simulated_ambiguous_schools(size, seed)
    options = {"mixture": "~ 1", "cluster_effects": {"t": "shared"} if effects == "t" else None}
    options["random_membership"] = None  # the naive grid has room for two dimensions
    fit = nw.growth(f"y ~ t + ({effects} | school)", data, person="child", classes=2, **options)
    naive = Naive(fit, data, points=401 if effects == "1" else 101)
    classes, nodes = naive.posteriors()
    assert fit.loglik == pytest.approx(naive.by_cluster().sum(), abs=0.005)
    assert fit.converged
    np.testing.assert_allclose(fit.posterior(), classes, atol=0.005)
    means = nodes[0] @ naive.grid(naive.values)[0]["Intercept", None]
    added = nw.value_added(fit, at={"t": 0} if effects == "t" else None)
    np.testing.assert_allclose(added["estimate"], means, atol=0.01)


def test_plain_em_reaches_the_same_maximum():
    data = simulated_items(classes=3)
    yes, no = ((data[ITEMS[:5]] == code).to_numpy(float) for code in (1, 0))
    posterior = 0.1 + 0.7 * np.eye(3)[data.truth]
    for _ in range(1500):
        chances, shares = posterior.T @ yes / (posterior.T @ (yes + no)), posterior.mean(axis=0)
        joint = shares * np.exp(yes @ np.log(chances.T) + no @ np.log1p(-chances.T))
        posterior = joint / joint.sum(axis=1, keepdims=True)
    fit, order = nw.lca(ITEMS[:5], data, classes=3), np.argsort(-shares)
    assert fit.loglik == pytest.approx(np.log(joint.sum(axis=1)).sum(), abs=1e-4)
    np.testing.assert_allclose(rows_of(fit, "item")["estimate"][1::2], chances[order].ravel(), atol=1e-3)
    np.testing.assert_allclose(fit.posterior(), posterior[:, order], atol=2e-3)


def test_a_shard_without_weight_adds_nothing():
    """As under a jackknife that drops a large cluster."""
    fit = fitted("scaled slope")[0]
    mixture, theta = fit.model.mixture, fit.estimates[0].optimum.theta
    shard = replace(mixture.shards[0], cluster_weights=0 * mixture.shards[0].cluster_weights)
    value, gradient, _ = mixture.over(shard, theta[None]).derivatives()[0]
    assert not value.any() and not gradient.any()


@pytest.mark.parametrize("name", ["scaled slope", "predictors at both levels"])
def test_shards_and_threads_change_nothing(name, monkeypatch):
    whole, data = fitted(name)
    monkeypatch.setattr("nestwise.engine.mixture.data.SHARD", 80)
    tables = []
    for threads in "13":
        monkeypatch.setenv("NESTWISE_THREADS", threads)
        fit = whole.refit(data, starts=whole)
        assert len(fit.model.mixture.shards) > 2
        assert_same_estimates(fit, whole, 5e-3)
        tables.append(fit.tidy())
    pd.testing.assert_frame_equal(*tables, check_exact=True)
