"""Pairwise likelihood against an explicit sum over pairs, on simulated data."""

import numpy as np
import pytest
from linear_data import WEIGHTS, assert_maximum, assert_same_fit, block, pupils, symmetric, with_intercept

import nestwise as nw
from nestwise.engine.linear.pairs import Cells, RowProducts, TabledProducts

DATA = pupils(24, seed=3).assign(side=lambda frame: np.sign(frame["x"]))
INTERCEPT = "y ~ x + (1 | school)"


def pairwise(formula, data, se=None, **survey):
    return nw.lmm(formula, data, method="pairwise", se=se, survey=nw.Survey(**survey) if survey else None)


def sum_over_pairs(slopes, weighted, divided=True):
    """Each school's weighted sum of bivariate normal log densities, as a function of the parameters."""
    school, x, z = DATA["school"].to_numpy(), with_intercept(DATA, "x"), with_intercept(DATA, *slopes)
    i, k = np.nonzero(np.triu(school[:, None] == school, 1))
    own, shared = DATA["w"].to_numpy(), DATA["school_w"].to_numpy()
    weights = shared[i] * own[i] * own[k] if weighted else 1
    weights = weights / (np.bincount(school)[school[i]] - 1 if divided else 1)

    def by_school(values):
        r, covariance = DATA["y"].to_numpy() - x @ values[:2], z @ symmetric(values[2:-1]) @ z.T
        a, b, c = covariance[i, i] + values[-1], covariance[k, k] + values[-1], covariance[i, k]
        form = (b * r[i] ** 2 - 2 * c * r[i] * r[k] + a * r[k] ** 2) / (a * b - c**2)
        return np.bincount(school[i], -weights * (np.log(2 * np.pi) + np.log(a * b - c**2) / 2 + form / 2))

    return by_school


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("slopes", [[], ["side"], ["x"]], ids=str)
def test_fit_maximises_the_sum_over_pairs(slopes, weighted):
    fit = pairwise(f"y ~ x + ({' + '.join(['1', *slopes])} | school)", DATA, "robust", **(WEIGHTS if weighted else {}))
    assert_maximum(fit, sum_over_pairs(slopes, weighted), robust=True)
    assert fit.criteria == {}


@pytest.mark.parametrize("table", [TabledProducts, RowProducts])
@pytest.mark.parametrize("formula", [INTERCEPT, "y ~ x + (side | school)"])
@pytest.mark.parametrize("design", [{}, {"jackknife_zone": "zone", "jackknife_half": "half"}], ids=["units", "zones"])
def test_refits_are_the_same_from_tables_as_from_rows(table, formula, design, monkeypatch):
    expected = pairwise(formula, DATA, **WEIGHTS, **design)
    monkeypatch.setattr(Cells, "products", lambda cells, weights: table(cells, weights))
    assert_same_fit(pairwise(formula, DATA, **WEIGHTS, **design), expected)


def test_with_two_rows_a_cluster_it_is_maximum_likelihood():
    twins = pupils(80, sizes=(2, 3))
    assert_same_fit(pairwise(INTERCEPT, twins), nw.lmm(INTERCEPT, twins, method="ml", se="jackknife"))


def test_raw_keeps_all_pairs_at_full_weight():
    fit = pairwise(INTERCEPT, DATA, "robust", **WEIGHTS, scale="raw")
    assert_maximum(fit, sum_over_pairs([], weighted=True, divided=False), robust=True)


def test_an_effective_size_is_refused():
    with pytest.raises(nw.InputError, match="effective size"):
        pairwise(INTERCEPT, DATA, **WEIGHTS, scale="effective")


def test_clusters_of_one_add_nothing_and_are_noted():
    alone = DATA.assign(school=DATA["school"].mask(DATA.index < 2, 100 + DATA["pupil"]))
    fit = pairwise(INTERCEPT, alone)
    assert_same_fit(fit, pairwise(INTERCEPT, DATA[2:]), ["estimate"])
    assert any("2 clusters have one row" in note for note in fit.notes)


def test_a_predictor_seen_only_in_clusters_of_one_is_refused():
    alone = DATA.assign(school=DATA["school"].mask(DATA.index < 2, 100 + DATA["pupil"]), first=DATA.index < 2)
    with pytest.raises(nw.InputError, match=r"'first'.*clusters of one row"):
        pairwise("y ~ x + first + (1 | school)", alone)


def test_replicates_agree_with_the_stratified_sandwich():
    data = pupils(120)
    replicated = pairwise(INTERCEPT, data, **WEIGHTS, jackknife_zone="zone", jackknife_half="half")
    sandwich = pairwise(INTERCEPT, data, **WEIGHTS, strata="zone")
    np.testing.assert_allclose(replicated.tidy()["se"], sandwich.tidy()["se"], rtol=0.06)


def test_it_removes_the_bias_of_informative_sampling_within_clusters():
    rng = np.random.default_rng(0)
    population = pupils(1500, sizes=(16, 17))
    errors = rng.normal(size=len(population))
    chance = np.where(errors > 0, 0.15, 0.5)
    sample = population.assign(y=population["z"] + errors, w=1 / chance)[rng.random(len(errors)) < chance]
    fit = pairwise("y ~ (1 | school)", sample, within_weight="w")
    scaled = nw.lmm("y ~ (1 | school)", sample, survey=nw.Survey(within_weight="w"))
    assert block(fit, "residual") == pytest.approx(1, abs=0.05)
    assert abs(block(fit, "residual") - 1) < abs(block(scaled, "residual") - 1)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + (1 | school/room)"])
def test_it_needs_exactly_two_levels(formula):
    with pytest.raises(nw.InputError, match="two-level"):
        pairwise(formula, DATA)
