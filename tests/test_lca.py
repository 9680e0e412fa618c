"""What is particular to latent class models: their options, predictions and bivariate residuals."""

import numpy as np
import pandas as pd
import pytest
from mixture_data import ITEMS, MEASURES, Values, fitted, simulated_items

import nestwise as nw


def test_one_class_gives_the_sample_proportions_and_moments():
    fit, data = fitted("one profile")
    values = Values.of(fit)
    assert values.find("item", "f=2", 1) == pytest.approx((data.f == 2).sum() / data.f.count(), abs=1e-6)
    assert values.find("item_mean", "v", 1) == pytest.approx(data.v.mean(), abs=1e-5)
    assert values.find("item_variance", "v") == pytest.approx(data.v.var(ddof=0), rel=1e-5)


@pytest.mark.parametrize(
    ("items", "options", "named"),
    [
        ([], {}, "items"),
        (3, {}, "items"),
        (["a", "a", "b"], {}, "once"),
        (["a", "absent"], {}, "absent"),
        (ITEMS, {"continuous": ["u"]}, "'u'"),
        (ITEMS, {"classes": 2, "membership": "~ a"}, "'a'"),
        (ITEMS, {"classes": 2, "membership": "y ~ x"}, "membership"),
        (ITEMS, {"classes": 2, "membership": "~ (1 | school)"}, "membership"),
        (ITEMS, {"cluster": "school", "cluster_classes": 2}, "classes"),
        (ITEMS, {"classes": 2, "cluster": "kind", "cluster_classes": 3}, "clusters"),
        (ITEMS, {"classes": 7, "cluster": "school", "random_membership": "full"}, "factor"),
        (ITEMS, {"classes": 2.5}, "classes"),
        (ITEMS, {"classes": 2, "seed": -1}, "seed"),
    ],
    ids=str,
)
def test_impossible_options_are_refused_by_name(items, options, named):
    with pytest.raises(nw.InputError, match=named):
        nw.lca(items, simulated_items(), **options)


@pytest.mark.parametrize("name", ["free variances", "three classes", "predictors at both levels", "three, full"])
def test_new_people_are_classified_like_the_fitted_ones(name):
    fit, data = fitted(name)
    some = data[data.school < 3].sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(fit.predict(some), fit.posterior().loc[some.index], atol=1e-3)


@pytest.mark.parametrize("name", ["free variances", "predictors at both levels", "factor"])
def test_one_new_person_with_an_unanswered_item_can_be_classified(name):
    fit, data = fitted(name)
    person = data[:1].assign(**{fit.spec.model[0]: np.nan})
    assert fit.predict(person).sum(axis=1).item() == pytest.approx(1)


def test_an_unseen_category_is_refused():
    fit, data = fitted("items")
    with pytest.raises(nw.InputError, match="'c'"):
        fit.predict(data.assign(c=7))


def test_residuals_are_pearson_statistics_of_the_two_way_tables():
    data = simulated_items(missing=0)
    fit = nw.lca(ITEMS, data, classes=2)
    values = Values.of(fit)
    expected = len(data) * sum(
        values.find("share", k=k)
        * np.outer(*([values.find("item", f"{item}={c}", k) for c in range(n)] for item, n in (("a", 2), ("f", 3))))
        for k in (1, 2)
    )
    row = nw.bivariate_residuals(fit).set_index(["item_1", "item_2"]).loc["a", "f"]
    assert row["df"] == 2
    assert row["residual"] == pytest.approx(
        ((pd.crosstab(data.a, data.f) - expected) ** 2 / expected).sum().sum() / 2, 1e-3
    )


@pytest.mark.parametrize("pair", [("a", "b"), ("a", "u"), ("u", "v")], ids=str)
def test_a_dependent_pair_has_the_largest_residual(pair):
    data, (first, second) = simulated_items(missing=0), pair
    within = data[first] - data.groupby("truth")[first].transform("mean")
    data[second] = data[second] + 2 * within if second in MEASURES else data[second].mask(data.x > 0.3, data[first])
    table = nw.bivariate_residuals(nw.lca(ITEMS + MEASURES, data, continuous=MEASURES, classes=2), bootstrap=4)
    assert tuple(table.iloc[0][["item_1", "item_2"]]) == pair
    assert table["residual"].iloc[0] > 4 > table["residual"].median()
    assert table["p_value"].iloc[0] == 0.2


def test_residuals_need_items():
    with pytest.raises(nw.InputError, match="lca"):
        nw.bivariate_residuals(fitted("growth mixture")[0])
