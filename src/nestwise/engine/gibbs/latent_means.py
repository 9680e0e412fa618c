"""Gibbs sampling with latent cluster means η.

    x_ij = η_j + Γ_w f_ij + δ_ij        η_j = Γ_b w_j + ξ_j        y_ij = α'(w_j, f_ij) + β'x_ij + γ'η_j + u_j + e_ij

Given η, the outcome follows a random-intercept model, which the general sampler updates. The steps here
draw η, with u integrated out, and the predictors' own model. Columns are [1, w, f, x, η, y].

There are c modelled predictors x, and p given columns: w at the cluster level, and f at the person's. The contextual
predictors come first in x. The others are controls, whose γ is zero, and whose η is not among the columns.
"""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from nestwise.arrays import Floats
from nestwise.engine.gibbs.conditionals import (
    cholesky,
    cross,
    draw_covariance,
    draw_effects,
    eliminate,
    expand,
    invert,
    move,
    propose,
)
from nestwise.engine.gibbs.linear import START_VARIANCE, Plan, Sampler, for_each, level_rows, scattered, sweep
from nestwise.engine.linear.absorption import CholeskyPattern, lower_root
from nestwise.engine.linear.hierarchy import Hierarchy
from nestwise.engine.linear.nested import Nested
from nestwise.engine.moments.variables import Variables
from nestwise.engine.numerics.compiled import kernel, subkernel
from nestwise.engine.numerics.simd.lanes import lanes_like, view
from nestwise.engine.numerics.simd.random import normals
from nestwise.engine.numerics.simd.vectors import Lanes


@dataclass(frozen=True)
class LatentSampler:
    """A draw is the outcome's [α, β, γ, σ², τ], then Γ_b, Γ_w, Σ_w and Σ_b."""

    data: Variables
    outcome: Sampler
    priors: Floats  # of Σ_w and Σ_b
    means: Floats  # (columns [w, f, x], clusters)
    deviations: Floats  # the cross-products of [f, x] within clusters

    @classmethod
    def of(cls, data: Variables, priors: Floats, coefficients: Floats) -> "LatentSampler":
        """``priors`` holds the outcome's prior on variances, and then the predictors'."""
        n = len(data.cluster)
        sizes = np.diff(data.offsets)
        columns = np.vstack([np.ones(n), data.x, data.own[:-1], np.zeros((data.contextual, n)), data.own[-1]])
        hierarchy = Hierarchy(columns, (data.offsets,), (CholeskyPattern((0,)),))
        engine = Nested(hierarchy, [np.ones((1, n)), np.ones((1, len(sizes)))])
        predictors = slice(1, -1 - data.contextual)  # [w, f, x]
        means = engine.products[0][0, 0, predictors] / sizes
        centred = (columns[predictors] - means[:, data.cluster])[data.cluster_columns :]
        return cls(data, Sampler.of(engine, priors[0], coefficients), priors[1], means, centred @ centred.T)

    @property
    def cost(self) -> int:
        return 2 * self.outcome.cost

    def start(self, rng: np.random.Generator) -> Floats:
        c = len(self.data.own) - 1
        identity = np.eye(c).ravel()
        variances = scattered(rng, [identity, START_VARIANCE * identity], self.priors)  # Σ_w and Σ_b
        return np.concatenate([self.outcome.start(rng), np.zeros(c * len(self.data.x)), *variances])

    def run(self, rng: np.random.Generator, state: Floats, draws: int) -> Floats:
        chains = state.shape[1]
        out = np.empty((draws, *state.shape))
        products = for_each(self.outcome.products, chains)
        means = for_each(self.means, chains)
        given = self.deviations, self.priors, self.data.cluster_columns, len(self.data.own) - 1
        _run(rng, self.outcome.plan, products, state, out, (0,) * chains, means, *given)
        return out

    def coordinates(self, draws: Floats) -> Floats:
        """The draws as points of the likelihood in ``engine.moments``."""
        data = self.data
        n = len(draws)
        c = len(data.own) - 1
        p = len(data.x)
        w = data.cluster_columns
        edges = np.cumsum([p, c, data.contextual, 1, 1, c * w, c * (p - w), c * c])
        alpha, beta, gamma, sigma2, tau, outer, inner, within, between = np.split(draws, edges, axis=1)
        gamma = np.pad(gamma, ((0, 0), (0, c - data.contextual)))

        predictors = np.concatenate([outer.reshape(n, c, w), inner.reshape(n, c, p - w)], axis=2)  # [Γ_b, Γ_w]
        of_latent_means = predictors * (np.arange(p) < w)
        outcome = alpha[:, None] + beta[:, None] @ predictors + gamma[:, None] @ of_latent_means

        root = np.zeros((n, c + 1, c + 1))  # of the covariance of [x, y] between clusters
        root[:, :c, :c] = lower_root(between.reshape(n, c, c))
        root[:, c, c:] = np.sqrt(tau)
        slopes = (beta + gamma) * (np.arange(c) < data.contextual)  # those on the controls are implied
        root[:, c:] += slopes[:, None] @ root[:, :c]
        blocks = {
            "coefficients": np.concatenate([predictors, outcome], axis=1),
            "within": lower_root(within.reshape(n, c, c))[:, *data.within_entries],
            "slopes": beta,
            "sigma": np.sqrt(sigma2),
            "between": root[:, *data.between_entries],
        }
        return data.layout.join(blocks, n)


@subkernel
def _add_product(out: Lanes, coefficients: Lanes, columns: Lanes, sign: float) -> None:
    """out += sign × coefficients @ columns."""
    for a in range(len(out)):
        for x in range(len(columns)):
            for i in range(out.shape[1]):
                out[a, i] += sign * coefficients[a, x] * columns[x, i]


@subkernel
def _draw_regression(rng: np.random.Generator, xx: Lanes, yx: Lanes, covariance: Lanes, out: Lanes) -> None:
    """A multivariate regression's coefficients (outcomes, predictors), under a flat prior."""
    inverse = invert(xx)[0]
    noise = view(normals(rng, out), 0, (len(xx), len(out)))
    mean = cross(yx, inverse)
    spread = cross(cross(cholesky(covariance.copy()), noise), cholesky(inverse))
    for a in range(len(out)):
        for x in range(len(xx)):
            out[a, x] = mean[a, x] + spread[a, x]


@subkernel
def _evidence(state: Lanes, sums: Lanes, means: Lanes, centred: Lanes, within: Lanes) -> Lanes:
    """What each cluster's means of x and y say about ξ: its precision, then its linear term (c, c + 1, clusters).

    ``sums`` (columns, clusters) are those of every column. ``centred`` (2c, clusters) holds η's prior mean above
    the mean of x less all that the model expects of it.
    """
    c = len(within)
    n = means.shape[1]
    k = len(sums) - 2  # the outcome's coefficients
    contextual = k - len(means)
    sigma2 = state[k]
    tau = state[k + 1]
    rows = np.zeros((c, c + 1, n), state.dtype)
    precision = invert(within)[0]
    left = np.empty((1, n), state.dtype)  # the mean of y less what is expected at ξ = 0
    weight = np.empty(n, state.dtype)  # and its precision
    for i in range(n):
        left[0, i] = sums[k + 1, i] / sums[0, i]
        weight[i] = 1 / (tau + sigma2 / sums[0, i])
    _add_product(left, view(state, 0, (1, len(means))), means, -1.0)
    _add_product(left, view(state, len(means), (1, contextual)), centred[:contextual], -1.0)
    for a in range(c):
        for b in range(c):
            for i in range(n):
                rows[a, b, i] = sums[0, i] * precision[a, b]
                rows[a, c, i] += sums[0, i] * precision[a, b] * centred[c + b, i]
    for a in range(contextual):
        gamma = state[len(means) + a]
        for i in range(n):
            rows[a, c, i] += gamma * weight[i] * left[0, i]
        for b in range(contextual):
            for i in range(n):
                rows[a, b, i] += gamma * state[len(means) + b] * weight[i]
    return rows


@subkernel
def _predictors_model(state: Lanes, w: int, f: int, c: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Views of Γ_b (c, w), Γ_w (c, f), Σ_w and Σ_b (c, c), with which a draw ends."""
    at = len(state) - c * (w + f + 2 * c)
    outer = view(state, at, (c, w))
    inner = view(state, at + c * w, (c, f))
    at += c * (w + f)
    within = view(state, at, (c, c))
    between = view(state, at + c * c, (c, c))
    return outer, inner, within, between


@subkernel
def _draw_latent_means(
    rng: np.random.Generator, state: Lanes, sums: Lanes, means: Lanes, prior: Floats, w: int, c: int
) -> Lanes:
    """Draw η (c, clusters), with Γ_b and Σ_b."""
    n = means.shape[1]
    p = len(means) - c
    outer, inner, within, between = _predictors_model(state, w, p - w, c)
    centred = np.zeros((2 * c, n), state.dtype)
    _add_product(centred[:c], outer, means[:w], 1.0)
    for a in range(c):
        for i in range(n):
            centred[c + a, i] = means[p + a, i] - centred[a, i]
    _add_product(centred[c:], inner, means[w:p], -1.0)
    rows = _evidence(state, sums, means, centred, within)
    one = means[0, 0]  # the intercept's mean: a 1 in the chains' own type
    work = rows.copy()
    eliminate(work, invert(between)[0], 0, one)
    xi = np.empty((c, n), state.dtype)
    slope = np.empty((c, n), state.dtype)
    for a in range(c):
        for i in range(n):
            xi[a, i] = work[a, c, i]
            slope[a, i] = rows[a, c, i]
    draw_effects(rng, work, xi, one)
    for a in range(c):
        move(one, xi[a], a, slope, rows)
    draw_covariance(rng, between, cross(xi, xi), float(n), prior)
    expand(rng, xi, slope, rows, one, between, 0, prior)
    for a in range(c):  # move Γ_b with ξ held, and below with η held: one mixes well where the other does not
        for x in range(w):
            step = propose(rng, means[x], a, slope, rows, one)
            move(step, means[x], a, slope, rows)
            outer[a, x] += step
    _add_product(xi, outer, means[:w], 1.0)
    _draw_regression(rng, cross(means[:w], means[:w]), cross(xi, means[:w]), between, outer)
    return xi


@subkernel
def _draw_within(
    rng: np.random.Generator,
    state: Lanes,
    sizes: Lanes,
    means: Lanes,
    deviations: Floats,
    eta: Lanes,
    prior: Floats,
    rows: float,
) -> None:
    """Draw Γ_w and Σ_w, given η. ``means`` are those of [f, x]."""
    c, n = eta.shape
    f = len(means) - len(eta)
    gaps = np.empty((f + c, n), state.dtype)
    for a in range(f + c):
        for i in range(n):
            gaps[a, i] = sqrt(sizes[i]) * (means[a, i] - (eta[a - f, i] if a >= f else 0.0))
    products = cross(gaps, gaps)  # with the deviations, the cross-products of [f, x − η]
    ff = np.empty((f, f), state.dtype)
    xf = np.empty((c, f), state.dtype)
    for a in range(f + c):
        for b in range(f + c):
            products[a, b] += deviations[a, b]
            if b < f <= a:
                xf[a - f, b] = products[a, b]
            elif b < f:
                ff[a, b] = products[a, b]
    _, inner, within, _ = _predictors_model(state, 0, f, c)
    if f:
        _draw_regression(rng, ff, xf, within, inner)
    contrasts = np.zeros((c, f + c), state.dtype)  # [−Γ_w, I], which turns those columns into δ
    for a in range(c):
        contrasts[a, f + a] = 1.0
        for b in range(f):
            contrasts[a, b] = -inner[a, b]
    draw_covariance(rng, within, cross(cross(contrasts, products), contrasts), rows, prior)


@subkernel
def _store_latent_means(eta: Lanes, sums: Lanes, top: Lanes) -> None:
    """Write η into the clusters' sums (columns, clusters) and the overall cross-products (k, k + 1, 1)."""
    first = len(top) - len(eta)
    for a in range(len(eta)):
        for i in range(eta.shape[1]):
            sums[1 + first + a, i] = sums[0, i] * eta[a, i]
    with_eta = cross(eta, sums[1:])
    for a in range(len(eta)):
        for x in range(len(top) + 1):
            top[first + a, x, 0] = with_eta[a, x]
            if x < len(top):
                top[x, first + a, 0] = with_eta[a, x]


@kernel
def _run(
    rng: np.random.Generator,
    plan: Plan,
    products: Floats,
    state: Floats,
    out: Floats,
    chains: tuple[int, ...],
    means: Floats,
    deviations: Floats,
    prior: Floats,
    w: int,
    c: int,
) -> None:
    current = lanes_like(state, chains)
    draws = lanes_like(out, chains)
    own = lanes_like(products, chains)  # a chain writes its η into these
    columns = lanes_like(means, chains)
    sums = level_rows(own, plan.levels, 0)[0]
    top = level_rows(own, plan.levels, 1)
    for draw in range(len(draws)):
        eta = _draw_latent_means(rng, current, sums, columns, prior, w, c)
        _draw_within(rng, current, sums[0], columns[w:], deviations, eta, prior, plan.rows)
        _store_latent_means(eta[: len(top) - len(columns)], sums, top)
        sweep(rng, plan, own, current)
        for x in range(len(current)):
            draws[draw, x] = current[x]
