"""Inputs that mislead other programs, as ``growth`` and ``lca`` meet them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from mixture_data import (
    ITEMS,
    MEASURES,
    ONE_LEVEL,
    assert_same_estimates,
    fitted,
    notes_of,
    rows_of,
    simulated_growth,
    simulated_items,
)

import nestwise as nw
from nestwise.studies.published import value_added

BOTH = ["cluster classes and effects", "predictors at both levels"]
IDS = {"text": "no. {:04}".format, "floats": lambda n: n + 0.5, "categories": lambda n: n}


@pytest.mark.parametrize("kind", IDS)
@pytest.mark.parametrize("name", BOTH)
def test_order_ids_and_index_do_not_matter(name, kind):
    fit, data = fitted(name)
    rows = np.random.default_rng(0).permutation(len(data))
    ids = {column: data[column].map(IDS[kind]) for column in ("school", "child") if column in data}
    other = data.assign(**ids).astype(dict.fromkeys(ids, "category") if kind == "categories" else {})
    other = other.iloc[rows].set_axis(rows % 7).assign(unused=np.nan)
    before, again = other.copy(), fit.refit(other)
    pd.testing.assert_frame_equal(other, before)
    assert_same_estimates(fit, again)
    assert again.predict().index.equals(other.index)
    np.testing.assert_allclose(again.predict(), fit.predict().iloc[rows], atol=2e-3)
    np.testing.assert_allclose(again.posterior(), fit.posterior().iloc[slice(None) if "y" in data else rows], atol=2e-3)
    np.testing.assert_allclose(again.cluster_posterior().sort_index(), fit.cluster_posterior(), atol=2e-3)


@pytest.mark.parametrize("name", BOTH)
def test_a_polars_frame_gives_the_same_fit(name):
    fit, data = fitted(name)
    assert_same_estimates(fit, fit.refit(pl.DataFrame(data.to_dict("list"))))


def test_inner_ids_that_repeat_need_the_nesting_written_out():
    fit, data = fitted("scaled slope")
    local = data.assign(child=data.groupby("school").child.transform(lambda ids: pd.factorize(ids)[0]))
    formula = "y ~ t + (1 | school:child) + (0 + t | school)"
    nested = nw.growth(formula, local, person="child", classes=2, random_membership=None)
    assert_same_estimates(fit, nested)
    np.testing.assert_allclose(nested.posterior(), fit.posterior(), atol=1e-3)
    with pytest.raises(nw.InputError, match=r"(?s)school[/:]child.*crossed"):
        fit.refit(local)


def test_movers_are_counted_and_not_split():
    fit, data = fitted("scaled slope")
    moved = data.assign(
        school=data.school.mask((data.child < 3) & (data.index.isin(data.groupby("child").tail(1).index)), 9)
    )
    with pytest.raises(nw.InputError, match="3 ") as error:
        fit.refit(moved)
    assert "school/child" not in str(error.value)


def test_growth_drops_incomplete_rows_once_and_keeps_them_blank():
    fit, data = fitted("three curves")
    holes = data.astype({"child": float})
    holes.loc[[0, 9], "y"] = holes.loc[20, "t"] = holes.loc[30, "child"] = holes.loc[holes.child == 50, "x"] = np.nan
    gaps, again = holes.isna().any(axis=1), fit.refit(holes)
    assert again.n_obs == (~gaps).sum()
    assert again.loglik == pytest.approx(fit.refit(holes.dropna()).loglik)
    assert again.predict()[[20]].isna().all()
    assert len(again.predict()) == len(holes)


def test_lca_keeps_partial_answers_and_blanks_the_rest():
    fit, data = fitted("predictors at both levels")
    holes = data.astype({"school": float}).reset_index(drop=True)
    holes.loc[0, ITEMS] = holes.loc[1, "x"] = holes.loc[2, "school"] = holes.loc[3, ITEMS[3:]] = np.nan
    holes.loc[3, "c"] = 1
    again = fit.refit(holes)
    assert again.n_obs == len(data) - 3
    assert again.loglik == pytest.approx(fit.refit(holes[3:]).loglik)
    for output in (again.posterior()[1], again.modal_class(), again.predict(holes)[1]):
        assert np.flatnonzero(output.isna()).tolist() == [0, 1, 2]
    assert again.refit(again.simulate(1)).n_obs == again.n_obs


@pytest.mark.parametrize(("days", "scale", "shift"), [(365, 1, 0), (1, 1e-6, 0), (1, 1, 1e9), (1e-3, 1e6, 0)])
@pytest.mark.parametrize("name", ["scaled slope", "free covariance", "cluster mixture alone"])
def test_the_units_of_time_and_outcome_do_not_matter(name, days, scale, shift):
    fit, data = fitted(name)
    again = fit.refit(data.assign(t=data.t * days, y=data.y * scale + shift))
    assert again.loglik + len(data) * np.log(scale) == pytest.approx(fit.loglik, abs=0.005)
    np.testing.assert_allclose(again.posterior(), fit.posterior(), atol=2e-3)
    slopes = [each.tidy().query("block == 'fixed' and term == 't'")[["estimate", "se"]] for each in (again, fit)]
    np.testing.assert_allclose(slopes[0] * days / scale, slopes[1], rtol=5e-3)
    assert again.boundary == fit.boundary


def test_calendar_years_give_the_same_classes():
    fit, data = fitted("free covariance")
    np.testing.assert_allclose(fit.refit(data.assign(t=data.t + 2020)).posterior(), fit.posterior(), atol=2e-3)


@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1, 1e9)])
def test_the_units_of_items_and_predictors_do_not_matter(scale, shift):
    fit, data = fitted("free variances", membership="~ x")
    again = fit.refit(data.assign(u=data.u * scale + shift, x=data.x * scale + shift / 1e5))
    assert again.loglik + data.u.count() * np.log(scale) == pytest.approx(fit.loglik, abs=1e-3)
    np.testing.assert_allclose(again.odds_ratios()["p_value"], fit.odds_ratios()["p_value"], rtol=0.05)


@pytest.mark.parametrize(
    ("name", "simpler"),
    [("scaled slope", "y ~ t + (1 | child)"), ("two levels", ONE_LEVEL), ("factor", None), ("cluster classes", None)],
)
def test_identical_clusters_give_the_one_level_fit_and_a_note(name, simpler):
    fit, data = fitted(name)
    one = data[data.school < 6]
    copies = pd.concat([one.assign(school=n, child=one.get("child", 0) + 1000 * n) for n in range(5)])[data.columns]
    found = fit.refit(copies)
    if simpler:
        plain = nw.growth(simpler, copies, person="child", classes=2)
    else:
        plain = found.refit(copies, random_membership=None, cluster_classes=1)
    assert found.converged
    assert found.loglik == pytest.approx(plain.loglik, abs=1e-3)
    assert any(words in notes_of(found) for words in ("at zero", "duplicates", "empty"))
    assert "Separation" not in notes_of(found)


@pytest.mark.parametrize("name", ["growth mixture", "items"])
def test_collinear_and_constant_predictors_are_named(name):
    fit, data = fitted(name)
    data = data.assign(x_mean=data.groupby("school").x.transform("mean"), always=1.0)
    with pytest.raises(nw.InputError, match="x_centred"):
        fit.refit(data.assign(x_centred=data.x - data.x_mean), membership="~ x + x_mean + x_centred")
    with pytest.raises(nw.InputError, match="always"):
        fit.refit(data, membership="~ always")


@pytest.mark.parametrize(("column", "value"), [("a", 1), ("a", np.nan), ("u", 2.5), ("u", np.inf)])
def test_a_constant_item_is_named(column, value):
    with pytest.raises(nw.InputError, match=f"'{column}'"):
        nw.lca(ITEMS + MEASURES, simulated_items().assign(**{column: value}), continuous=MEASURES, classes=2)


def test_a_cluster_predictor_that_varies_is_named():
    fit, data = fitted("predictors at both levels")
    with pytest.raises(nw.InputError, match=r"'w'.*17"):
        fit.refit(data.assign(w=data.w + (data.school == 17) * data.x))


@pytest.mark.parametrize("codes", [(1, 2), (1, 5), ("no", "yes"), (False, True), (-1.0, 0.5)], ids=str)
def test_the_coding_of_items_does_not_matter(codes):
    fit, data = fitted("items")
    coded = data.assign(c=data.c.map(dict(enumerate(codes))))
    again = fit.refit(coded)
    assert (again.loglik, again.n_params) == pytest.approx((fit.loglik, fit.n_params))
    assert rows_of(again, "item")["term"].iloc[1] == f"c={codes[1]}"
    assert set(again.simulate(1).c.dropna()) == set(codes)
    np.testing.assert_allclose(again.predict(coded[:20]), fit.posterior()[:20], atol=1e-4)


def test_a_measurement_given_as_categories_points_to_continuous():
    with pytest.raises(nw.InputError, match="continuous="):
        nw.lca([*ITEMS, "u"], simulated_items(), classes=2)


@pytest.mark.parametrize(("name", "column"), [("items", "c"), ("mixed items", "u"), ("growth mixture", "y")])
def test_an_undeclared_missing_code_is_noted(name, column):
    fit, data = fitted(name)
    assert "-99" in notes_of(fit.refit(data.assign(**{column: data[column].mask(data.index % 50 == 0, -99)}), starts=4))


def test_two_thousand_items():
    rng = np.random.default_rng(0)
    truth = np.arange(60) % 3 == 0
    simulated = pd.DataFrame(rng.random((60, 2000)) < 0.35 + 0.3 * truth[:, None]).add_prefix("item")
    fit = nw.lca(list(simulated), simulated, classes=2, starts=4)
    assert np.isfinite(fit.loglik)
    np.testing.assert_allclose(fit.posterior(), np.eye(2)[truth * 1], atol=1e-6)
    assert "item0=True" in set(fit.tidy()["term"])


@pytest.mark.parametrize("name", ["cluster classes", "factor", "scaled slope"])
def test_a_huge_cluster_beside_clusters_of_one(name):
    fit = fitted(name)[0]
    data = (simulated_growth if name == "scaled slope" else simulated_items)(schools=1010, size=20)
    person = data.get("child", data.index)
    again = fit.refit(data.assign(school=np.where(person < 60, person, -1)), starts=4)
    assert np.isfinite(again.loglik)
    np.testing.assert_allclose(again.posterior().dropna().sum(axis=1), 1)
    np.testing.assert_allclose(again.cluster_posterior().sum(axis=1), 1)


@pytest.mark.parametrize("name", ["items", "growth mixture"])
def test_the_likelihood_never_falls_with_more_classes(name):
    fit, data = fitted(name)
    logliks = [fit.refit(data[:240], classes=k).loglik for k in range(1, 6)]
    assert (np.diff(logliks) > -1e-4).all()


def test_more_classes_than_the_items_can_identify_are_named():
    fit = nw.lca(ITEMS[:3], simulated_items(), classes=4)
    assert "not identified" in notes_of(fit)
    assert rows_of(fit, "share")["se"].isna().any()


def test_classes_that_cannot_differ_are_called_duplicates():
    assert "duplicates" in notes_of(fitted("growth mixture", mixture="~ 0")[0])


@pytest.mark.parametrize("options", [{"random_membership": "factor"}, {"cluster_classes": 2}])
def test_two_levels_need_several_clusters_and_some_with_several_persons(options):
    data = simulated_items()
    for school, message in ((1, "at least two|more cluster classes"), (np.arange(len(data)), "has one person")):
        with pytest.raises(nw.InputError, match=message):
            nw.lca(ITEMS, data.assign(school=school), classes=2, cluster="school", **options)


def test_new_persons_without_a_cluster_are_each_taken_alone():
    data = simulated_items()
    fit = nw.lca(ITEMS, data, classes=2, cluster="school", random_membership="factor")
    np.testing.assert_allclose(fit.predict(data), fit.posterior(), atol=2e-4)
    alone = fit.predict(data.assign(school=1000 + np.arange(len(data))))
    np.testing.assert_allclose(fit.predict(data.drop(columns="school")), alone, atol=1e-6)


def test_a_wide_but_finite_spread_of_class_logits_is_not_taken_for_separation():
    # A third of these clusters have only one class, and the optimum lies far from where the search hands over.
    fit = value_added.study.replay("random_membership", 52, clusters=30, size=20, mixture=1, effects=2).fit
    spread = rows_of(fit, "variance").set_index("term").loc["membership"]
    assert fit.converged and not fit.notes
    assert 25 < spread["estimate"] < 100 and 0 < spread["se"] < np.inf
