"""Constrained fits against the same model written another way, or a naive likelihood. The data are simulated."""

import pickle

import numpy as np
import pandas as pd
import pytest
from linear_data import ITEMS, WEIGHTS, jacobian, pupils, slope_logliks, waves
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import nestwise as nw
from nestwise.data.learnt import Learnt

DATA = pupils(40).assign(v=lambda d: np.random.default_rng(5).normal(size=len(d)))
CURVES = waves(DATA)
NUMBERS = ["estimate", "se", "df"]
ZONES = {"jackknife_zone": "zone", "jackknife_half": "half"}
DESIGNS = {
    "reml": {},
    "ml": {"method": "ml"},
    "sandwich": {"method": "ml", "se": "robust"},
    "jackknife": {"survey": nw.Survey(**WEIGHTS)},
    "zones": {"survey": nw.Survey(**WEIGHTS, **ZONES)},
    "pairwise": {"method": "pairwise"},
}


def rows(fit):
    return fit.tidy().set_index("name")


def assert_same_model(constrained, written, names=None, tolerance=2e-3):
    """``names`` gives, for a parameter of the constrained fit, its name in the other."""
    assert constrained.converged
    assert constrained.loglik == pytest.approx(written.loglik, abs=tolerance)
    assert constrained.n_params == written.n_params
    own, other = rows(constrained), rows(written)
    pairs = {name: name for name in other.index if name in own.index} | (names or {})
    assert len(pairs) >= len(other) - 1
    a, b = own.loc[list(pairs), NUMBERS], other.loc[list(pairs.values()), NUMBERS]
    assert_allclose(a[["estimate", "se"]], b[["estimate", "se"]], rtol=3 * tolerance, atol=tolerance / 4)
    assert_allclose(a["df"], b["df"], rtol=0.03)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(
    ("constraints", "formula", "names"),
    [
        (["x == z"], "y ~ I(x + z) + v + (x | school)", {"x": "I(x + z)", "z": "I(x + z)"}),
        (["x == 2 * z"], "y ~ I(2 * x + z) + v + (x | school)", {"z": "I(2 * x + z)"}),
        (["v == 0"], "y ~ x + z + (x | school)", {}),
        (["v == 0.5"], "I(y - 0.5 * v) ~ x + z + (x | school)", {}),
        (["x == z == v"], "y ~ I(x + z + v) + (x | school)", {"v": "I(x + z + v)"}),
        (["exp(v) == 1"], "y ~ x + z + (x | school)", {}),
        (["`variance[school: x]` == 0"], "y ~ x + z + v + (1 | school)", {}),
        (["`variance[school: Intercept]` == 0"], "y ~ x + z + v + (0 + x | school)", {}),
        (["`variance[school: Intercept,x]` == 0", "v == 0"], "y ~ x + z + (x || school)", {}),
    ],
)
def test_a_linear_model_equals_the_one_written_another_way(constraints, formula, names, design):
    fit = nw.lmm("y ~ x + z + v + (x | school)", DATA, constraints=constraints, **DESIGNS[design])
    assert_same_model(fit, nw.lmm(formula, DATA, **DESIGNS[design]), names)


def test_a_variance_leaves_a_matrix_of_balanced_data_without_a_trace():
    data = CURVES.assign(t=CURVES["time"] - 1, bend=(CURVES["time"] == 1) - 1 / 3)
    fit = nw.lmm("score ~ t + (t + bend | school)", data, constraints=["`variance[school: t]` == 0"])
    assert fit.n_params == 6
    assert fit.loglik == pytest.approx(nw.lmm("score ~ t + (bend | school)", data).loglik, abs=1e-4)
    assert rows(fit).loc["variance[school: t]", "estimate"] == 0


def test_a_fixed_parameter_keeps_its_row_and_is_no_boundary():
    fit = nw.lmm("y ~ x + z + (x | school)", DATA, constraints=["x == 0.3", "`variance[school: x]` == 0"])
    table = rows(fit)
    assert table.loc[["x", "variance[school: x]"], "estimate"].tolist() == [0.3, 0]
    assert table.loc["x", ["se", "lower", "p_value"]].isna().all()
    assert not fit.boundary
    assert not fit.notes
    assert "x == 0.3" in str(fit)
    assert pickle.loads(pickle.dumps(fit)).tidy().equals(fit.tidy())


NONLINEAR = {
    "product": ("Intercept * x == 0.8", lambda p: p[0] * p[1] - 0.8),
    "ratio of variances": ("`variance[school: Intercept]` == residual / 2", lambda p: p[2] - p[5] / 2),
    "coefficient and variance": ("x == sqrt(residual) / 2", lambda p: p[1] - np.sqrt(p[5]) / 2),
    "fixed residual": ("residual == 1.5", lambda p: p[5] - 1.5),
}


@pytest.mark.parametrize(("text", "gap"), NONLINEAR.values(), ids=NONLINEAR)
def test_nonlinear_equations_give_the_naive_maximum_and_its_errors(text, gap):
    data = DATA[DATA["school"] < 25]
    fit = nw.lmm("y ~ x + (x | school)", data, method="ml", constraints=[text])
    point = fit.tidy()["estimate"].to_numpy()
    assert gap(point) == pytest.approx(0, abs=1e-7)
    assert fit.loglik == pytest.approx(slope_logliks(data, point).sum(), abs=1e-5)

    def loglik(at):
        return slope_logliks(data, at).sum()

    gradient, normal = jacobian(loglik, point), jacobian(gap, point)
    multiplier = gradient @ normal / (normal @ normal)
    assert_allclose(gradient - multiplier * normal, 0, atol=0.01)
    hessian = jacobian(lambda at: jacobian(lambda p: loglik(p) - multiplier * gap(p), at), point)
    tangent = np.linalg.svd(normal[None])[2][1:].T
    se = np.sqrt(np.diag(tangent @ np.linalg.inv(-tangent.T @ hessian @ tangent) @ tangent.T))
    # A coefficient's model-based error leaves out its covariance with the variances, unless a constraint ties them.
    assert_allclose(fit.tidy()["se"].fillna(0), se, rtol=0.06, atol=1e-6)


def test_of_two_branches_the_better_is_taken():
    fit = nw.lmm("y ~ x + z + (1 | school)", DATA, method="ml", constraints=["x * z == 0"])
    alone = [nw.lmm(f"y ~ {term} + (1 | school)", DATA, method="ml").loglik for term in "xz"]
    assert fit.loglik == pytest.approx(max(alone), abs=1e-4)


def test_bounds_act_only_where_they_are_reached():
    formula = "y ~ x + z + v + (1 | school)"
    free = nw.lmm(formula, DATA)
    assert_same_model(nw.lmm(formula, DATA, constraints=["x >= 0", "-5 < z < 5"]), free)
    fit = nw.lmm(formula, DATA, constraints=["x <= 0", "z >= -5"])
    assert fit.loglik == pytest.approx(nw.lmm("y ~ z + v + (1 | school)", DATA).loglik, abs=1e-5)
    assert fit.n_params == free.n_params
    assert fit.boundary
    assert any("on the bound of 'x <= 0'" in note for note in fit.notes)


@pytest.mark.parametrize("seed", range(8))
def test_ordered_means_are_the_least_squares_ones_under_that_order(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"g": rng.choice(list("abcde"), 60), "y": rng.normal(size=60)})
    order = " <= ".join(f"g[{name}]" for name in "abcde")
    fit = nw.lmm("y ~ 0 + g", data, method="ml", constraints=[order])
    groups = data.groupby("g")["y"]
    assert_allclose(fit.tidy()["estimate"][:5], optimize.isotonic_regression(groups.mean(), weights=groups.size()).x)


def test_imputations_pool_constrained_fits():
    frames = [DATA.assign(y=DATA["y"] + np.random.default_rng(n).normal(0, 0.5, len(DATA))) for n in range(3)]
    fit = nw.lmm("y ~ x + z + v + (1 | school)", frames, constraints=["x == z", "v == 0"])
    assert_same_model(fit, nw.lmm("y ~ I(x + z) + (1 | school)", frames), {"x": "I(x + z)"})


@pytest.mark.parametrize("options", [{}, {"survey": nw.Survey(**WEIGHTS)}], ids=["plain", "weighted"])
def test_glmm(options):
    call = {"family": "poisson", **options}
    constraints = ["x == z", "`variance[school: x]` == 0", "v == 1"]
    fit = nw.glmm("absences ~ x + z + v + (x | school)", DATA, constraints=constraints, **call)
    written = nw.glmm("absences ~ I(x + z) + (1 | school)", DATA, offset="v", **call)
    assert_same_model(fit, written, {"x": "I(x + z)"}, tolerance=5e-3)


@pytest.mark.parametrize("options", [{}, {"survey": nw.Survey(**WEIGHTS, **ZONES)}], ids=["plain", "zones"])
def test_no_contextual_effect_is_the_ordinary_mixed_model(options):
    call = {"cluster": "school", "context": ["x"], "constraints": ["`contextual[x]` == 0"], **options}
    data = DATA.assign(x=DATA["x"] + DATA["z"])
    plain = rows(nw.lmm("y ~ x + (1 | school)", data, method="ml", **options))
    for means in ("observed", "latent"):
        table = rows(nw.contextual("y ~ x", data, means=means, **call))
        assert table.loc["contextual[x]", "estimate"] == 0
        assert_allclose(table.loc[["within[x]", "between[x]"], "estimate"], plain.loc["x", "estimate"], rtol=1e-3)
        assert_allclose(table.loc["within[x]", "se"], plain.loc["x", "se"], rtol=0.03)


@pytest.mark.parametrize("se", ["model", "jackknife"])
@pytest.mark.parametrize(("constraint", "between"), [("contextual[x] == 0", None), ("between[x] == 0.5", 0.5)])
def test_a_between_effect_may_be_given_where_the_predictor_has_no_variance_between_clusters(constraint, between, se):
    data = DATA.assign(x=DATA["x"] - DATA.groupby("school")["x"].transform("mean"))
    fit = nw.contextual("y ~ x", data, cluster="school", context=["x"], constraints=[constraint], se=se)
    table, plain = rows(fit), rows(nw.lmm("y ~ x + (1 | school)", data, method="ml", se=se))
    assert fit.converged
    assert table.loc["between[x]", "estimate"] == pytest.approx(between or plain.loc["x", "estimate"], rel=1e-4)
    assert table.loc["Intercept", "estimate"] == pytest.approx(plain.loc["Intercept", "estimate"], rel=1e-4)
    assert_allclose(table.loc["within[x]", NUMBERS[:2]].tolist(), plain.loc["x", NUMBERS[:2]].tolist(), rtol=0.01)


@pytest.mark.parametrize("context", [["x", "v"], ["v", "x"]])
def test_a_predictor_without_a_contextual_effect_is_a_control(context):
    rng = np.random.default_rng(0)
    data = DATA.assign(x=DATA["x"] + DATA["z"], v=DATA["v"] + rng.normal(size=40)[DATA["school"]])
    data["u"] = data["v"] + rng.normal(size=len(data)) + rng.normal(size=40)[DATA["school"]]
    call = {"formula": "y ~ x + v + u", "data": data, "cluster": "school"}
    fit = nw.contextual(**call, context=context, constraints=["contextual[v] == 0"])
    assert_same_model(fit, nw.contextual(**call, context=["x"]))
    drawn = fit.spec.prepare(Learnt(fit.model.learnt()).attached(data))
    assert drawn.loglik_at(fit.point) == pytest.approx(fit.loglik)


def growth(formula="score ~ time + (time | pupil)", **options):
    return nw.growth(formula, CURVES, person="pupil", classes=2, **options)


@pytest.mark.parametrize(
    "design", [{}, {"survey": nw.Survey(total_weight="w", psu="school")}], ids=["plain", "weighted"]
)
def test_growth_classes_that_share_a_slope(design):
    fit = growth(constraints=["`time (class 1)` == `time (class 2)`"], **design)
    assert_same_model(fit, growth(mixture="~ 1", **design), {"time (class 2)": "time"}, tolerance=4e-3)


def test_growth_variances_tied_or_fixed():
    tied = growth(residual_by="time", constraints=["residual[0] == residual[1] == residual[2]"])
    assert_same_model(tied, growth(), {"residual[1]": "residual"})
    assert_same_model(growth(constraints=["variance[pupil: time] == 0"]), growth("score ~ time + (1 | pupil)"))


@pytest.mark.parametrize("named", [1, 2])
def test_a_constraint_identifies_its_class(named):
    """The slow class is the one whose slope is near 1, whichever number it is given."""
    fit = growth(constraints=[f"`time (class {named})` == 1"])
    table = rows(fit)
    assert table.loc[f"time (class {named})", "estimate"] == 1
    assert table.loc[f"time (class {3 - named})", "estimate"] == pytest.approx(2, abs=0.2)
    assert 0 < growth().loglik - fit.loglik < 3
    ordered = rows(growth(constraints=[f"`time (class {named})` < `time (class {3 - named})`"]))
    assert ordered.loc[f"time (class {named})", "estimate"] == pytest.approx(1, abs=0.2)


def test_a_loading_of_zero_is_a_class_that_does_not_feel_the_effect():
    rng = np.random.default_rng(0)
    data = CURVES.assign(
        score=CURVES["score"] + CURVES["kind"] * CURVES["time"] * rng.normal(0, 0.5, 40)[CURVES["school"]]
    )
    call = {"person": "pupil", "classes": 2, "random_membership": None}
    formula = "score ~ time + (1 | pupil) + (time || school)"
    fit = nw.growth(formula, data, constraints=["`loading[school: time] (class 1)` == 0"], **call)
    assert_same_model(fit, nw.growth(formula, data, cluster_effects={"time": [2]}, **call), tolerance=0.01)


def constrained_em(answers, share, chances, update):
    """Of two classes and binary items. ``update`` gives the chances from each class's successes and size."""
    for _ in range(3000):
        joint = np.log(share) + answers @ np.log(chances.T + 1e-300) + (1 - answers) @ np.log(1 - chances.T + 1e-300)
        posterior = special.softmax(joint, axis=1)
        share, chances = posterior.mean(axis=0), update(posterior.T @ answers, posterior.sum(axis=0)[:, None])
    return special.logsumexp(joint, axis=1).sum(), chances


def test_item_probabilities_tied_and_fixed_match_constrained_em():
    a, b, c, *_ = ITEMS
    constraints = [
        f"`item[{a}=1] (class 1)` == `item[{b}=1] (class 1)`",
        f"`item[{c}=1] (class 1)` == 0",
        f"`item[{a}=1] (class 2)` == 0.75",
    ]

    def update(successes, sizes):
        chances = successes / sizes
        chances[0, :2], chances[0, 2], chances[1, 0] = chances[0, :2].mean(), 0, 0.75
        return chances

    answers = DATA[ITEMS].to_numpy(float)
    starts = (np.repeat([[p], [1 - p]], len(ITEMS), axis=1) for p in (0.2, 0.8))
    loglik, chances = max((constrained_em(answers, [0.5, 0.5], s, update) for s in starts), key=lambda found: found[0])
    fit = nw.lca(ITEMS, DATA, classes=2, constraints=constraints)
    assert fit.loglik == pytest.approx(loglik, abs=1e-6)
    assert fit.n_params == 2 * len(ITEMS) + 1 - 3
    assert_allclose(fit.tidy().query("block == 'item'")["estimate"][1::2], chances.ravel(), atol=1e-5)
    assert not fit.boundary


@pytest.mark.parametrize("estimator", ["one-step", "two-step"])
def test_zeros_that_leave_a_person_no_class_are_refused(estimator):
    a, b, *_ = ITEMS
    constraints = [f"item[{a}=1] (class 1) == 0", f"item[{b}=0] (class 2) == 1"]
    both = (DATA[a] * DATA[b]).sum()
    with pytest.raises(nw.InputError, match=f"no class for {both} of the persons: the answers {a}=1.*{b}=1"):
        nw.lca(ITEMS, DATA, classes=2, membership="~ x", estimator=estimator, constraints=constraints)


@pytest.mark.parametrize("value", [0, 1])
def test_an_items_probabilities_must_sum_to_one(value):
    constraints = [f"item[{ITEMS[0]}={answer}] (class 1) == {value}" for answer in (0, 1)]
    with pytest.raises(nw.InputError, match="contradict each other"):
        nw.lca(ITEMS, DATA, classes=2, constraints=constraints)


def test_shares_can_be_fixed():
    fit = nw.lca(ITEMS, DATA, classes=2, constraints=["`share (class 1)` == 0.3"])
    table = rows(fit)
    assert table.loc[["share (class 1)", "share (class 2)"], "estimate"].tolist() == [0.3, 0.7]
    chances = fit.tidy().query("block == 'item'")["estimate"].to_numpy()[1::2].reshape(2, -1)
    densities = stats.bernoulli.pmf(DATA[ITEMS].to_numpy()[:, None], chances).prod(axis=2)
    assert fit.loglik == pytest.approx(np.log(densities @ [0.3, 0.7]).sum())


@pytest.mark.parametrize("estimator", ["one-step", "two-step"])
def test_a_predictor_of_class_fixed_at_zero_is_left_out(estimator):
    call = {"classes": 2, "estimator": estimator}
    tie = f"`item[{ITEMS[0]}=1] (class 1)` == `item[{ITEMS[1]}=1] (class 1)`"
    fit = nw.lca(ITEMS, DATA, membership="~ x + v", constraints=["v == 0", tie], **call)
    assert_same_model(fit, nw.lca(ITEMS, DATA, membership="~ x", constraints=[tie], **call))


@pytest.mark.parametrize("design", ["ml", "sandwich", "jackknife", "zones"])
def test_compare_tests_a_constraint_as_it_tests_the_shorter_formula(design):
    options = DESIGNS[design]
    formula = "y ~ x + z + v + (x | school)"
    free = nw.lmm(formula, DATA, **options)
    for constraint, shorter in {
        "v == 0": "y ~ x + z + (x | school)",
        "variance[school: x] == 0": "y ~ x + z + v + (1 | school)",
    }.items():
        tests = [
            nw.compare(small, free).iloc[1]
            for small in (nw.lmm(formula, DATA, constraints=[constraint], **options), nw.lmm(shorter, DATA, **options))
        ]
        assert tests[0]["test"] == tests[1]["test"]
        assert_allclose(*(test[["chi2", "df", "p_value"]].astype(float) for test in tests), rtol=5e-3)


def test_compare_knows_which_constraints_are_nested():
    def fit(*constraints, formula="y ~ x + z + v + (1 | school)"):
        return nw.lmm(formula, DATA, method="ml", constraints=list(constraints))

    def tested(small, large):
        return nw.compare(small, large)["p_value"].notna().any()

    assert tested(fit("x == z == v"), fit("x == z"))
    assert tested(fit(formula="y ~ x + (1 | school)"), fit("z == v"))
    assert not tested(fit("x == 0", "v == 0"), fit("x == z"))
    assert not tested(fit(formula="y ~ z + (1 | school)"), fit("z == v"))
    with pytest.raises(nw.InputError, match="REML and different fixed effects"):
        nw.compare(*(nw.lmm("y ~ x + z + (1 | school)", DATA, constraints=own) for own in (["x == z"], None)))


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        (["xx == 0"], "no parameter 'xx'. Did you mean `x`"),
        (["`variance[school: Intercep]` == 1"], r"Did you mean `variance\[school: Intercept\]`"),
        (["x == 1", "v == 0", "z == x", "z == 2"], "'x == 1', 'z == x' and 'z == 2' contradict each other"),
        (["x >= 1", "x <= 0"], "contradict each other"),
        (["residual == -1"], "'residual == -1' cannot hold"),
        (["residual == 0"], "cannot be exactly 0"),
        (["x == x"], "always holds"),
        (["x - x == 1"], "can never hold"),
        (["1 == 1"], "names no parameter"),
        (["x = z"], "Write =="),
        (["x + z"], "needs =="),
        (["x == 2 z"], "write \\* to multiply"),
        (["x == __import__('os')"], "no function"),
        (["x == z.real"], "no parameter"),
        (["x == " + "(" * 400 + "z" + ")" * 400], "at most 600"),
    ],
)
def test_bad_constraints_are_named(constraints, message):
    with pytest.raises(nw.InputError, match=message):
        nw.lmm("y ~ x + z + v + (1 | school)", DATA, constraints=constraints)


def test_constraints_that_leave_the_shares_undetermined_are_named():
    constraints = [f"`item[{item}=1] (class 1)` == `item[{item}=1] (class 2)`" for item in ITEMS]
    with pytest.raises(nw.InputError, match=r"not identified.*share \(class 1\)"):
        nw.lca(ITEMS, DATA, classes=2, constraints=constraints)


def test_what_cannot_be_constrained_is_refused_by_name():
    with pytest.raises(nw.InputError, match="bayes' takes no constraints"):
        nw.lmm("y ~ x + (1 | school)", DATA, method="bayes", constraints=["x == 0"])
    with pytest.raises(nw.InputError, match=r"Say which: `time \(class 1\)`, `time \(class 2\)`"):
        growth(constraints=["time == 0"])
