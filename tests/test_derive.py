"""Derived quantities, tests of equations, and the parameter table that both rest on. The data are simulated."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from linear_data import WEIGHTS, pupils
from mixture_data import CASES, fitted
from numpy.testing import assert_allclose
from scipy import stats

import nestwise as nw

DATA = pupils(40).assign(v=lambda d: np.random.default_rng(5).normal(size=len(d)), m=lambda d: d["x"] + d["z"])
FORMULA = "y ~ x + z + v + (1 | school)"
FIT = nw.lmm(FORMULA, DATA)
COLUMNS = ["estimate", "se", "df", "lower", "upper", "p_value"]
ZONES = {"jackknife_zone": "zone", "jackknife_half": "half"}
FRAMES = [DATA.assign(y=DATA["y"] + np.random.default_rng(n).normal(0, 0.5, len(DATA))) for n in range(3)]
DESIGNS = {
    "model": (DATA, {}),
    "jackknife": (DATA, {"survey": nw.Survey(**WEIGHTS)}),
    "zones": (DATA, {"survey": nw.Survey(**WEIGHTS, **ZONES)}),
    "imputed": (FRAMES, {}),
}


def rows(fit):
    return fit.tidy().set_index("name")


@pytest.mark.parametrize(("data", "options"), DESIGNS.values(), ids=DESIGNS)
def test_a_contrast_is_the_coefficient_of_the_model_written_with_it(data, options):
    fit = nw.lmm(FORMULA, data, **options)
    written = nw.lmm("y ~ x + m + v + (1 | school)", data, **options)
    assert_allclose(
        fit.derive({"gap": "x - z"}).loc["gap", COLUMNS], rows(written).loc["x", COLUMNS].astype(float), rtol=2e-3
    )
    assert_allclose(fit.wald("x == z"), written.wald("x"), rtol=2e-3)
    assert_allclose(fit.wald("x == z", "v").iloc[0, :3], written.wald("x", "v").iloc[0, :3], rtol=2e-3)


def test_a_parameter_alone_has_its_own_row():
    names = list(FIT.tidy()["name"])
    assert_allclose(FIT.derive({name: f"`{name}`" for name in names}), FIT.tidy()[COLUMNS], rtol=1e-5)
    assert list(FIT.covariance().index) == list(FIT.covariance().columns) == names


def test_intervals_follow_a_monotone_function():
    own = rows(FIT)
    found = FIT.derive({"ratio": "exp(x)", "sd": "sqrt(`variance[school: Intercept]`)"})
    limits = ["estimate", "lower", "upper"]
    assert_allclose(found.loc["ratio", limits], np.exp(own.loc["x", limits].astype(float)), rtol=1e-6)
    assert_allclose(
        found.loc["sd", limits], np.sqrt(own.loc["variance[school: Intercept]", limits].astype(float)), rtol=1e-6
    )
    assert found.loc["ratio", "se"] == pytest.approx(np.exp(own.loc["x", "estimate"]) * own.loc["x", "se"], rel=1e-5)


def test_the_interval_of_a_ratio_is_fiellers():
    found = FIT.derive({"ratio": "v / x", "wild": "x / v"})
    (a, b), covariance = rows(FIT).loc[["v", "x"], "estimate"], FIT.covariance().loc[["v", "x"], ["v", "x"]].to_numpy()
    t2 = stats.t.ppf(0.975, found.loc["ratio", "df"]) ** 2
    roots = np.roots([b**2 - t2 * covariance[1, 1], -2 * (a * b - t2 * covariance[0, 1]), a**2 - t2 * covariance[0, 0]])
    assert_allclose(found.loc["ratio", ["lower", "upper"]], np.sort(roots), rtol=1e-4)
    assert found.loc["ratio", "p_value"] == pytest.approx(rows(FIT).loc["v", "p_value"], rel=1e-3)
    assert found.loc["wild", ["lower", "upper"]].tolist() == [-np.inf, np.inf]


def test_an_interval_that_is_open_on_one_side_is_noted():
    fit = nw.lmm("y ~ x + (1 | school)", DATA[DATA["school"] < 4])
    found = fit.derive({"inverse": "-1 / `variance[school: Intercept]`"})
    assert found["lower"].item() == -np.inf < found["upper"].item() < 0
    assert "unbounded: inverse" in str(found)


def test_a_products_test_agrees_with_its_interval():
    p_value = FIT.derive({"both": "x * v"})["p_value"].item()
    limits = FIT.derive({"both": "x * v"}, level=1 - p_value)[["lower", "upper"]].to_numpy()
    assert np.abs(limits).min() == pytest.approx(0, abs=1e-5)


def test_bayes_derives_from_its_draws():
    fit = nw.lmm(FORMULA, DATA, method="bayes")
    draws = fit.draws["x"] * fit.draws["z"]
    assert list(fit.draws) == list(fit.tidy()["name"])
    found = fit.derive({"both": "x * z"}).loc["both"]
    assert_allclose(
        found[["estimate", "se", "lower", "upper"]], [draws.median(), draws.std(), *draws.quantile([0.025, 0.975])]
    )
    with pytest.raises(nw.InputError, match="no Wald test"):
        fit.wald("x == z")


def test_what_the_constraints_fix_has_no_error_and_no_test():
    fit = nw.lmm(FORMULA, DATA, constraints=["x == z"])
    found = fit.derive({"gap": "x - z", "total": "x + z"})
    assert found.loc["gap", "estimate"] == 0
    assert np.isnan(found.loc["gap", "se"])
    assert found.loc["total", "se"] == pytest.approx(2 * rows(fit).loc["x", "se"])
    assert fit.wald("x", "z")["df"].item() == 1
    with pytest.raises(nw.InputError, match="constraints fix"):
        fit.wald("x == z")


@pytest.mark.parametrize("se", ["model", "jackknife"])
def test_equations_that_contradict_each_other_have_no_joint_test(se):
    fit = nw.lmm(FORMULA, DATA, method="ml", se=se)
    with pytest.raises(nw.InputError, match="contradict each other"):
        fit.wald("x == z", "z == 1", "x")
    repeated = fit.wald("x == z", "z == 1", "2 * x == 2")
    assert_allclose(repeated[["chi2", "df"]], fit.wald("x == 1", "z == 1")[["chi2", "df"]], rtol=1e-5)


def test_names_need_no_backticks_and_stay_unique():
    data = DATA.assign(residual=DATA["v"], kind=np.where(DATA["w"] > 1, "a b", "c"))
    fit = nw.lmm("y ~ residual + kind * x + log(w) + (1 | school)", data)
    own = rows(fit)["estimate"]
    assert own.index.is_unique
    found = fit.derive({"sum": "kind[T.c]:x + 2*log(w) - `fixed[residual]` + residual"})["estimate"].item()
    assert found == pytest.approx(own["kind[T.c]:x"] + 2 * own["log(w)"] - own["fixed[residual]"] + own["residual"])


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    st.lists(
        st.sampled_from([*"xz()+-*/^`=<>,.[]'_ 1", "exp", "**", "==", "1e400", "lambda", "x.y", "9^9^9"]), max_size=9
    )
)
def test_any_text_is_arithmetic_or_is_refused(tokens):
    text = " ".join(tokens)
    try:
        found = FIT.derive({"it": text})["estimate"].item()
    except nw.InputError:
        return
    values = {name: np.float64(value) for name, value in rows(FIT)["estimate"].items()} | {"exp": np.exp}
    python = text.replace("`", "").replace("^", "**").replace("9", "9.0").replace("1", "1.0")
    with np.errstate(all="ignore"):
        assert found == pytest.approx(eval(python.strip(), {}, values), nan_ok=True)


def assert_maps_both_ways(fit):
    table, theta = fit.model.table, fit.estimates[0].optimum.theta
    values = table.at(theta[None]).values[0]
    back = table.coordinates(values, np.full(len(theta), 0.7))
    assert_allclose(table.at(back[None]).values[0], values, rtol=1e-6, atol=1e-8)
    assert fit.tidy()["name"].is_unique


@pytest.mark.parametrize("name", CASES)
def test_a_mixtures_table_maps_both_ways(name):
    fit = fitted(name)[0]
    unfitted = fit.spec.prepare(fit.sample.frame)
    values = unfitted.table.at(fit.estimates[0].optimum.theta[None]).values[0]
    back = unfitted.table.coordinates(values, np.linspace(0.4, 0.9, unfitted.n_coordinates))
    assert_allclose(unfitted.table.at(back[None]).values[0], values, rtol=1e-5, atol=1e-7)
    assert fit.tidy()["name"].is_unique


def test_the_other_tables_map_both_ways():
    assert_maps_both_ways(nw.lmm("y ~ x + (x | school) + (1 | school:room)", DATA))
    assert_maps_both_ways(nw.glmm("absences ~ x + (x || school)", DATA, family="poisson"))
    for means in ("latent", "observed"):
        assert_maps_both_ways(nw.contextual("y ~ x + z", DATA, cluster="school", context=["x"], means=means))


def test_a_variance_against_zero_is_left_to_compare():
    with pytest.raises(nw.InputError, match="compare"):
        FIT.wald("variance[school: Intercept] == 0")
    assert FIT.wald("variance[school: Intercept] == 1")["df"].item() == 1
