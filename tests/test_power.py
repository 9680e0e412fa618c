"""Power analysis, on simulated data: exact power where it is known, and recovery of each model's parameters."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import nestwise as nw
from nestwise.data.sample import Sample
from nestwise.models import driver
from nestwise.studies.planning.changes import Changes
from nestwise.studies.planning.plan import Plan
from nestwise.studies.planning.resampling import Resampler
from nestwise.studies.published import contextual, latent_classes, value_added
from nestwise.studies.records import Task, Truth, parameter
from nestwise.studies.rows import read_rows
from nestwise.studies.scoring import score

Parameter = nw.Study.Parameter
TRIAL = {
    "model": "y ~ treated + (1 | school)",
    "data": pd.DataFrame({"school": [1, 2], "treated": [0, 1]}),
    "coefficients": {"treated": 0.6},
    "variances": {"school": 0.3, "residual": 0.7},
    "clusters": [12, 30],
    "size": 8,
    "workers": 1,
}


@pytest.fixture(scope="module")
def pupils():
    rng = np.random.default_rng(2)
    room = np.repeat(np.arange(120), rng.integers(5, 12, 120))
    school, n = room // 3, len(room)
    x, u = rng.normal(size=n), rng.normal(size=(2, 40))[:, school]
    y = 0.5 * x + u[0] + 0.4 * (u[0] + u[1]) * x + rng.normal(0, 0.5, 120)[room] + rng.normal(size=n)
    return pd.DataFrame(
        {
            "school": [f"s{s}" for s in school],
            "room": room % 3,
            "x": x,
            "kind": rng.choice(list("abc"), n),
            "y": y,
            "positive": np.exp(y),
            "passed": np.where(y > 0, "yes", "no"),
            "tries": (tries := rng.integers(1, 6, n)),
            "hits": rng.binomial(tries, 1 / (1 + np.exp(-y))),
            "weight": rng.uniform(1, 3, 40)[school],
        }
    )


def test_a_cluster_trial_has_the_power_of_its_t_test(tmp_path):
    found = nw.power(**TRIAL, replications=150, alpha=0.1, out=tmp_path)
    clusters = np.array([12, 30])
    shift, limit = 0.6 / np.sqrt(4 * (0.3 + 0.7 / 8) / clusters), stats.t.isf(0.05, clusters - 2)
    table = found.table
    exact = stats.nct.sf(limit, clusters - 2, shift)
    assert (np.abs(table.power - exact) < 3.5 * np.sqrt(exact * (1 - exact) / 150)).all()
    assert table.mcse.tolist() == approx(np.sqrt(table.power * (1 - table.power) / 149).tolist())
    interval = stats.binomtest(round(table.power[0] * 150), 150).proportion_ci(method="wilson")
    assert [table.lower[0], table.upper[0]] == approx(list(interval))
    assert found.smallest(0.7).clusters.tolist() == [30]
    assert found.smallest(0.99).empty
    assert found.plot().axes[0].lines[0].get_ydata().tolist() == table.power.tolist()
    assert "simulated" in str(found)
    assert nw.power(**TRIAL, replications=150, alpha=0.1, out=tmp_path).table.equals(table)
    for change in ({"coefficients": {"treated": 0.5}}, {"data": TRIAL["data"] * 2}):
        with pytest.raises(nw.InputError, match="generator"):
            nw.power(**TRIAL | change, replications=150, alpha=0.1, out=tmp_path)


def test_failures_are_not_non_rejections():
    def generate(rng, size):
        return rng.random(size)

    def analysis(data):
        if data[0] < 0.25:
            raise ValueError("no luck")
        return nw.Study.Estimates({"b": (9, np.nan if data[0] > 0.75 else 1)}, converged=data[0] > 0.5)

    found = nw.power(generate, size=1, terms="b", analysis=analysis, replications=60, workers=1)
    draws = np.array([found.study.simulate(r, size=1)[0][0] for r in range(1, 61)])
    row = found.table.iloc[0]
    assert [row.failed, row.not_converged, row.tests, row.untested] == np.histogram(draws, 4, (0, 1))[0].tolist()
    assert row.power == 1 > row.lower
    assert len(found.failures) == row.failed + row.not_converged
    assert "no luck" in str(found.notes)
    assert f"between {row.tests / 60:.1%} and 100.0%" in found.notes[0]


def test_a_mixture_is_tested_in_its_own_labels():
    data, _ = latent_classes.generate(
        np.random.default_rng(1), items=6, quality=0.9, clusters=20, size=30, odds=(1, 1), cluster_odds=1
    )
    fit = nw.lca([f"y{i}" for i in range(1, 7)], data, classes=3, membership="~ x", starts=4)
    fit = fit.relabel(order=[3, 1, 2], names=["a", "b", "c"], reference="b")
    changes = {Parameter("x", "membership", latent_class=k): value for k, value in ((1, 0), (3, 1.5))}
    table = nw.power(fit, size=800, coefficients=changes, replications=15, workers=1).table
    assert table[["latent_class", "truth"]].to_numpy().tolist() == [[1, 0], [3, 1.5]]
    assert table.power[0] < 0.3 < 0.9 < table.power[1]


def test_resampling_keeps_units_whole(pupils):
    sample = Sample.select(pupils.assign(row=pupils.index), ["row"], [("school",), ("school", "room")])
    draw = partial(Resampler.of(sample), np.random.default_rng(0))
    new = draw(clusters=80, size=6)
    old = pupils.loc[new.row].reset_index(drop=True)
    assert new.groupby("school").room.nunique().tolist() == [6] * 80
    assert (old.school.groupby(new.school).nunique() == 1).all()
    assert (old.room.groupby(new.room).nunique() == 1).all()
    assert (new.row.value_counts() == 4).all()
    assert sorted(draw().row) == list(pupils.index)
    assert draw(clusters=3, size=1).room.nunique() == 3


def assert_recovers(fit, clusters=None, size=None, values=None, variances=None):
    """A large data set from the plan, refitted, gives the planned values back within their errors."""
    plan = Plan.from_fit(fit, Changes(values or {}, variances or {}))
    rng = np.random.default_rng(3)
    data, classes = plan.population.complete(plan.predictors(rng, clusters, size), rng)
    truth = Truth(**vars(classes) | {"parameters": {parameter(row): value for row, value in plan.truth.items()}})
    found = score(Task(0, 1), "", driver.fit(plan.population.spec, data), truth, 0, "").estimates
    assert found.keys() == read_rows(fit.tidy()).keys()
    errors = {row: (estimate - value) / se for row, (value, estimate, se, *_) in found.items() if se > 0}
    assert len(errors) > 0.7 * len(found)
    assert {row: z for row, z in errors.items() if abs(z) > 4} == {}
    return data, found


def test_lmm_with_three_levels_and_changed_values(pupils):
    fit = nw.lmm("log(positive) ~ center(x) + kind + (x | school) + (1 | school:room)", pupils)
    changes = {"school": {"Intercept,x": -0.2}, "school:room": 1.0, "residual": 2.0}
    _, found = assert_recovers(fit, 600, 4, {"kind[T.b]": 1.0}, changes)
    assert found["fixed", None, None, None, "kind[T.b]"][1] == approx(1, abs=0.1)
    assert found["variance", "school", None, None, "Intercept,x"][1] == approx(-0.2, abs=0.1)


def test_survey_weights_travel_with_their_clusters(pupils):
    survey = nw.Survey(cluster_weight="weight", strata="stratum")
    fit = nw.lmm("y ~ x + (1 | school)", pupils.assign(stratum=pupils.weight > 2), survey=survey)
    data, _ = assert_recovers(fit, 200, 10)
    assert data.groupby("school").weight.first().value_counts().tolist() == [5] * 40


@pytest.mark.parametrize(
    ("outcome", "options"),
    [("passed", {}), ("hits", {"trials": "tries"}), ("hits", {"family": "poisson", "offset": "weight"})],
)
def test_glmm(pupils, outcome, options):
    assert_recovers(nw.glmm(f"{outcome} ~ x + (1 | school)", pupils, **options), 300, 20)


@pytest.mark.parametrize(
    "options",
    [
        {"cluster_effects": {"time": [2]}, "residual_by": "time", "class_residual": "free"},
        {"cluster_effects": {"time": "separate"}, "class_covariance": "scaled"},
        {"random_membership": "factor"},
    ],
)
def test_growth(options):
    data, truth = value_added.generate(np.random.default_rng(4), clusters=30, size=20, mixture=2, effects=4)
    data["y"] += 3 * truth.classes[data.student].to_numpy()
    formula = "y ~ time + (1 | student) + (0 + time | cluster)"
    fit = nw.growth(formula, data, person="student", classes=2, starts=truth.classes, **options)
    new, _ = assert_recovers(fit, 100, 15)
    assert new.groupby("student").time.sum().tolist() == [3] * 1500


@pytest.mark.parametrize(
    "options",
    [
        {"cluster_classes": 2, "membership": "~ x", "cluster_membership": "~ w"},
        {"cluster_classes": 2, "class_variance": "free"},
        {"random_membership": "full", "starts": 4},
    ],
)
def test_lca(options):
    rng = np.random.default_rng(5)
    data, truth = latent_classes.generate(rng, items=4, quality=0.9, clusters=50, size=30, odds=(2, 3), cluster_odds=2)
    data = data.assign(
        z=rng.normal(truth.classes, 0.5), y1=data.y1.map({0: "no", 1: "yes"}), y2=data.y2.mask(data.x > 0)
    )
    fit = nw.lca(["y1", "y2", "y3", "y4", "z"], data, continuous=["z"], classes=3, cluster="cluster", **options)
    new, _ = assert_recovers(fit, 150, 30)
    assert new.y2.isna().sum() == 3 * data.y2.isna().sum()
    assert set(new.y1) == {"no", "yes"}


@pytest.mark.parametrize("options", [{}, {"means": "observed"}, {"missing": "fiml"}, {"method": "bayes"}])
def test_contextual(options):
    rng = np.random.default_rng(6)
    data, _ = contextual.generate(rng, icc_x=0.3, icc_y=0.2, clusters=60, size=10)
    data = data.assign(w=data.cluster % 2, z=(data.x + rng.normal(size=600)).mask(data.index % 50 == 0))
    fit = nw.contextual("y ~ x + z + w", data, cluster="cluster", context=["x"], **options)
    _, found = assert_recovers(fit, 1000, 5, {Parameter("x", "contextual"): 1.0, "w": -1.0})
    assert found["contextual", None, None, None, "x"][1] == approx(1, abs=0.25)


def test_names_and_their_columns_say_the_same():
    named = {"treated": 0.6, "variance[school: Intercept]": 0.3, "residual": 0.7}
    by_name = nw.power(**TRIAL | {"coefficients": None, "variances": None}, values=named, replications=3)
    assert by_name.table.equals(nw.power(**TRIAL, replications=3).table)
    assert by_name.table.name.tolist() == ["treated"] * 2


def test_a_truth_may_use_names(pupils):
    fit = nw.lmm("y ~ x + (1 | school)", pupils)
    truth = Truth(dict(zip(fit.tidy().name, range(4), strict=True)))
    found = score(Task(0, 1), "", fit, truth, 0, "").estimates
    expected = {row: (true, *own) for true, (row, own) in enumerate(read_rows(fit.tidy()).items())}
    np.testing.assert_equal(found, expected)


def test_named_estimates_are_relabelled():
    estimates = {"item[a=1] (class 1)": 0.9, "item[a=1] (class 2)": 0.2, "membership[x] (class 2)": 0.5}
    returned = nw.Study.Estimates(estimates, posterior=np.array([[0, 1], [1, 0]]))
    true = {Parameter("a=1", "item", latent_class=1): 0.2, "membership[x] (class 2)": -0.5}
    found = score(Task(0, 1), "", returned, Truth(true, classes=np.array([1, 2])), 0, "").estimates
    assert {row[0]: own[:2] for row, own in found.items()} == {"item": (0.2, 0.2), "membership": (-0.5, -0.5)}


def test_learnt_bases_keep_the_values_meaning(pupils):
    fit = nw.lmm("y ~ poly(x, 2) + (1 | school)", pupils)
    found = nw.power(fit, clusters=400, variances={"school": 0, "residual": 1e-8}, replications=2, workers=1)
    data, _ = found.study.simulate(clusters=400)
    assert data.y.to_numpy() == approx(fit.predict(data, effects=False).to_numpy(), abs=1e-3)


def test_a_rare_category_may_vanish():
    rng = np.random.default_rng(1)
    data, _ = latent_classes.generate(rng, items=6, quality=0.9, clusters=20, size=30, odds=(1, 1), cluster_odds=1)
    data.loc[0, "y1"] = 2
    plan = Plan.from_fit(nw.lca([f"y{i}" for i in range(1, 7)], data, classes=2, starts=4), Changes({}, {}))
    draws = [plan.population.complete(plan.predictors(rng, size=60), rng) for _ in range(5)]
    assert all(len(new) == 60 and new.index.equals(truth.classes.index) for new, truth in draws)


def test_a_design_too_small_to_fit_is_counted():
    table = nw.power(**TRIAL | {"clusters": 12, "size": [1, 8]}, replications=3).table
    assert table.failed.tolist() == [3, 0]


def test_constraints(pupils):
    constraints = ["x == `kind[T.b]`", "`kind[T.c]` == 0"]
    fit = nw.lmm("y ~ x + kind + (1 | school)", pupils, constraints=constraints)
    run = partial(nw.power, fit, replications=2, workers=1)
    assert run(values={"x": 2, "kind[T.b]": 2}).table.name.tolist() == ["x", "kind[T.b]"]
    assert run(values={"x": 2}, options={"constraints": None}).table.tests.tolist() == [2] * 3
    with pytest.raises(nw.InputError, match="break the constraint 'x =="):
        run(values={"x": 2})
    with pytest.raises(nw.InputError, match="constraints fix"):
        run(terms="kind[T.c]")


def test_default_growth_with_changed_shares_and_a_late_origin():
    data, truth = value_added.generate(np.random.default_rng(4), clusters=30, size=20, mixture=2, effects=4)
    data = data.assign(y=data.y + 5 * truth.classes[data.student].to_numpy(), time=data.time + 2)
    formula = "y ~ time + (1 | student) + (time | cluster)"
    fit = nw.growth(formula, data, person="student", classes=2, starts=truth.classes)
    values = {"share (class 1)": 0.7, "share (class 2)": 0.3, "variance[cluster: membership]": 0.8}
    variances = {"cluster": {"Intercept": 0.5, "time": 0.3, "Intercept,time": 0.1}}
    _, found = assert_recovers(fit, 200, 15, values, variances)
    assert found["share", None, 1, None, None][:2] == approx((0.7, 0.7), abs=0.05)


@pytest.mark.parametrize("options", [{}, {"membership": "~ x", "estimator": "two-step"}])
def test_changed_shares_and_probabilities(options):
    rng = np.random.default_rng(1)
    data, _ = latent_classes.generate(rng, items=6, quality=0.9, clusters=20, size=30, odds=(1, 1), cluster_odds=1)
    fit = nw.lca([f"y{i}" for i in range(1, 7)], data, classes=3, starts=4, **options)
    values = {f"share (class {k})": share for k, share in enumerate([0.2, 0.3, 0.5], 1)}
    values |= {"item[y1=0] (class 1)": 0.4, "item[y1=1] (class 1)": 0.6}
    _, found = assert_recovers(fit, size=5000, values=values)
    assert found["share", None, 3, None, None][1] == approx(0.5, abs=0.04)
    for name in ("share (class 1)", "item[y1=0] (class 1)"):
        with pytest.raises(nw.InputError, match="sum to 1"):
            Plan.from_fit(fit, Changes({name: 0.77}, {}))


def test_latent_predictors_keep_their_distribution():
    data, _ = contextual.generate(np.random.default_rng(6), icc_x=0.3, icc_y=0.2, clusters=60, size=10)
    fit = nw.contextual("y ~ x", data, cluster="cluster", context=["x"])
    new, _ = assert_recovers(fit, 3000, 10, {"contextual[x]": 3.0})
    before, after = (nw.lmm("x ~ (1 | cluster)", own, method="ml").tidy().estimate for own in (data, new))
    assert after.tolist() == approx(before.tolist(), abs=0.03)


def test_a_formula_with_drawn_predictors_and_a_family():
    def predictors(rng, clusters, size):
        return pd.DataFrame({"g": np.repeat(np.arange(clusters), size), "x": rng.normal(size=clusters * size)})

    found = nw.power(
        "y ~ x + (1 | g)",
        predictors,
        coefficients={"Intercept": 1, "x": 0.5},
        variances={"g": 0.5},
        options={"family": "poisson"},
        clusters=200,
        size=10,
        replications=2,
        workers=1,
    )
    assert found.table.power.tolist() == [1]
    fit = found.study.replay("analysis", clusters=200, size=10)
    assert fit.tidy().estimate.tolist() == approx([1, 0.5, 0.5], abs=0.15)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"coefficients": {}}, "no value for `treated`"),
        ({"coefficients": {"treat": 1}}, "Did you mean `treated`"),
        ({"coefficients": {"treated": np.inf}}, "finite number"),
        ({"variances": {"school": 1}}, "no value for `residual`"),
        ({"variances": {"schol": 1}}, "Did you mean 'school'"),
        ({"variances": {"school": -1, "residual": 1}}, "cannot be negative"),
        ({"variances": {"school": 1, "residual": -1}}, "cannot be negative"),
        ({"values": {"residual": 1}}, "a value twice"),
        ({"terms": "residual"}, "has no test"),
        ({"terms": Parameter("Intercept", "variance", "school")}, "has no test"),
        ({"data": None}, "needs its predictors"),
        ({"data": lambda rng, n: None}, "cannot be called"),
        ({"model": 3, "data": None}, "Give a fit"),
        ({"model": "y ~ treated", "variances": {"residual": 1}}, "no clusters"),
        ({"options": {"metod": "ml"}}, "Did you mean 'method'"),
        ({"clusters": [1, 10]}, "at least 2"),
        ({"size": []}, "empty"),
        ({"alpha": 5}, "between 0 and 1"),
        ({"size": 1}, "No fit gave a test.*one row"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(nw.InputError, match=message):
        nw.power(**TRIAL | changes, replications=2)
