"""Formulas mean what they do in lme4. The numbers are those of lme4 2.0 and lmerTest, on simulated data."""

import numpy as np
import pandas as pd
import pytest
from formula_data import DATA
from linear_data import assert_same_fit
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.report.naming import parameter_names

FIXED = {  # the log-likelihood and the number of parameters, beside (1 | school)
    "a:b": (-679.2125, 8),
    "a:b:c": (-676.0487, 20),
    "a:b + a:c": (-677.4864, 14),
    "a:b + c:flag": (-675.7338, 13),
    "a:x + b:x": (-675.0329, 7),
    "x:a + x:z": (-675.4207, 7),
    "x:z + x:a": (-675.7906, 6),
    "0 + x:z + x:a": (-695.5147, 6),
    "0 + a:b": (-679.2125, 8),
    "0 + x + a:b": (-668.0190, 9),
    "0 + a:x + b:x": (-695.1228, 6),
    "0 + x + x:a": (-695.6216, 5),
    "a/b/c": (-676.0487, 20),
    "(a + b)/x": (-667.3099, 12),
    "(a + x + flag)^3": (-667.7458, 14),
    "a*b - a": (-679.2125, 8),
    "a*b*x - a:b - x": (-667.3099, 12),
    "a*(b - 1)": (-679.2125, 8),
    "0 + flag": (-685.9946, 4),
    "flag:x": (-675.8928, 5),
    "flag/z": (-670.8394, 6),
    "flag:a": (-680.0063, 8),
    "0 + flag + a": (-680.0921, 6),
    "I(x > 0):z": (-668.7463, 5),
    "I(flag):z": (-671.0075, 5),
    "I(1 * flag):z": (-687.3213, 4),
    "o*x": (-675.2658, 8),
    "o:a": (-680.2042, 11),
    "poly(x, 2, raw=T)": (-674.9742, 5),
    "poly(x, 2):a": (-672.3442, 9),
    "bs(x, df=4)": (-674.1969, 7),
    "scale(x, scale=F):z": (-677.5783, 4),
    "scale(x, F):z": (-676.7508, 4),
    "a*e": (-681.2663, 7),
    "a:e": (-681.2663, 7),
    "e/a": (-681.2663, 7),
    "a*e*x": (-668.0866, 12),
    "a*n": (-681.4167, 7),
    "a/dose": (-670.8351, 7),
    "a*dose": (-670.8351, 7),
    "a*poly(few, 2)": (-680.0603, 10),
    "a/inner": (-679.2125, 8),
}
RANDOM = {  # beside x; the third number counts lme4's parameters that no data could determine
    "b |": (-674.1110, 6, 0),
    "0 + b ||": (-674.1110, 6, 0),
    "b ||": (-674.1110, 7, 1),
    "x + b ||": (-651.2415, 8, 1),
    "flag |": (-669.7300, 6, 0),
    "flag ||": (-669.7300, 7, 1),
    "0 + flag |": (-669.7300, 6, 0),
    "x*z ||": (-651.0501, 7, 0),
    "poly(x, 2) ||": (-654.6789, 7, 0),
    "b:x ||": (-654.0069, 7, 0),
    "o ||": (-675.4459, 10, 1),
    "I(x > 0) ||": (-661.0260, 7, 1),
    "b:flag |": (-665.9625, 18, 5),
}


def ml(right, data=DATA):
    return nw.lmm(f"y ~ {right} + (1 | school)", data, method="ml")


def terms(fit, block="fixed"):
    return fit.tidy().query("block == @block")["term"].unique().tolist()


@pytest.mark.parametrize("right", FIXED)
def test_fixed_terms(right):
    fit = ml(right)
    assert_allclose((fit.loglik, fit.n_params), FIXED[right], rtol=0, atol=1e-3)
    assert_allclose(fit.predict(DATA[5:8]), fit.predict()[5:8])


@pytest.mark.parametrize("random", RANDOM)
def test_random_terms(random):
    loglik, n_params, undetermined = RANDOM[random]
    fit = nw.lmm(f"y ~ x + ({random} school)", DATA, method="ml")
    assert_allclose((fit.loglik, fit.n_params), (loglik, n_params - undetermined), rtol=0, atol=2e-3)
    assert_allclose(fit.predict(DATA[5:8]), fit.predict()[5:8])


@pytest.mark.parametrize(
    ("formula", "method", "tested", "expected"),
    [
        ("y ~ w + x + (1 | school)", "reml", ["w", "x"], (11.83493, 2, 39.81719, 9.25187e-05)),
        ("y ~ w + x + (1 | school)", "ml", ["w", "x"], (11.8579, 2, 43.38708, 7.792228e-05)),
        ("y ~ a + w + x + (x | school)", "reml", ["a", "x"], (6.892921, 3, 57.5828, 0.000479847)),
        ("y ~ a * e + (1 | school)", "reml", ["a"], (1.783527, 2, 339.8092, 0.1696138)),
        ("y ~ a * w + (1 | school)", "reml", ["w", "w:a"], (1.866188, 3, 79.36215, 0.1420496)),
    ],
)
def test_joint_tests(formula, method, tested, expected):
    test = nw.lmm(formula, DATA, method=method).wald(*tested)
    assert_allclose(test[["F", "df", "df_error", "p_value"]].iloc[0], expected, rtol=2e-3)


def test_a_joint_test_with_hardly_any_clusters_has_two_df():
    test = nw.lmm("y ~ w + x + (1 | school)", DATA.query("school < 3")).wald("w", "x")
    assert_allclose(test[["F", "df_error", "p_value"]].iloc[0], (0.221262, 2, 0.8188251), rtol=1e-3)


def test_joint_tests_of_contextual_and_imputed_fits_have_the_same_df():
    single = nw.lmm("y ~ w + x + (1 | school)", DATA).wald("w", "x")["df_error"].item()
    pooled = nw.lmm("y ~ w + x + (1 | school)", [DATA, DATA]).wald("w", "x")["df_error"].item()
    assert 0.85 * single < pooled < single  # Barnard and Rubin's df are a little smaller
    fit = nw.contextual("y ~ w + x + z", DATA, cluster="school", context=["z"], means="observed")
    means = DATA.assign(mean=DATA.groupby("school")["z"].transform("mean"))
    by_hand = nw.lmm("y ~ w + x + z + mean + (1 | school)", means, method=fit.model.kind)
    assert_allclose(fit.wald("w", "x"), by_hand.wald("w", "x"), rtol=1e-3)


@pytest.mark.parametrize("dtype", [bool, "boolean", object])
def test_logicals_of_any_type_are_categories(dtype):
    flag = DATA["flag"].astype(dtype)
    fit = ml("flag / z", DATA.assign(flag=flag if dtype is bool else flag.where(DATA.index > 0)))
    assert terms(fit) == ["Intercept", "flag", "flag[False]:z", "flag[True]:z"]
    assert_allclose(fit.predict(DATA.assign(flag=1 * DATA["flag"]))[1:], fit.predict()[1:])


def test_a_column_may_be_called_t():
    data = DATA.rename(columns={"x": "T", "z": "F"})
    assert_same_fit(ml("poly(T, 2, raw=T) + I(2 <= F) : T", data), ml("poly(x, 2, raw=TRUE) + I(2 <= z) : x"))


@pytest.mark.parametrize(
    ("right", "note"),
    [
        ("a * e", "In a:e, no row has a = p and e = t. That leaves no coefficient for a[T.r]:e[T.t]."),
        ("a * n", "In a:n, no row has a = q and n = 1. That leaves no coefficient for a[T.q]:n."),
        ("a / dose", "In a:dose, dose takes too few values where a = p. That leaves no coefficient for a[p]:dose."),
        (
            "poly(x, 2) + b:x",
            "In b:x, the categories add up to what other terms hold already. That leaves no coefficient for b[v]:x.",
        ),
    ],
)
def test_empty_cells_are_named(right, note):
    assert ml(right).notes == (note,)


def test_an_interaction_alone_needs_no_note():
    assert ml("a:b").notes == ()


def test_a_rare_cell_in_many_rows_is_not_taken_for_empty():
    data = pd.concat([DATA] * 12, ignore_index=True)
    assert len(terms(ml("a * e", data))) == 5
    data.loc[1, ["a", "e"]] = "p", "t"
    assert len(terms(ml("a * e", data))) == 6


@pytest.mark.parametrize("shift", [0, 1e6])
def test_an_empty_cell_has_no_prediction(shift):
    data = DATA.assign(x=DATA["x"] + shift)
    fit = ml("x + a * e", data)
    assert_allclose(fit.predict(data), fit.predict())
    with pytest.raises(nw.InputError, match="no row has a = p and e = t"):
        fit.predict(data.assign(e="t"))


def test_an_empty_cell_in_every_other_kind_of_formula():
    rng = np.random.default_rng(0)
    data = DATA.assign(cell=DATA["a"] + DATA["e"], id=DATA.index)
    items = {f"u{n}": DATA["flag"] ^ (rng.random(len(DATA)) < 0.15) for n in range(4)}
    data = data.assign(**items)
    gappy = data.assign(x=data["x"].where(data.index % 9 > 0))
    classes = nw.lca(list(items), data, classes=2, starts=4)
    fits = {
        "glmm": lambda right: nw.glmm(f"flag ~ {right} + (1 | school)", data),
        "fiml": lambda right: nw.contextual(f"y ~ x + {right}", gappy, cluster="school", context=["x"], missing="fiml"),
        "lca": lambda right: nw.lca(list(items), data, classes=2, starts=4, membership=f"~ {right}"),
        "growth": lambda right: nw.growth(f"y ~ {right} + (1 | school)", data, person="school"),
    }
    for name, fit in fits.items():
        crossed, cells = fit("a * e"), fit("cell")
        assert_allclose(crossed.loglik, cells.loglik, rtol=0, atol=1e-3, err_msg=name)
        assert_allclose(crossed.predict(data), cells.predict(data), atol=1e-3, err_msg=name)
        assert any("a = p and e = t" in note for note in crossed.notes)
    crossed, cells = (nw.class_predictors(classes, f"~ {right}", data) for right in ("a:e", "cell"))
    assert_allclose(crossed.omnibus["chi2"], cells.omnibus["chi2"], rtol=1e-3)
    assert crossed.omnibus["term"].tolist() == ["a:e"]
    assert any("a = p and e = t" in note for note in crossed.notes)


def test_curves_are_drawn_for_a_group_that_missed_a_wave():
    data = DATA.assign(wave=DATA.index % 3, late=DATA["school"] > 11).query("wave > 0 or not late")
    fit = nw.growth("y ~ C(wave) * late + (1 | school)", data, person="school")
    assert fit.plot("trajectories", time="wave").axes[0].lines


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("x + mean + centred + a * e", "'x', 'mean', 'centred' are collinear"),
        ("a * e + one", "'one' is constant"),
        ("x * z + product", "'product', 'x:z' are collinear"),
        ("a * b + I(inner == 'qv')", r"'a\[T.q\]:b\[T.v\]' is determined"),
        ("a:x + a:twice", "collinear"),
        ("a + inner", "collinear"),
        ("b:I(x + 1e7)", "collinear"),
        ("x:always", "'always' is constant"),
        ("x + Intercept", "two columns named 'Intercept'"),
        ("(x - 1):a", r"I\(x - 1\)"),
        ("1:x", "number is part of an interaction"),
        ("x - -z", "not valid"),
    ],
)
def test_faults_of_the_formula_stay_errors(right, message):
    x = DATA["x"]
    mean = x.groupby(DATA["school"]).transform("mean")
    data = DATA.assign(mean=mean, centred=x - mean, one=1, product=x * DATA["z"], twice=2 * x, always=True)
    with pytest.raises(nw.InputError, match=message):
        ml(right, data.assign(Intercept=DATA["z"]))


@pytest.mark.parametrize("left", ["y + z", "(y + z)", "y + z - w", "log(z) + y", "y + 1 + z"])
def test_two_outcomes_are_refused(left):
    with pytest.raises(nw.InputError, match="one outcome"):
        nw.lmm(f"{left} ~ x", DATA)


@pytest.mark.parametrize(("left", "made"), [("I(y + z)", "y + z"), ("y - z", "y - z"), ("y + 1", "y + 1")])
def test_one_computed_outcome_is_fitted(left, made):
    assert_same_fit(nw.lmm(f"{left} ~ x", DATA), nw.lmm("made ~ x", DATA.assign(made=DATA.eval(made))))


@pytest.mark.parametrize(
    "labels", [("[1,2)", "[2,4)", "[4,5]"), ("day:early", "day:late", "x:z"), ("a) no", "b] yes", "c=(")]
)
def test_terms_are_found_whatever_their_categories_are_called(labels):
    data = DATA.assign(a=DATA["a"].map(dict(zip("pqr", labels, strict=True))))
    odd, plain = ml("a * x", data), ml("a * x")
    for term in ("a", "x", "a:x", "x : a"):
        assert_allclose(odd.wald(term), plain.wald(term))
    assert_allclose(odd.wald(f"x:a[T.{labels[1]}]"), plain.wald("a[T.q]:x"))


@pytest.mark.parametrize(
    ("right", "term", "df"),
    [
        ("`x[1]` + `x[2]` + x", "x", 1),
        ("`x[1]` + `x[2]` + x", "x[1]", 1),
        ("`x[1]` * a", "`x[1]`:a", 2),
        ("poly(x, 2) * b", "poly(x,2)", 2),
        ("bs(x, knots=[-1, 1])", "bs(x, knots=[-1, 1])", 5),
        ("C(a, 'q') * x", "C(a)", 2),
        ("C(a, 'q') * x", 'x:C(a, reference="q")', 2),
        ("0 + flag", "flag", 2),
    ],
)
def test_a_term_stands_for_its_own_columns(right, term, df):
    data = DATA.assign(**{"x[1]": DATA["z"], "x[2]": DATA["w"]})
    assert ml(right, data).wald(term)["df"].item() == df


def test_tables_name_categories_whatever_they_are_called():
    data = DATA.assign(b=DATA["b"].map({"u": "a) no", "v": "b) yes, at 9:30"}))
    data.attrs["variable_labels"] = {"b": "Answer", "x": "Prior"}
    fit = nw.lmm("y ~ b * x + (b | school)", data)
    assert parameter_names(fit.tidy(), fit.wording)[3:7] == [
        "Answer: b) yes, at 9:30 × Prior",
        "Variance: Intercept (school)",
        "Variance: Answer: b) yes, at 9:30 (school)",
        "Covariance: Intercept, Answer: b) yes, at 9:30 (school)",
    ]
    assert fit.wording("b[T.b) yes, at 9:30]:x") == "Answer × Prior"
