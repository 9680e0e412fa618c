"""What a fit passes on: its labels to a refit, and its knowledge of the clusters to new persons."""

import numpy as np
import pandas as pd
import pytest
from mixture_data import ITEMS, SCHOOLS, fitted, rows_of, simulated_growth, simulated_items

import nestwise as nw

NAMES = ["second", "first"]


@pytest.mark.parametrize(
    "name", ["items", "free variances", "growth mixture", "cluster classes", "cluster mixture", "listed"]
)
def test_names_order_and_reference_survive_a_refit(name):
    fit, data = fitted(name)
    clusters = {"cluster_order": [2, 1], "cluster_names": ["b", "a"]} if len(fit.labels(True)) > 1 else {}
    named = fit.relabel([2, 1], NAMES, "first", **clusters)
    again = named.refit(data, seed=7)
    pd.testing.assert_frame_equal(again.tidy().iloc[:, :6], named.tidy().iloc[:, :6], atol=5e-3)
    assert again.labels().reference == 1


@pytest.mark.parametrize(
    ("name", "simulated", "person"), [("items", simulated_items, None), ("growth mixture", simulated_growth, "child")]
)
def test_classes_keep_their_meaning_in_new_data_where_the_sizes_are_reversed(name, simulated, person):
    fit, data = fitted(name)

    def truth(rows):
        return rows.groupby(person).truth.first() if person else rows.truth

    meaning = truth(data).groupby(fit.modal_class()).mean().round().map({0: "low", 1: "high"}).tolist()
    named = fit.relabel(names=meaning)
    new = simulated(seed=9, schools=60)
    for rare in (0, 1):
        rows = new[(new.truth != rare) | (new.school % 3 == 0)]
        again = named.refit(rows)
        assert list(again.posterior()) == meaning
        assert ((again.modal_class() == "high") == (truth(rows) == 1)).mean() > 0.85


def test_labels_survive_other_options_and_imputation_but_not_another_number_of_classes():
    fit, data = fitted("items")
    named = fit.relabel([2, 1], NAMES)
    for again in named.refit(data, membership="~ x", estimator="two-step"), named.refit([data, data]):
        assert (again.modal_class() == named.modal_class()).mean() > 0.9
    assert list(named.refit(data, classes=3).posterior()) == [1, 2, 3]


def test_labels_reach_every_fit_of_should_weight():
    data = simulated_items().assign(weight=lambda d: 1 + 4 * d.truth)
    named = nw.lca(ITEMS, data, classes=2, survey=nw.Survey(total_weight="weight")).relabel([2, 1], NAMES)
    for each in nw.should_weight(named).fits.values():
        assert rows_of(each, "share")["latent_class"].tolist() == NAMES
        assert (each.modal_class() == named.modal_class()).mean() > 0.9


TWO_LEVEL = [{"cluster_classes": 2, "membership": "~ x", "cluster_membership": "~ w"}, {"random_membership": "factor"}]


@pytest.mark.parametrize("options", TWO_LEVEL, ids=["cluster classes", "factor"])
def test_predict_uses_the_weights_and_what_the_fit_knows_of_a_cluster(options):
    data = simulated_items(size=10).assign(weight=lambda d: np.exp(d.x + d.truth))
    fit = nw.lca(ITEMS[:3], data, classes=2, survey=nw.Survey(within_weight="weight"), **SCHOOLS, **options)
    posterior = fit.posterior()
    np.testing.assert_allclose(fit.predict(data), posterior, atol=1e-7)
    twins = data.sample(9, random_state=0).drop(columns="weight")
    np.testing.assert_allclose(fit.predict(twins), posterior.loc[twins.index], atol=1e-7)
    partly_new = data.assign(school=data.school + 1000 * (data.school % 2)).sample(frac=1, random_state=1)
    np.testing.assert_allclose(fit.predict(partly_new), posterior.loc[partly_new.index], atol=5e-4)


def test_a_new_person_gets_the_class_shares_of_a_known_cluster():
    fit, data = fitted("cluster classes")
    schools = fit.cluster_posterior()[1]
    pupil = data.dropna().iloc[[0, 0]].assign(c=[1, 1], d=[0, 0], e=np.nan, f=np.nan)
    found = fit.predict(pupil.assign(school=[schools.idxmax(), schools.idxmin()]))
    items = rows_of(fit, "item").query("term in ['c=1', 'd=0']").groupby("latent_class")["estimate"].prod().to_numpy()
    shares = rows_of(fit, "share_within")["estimate"].to_numpy().reshape(2, 2) * items
    np.testing.assert_allclose(found, shares / shares.sum(axis=1, keepdims=True), atol=1e-3)
