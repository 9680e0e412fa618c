"""The search, and starts that users give."""

import numpy as np
import pandas as pd
import pytest
from mixture_data import ITEMS, assert_same_estimates, fitted, notes_of, simulated_items

import nestwise as nw

MODELS = [
    "growth mixture",
    "scaled slope",
    "listed",
    "free variances",
    "predictors at both levels",
    "three on a factor",
]


@pytest.mark.parametrize("name", MODELS)
def test_another_seed_gives_the_same_fit_and_labels(name):
    assert_same_estimates(fitted(name)[0], fitted(name, seed=5)[0], 5e-3)


@pytest.mark.parametrize("name", MODELS)
def test_an_earlier_fit_or_its_classes_can_be_the_start(name):
    fit, data = fitted(name)
    for starts in (fit, fit.modal_class(), fit.posterior()):
        assert fit.refit(data, starts=starts).loglik == pytest.approx(fit.loglik, abs=0.005)


@pytest.mark.parametrize(
    ("name", "starts"),
    [
        ("scaled slope", {"Intercept": [1, 4], "t": [0, 1]}),
        ("growth mixture", [{"Intercept": [4, 1], "share": [0.4, 0.6]}, {"t": [0, 1]}]),
        ("shared intercept", {"t": [0, 2]}),
        ("items", {"c=1": [0.2, 0.8], "f=2": [0.1, 0.7]}),
        ("free variances", {"v": [10, 14]}),
        ("cluster classes", {"c=1": [0.2, 0.8]}),
        ("items", np.int64(5)),
        ("items", 1),
        ("cluster classes", 2),
    ],
    ids=str,
)
def test_starting_values_lead_to_the_maximum(name, starts):
    fit, data = fitted(name)
    assert fit.refit(data, starts=starts).loglik == pytest.approx(fit.loglik, abs=0.005)


@pytest.mark.parametrize(
    "starts",
    [0, 10**6, 2.5, "many", [], {"q": [0, 1]}, {"t": [1]}, {"t": ["a", "b"]}, pd.Series([1, 2, 3])],
    ids=lambda starts: str(starts)[:20],
)
def test_unusable_starts_are_refused(starts):
    fit, data = fitted("growth mixture")
    with pytest.raises(nw.InputError):
        fit.refit(data, starts=starts)


def test_starting_classes_under_other_ids_are_refused():
    fit, data = fitted("growth mixture")
    with pytest.raises(nw.InputError):
        fit.refit(data, starts=fit.modal_class().rename(index="child {}".format))


def test_a_fit_can_start_itself_when_the_index_repeats():
    data = simulated_items().set_index("school")
    fit = nw.lca(ITEMS, data, classes=2)
    assert fit.refit(data, starts=fit).loglik == pytest.approx(fit.loglik)


def test_a_collapsing_variance_is_discarded_and_counted():
    rng = np.random.default_rng(2)
    simulated = pd.DataFrame({"u": [*rng.normal(0, 1, 60), *rng.normal(4, 1, 60), 9, 9]})
    fit = nw.lca(["u"], simulated, continuous=["u"], classes=2, class_variance="free", starts=100)
    assert fit.tidy().query("block == 'item_variance'")["estimate"].min() > 0.1
    larger = fit.refit(simulated, classes=3)
    assert larger.tidy().query("block == 'item_variance'")["estimate"].min() > 1e-3
    assert "collapsed" in notes_of(larger)


def test_imputations_are_aligned_before_pooling():
    """The larger class changes between these two completed data sets."""
    data = simulated_items(missing=0)
    data = data.groupby("truth").head(250).reset_index(drop=True)
    changed = data.index % 8 == 0
    sets = [data.assign(**{item: data[item].mask(changed, value) for item in ITEMS[:5]}) for value in (0, 1)]
    alone = [nw.lca(ITEMS[:5], frame, classes=2).tidy()["estimate"][1] for frame in sets]
    pooled = nw.lca(ITEMS[:5], sets, classes=2)
    assert abs(alone[0] - alone[1]) > 0.5
    assert pooled.tidy()["estimate"][1] == pytest.approx(alone[0], abs=0.1)
    assert pooled.criteria["entropy"] > 0.7
    np.testing.assert_allclose(pooled.predict(), pooled.posterior())


@pytest.mark.parametrize("seed", range(4))
def test_under_the_weak_prior_no_single_start_beats_the_search(seed):
    data = simulated_items(seed, schools=10, size=15)

    def height(**options):
        return nw.lca(ITEMS, data, classes=3, prior="weak", **options).estimates[0].optimum.value

    assert height() > max(height(starts=1, seed=other) for other in range(5)) - 0.01
