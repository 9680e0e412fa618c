"""The sum over one class variable: the classes' shares, and the densities mixed in those shares.

Arrays are in lanes, and their axes are (groups, cluster classes, classes, units). The units are patterns of persons.
At the level above they are clusters, whose classes are mixed in the same way, under one class of their own.
"""

from math import exp, log

import numpy as np

from nestwise.arrays import Floats, Ints
from nestwise.engine.mixture.data import Predictors
from nestwise.engine.mixture.measurement import CURVATURE, GRADIENT, VALUE, Points
from nestwise.engine.numerics.compiled import kernel
from nestwise.engine.numerics.simd.lanes import lanes, numbers
from nestwise.engine.numerics.simd.vectors import filled


class Shares:
    """A multinomial logit, at each distinct row of the predictors.

    ``places`` (cluster classes, classes, predictors) says where each coefficient lies among the parameters.
    """

    def __init__(self, points: Points, places: Ints, predictors: Predictors) -> None:
        self.points = points
        self.places = places
        self.predictors = predictors
        self.values, self.logs = _shares(points.lanes, places, predictors.rows)  # with the distinct rows as units

    def add_derivatives(self, found: Floats, expected: Floats | None, pseudo_counts: Floats) -> None:
        """From the weight found in each class at each row. Without random logits, that gives the weight expected.

        The weak prior adds ``pseudo_counts`` units at each row, spread evenly over the classes.
        """
        model = self.places, self.predictors.rows, self.values, self.logs
        expected = found[:0] if expected is None else expected
        _add_derivatives(*model, found, expected, pseudo_counts, self.points.sums)


class ClassSum:
    """It overwrites the log densities ``terms``, which the cluster classes may share."""

    def __init__(self, terms: Floats, shares: Shares) -> None:
        self.terms = terms
        self.shares = shares
        self.logs = _ascend(terms, shares.values, shares.predictors.row)  # of the mixed densities

    def descend(self, mass: Floats) -> tuple[Floats, Floats]:
        """Divide each unit's mass (1 or groups, cluster classes, units) among the classes. It can be done once.

        Returns that, shaped like the terms, and its sums by row of the predictors.
        """
        return self.terms, _descend(self.terms, self.shares.values, self.shares.predictors.row, mass)


@kernel
def _shares(theta: Floats, places: Ints, rows: Floats) -> tuple[Floats, Floats]:
    coefficients = lanes(theta)
    cluster_classes, classes, _ = places.shape
    groups = len(theta)
    n = len(rows)
    shares = np.empty((groups, cluster_classes, classes, n), coefficients.dtype)
    logs = np.empty(shares.shape, shares.dtype)
    for g in range(groups):
        for m in range(cluster_classes):
            for x in range(n):
                top = filled(-np.inf)
                total = filled(0.0)
                for k in range(classes):
                    logit = filled(0.0)
                    for c in range(rows.shape[1]):
                        logit += coefficients[g, places[m, k, c]] * rows[x, c]
                    logs[g, m, k, x] = logit
                    top = max(logit, top)
                for k in range(classes):
                    shares[g, m, k, x] = exp(logs[g, m, k, x] - top)
                    total += shares[g, m, k, x]
                log_total = top + log(total)
                inverse = 1 / total
                for k in range(classes):
                    shares[g, m, k, x] *= inverse
                    logs[g, m, k, x] -= log_total
    return numbers(shares), numbers(logs)


@kernel
def _add_derivatives(
    places: Ints,
    rows: Floats,
    given_shares: Floats,
    given_logs: Floats,
    given_found: Floats,
    given_expected: Floats,
    pseudo_counts: Floats,
    out: Floats,
) -> None:
    shares = lanes(given_shares)
    logs = lanes(given_logs)
    sums = lanes(out)
    found = lanes(given_found)
    expected = lanes(given_expected)
    groups, cluster_classes, classes, n = shares.shape
    for g in range(groups):
        for m in range(cluster_classes):
            for x in range(n):
                total = filled(0.0)
                extra = pseudo_counts[x] / (classes * cluster_classes)
                for k in range(classes):
                    total += found[g, m, k, x]
                for k in range(classes):
                    seen = found[g, m, k, x] + extra
                    due = expected[g, m, k, x] if len(expected) else total * shares[g, m, k, x]
                    due += extra * classes * shares[g, m, k, x]
                    if extra:
                        sums[g, VALUE, 0] += extra * logs[g, m, k, x]
                    for c in range(rows.shape[1]):
                        sums[g, GRADIENT, places[m, k, c]] += (seen - due) * rows[x, c]
                        sums[g, CURVATURE, places[m, k, c]] += max(seen, due) * (rows[x, c] * rows[x, c])


@kernel
def _ascend(given_terms: Floats, given_shares: Floats, row: Ints) -> Floats:
    """The terms become densities, relative to a unit's highest."""
    terms = lanes(given_terms)
    shares = lanes(given_shares)
    groups, distinct, classes, n = terms.shape
    repeats = shares.shape[1] // distinct  # the cluster classes that share one set of terms
    logs = np.empty((groups, shares.shape[1], n), terms.dtype)
    for g in range(groups):
        for d in range(distinct):
            for i in range(n):
                top = terms[g, d, 0, i]
                for k in range(1, classes):
                    top = max(top, terms[g, d, k, i])
                for k in range(classes):
                    terms[g, d, k, i] = exp(terms[g, d, k, i] - top)
                logs[g, d, i] = top
            for m in range(d + repeats - 1, d - 1, -1):  # backwards, since the first holds the tops
                for i in range(n):
                    total = filled(0.0)
                    for k in range(classes):
                        total += shares[g, m, k, row[i]] * terms[g, d, k, i]
                    logs[g, m, i] = logs[g, d, i] + log(total)
    return numbers(logs)


@kernel
def _descend(given_densities: Floats, given_shares: Floats, row: Ints, given_mass: Floats) -> Floats:
    densities = lanes(given_densities)
    shares = lanes(given_shares)
    mass = lanes(given_mass)
    groups, distinct, classes, n = densities.shape
    repeats = shares.shape[1] // distinct
    scale = np.empty(repeats, shares.dtype)
    found = np.zeros(shares.shape, shares.dtype)
    for g in range(groups):
        own = min(g, len(mass) - 1)
        for d in range(distinct):
            for i in range(n):
                x = row[i]
                for m in range(repeats):
                    total = filled(0.0)
                    for k in range(classes):
                        total += shares[g, d + m, k, x] * densities[g, d, k, i]
                    scale[m] = mass[own, d + m, i] / total
                for k in range(classes):
                    total = filled(0.0)
                    density = densities[g, d, k, i]
                    for m in range(repeats):
                        part = scale[m] * (shares[g, d + m, k, x] * density)
                        found[g, d + m, k, x] += part
                        total += part
                    densities[g, d, k, i] = total
    return numbers(found)
