"""ICCs, standardised coefficients and ratios, against naive ones from ``tidy()``. The data are simulated."""

import numpy as np
import pytest
from linear_data import pupils
from mixture_data import Values, fitted
from numpy.testing import assert_allclose

import nestwise as nw

DATA = pupils(24)
LOGISTIC = np.pi**2 / 3
KEYS, NUMBERS = ["latent_class", "cluster_class", "term"], ["estimate", "se", "lower", "upper"]


def by_name(fit):
    return fit.tidy().set_index("name")["estimate"]


def assert_delta_method(table, fit, naive):
    """``naive`` is a function of the estimates, by name."""
    values = by_name(fit)
    covariance = fit.covariance().fillna(0)
    steps = np.diag(1e-4 * np.sqrt(np.diag(covariance)) + 1e-12)
    slopes = np.array([(naive(values + step) - naive(values - step)) / (2 * step.sum()) for step in steps])
    assert_allclose(table["estimate"], naive(values), rtol=1e-6)
    assert_allclose(table["se"], np.sqrt(np.diag(slopes.T @ covariance.to_numpy() @ slopes)), rtol=1e-3)


def variance(values, weights=None):
    return np.cov(values, aweights=weights, bias=True)


def naive_standardised(at, residual, weights=None):
    x = DATA["x"]
    school = at["variance[school: Intercept]"] + 2 * at["variance[school: Intercept,x]"] * x
    school = np.average(school + at["variance[school: x]"] * x**2, weights=weights)
    total = variance(at["x"] * x + at["z"] * DATA["z"], weights) + school + residual
    return np.array([at[name] * np.sqrt(variance(DATA[name], weights) / total) for name in "xz"])


@pytest.mark.parametrize("weighted", [False, True])
def test_standardised_linear_coefficients(weighted):
    design = {"survey": nw.Survey(cluster_weight="school_w"), "se": "robust"} if weighted else {}
    fit = nw.lmm("y ~ x + z + (x | school)", DATA, **design)
    weights = DATA["school_w"] if weighted else None
    assert_delta_method(fit.standardised(), fit, lambda at: naive_standardised(at, at["residual"], weights))


def test_standardised_latent_coefficients():
    fit = nw.glmm("correct ~ x + z + (x | school)", DATA, trials="trials")
    assert_delta_method(fit.standardised(), fit, lambda at: naive_standardised(at, LOGISTIC))


def test_one_predictor_alone_is_standardised_to_its_correlation():
    moved = DATA.assign(x=1e4 * DATA["x"] + 1e8, y=DATA["y"] / 1e3 - 50)
    fit = nw.lmm("y ~ x", moved, method="ml")
    assert fit.standardised()["estimate"].item() == pytest.approx(DATA["x"].corr(DATA["y"]))


@pytest.mark.parametrize("name", ["standardised", "icc"])
def test_draws_imputations_and_the_jackknife_give_the_errors(name):
    formula = "y ~ x + (1 | school)"
    other = DATA.assign(y=DATA["y"] + DATA["noise"])
    plain, second, pooled, posterior, jackknifed = (
        getattr(nw.lmm(formula, data, **options), name)().iloc[0]
        for data, options in [
            (DATA, {}),
            (other, {}),
            ([DATA, other], {}),
            (DATA, {"method": "bayes"}),
            (DATA, {"se": "jackknife"}),
        ]
    )
    between = np.var([plain["estimate"], second["estimate"]], ddof=1)
    assert pooled["se"] ** 2 == pytest.approx((plain["se"] ** 2 + second["se"] ** 2) / 2 + 1.5 * between)
    assert posterior["estimate"] == pytest.approx(plain["estimate"], abs=plain["se"] / 2)
    assert posterior["se"] == pytest.approx(plain["se"], rel=0.3)
    assert jackknifed["estimate"] == pytest.approx(plain["estimate"])
    assert jackknifed["se"] != pytest.approx(plain["se"], rel=1e-3)


def test_growth_with_one_class_is_the_linear_model():
    fit, data = fitted("one class")
    linear = nw.lmm(fit.spec.model, data, method="ml")
    assert list(fit.icc().index) == list(linear.icc().index)
    for name in ("icc", "standardised"):
        assert_allclose(getattr(fit, name)()[NUMBERS], getattr(linear, name)()[NUMBERS], rtol=0.02, atol=1e-4)


@pytest.mark.parametrize("case", ["free covariance", "residual by wave and class", "scaled slope", "separate"])
def test_growth_within_classes(case):
    fit, data = fitted(case)
    fit = fit.relabel([2, 1])
    values = Values.of(fit)
    t = data["t"]
    iccs = fit.icc().reset_index().fillna({"term": ""}).set_index(["group", "latent_class", "term"])["estimate"]
    for k in (1, 2):

        def of(group, term, k=k):
            return values.find("variance", term, k, group=group, default=0)

        loading = values.find("loading", "t", k, group="school", default=1)
        parts = {
            "child": (of("child", "Intercept") + 2 * of("child", "Intercept,t") * t + of("child", "t") * t**2).mean()
        }
        if "school" in fit.spec.model:
            parts["school"] = (of("school", "t") * (loading * t) ** 2).mean()
        waves = data["wave"].astype(str) if fit.spec.residual_by else [None]
        unexplained = sum(parts.values()) + np.mean([values.find("residual", wave, k) for wave in waves])
        assert {group: iccs[group, k, ""] for group in parts} == pytest.approx(
            {group: part / unexplained for group, part in parts.items()}
        )
        slope = values.find("fixed", "t", k) * t.std(ddof=0)
        assert fit.standardised()["estimate"][k - 1] == pytest.approx(slope / np.sqrt(slope**2 + unexplained))


def test_cluster_classes_have_their_own_standardised_slopes():
    fit, _ = fitted("cluster mixture alone")
    rows = fit.standardised()
    slopes = fit.tidy().query("block == 'fixed' and term == 't'")["estimate"].to_numpy()
    assert list(rows["cluster_class"]) == [1, 2]
    odds = rows["estimate"].to_numpy() / np.sqrt(1 - rows["estimate"].to_numpy() ** 2)
    assert odds[0] / odds[1] == pytest.approx(slopes[0] / slopes[1])


def test_icc_of_a_class_logit():
    fit, _ = fitted("factor")
    name = "variance[school: membership]"
    assert_delta_method(fit.icc(), fit, lambda at: np.array([at[name] / (at[name] + LOGISTIC)]))


def test_iccs_of_logits_follow_the_reference():
    fit = fitted("three on a factor")[0].relabel(reference=2)
    at = by_name(fit)
    variances = np.array(
        [at["variance[school: membership]"] * at[f"loading[school: membership] (class {k})"] ** 2 for k in (1, 3)]
    )
    assert list(fit.icc()["latent_class"]) == [1, 3]
    assert_allclose(fit.icc()["estimate"], variances / (variances + LOGISTIC))


@pytest.mark.parametrize("means", ["latent", "observed"])
def test_contextual_icc(means):
    data = DATA.assign(x=DATA["x"] + DATA["z"])
    fit = nw.contextual("y ~ x", data, cluster="school", context=["x"], means=means)
    name = "variance[school: Intercept]"
    assert_delta_method(fit.icc(), fit, lambda at: np.array([at[name] / (at[name] + at["residual"])]))


def test_rate_ratios():
    fit = nw.glmm("absences ~ x + (1 | school)", DATA, family="poisson")
    expected = np.exp(fit.tidy(0.9).query("term == 'x'")[["estimate", "lower", "upper"]])
    assert_allclose(fit.rate_ratios(level=0.9)[["rate_ratio", "lower", "upper"]], expected)
    with pytest.raises(nw.InputError, match="rate_ratios"):
        fit.odds_ratios()


def test_columns_are_the_same_in_every_model():
    logistic = nw.glmm("passed ~ x + (1 | school)", DATA)
    growth = fitted("effects and random logits")[0]
    contextual = nw.contextual("y ~ x", DATA, cluster="school")
    for fit in (nw.lmm("y ~ x + (1 | school)", DATA), logistic, contextual, growth):
        assert list(fit.icc().reset_index()) == ["group", *KEYS, *NUMBERS]
        assert list(fit.standardised()) == ["block", *KEYS, *NUMBERS]
    for fit in (logistic, growth, fitted("factor")[0]):
        assert list(fit.odds_ratios()) == ["block", *KEYS, "odds_ratio", "lower", "upper", "p_value"]


@pytest.mark.parametrize(
    ("ask", "reason"),
    [
        (lambda: nw.lmm("y ~ x", DATA).icc(), "no random terms"),
        (lambda: nw.lmm("y ~ 1", DATA).standardised(), "no predictors"),
        (lambda: nw.lmm("y ~ x", DATA).odds_ratios(), "no odds"),
        (lambda: nw.glmm("passed ~ 1 + (1 | school)", DATA).odds_ratios(), "no predictors"),
        (lambda: nw.glmm("passed ~ x + (1 | school)", DATA).rate_ratios(), "odds_ratios"),
        (lambda: nw.glmm("passed ~ I((x > 1) * passed) + (1 | school)", DATA).standardised(), "infinity"),
        (lambda: fitted("latent class growth")[0].icc(), "no random terms"),
        (lambda: fitted("items")[0].icc(), "random_membership"),
        (lambda: fitted("items")[0].standardised(), "no outcome"),
        (lambda: fitted("items")[0].odds_ratios(), "no predictors of class"),
    ],
)
def test_what_has_no_meaning_says_why(ask, reason):
    with pytest.raises(nw.InputError, match=reason):
        ask()
