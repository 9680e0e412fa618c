"""The draws that the Gibbs samplers share. Matrices here are tiny, so loops beat LAPACK.

A prior on a covariance matrix is the array (a, b, upper, scale). With a positive ``scale`` it is Huang and
Wand's, under which each SD is half-t. Otherwise it is the inverse Wishart whose variances are inverse
gamma (a, b), or that is flat for a = −1 and b = 0, cut off where a variance exceeds ``upper``.

Every number that a chain changes is a float, or a vector with a lane for each of several chains.
"""

from math import log, sqrt

import numpy as np

from nestwise.arrays import Floats
from nestwise.engine.numerics.compiled import subkernel
from nestwise.engine.numerics.simd.random import gamma, normal, normals
from nestwise.engine.numerics.simd.vectors import Lanes, where

SHAPE, RATE, UPPER, SCALE = range(4)  # the places of a, b, upper and scale in a prior
HALF_T_DF = 3.0  # tails heavy enough to yield to the data, yet with a finite variance


@subkernel
def cholesky(matrix: Lanes) -> Lanes:
    """Overwrite a positive definite matrix with its lower triangular root, and return it."""
    for a in range(len(matrix)):
        for b in range(a + 1):
            entry = matrix[a, b]
            for c in range(b):
                entry -= matrix[a, c] * matrix[b, c]
            matrix[b, a] = 0.0
            matrix[a, b] = entry / matrix[b, b] if b < a else sqrt(entry)
    return matrix


@subkernel
def invert(matrix: Lanes) -> tuple[Lanes, Lanes]:
    """The inverse of a positive definite matrix, and its determinant, by sweeping."""
    q = len(matrix)
    inverse = matrix.copy()
    determinant = 1.0
    for k in range(q):
        pivot = inverse[k, k]
        determinant *= pivot
        inverse[k, k] = 1.0
        for b in range(q):
            inverse[k, b] /= pivot
        for a in range(q):
            if a != k:
                factor = inverse[a, k]
                inverse[a, k] = 0.0
                for b in range(q):
                    inverse[a, b] -= factor * inverse[k, b]
    return inverse, determinant


@subkernel
def cross(a: Lanes, b: Lanes) -> Lanes:
    """a b'."""
    out = np.empty((len(a), len(b)), a.dtype)
    for r in range(len(a)):
        for c in range(len(b)):
            total = 0.0
            for i in range(a.shape[1]):
                total += a[r, i] * b[c, i]
            out[r, c] = total
    return out


@subkernel
def _wishart_df(prior: Floats, q: int) -> float:
    """The degrees of freedom of the prior's inverse Wishart, for a matrix of order q."""
    if prior[SCALE] > 0:
        return HALF_T_DF + q - 1
    return 2 * prior[SHAPE] + (q - 1 if prior[SHAPE] > 0 else 1 - q)


@subkernel
def _half_t_rate(prior: Floats, precision: Lanes) -> Lanes:
    """The rate of the gamma variable that turns an inverse Wishart into the half-t, given an entry of diag Σ⁻¹."""
    return HALF_T_DF * precision + 1 / prior[SCALE] ** 2


@subkernel
def _log_prior(covariance: Lanes, prior: Floats) -> Lanes:
    """Up to a constant."""
    q = len(covariance)
    inverse, determinant = invert(covariance)
    total = -(_wishart_df(prior, q) + q + 1) / 2 * log(determinant)
    for a in range(q):
        if prior[SCALE] > 0:
            total -= (HALF_T_DF + q) / 2 * log(_half_t_rate(prior, inverse[a, a]))
        else:
            total -= prior[RATE] * inverse[a, a]
        total = where(covariance[a, a] > prior[UPPER], -np.inf, total)
    return total


@subkernel
def draw_covariance(rng: np.random.Generator, covariance: Lanes, squares: Lanes, n: float, prior: Floats) -> None:
    """Update a covariance matrix (q, q), given the cross-products of n draws from it, which are overwritten.

    With R R' the cross-products plus the prior's part, and B Bartlett's triangular root of a standard Wishart
    matrix, M = R B'⁻¹ is a root of the inverse Wishart draw. A draw beyond the prior's limit is rejected.
    """
    q = len(covariance)
    if prior[SCALE] > 0:
        inverse = invert(covariance)[0]
        for a in range(q):
            mixing = gamma(rng, squares[0, 0], (HALF_T_DF + q) / 2) / _half_t_rate(prior, inverse[a, a])
            squares[a, a] += 2 * HALF_T_DF * mixing
    else:
        for a in range(q):
            squares[a, a] += 2 * prior[RATE]
    root = cholesky(squares)
    df = _wishart_df(prior, q) + n
    for a in range(q):  # turn column a of R into that of M, drawing row a of B on the way
        for b in range(a):
            entry = normal(rng, root[0, 0])
            for r in range(q):
                root[r, a] -= entry * root[r, b]
        diagonal = sqrt(2 * gamma(rng, squares[0, 0], (df - a) / 2))
        for r in range(q):
            root[r, a] /= diagonal
    drawn = cross(root, root)
    widest = drawn[0, 0]
    for a in range(1, q):
        widest = max(drawn[a, a], widest)
    _accept(widest < prior[UPPER], covariance, drawn)


@subkernel
def _accept(accepted: Lanes, target: Lanes, proposal: Lanes) -> None:
    for a in range(len(target)):
        for b in range(target.shape[1]):
            target[a, b] = where(accepted, proposal[a, b], target[a, b])


@subkernel
def eliminate(rows: Lanes, precision: Lanes, first: int, scale: Lanes) -> None:
    """Add a block's prior precision to rows (q, columns, units), and carry Cholesky's method through it.

    The block starts at row ``first``, and its precision is multiplied by ``scale``. Each pivot is left inverted.
    """
    q, d, n = rows.shape
    for k in range(first, first + len(precision)):
        for c in range(k, first + len(precision)):
            for i in range(n):
                rows[k, c, i] += scale * precision[k - first, c - first]
        for i in range(n):
            rows[k, k, i] = 1 / sqrt(rows[k, k, i])
        for c in range(k + 1, d):
            for i in range(n):
                rows[k, c, i] *= rows[k, k, i]
        for r in range(k + 1, q):
            for c in range(r, d):
                for i in range(n):
                    rows[r, c, i] -= rows[k, r, i] * rows[k, c, i]


@subkernel
def draw_effects(rng: np.random.Generator, rows: Lanes, effects: Lanes, sd: Lanes) -> None:
    """Turn the right-hand sides in ``effects`` (q, units) into draws, given rows from ``eliminate``."""
    q, n = effects.shape
    noise = normals(rng, effects)
    for k in range(q - 1, -1, -1):
        for i in range(n):
            effects[k, i] += sd * noise[k, i]
        for c in range(k + 1, q):
            for i in range(n):
                effects[k, i] -= rows[k, c, i] * effects[c, i]
        for i in range(n):
            effects[k, i] *= rows[k, k, i]


@subkernel
def propose(rng: np.random.Generator, along: Lanes, a: int, slope: Lanes, rows: Lanes, sd: Lanes) -> Lanes:
    """A draw, from the likelihood alone, of δ in the move u_a += δ × along.

    Up to a factor sd², ``slope`` (q, units) is the log-likelihood's gradient by u, and ``rows`` (q, columns, units)
    hold its curvature. ``along`` has a value for each unit.
    """
    linear = square = 0.0
    for i in range(len(along)):
        linear += slope[a, i] * along[i]
        square += rows[a, a, i] * along[i] * along[i]
    return linear / square + sd * normal(rng, sd) / sqrt(square)


@subkernel
def move(step: Lanes, along: Lanes, a: int, slope: Lanes, rows: Lanes) -> None:
    """Bring ``slope`` up to date for that move."""
    for c in range(len(slope)):
        for i in range(len(along)):
            slope[c, i] -= step * rows[c, a, i] * along[i]


@subkernel
def expand(
    rng: np.random.Generator,
    effects: Lanes,
    slope: Lanes,
    rows: Lanes,
    sd: Lanes,
    covariance: Lanes,
    first: int,
    prior: Floats,
) -> None:
    """Parameter expansion: stretch or shear a block's effects together with their covariance matrix.

    Plain Gibbs steps crawl where a variance is small, since it and the effects hold each other in place.
    These moves change both at once, and are accepted by the ratio of the priors and the Jacobian.
    """
    q = len(covariance)
    log_prior = _log_prior(covariance, prior)
    for a in range(q):
        for b in range(q):  # the move u_a += step × u_b
            along = effects[first + b]
            step = propose(rng, along, first + a, slope, rows, sd)
            moved = covariance.copy()
            for c in range(q):
                moved[a, c] += step * moved[b, c]
            for c in range(q):
                moved[c, a] += step * moved[c, b]
            jacobian = q * log(abs(1 + step)) if a == b else 0.0
            moved_log_prior = _log_prior(moved, prior)
            log_uniform = -gamma(rng, step, 1.0)
            accepted = log_uniform < moved_log_prior - log_prior + jacobian
            log_prior = where(accepted, moved_log_prior, log_prior)
            step = where(accepted, step, 0.0)
            _accept(accepted, covariance, moved)
            move(step, along, first + a, slope, rows)
            for i in range(len(along)):
                effects[first + a, i] += step * along[i]
