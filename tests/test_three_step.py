"""Predictors of class and distal outcomes, against naive versions of the two corrections."""

import numpy as np
import pandas as pd
import pytest
from mixture_data import ITEMS, fitted, simulated_items
from scipy import optimize, special

import nestwise as nw


def assignments(posterior):
    """Indicators of the modal class, and P(assigned | true)."""
    values = posterior.to_numpy()
    modal = np.eye(values.shape[1])[values.argmax(axis=1)]
    return modal, values.T @ modal / values.sum(axis=0)[:, None]


def units(name, clusters):
    fit, data = fitted(name)
    if clusters:
        return fit, data, fit.cluster_posterior(), data.groupby("school").first()
    return fit, data, fit.posterior(), data.groupby("child").first() if "child" in data else data


LEVELS = [("items", False), ("growth mixture", False), ("cluster classes", True), ("growth cluster classes", True)]


@pytest.mark.parametrize(("name", "clusters"), LEVELS)
def test_bch_means(name, clusters):
    fit, data, posterior, rows = units(name, clusters)
    (modal, errors), y = assignments(posterior), rows.w.to_numpy()
    weights = modal @ np.linalg.inv(errors)
    means = y @ weights / weights.sum(axis=0)
    found = nw.class_outcomes(fit, "w", data, clusters=clusters)
    np.testing.assert_allclose(found.tidy()["estimate"], means, rtol=1e-6)
    pair = found.pairwise.iloc[0]
    assert pair["difference"] == pytest.approx(means[1] - means[0])
    assert found.omnibus["p_value"].item() == pytest.approx(pair["p_value"])
    assert "BCH" in str(found)


@pytest.mark.parametrize(("name", "clusters"), LEVELS)
def test_predictors_maximise_the_corrected_likelihood(name, clusters):
    fit, data, posterior, rows = units(name, clusters)
    modal, errors = assignments(posterior)

    def deviance(beta):
        second = special.expit(beta[0] + beta[1] * rows.w.to_numpy())
        return -np.log((np.column_stack([1 - second, second]) @ errors * modal).sum(axis=1)).sum()

    found = nw.class_predictors(fit, "~ w", data, clusters=clusters)
    np.testing.assert_allclose(found.tidy()["estimate"], optimize.minimize(deviance, [0, 0]).x, atol=1e-3)
    assert found.tidy()["cluster_class" if clusters else "latent_class"].tolist() == [2, 2]
    assert "three-step" in str(found)


@pytest.mark.parametrize("options", [{}, {"cluster": "school", "cluster_classes": 2}], ids=["one level", "two levels"])
def test_the_corrections_recover_the_simulated_truth(options):
    data = simulated_items(schools=200, size=60, missing=0)
    fit = nw.lca(ITEMS[:3], data, classes=2, **options)
    means = np.sort(nw.class_outcomes(fit, "v", data).tidy()["estimate"])
    np.testing.assert_allclose(means, [10, 14], atol=0.15)
    np.testing.assert_allclose(
        np.sort(nw.class_outcomes(fit, "kind", data).tidy()["estimate"]), data.groupby("truth").kind.mean(), atol=0.015
    )


def test_tests_do_not_depend_on_the_reference_or_the_order():
    fit, data = fitted("three classes", membership=None)
    results = [
        nw.class_predictors(each, "~ x + C(kind)", data, reference=reference)
        for each, reference in ((fit, None), (fit, 3), (fit.relabel([2, 3, 1]), None))
    ]
    for other in results[1:]:
        np.testing.assert_allclose(other.omnibus["p_value"], results[0].omnibus["p_value"], rtol=1e-3)
        np.testing.assert_allclose(*(np.sort(r.pairwise["difference"].abs()) for r in (other, results[0])), atol=1e-4)
    assert (results[0].pairwise["p_holm"] >= results[0].pairwise["p_value"]).all()


def test_jackknife_tests_do_not_depend_on_the_order():
    fit, data = fitted("three classes", membership=None, cluster="school")
    first, second = (nw.class_outcomes(each, "x", data).omnibus for each in (fit, fit.relabel([3, 1, 2])))
    pd.testing.assert_frame_equal(first, second, rtol=1e-4)
    assert first["df_error"].item() < data.school.nunique() - 1


def test_a_predictor_with_several_categories_gets_one_omnibus_test():
    fit, data = fitted("items")
    found = nw.class_predictors(fit, "~ region", data.assign(region=np.array(["n", "s", "w"])[data.school % 3]))
    assert len(found.omnibus) == 1


def test_a_categorical_outcome_gives_proportions_within_range():
    fit, data = fitted("items")
    outcome = np.where(data.truth == 0, np.where(data.x > 2, "rare", "low"), "high")
    found = nw.class_outcomes(fit, "fate", data.assign(fate=outcome))
    np.testing.assert_allclose(found.tidy().groupby("latent_class")["estimate"].sum(), 1)
    assert found.omnibus["p_value"].item() < 1e-6
    assert found.tidy().query("0 < estimate < 1")[["lower", "upper"]].stack().between(0, 1).all()


@pytest.mark.parametrize(
    ("recode", "low", "high"),
    [
        (lambda yes: yes * 1, 0, 1),
        (lambda yes: yes, 0, 1),
        (lambda yes: yes.astype("boolean"), 0, 1),
        (lambda yes: 2 - yes, 1, 2),
    ],
)
def test_an_outcome_with_two_values_stays_between_them(recode, low, high):
    fit, data = fitted("items")
    found = nw.class_outcomes(fit, "yes", data.assign(yes=recode(fit.modal_class() == 1)))
    assert sorted(found.estimates["estimate"]) == [low, high]
    assert found.estimates[["lower", "upper"]].stack().between(low, high).all()
    assert (found.estimates["lower"] < found.estimates["upper"]).all()
    assert abs(found.pairwise["difference"].item()) == 1
    assert found.pairwise[["lower", "upper"]].stack().between(-1, 1).all()
    assert "beyond its possible range" in " ".join(found.notes)


def test_outcomes_do_not_depend_on_their_units_or_their_company():
    fit, data = fitted("items")
    alone = nw.class_outcomes(fit, "v", data).estimates
    together = nw.class_outcomes(fit, ["u", "big"], data.assign(big=1e9 + 1e3 * data.v)).estimates[2:]
    np.testing.assert_allclose((together["estimate"] - 1e9) / 1e3, alone["estimate"], rtol=1e-8)
    np.testing.assert_allclose(together["se"] / 1e3, alone["se"], rtol=1e-5)


def test_a_constant_outcome_and_an_id_are_refused():
    fit, data = fitted("items")
    with pytest.raises(nw.InputError, match="same value"):
        nw.class_outcomes(fit, "one", data.assign(one=1))
    with pytest.raises(nw.InputError, match="categories"):
        nw.class_outcomes(fit, "pupil", data.assign(pupil="p" + data.index.astype(str)))


def test_a_predictor_that_separates_the_classes_is_left_blank():
    fit, data = fitted("items")
    found = nw.class_predictors(fit, "~ marker + x", data.assign(marker=(fit.modal_class() == 2) * (data.w > 0) * 1))
    assert found.pairwise["difference"].isna().tolist() == found.omnibus["p_value"].isna().tolist() == [True, False]
    assert "Separation" in " ".join(found.notes)


def test_rows_are_matched_by_index_and_missing_values_are_counted():
    fit, data = fitted("items")
    found, shuffled = (nw.class_outcomes(fit, ["u", "v"], rows) for rows in (data, data.sample(frac=1, random_state=0)))
    pd.testing.assert_frame_equal(found.tidy(), shuffled.tidy())
    assert f"{data.u.count()} used" in " ".join(found.notes)


def test_rows_that_were_sorted_and_renumbered_are_not_mismatched():
    data = simulated_items()
    fit = nw.lca(ITEMS, data, classes=2)
    with pytest.raises(nw.InputError):
        nw.class_outcomes(fit, "v", data.sort_values("x", ignore_index=True))


def test_errors_allow_for_the_clusters():
    (plain, data), clustered = fitted("items"), fitted("items", cluster="school")[0]
    for analyse, variable in (nw.class_outcomes, "w"), (nw.class_predictors, "~ w"):
        narrow, wide = (analyse(fit, variable, data).tidy()["se"].iloc[-1] for fit in (plain, clustered))
        assert wide > 1.5 * narrow


@pytest.mark.parametrize(
    ("name", "variable", "clusters"),
    [
        ("one profile", "x", False),
        ("items", "absent", False),
        ("items", "w", True),
        ("cluster classes", "x", True),
        ("growth mixture", "z", False),
    ],
)
def test_impossible_analyses_are_refused(name, variable, clusters):
    fit, data = fitted(name)
    for analyse, text in (nw.class_outcomes, variable), (nw.class_predictors, f"~ {variable}"):
        with pytest.raises(nw.InputError):
            analyse(fit, text, data, clusters=clusters)
