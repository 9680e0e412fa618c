"""The samplers against posteriors found in other ways. The data are simulated."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import nestwise as nw

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
PRIORS = {  # the log density of a variance v, where the half-t has this scale
    "half_t": lambda v, scale: -2 * np.log1p(v / (3 * scale**2)) - np.log(v) / 2,
    "inverse_gamma(0.001, 0.001)": lambda v, scale: -1.001 * np.log(v) - 0.001 / v,
    "inverse_gamma(3, 20)": lambda v, scale: -4 * np.log(v) - 20 / v,
    "inverse_gamma(-1, 0)": lambda v, scale: 0 * v,
    "uniform(0, 20)": lambda v, scale: np.where(v < 20, 0, -np.inf),
}
HALF_T = PRIORS["half_t"]
J, N = 8, 6  # groups, and the rows of each
X = np.linspace(-3, 3, N)


def groups(seed=0):
    """Groups of one design, each of two rooms, with y as a (groups, rows) array too."""
    rng = np.random.default_rng(seed)
    u, slope = rng.normal(size=(2, J, 1))
    rooms = rng.normal(size=(J, 2)).repeat(N // 2, axis=1)
    y = 10 + 2 * u + (1 + 0.5 * u + 0.7 * slope) * X + rooms + 2 * rng.normal(size=(J, N))
    columns = {"g": np.arange(J).repeat(N), "room": np.arange(2 * J).repeat(N // 2), "x": np.tile(X, J)}
    return pd.DataFrame(columns).assign(y=y.ravel()), y


DATA, Y = groups()
MEANS, SLOPES = Y.mean(axis=1), Y @ X / (X @ X)
AROUND_LINES = ((Y - MEANS[:, None] - np.outer(SLOPES, X)) ** 2).sum()


def grid(*counts):
    """Midpoints of cells of equal width in the log of each variance, the first being the residual. One edge is 20."""
    spans = [(np.log(20) - 4, np.log(20) + 1), *[(np.log(20) - 15, np.log(20) + 5)] * (len(counts) - 1)]
    axes = [low + (np.arange(n) + 0.5) * (high - low) / n for (low, high), n in zip(spans, counts, strict=True)]
    return [np.exp(axis) for axis in np.meshgrid(*axes, indexing="ij", sparse=True)]


def stratum(squares, df, variance):
    """The log-likelihood of one line of an analysis of variance."""
    return -(df * np.log(variance) + squares / variance) / 2


def spread(values):
    return ((values - values.mean()) ** 2).sum()


def normalised(log_mass):
    mass = np.exp(log_mass - log_mass.max())
    return mass / mass.sum()


def assert_marginals(draws, variances, log_density):
    """Each column's quantiles cut off the right shares of the posterior on the grid."""
    mass = normalised(log_density + sum(map(np.log, variances)))
    for axis, (values, name) in enumerate(zip(variances, draws, strict=True)):
        marginal, logs = np.moveaxis(mass, axis, 0).reshape(values.size, -1).sum(axis=1), np.log(values.ravel())
        shares = np.interp(np.log(draws[name].quantile(LEVELS)), logs + (logs[1] - logs[0]) / 2, marginal.cumsum())
        assert_allclose(shares, LEVELS, atol=0.015, err_msg=name)


def assert_weighted(draws, points, log_weights):
    """The same for a posterior given by importance sampling."""
    weights = normalised(log_weights)
    assert 1 / (weights @ weights) > 5000
    for name, values in points.items():
        shares = [weights[values < limit].sum() for limit in draws[name].quantile(LEVELS)]
        assert_allclose(shares, LEVELS, atol=0.02, err_msg=name)


def sample(formula, **options):
    return nw.lmm(formula, DATA, method="bayes", draws=10_000, **options).draws


@pytest.mark.parametrize("prior", PRIORS)
def test_each_prior_gives_the_exact_posterior(prior):
    sigma2, tau = variances = grid(200, 400)
    density = stratum(AROUND_LINES + X @ X * spread(SLOPES), J * (N - 1) - 1, sigma2)
    density = density + stratum(spread(MEANS), J - 1, tau + sigma2 / N)
    density = density + sum(PRIORS[prior](v, Y.std()) for v in variances)
    draws = sample("y ~ x + (1 | g)", prior=prior)
    assert_marginals(draws[["residual", "variance[g: Intercept]"]], variances, density)


def test_a_coefficient_prior_gives_the_exact_posterior():
    sigma2, tau = variances = grid(100, 200)
    error = (tau + sigma2 / N) / J  # the variance of the grand mean
    density = stratum(spread(Y) - N * spread(MEANS), J * (N - 1), sigma2) + stratum(spread(MEANS), J - 1, error * J)
    density += stratum((Y.mean() - 7) ** 2, 1, error + 1.5**2) + HALF_T(sigma2, Y.std()) + HALF_T(tau, Y.std())
    draws = sample("y ~ 1 + (1 | g)", coefficient_prior={"Intercept": "normal(7, 1.5)"})
    assert_marginals(draws[["residual", "variance[g: Intercept]"]], variances, density)
    mass, variance = normalised(density + np.log(sigma2 * tau)), 1 / (1 / error + 1 / 1.5**2)
    intercept = stats.norm(variance * (Y.mean() / error + 7 / 1.5**2), np.sqrt(variance))
    shares = [(mass * intercept.cdf(limit)).sum() for limit in draws["Intercept"].quantile(LEVELS)]
    assert_allclose(shares, LEVELS, atol=0.015)


@pytest.mark.parametrize("prior", ["half_t", "inverse_gamma(3, 20)"])
def test_uncorrelated_slopes_give_the_exact_posterior(prior):
    sigma2, tau, omega = variances = grid(50, 140, 140)
    density = stratum(AROUND_LINES, J * (N - 2), sigma2) + stratum(spread(MEANS), J - 1, tau + sigma2 / N)
    density = density + stratum(spread(SLOPES), J - 1, omega + sigma2 / (X @ X))
    density += sum(map(PRIORS[prior], variances, Y.std() / np.array([1, 1, X.std()])))
    draws = sample("y ~ x + (x || g)", prior=prior)
    assert_marginals(draws[["residual", "variance[g: Intercept]", "variance[g: x]"]], variances, density)


@pytest.mark.parametrize("prior", ["half_t", "inverse_gamma(-1, 0)"])
def test_three_levels_give_the_exact_posterior(prior):
    sigma2, omega, tau = variances = grid(50, 140, 140)
    rooms, size = Y.reshape(2 * J, -1).mean(axis=1), N // 2
    density = stratum(spread(Y) - size * spread(rooms), 2 * J * (size - 1), sigma2)
    density = density + stratum(spread(rooms) - 2 * spread(MEANS), J, omega + sigma2 / size)
    density = density + stratum(spread(MEANS), J - 1, tau + omega / 2 + sigma2 / N)
    density += sum(PRIORS[prior](v, Y.std()) for v in variances)
    draws = sample("y ~ 1 + (1 | room) + (1 | g)", prior=prior)
    assert_marginals(draws[["residual", "variance[room: Intercept]", "variance[g: Intercept]"]], variances, density)


def bivariate_stratum(squares, df, a, b, covariance):
    """As ``stratum``, for two variables with variances a and b."""
    determinant = a * b - covariance**2
    form = squares[0, 0] * b + squares[1, 1] * a - 2 * squares[0, 1] * covariance
    return -(df * np.log(determinant) + form / determinant) / 2


def test_correlated_slopes_give_the_posterior_of_huang_and_wands_prior():
    rng, n = np.random.default_rng(0), 400_000
    standard = np.linalg.inv(stats.wishart.rvs(4, np.eye(2), n, rng))
    scales = Y.std() / np.array([[1], [X.std()]]) * np.sqrt(6 * rng.gamma(0.5, size=(2, n)))
    tau, omega = standard[:, 0, 0] * scales[0] ** 2, standard[:, 1, 1] * scales[1] ** 2
    covariance = standard[:, 0, 1] * scales[0] * scales[1]
    sigma2 = AROUND_LINES / rng.chisquare(J * (N - 2), n)  # its posterior from within groups, under the prior 1/σ²
    squares = (J - 1) * np.cov(MEANS, SLOPES)
    weights = bivariate_stratum(squares, J - 1, tau + sigma2 / N, omega + sigma2 / (X @ X), covariance)
    points = {"variance[g: Intercept]": tau, "variance[g: x]": omega, "variance[g: Intercept,x]": covariance}
    weights += HALF_T(sigma2, Y.std()) + np.log(sigma2)
    assert_weighted(sample("y ~ x + (x | g)"), points | {"residual": sigma2}, weights)


def test_latent_means_give_the_posterior_of_the_default_prior():
    rng, n, df = np.random.default_rng(1), 600_000, J * (N - 1)
    x = 3 * rng.normal(size=(J, N)) + 2 * rng.normal(size=(J, 1)) + 0.5 * (Y - 10)
    inner = np.cov((x - x.mean(axis=1, keepdims=True)).ravel(), (Y - MEANS[:, None]).ravel(), bias=True) * J * N
    # Within groups, from the posterior under priors 1/variance; between groups, from the prior.
    sigma2_x = inner[0, 0] / rng.chisquare(df, n)
    sigma2 = np.linalg.det(inner) / inner[0, 0] / rng.chisquare(df - 1, n)
    within = rng.normal(inner[0, 1] / inner[0, 0], np.sqrt(sigma2 / inner[0, 0]))
    tau_x, tau = (np.array([[x.std()], [Y.std()]]) * rng.standard_t(3, (2, n))) ** 2
    between = rng.normal(0, 2.5 * Y.std() / x.std(), n)
    of_x, of_y = tau_x + sigma2_x / N, between**2 * tau_x + tau + (within**2 * sigma2_x + sigma2) / N
    squares = (J - 1) * np.cov(x.mean(axis=1), MEANS)
    weights = bivariate_stratum(squares, J - 1, of_x, of_y, between * tau_x + within * sigma2_x / N)
    weights += HALF_T(sigma2, Y.std()) + HALF_T(sigma2_x, x.std()) + np.log(sigma2 * sigma2_x)
    fit = nw.contextual("y ~ x", DATA.assign(x=x.ravel()), cluster="g", context=["x"], method="bayes", draws=20_000)
    points = {"within[x]": within, "between[x]": between, "variance[g: Intercept]": tau, "residual": sigma2}
    assert_weighted(fit.draws, points, weights)


CALIBRATED = {"method": "bayes", "prior": "inverse_gamma(3, 2)", "chains": 1, "draws": 100}
GROUP = np.arange(J).repeat(np.arange(2, J + 2))


def prior_covariance(rng, order):
    """From the inverse Wishart whose variances are inverse gamma (3, 2)."""
    return np.atleast_2d(stats.invwishart.rvs(5 + order, 4 * np.eye(order), random_state=rng))


def nested_replication(rng, seed):
    x, beta = 1 + rng.normal(size=len(GROUP)), rng.normal(1, 2, 2)
    between, sigma2 = prior_covariance(rng, 2), prior_covariance(rng, 1).item()
    lines = (beta + rng.multivariate_normal([0, 0], between, J))[GROUP]
    data = pd.DataFrame({"g": GROUP, "x": x, "y": rng.normal(lines[:, 0] + lines[:, 1] * x, np.sqrt(sigma2))})
    normals = dict.fromkeys(["Intercept", "x"], "normal(1, 2)")
    fit = nw.lmm("y ~ x + (x | g)", data, coefficient_prior=normals, seed=seed, **CALIBRATED)
    return fit.draws, [*beta, *between.diagonal(), between[0, 1], sigma2]


def latent_replication(rng, seed):
    """Coefficients of the given columns have flat priors, under which the other parameters are still calibrated."""
    z, f = rng.normal(size=J)[GROUP], rng.normal(size=len(GROUP))
    f -= (np.bincount(GROUP, f) / np.bincount(GROUP))[GROUP]  # so that it is given, while the control c is modelled
    within, between, (tau, sigma2) = rng.normal(0, 1, 3), rng.normal(0, 1, 2), 2 / rng.gamma(3, size=2)
    means = rng.multivariate_normal([0, 0, 0], prior_covariance(rng, 3), J)[GROUP]
    deviations = rng.multivariate_normal([0, 0, 0], prior_covariance(rng, 3), len(GROUP))
    expected = deviations @ within + means @ [*between, within[2]]
    y = rng.normal(expected + rng.normal(0, np.sqrt(tau), J)[GROUP], np.sqrt(sigma2))
    x, v, c = (means + deviations).T
    data = pd.DataFrame({"g": GROUP, "z": z, "f": f, "c": c, "x": x + z - f, "v": v + f + 3, "y": y + z + f})
    names = ["within[x]", "within[v]", "within[c]", "between[x]", "between[v]"]
    options = CALIBRATED | {"coefficient_prior": dict.fromkeys(names, "normal(0, 1)"), "seed": seed}
    fit = nw.contextual("y ~ x + v + c + z + f", data, cluster="g", context=["x", "v"], **options)
    return fit.draws[[*names, "variance[g: Intercept]", "residual"]], [*within, *between, tau, sigma2]


def rank_p_values(replication, n):
    """For each parameter, of the test that the truth's rank among thinned draws is uniform."""
    rng = np.random.default_rng(0)
    thinned = [(draws.to_numpy()[::5], truth) for draws, truth in (replication(rng, seed) for seed in range(n))]
    ranks = np.array([(draws < truth).sum(axis=0) for draws, truth in thinned])  # 0 to 20
    return np.array([stats.chisquare(np.bincount(column // 3, minlength=7)).pvalue for column in ranks.T])


@pytest.mark.parametrize("replication", [nested_replication, latent_replication])
def test_simulation_based_calibration(replication):
    assert rank_p_values(replication, 200).min() > 0.001
