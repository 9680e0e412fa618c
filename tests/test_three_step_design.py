"""Three steps remember the first: in the assignment, the errors, the design and under imputation. All simulated."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from mixture_data import CASES, ITEMS, fitted, simulated_growth, simulated_items
from scipy.linalg import hadamard
from scipy.special import expit

import nestwise as nw

ZONES = {"jackknife_zone": "zone", "jackknife_half": "half"}
FAY = {
    "replicate_weights": [f"r{n}" for n in range(64)],
    "replicate_method": "fay",
    "fay": 0.95,
}  # gentle, so nearly linear


def both(fit, data, outcome="v", predictor="x", **options):
    """The tables of both analyses, one below the other."""
    found = (
        nw.class_outcomes(fit, outcome, data, **options),
        nw.class_predictors(fit, f"~ {predictor}", data, **options),
    )
    return pd.concat([one.estimates for one in found], ignore_index=True)


@cache
def sampled():
    """120 schools in 60 zones. Three items leave the classes unclear, so the first step matters."""
    data = simulated_items(schools=120, size=20, missing=0)
    rng = np.random.default_rng(0)
    data[ITEMS[:3]] = data[ITEMS[:3]].mask(rng.random((len(data), 3)) < 0.08, 1 - data[ITEMS[:3]])
    data = data.assign(zone=data.school // 2, half=data.school % 2, weight=rng.uniform(1, 2, 120)[data.school])
    data = data.assign(v=data.v.mask(data.school % 17 == 0) + 6 * data.truth, x=data.x.mask(data.index % 9 == 0))
    data["climate"] = data.kind + rng.normal(0, 0.5, 120)[data.school]
    signs = hadamard(64)[:, 1 + data.zone] * (-1) ** data.half.to_numpy()
    return data.join(pd.DataFrame((1 + 0.05 * signs.T) * data[["weight"]].to_numpy(), columns=FAY["replicate_weights"]))


@pytest.mark.parametrize(("se", "name"), [(None, "jackknife"), ("robust", "sandwich")])
def test_errors_are_those_of_repeating_all_three_steps(se, name):
    data = sampled().assign(block=lambda d: d.school % 30)
    fit = nw.lca(ITEMS[:3], data, classes=2, survey=nw.Survey(psu="block"), se=se)
    assert name in str(nw.class_outcomes(fit, "v", data))
    rests = (data[data.block != block] for block in range(30))
    again = np.array([both(fit.refit(rest, starts=fit, survey=None, se=None), rest)["estimate"] for rest in rests])
    np.testing.assert_allclose(both(fit, data)["se"], again.std(axis=0) * 29**0.5, rtol=0.04)


@pytest.mark.parametrize("subpopulation", [None, "inside"])
@pytest.mark.parametrize("replicates", [ZONES, FAY], ids=["zones", "fay"])
def test_replicates_agree_with_strata_and_sampling_units(replicates, subpopulation):
    data = sampled().assign(inside=lambda d: (d.index % 4 > 0) & (d.school % 13 > 0))
    surveys = (
        nw.Survey(total_weight="weight", subpopulation=subpopulation, **design)
        for design in ({"strata": "zone", "psu": "school"}, replicates)
    )
    linear, repeated = (both(nw.lca(ITEMS[:3], data, classes=2, survey=survey), data) for survey in surveys)
    np.testing.assert_allclose(repeated["estimate"], linear["estimate"], atol=1e-5)
    np.testing.assert_allclose(repeated["se"], linear["se"], rtol=0.05)
    assert max(linear["df"].max(), repeated["df"].max()) < 64


@pytest.mark.parametrize(
    ("options", "asked"),
    [
        (
            {"cluster_classes": 2, "cluster_membership": "~ w"},
            {"outcome": "climate", "predictor": "w", "clusters": True},
        ),
        ({"cluster_classes": 2, "membership": "~ x", "estimator": "two-step"}, {}),
        ({"random_membership": "factor"}, {}),
    ],
    ids=["cluster classes", "two steps", "factor"],
)
def test_replicates_reach_both_levels(options, asked):
    data = sampled()
    surveys = (nw.Survey(cluster_weight="weight", **design) for design in ({"strata": "zone"}, FAY))
    fits = (nw.lca(ITEMS[:4], data, classes=2, cluster="school", survey=survey, **options) for survey in surveys)
    linear, repeated = (both(fit, data, **asked) for fit in fits)
    np.testing.assert_allclose(repeated["se"], linear["se"], rtol=0.01)
    assert (repeated["df"] == 60).all()  # one for each zone


def imputations():
    data = simulated_items(missing=0)
    rng = np.random.default_rng(3)
    holes = data.index % 4 == 0
    return data, [
        data.assign(a=data.a.mask(holes, rng.integers(2, size=len(data))), v=data.v + holes * n) for n in range(3)
    ]


def rubin(tables):
    estimates, errors = (np.array([table[column] for table in tables]) for column in ("estimate", "se"))
    between = estimates.var(axis=0, ddof=1) * (1 + 1 / len(tables))
    return np.column_stack([estimates.mean(axis=0), np.sqrt((errors**2).mean(axis=0) + between)])


@pytest.mark.parametrize("form", ["list", "stacked", "plausible values"])
def test_each_imputation_gets_its_own_three_steps(form):
    data, frames = imputations()
    survey = nw.Survey(psu="school")
    options = {"classes": 2, "membership": "~ x"}
    expected = rubin([both(nw.lca(ITEMS[:4], frame, survey=survey, **options), frame) for frame in frames])
    given = frames
    if form == "stacked":
        given = pd.concat([frame.assign(draw=n) for n, frame in enumerate(frames)], ignore_index=True)
        survey = nw.Survey(psu="school", imputation="draw")
    elif form == "plausible values":
        columns = {f"{name}{n}": frame[name] for name in "av" for n, frame in enumerate(frames)}
        given = data.drop(columns=["a", "v"]).assign(**columns)
        survey = nw.Survey(psu="school", plausible_values={name: [f"{name}{n}" for n in range(3)] for name in "av"})
    found = both(nw.lca(ITEMS[:4], given, survey=survey, **options), given)
    np.testing.assert_allclose(found[["estimate", "se"]], expected, rtol=2e-3)


def test_one_data_set_serves_all_imputations_and_one_fit_serves_imputed_outcomes():
    data, frames = imputations()
    pooled, single = (nw.lca(ITEMS[:4], given, classes=2) for given in (frames, data))
    incomplete = data.assign(a=data.a.mask(data.index % 4 == 0))
    pd.testing.assert_frame_equal(both(pooled, incomplete), both(pooled, [frame.assign(v=data.v) for frame in frames]))
    outcomes = [data.assign(v=frame.v) for frame in frames]
    np.testing.assert_allclose(
        both(single, outcomes)[["estimate", "se"]], rubin([both(single, one) for one in outcomes])
    )
    for wrong in frames[:2], frames[::-1], data.sort_values("x", ignore_index=True):
        with pytest.raises(nw.InputError):
            both(pooled, wrong)


@cache
def growing(lift, size=25):
    """``near`` goes with a child's predictor, and ``rich`` with what a school adds to the curves."""
    rng = np.random.default_rng(5)
    schools = 5000 // size
    school = np.repeat(np.arange(schools), size)
    kind, effect, x = (
        rng.integers(2, size=schools)[school],
        rng.normal(size=schools)[school],
        rng.normal(size=len(school)),
    )
    fast = rng.random(len(x)) < expit(1.2 * x + 2 * kind - 1.6)
    children = pd.DataFrame({"school": school, "x": x, "near": x + kind, "rich": effect, "fast": fast})
    children["start"] = 2 * fast + lift * effect + rng.normal(0, 0.7, len(x))
    rows = children.rename_axis("child").reset_index().merge(pd.DataFrame({"t": range(4)}), how="cross")
    return children, rows.assign(y=rows.start + 0.3 * rows.fast * rows.t + rng.normal(0, 0.8, len(rows)))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ t + (1 | child)", {"cluster_classes": 2}),
        ("y ~ t + (1 | child)", {"random_membership": "factor"}),
        ("y ~ t + (1 | child) + (1 | school)", {"cluster_classes": 2}),
    ],
    ids=["cluster classes", "random logits", "cluster effects"],
)
def test_neither_predictors_nor_clusters_leak_into_the_classes_of_growth(formula, options):
    children, rows = growing(lift=1.0 * ("school" in formula))
    fit = nw.growth(formula, rows, person="child", cluster="school", classes=2, membership="~ x", starts=4, **options)
    truth = children.groupby("fast")[["near", "rich"]].mean().diff().iloc[1]
    np.testing.assert_allclose(nw.class_outcomes(fit, ["near", "rich"], rows).pairwise["difference"], truth, atol=0.07)


def test_the_effect_of_a_small_cluster_is_taken_out_in_full():
    """The posterior mean is shrunk, and would leave a difference of about 0.25 in ``rich``."""
    children, rows = growing(lift=1.0, size=4)
    options = {"classes": 2, "membership": "~ x", "random_membership": "factor", "starts": 3}
    fit = nw.growth("y ~ t + (1 | child) + (1 | school)", rows, person="child", **options)
    truth = children.groupby("fast")[["x", "rich"]].mean().diff().iloc[1]
    np.testing.assert_allclose(nw.class_outcomes(fit, ["x", "rich"], rows).pairwise["difference"], truth, atol=0.08)


@pytest.mark.parametrize(
    "name", ["two levels", "separate", "listed apart", "cluster mixture", "cluster classes and effects"]
)
def test_every_kind_of_cluster_effect_leaves_the_true_classes_apart(name):
    """Some children are alone in their school, and so have no peers."""
    formula, options = CASES[name]
    data = simulated_growth().assign(school=lambda d: d.school.mask(d.child % 25 == 0, 100 + d.child))
    data["w"] = data.groupby("school").w.transform("first")
    fit = nw.growth(formula, data, person="child", classes=2, starts=6, **options)
    assert abs(nw.class_outcomes(fit, "truth", data).pairwise["difference"].item()) > 0.93


def test_cluster_classes_are_assigned_without_their_predictors():
    data = simulated_items(schools=1500, size=4, missing=0)
    fit = nw.lca(ITEMS, data, classes=2, cluster="school", cluster_classes=2, cluster_membership="~ w", starts=4)
    own = fit.tidy().query("block == 'cluster_membership' and term == 'w'")["estimate"].item()
    third = nw.class_predictors(fit, "~ w", data, clusters=True).pairwise.iloc[0]
    assert third["difference"] == pytest.approx(own, abs=third["se"])


def test_no_note_appears_whatever_the_data():
    fit, data = fitted("items")
    assert nw.class_outcomes(fit, "x", data).notes == nw.class_predictors(fit, "~ x", data).notes == ()
