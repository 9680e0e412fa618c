"""Crossed effects with structured residuals, against dense algebra and against the nested engine."""

import numpy as np
import pytest
from crossed_data import Dense, indicators, movers
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.inference.model import Effect

DATA = movers(pupils=8)[0].iloc[20:]
BY_YEAR = {"residual_by": "year"}
AR1 = {"residual_correlation": "ar1", "time": "year"}
MMRM = {"residual_correlation": "unstructured", "time": "year", "person": "pupil", **BY_YEAR}
ONE = ["Intercept"]
CASES = [
    ("(1 | pupil) + (1 | teacher)", {"pupil": ONE, "teacher": ONE}, BY_YEAR),
    ("(x | pupil) + (x | teacher)", {"pupil": ["Intercept", "x"], "teacher": ["Intercept", "x"]}, AR1),
    ("(1 | mm(t0, t1, t2))", {"t0+t1+t2": ONE}, BY_YEAR),
    ("(1 | mm(t0, t1, t2)) + (1 | school)", {"t0+t1+t2": ONE, "school": ONE}, MMRM),
]


def residual_covariance(fit):
    rows = fit.tidy()
    year = DATA["year"].to_numpy()
    sds = np.sqrt(rows.loc[rows["block"] == "residual", "estimate"].to_numpy() * np.ones(3))[year]
    correlations = rows[rows["block"] == "residual_correlation"].set_index("term")["estimate"]
    matrix = np.eye(3)
    for a, b in [(0, 1), (0, 2), (1, 2)] if len(correlations) else []:
        matrix[a, b] = matrix[b, a] = (
            correlations["rho"] ** (b - a) if "rho" in correlations else correlations[f"{a},{b}"]
        )
    return np.equal.outer(*[DATA["pupil"].to_numpy()] * 2) * matrix[np.ix_(year, year)] * np.outer(sds, sds)


@pytest.mark.parametrize("method", ["ml", "reml"])
@pytest.mark.parametrize(("random", "terms", "options"), CASES)
def test_fit_equals_dense_algebra(random, terms, options, method):
    fit = nw.lmm(f"y ~ x + year + {random}", DATA, method=method, **options)
    parts = {name: (indicators(DATA, *name.split("+")), own) for name, own in terms.items()}
    naive = Dense(fit, DATA, parts, residual_covariance(fit))
    assert fit.converged
    assert_allclose(fit.loglik, naive.loglik(method == "reml"), rtol=1e-9)
    assert_allclose(fit.predict(), DATA["y"] - naive.residuals + naive.z @ naive.effects, atol=1e-7)
    theta = fit.estimates[0].optimum.theta
    for (group, term), columns in naive.columns.items():
        found = fit.model.effects(theta[None], Effect(term, group))
        assert_allclose(found.variance[0], naive.posterior.diagonal()[columns[found.level.ranks]], atol=1e-7)
    assert np.isfinite(nw.value_added(fit)["se"]).all()

    engine = fit.model.engine
    point = np.random.default_rng(1).normal(0.2, 0.2, len(theta) - fit.model.p - 1)
    steps = 1e-5 * np.eye(len(point))
    numerical = (engine.profile(point + steps).value - engine.profile(point - steps).value) / 2e-5
    assert_allclose(engine.evaluate(point[None]).gradient[0], numerical, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        BY_YEAR | {"se": "robust"},
        MMRM | {"survey": nw.Survey(cluster_weight="v")},
        AR1 | {"person": "pupil", "constraints": ["x == 2 * year", "residual_correlation[rho] == 0.3"]},
    ],
)
def test_one_id_written_as_two_equals_the_nested_fit(options):
    data = movers(districts=4, moving=0)[0]
    data = data.assign(a=data["pupil"] % 24, b=data["pupil"] % 24)
    data["y"] += np.sin(data["a"] ** 2)
    data["school"] = data["a"] % 8
    data["v"] = 1.0 + data["school"] % 3
    nested = nw.lmm("y ~ x + year + (1 | a) + (1 | school)", data, **options)
    crossed = nw.lmm("y ~ x + year + (1 | mm(a, b)) + (1 | school)", data, **options)
    assert crossed.sample.crossed
    assert_allclose(crossed.loglik, nested.loglik, rtol=1e-8)
    for column in ("estimate", "se", "df"):
        assert_allclose(crossed.tidy()[column], nested.tidy()[column], rtol=1e-2, atol=1e-4)


def test_a_persons_intercept_beside_unstructured_residuals_is_refused():
    with pytest.raises(nw.InputError, match="not identified"):
        nw.lmm("y ~ x + (1 | pupil) + (1 | teacher)", DATA, **MMRM)
