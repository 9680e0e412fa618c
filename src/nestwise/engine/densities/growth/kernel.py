"""One pass over the persons of a growth model, in each class, given their cluster's effects u = A v.

With a person's own effects integrated out, the log density is −½ c'Sc, for c = (−u, 1). The form S is
[W, r]' V⁻¹ [W, r] for the residuals r = y − Xβ, with log det 2πV added to its last entry. Since c is linear in
(1, v), the terms are linear in S. The batch runs over starts, cluster classes and classes.
"""

from functools import cache
from math import log
from typing import NamedTuple

import numpy as np

from nestwise.arrays import Floats, Ints
from nestwise.engine.densities.growth.data import STRIP, Waves
from nestwise.engine.linear.absorption import root_curvature
from nestwise.engine.numerics.compiled import kernel, subkernel
from nestwise.engine.numerics.simd.lanes import lanes_like, numbers, view
from nestwise.engine.numerics.simd.vectors import Lanes
from nestwise.engine.quadrature.adaptive import monomials

WIDE = (0,) * STRIP  # Numba knows a tuple's length when it compiles, so this gives a vector its width


class ByClass(NamedTuple):
    """Derivatives by each class's own quantities. The first two keep the axis of cluster classes."""

    size: Floats  # (starts, cluster classes, classes) how many persons
    beta: Floats  # (starts, cluster classes, classes, columns of X)
    rows: Floats  # (starts, classes, groups) how many rows
    variance: Floats  # (starts, classes, groups)
    root: Floats  # (starts, classes, columns of W, q)
    root_curvature: Floats  # likewise
    map: Floats  # (starts, classes, columns of W, cluster effects) by A


@cache
def _monomial_of(effects: int) -> Ints:
    """For each two positions in (1, v), the monomial that is their product."""
    index = np.empty((1 + effects, 1 + effects), int)
    a, b = monomials(effects).T
    index[a, b] = index[b, a] = np.arange(len(a))
    return index


class PersonForms:
    """Each person's S, as ``forms`` (batch, entries of S, persons), and what follows from it."""

    def __init__(self, waves: Waves, beta: Floats, variance: Floats, root: Floats, maps: Floats) -> None:
        """``beta`` is (starts, cluster classes, classes, columns). The others are (starts, 1 or classes, ...)."""
        self.waves = waves
        self.shape = beta.shape[:3]
        self.beta = beta.reshape(-1, beta.shape[3])
        self.variance = self._batched(variance)
        self.root = self._batched(root)
        m, effects = maps.shape[2:]
        batch = len(self.beta)
        self.linear = np.zeros((batch, 1 + effects, m + 1))  # c is (1, v) times this
        self.linear[:, 0, m] = 1.0
        self.linear[:, 1:, :m] = -self._batched(maps).mT
        a, b = monomials(effects).T
        divisor = np.where(a == b, -4.0, -2.0)  # adding the transpose counts a square twice
        products = self.linear[:, a, :, None] * self.linear[:, b, None] / divisor[:, None, None]
        self.products = (products + products.mT).reshape(batch, len(a), -1)  # the terms are these times S
        self.forms = self._integrated()

    def _integrated(self) -> Floats:
        return _forms(*self.waves.strips, self.beta, self.variance, self.root)[..., : self.waves.size]

    def _pulled_back(self, slopes: Floats) -> tuple[Floats, ...]:
        """The derivatives by β, the variances and Λ."""
        waves = self.waves
        by_forms = np.empty((*self.forms.shape[:2], len(waves.strips[0]) * STRIP))
        by_forms[..., waves.size :] = 0.0
        np.matmul(self.products.mT, slopes, out=by_forms[..., : waves.size])
        found = _derivatives(*waves.strips, self.beta, self.variance, self.root, by_forms)
        return tuple(part.sum(axis=-1) for part in found)

    def _batched(self, by_class: Floats) -> Floats:
        batch = np.empty((*self.shape, *by_class.shape[2:]))
        batch[...] = by_class[:, None]
        return batch.reshape(len(self.beta), *by_class.shape[2:])

    def _by_class(self, batch: Floats) -> Floats:
        split = batch.reshape(*self.shape, *batch.shape[1:])
        return split.sum(axis=1) if self.shape[1] > 1 else split[:, 0]

    def terms(self) -> Floats:
        return (self.products @ self.forms).reshape(*self.shape, -1, self.waves.size)

    def own_moments(self, slopes: Floats) -> tuple[Floats, Floats]:
        """A person's weight in the class times E[b] (batch, persons, effects), and times E[b b']."""
        batch, _, size = self.linear.shape
        slopes = slopes.reshape(batch, *slopes.shape[3:])  # (batch, monomials, persons)
        forms = self.forms.mT.reshape(batch, -1, size, size)
        second = (self.products.mT @ slopes).mT.reshape(forms.shape)  # the weight times −E[c c'] / 2
        covariance = (self.root @ self.root.mT)[:, None]
        gain = covariance @ forms[..., :-1, :]  # E[b] is this times c
        carried = -2 * gain @ second
        left = covariance - gain[..., :-1] @ covariance  # the covariance of b, given c
        return carried[..., -1], carried @ gain.mT + slopes[:, 0, :, None, None] * left

    def derivatives(self, slopes: Floats) -> ByClass:
        """From the log-likelihood's derivatives by the terms, which are posterior moments."""
        waves = self.waves
        batch, order, size = self.linear.shape
        slopes = slopes.reshape(batch, *slopes.shape[3:])
        by_beta, by_variance, by_root = self._pulled_back(slopes)
        sums = (slopes @ self.forms.mT).reshape(batch, -1, size, size)
        by_map = np.einsum("sabxy,sby->sxa", sums[:, _monomial_of(order - 1)[1:], :-1], self.linear)
        mass = slopes[:, 0].sum(axis=1)
        curvature = root_curvature(sums[:, 0, :-1, :-1], self.root, mass)
        parts = slopes[:, 0] @ waves.counts.T, by_variance, by_root, curvature, by_map
        return ByClass(mass.reshape(self.shape), by_beta.reshape(*self.shape, -1), *map(self._by_class, parts))


class _Steps(NamedTuple):
    """One strip of persons, on the way to their forms."""

    columns: Lanes  # (rows, m + 1) of [W, r]
    precisions: Lanes  # (rows,)
    forms: Lanes  # (effects + 1, m + 1, m + 1) before any of the person's effects is integrated out, and after each
    pulls: Lanes  # (effects, m + 1) the form before, times the effect's column λ of Λ
    inverses: Lanes  # (effects,) of 1 + λ' form λ


@subkernel
def _steps(rows: Lanes, root: Floats) -> _Steps:
    n = rows.shape[1]
    _, m, q = root.shape
    return _Steps(
        columns=np.empty((n, m + 1), rows.dtype),
        precisions=np.empty(n, rows.dtype),
        forms=np.empty((q + 1, m + 1, m + 1), rows.dtype),
        pulls=np.empty((q, m + 1), rows.dtype),
        inverses=np.empty(q, rows.dtype),
    )


@subkernel
def _absorb(rows: Lanes, members: Lanes, beta: Floats, precision: Floats, root: Floats, steps: _Steps) -> Lanes:
    """Integrate out the effects, which are independent in the coordinates of Λ, one by one. Returns det(I + Λ'W'WΛ)."""
    columns, precisions, forms, pulls, inverses = steps
    m, q = root.shape
    zero = 0 * rows[0, 0]
    for t in range(len(rows)):
        residual = rows[t, m + len(beta)]
        own = zero
        for c in range(len(beta)):
            residual -= beta[c] * rows[t, m + c]
        for a in range(m):
            columns[t, a] = rows[t, a]
        for g in range(len(precision)):
            own += precision[g] * members[t, g]
        columns[t, m] = residual
        precisions[t] = own
    for a in range(m + 1):
        for b in range(a + 1):
            total = zero
            for t in range(len(rows)):
                total += precisions[t] * columns[t, a] * columns[t, b]
            forms[0, a, b] = forms[0, b, a] = total
    determinant = zero + 1
    for e in range(q):
        pivot = zero + 1
        for a in range(m + 1):
            total = zero
            for b in range(e, m):
                total += root[b, e] * forms[e, a, b]
            pulls[e, a] = total
            if a < m:
                pivot += root[a, e] * total
        determinant *= pivot
        inverses[e] = 1 / pivot
        for a in range(m + 1):
            scaled = pulls[e, a] * inverses[e]
            for b in range(a + 1):
                forms[e + 1, a, b] = forms[e + 1, b, a] = forms[e, a, b] - scaled * pulls[e, b]
    return determinant


@kernel
def _forms(
    given_rows: Floats, given_members: Floats, given_counts: Floats, beta: Floats, variance: Floats, root: Floats
) -> Floats:
    """S: (batch, entries, persons), with some spare persons."""
    rows = lanes_like(given_rows, WIDE)
    members = lanes_like(given_members, WIDE)
    counts = lanes_like(given_counts, WIDE)
    steps = _steps(rows, root)
    batch, m, q = root.shape
    out = np.empty((batch, (m + 1) ** 2, len(rows)), rows.dtype)
    precision = np.empty(variance.shape[1])
    logs = np.empty(variance.shape[1])
    for s in range(batch):
        for g in range(len(logs)):
            precision[g] = 1 / variance[s, g]
            logs[g] = log(2 * np.pi * variance[s, g])
        for i in range(len(rows)):
            constant = log(_absorb(rows[i], members[i], beta[s], precision, root[s], steps))
            for g in range(len(logs)):
                constant += logs[g] * counts[i, g]
            steps.forms[q, m, m] += constant
            for a in range(m + 1):
                for b in range(m + 1):
                    out[s, a * (m + 1) + b, i] = steps.forms[q, a, b]
    return view(numbers(out), 0, (batch, (m + 1) ** 2, len(rows) * STRIP))


@kernel
def _derivatives(
    given_rows: Floats,
    given_members: Floats,
    given_counts: Floats,
    beta: Floats,
    variance: Floats,
    root: Floats,
    by_forms: Floats,
) -> tuple[Floats, Floats, Floats]:
    """By β, the variances and Λ, in lanes. The steps of ``_absorb`` are retraced backwards from S."""
    rows = lanes_like(given_rows, WIDE)
    members = lanes_like(given_members, WIDE)
    counts = lanes_like(given_counts, WIDE)
    steps = _steps(rows, root)
    batch, m, q = root.shape
    kind = rows.dtype
    columns, precisions, forms, pulls, inverses = steps
    groups = variance.shape[1]
    last = lanes_like(view(by_forms, 0, (batch, m + 1, m + 1, len(rows), STRIP)), WIDE)
    by_beta = np.zeros(beta.shape, kind)
    by_variance = np.zeros(variance.shape, kind)
    by_root = np.zeros(root.shape, kind)
    by_form = np.empty((m + 1, m + 1), kind)
    by_pull = np.empty(m + 1, kind)
    precision = np.empty(groups)
    for s in range(batch):
        for g in range(groups):
            precision[g] = 1 / variance[s, g]
        for i in range(len(rows)):
            zero = 0 * _absorb(rows[i], members[i], beta[s], precision, root[s], steps)
            for a in range(m + 1):
                for b in range(m + 1):
                    by_form[a, b] = last[s, a, b, i]
            by_log = by_form[m, m]
            for e in range(q - 1, -1, -1):
                by_pivot = by_log
                for a in range(m + 1):
                    total = zero
                    for b in range(m + 1):
                        total += by_form[a, b] * pulls[e, b]
                    by_pull[a] = total * inverses[e]  # the derivative is −2 times this
                    by_pivot += by_pull[a] * pulls[e, a]
                by_pivot *= inverses[e]
                for a in range(e, m):
                    total = by_pivot * pulls[e, a]
                    for b in range(m + 1):
                        total -= forms[e, a, b] * by_pull[b]
                    by_root[s, a, e] += 2 * total
                for a in range(e, m):
                    by_pull[a] -= 0.5 * root[s, a, e] * by_pivot
                for a in range(e, m):
                    for b in range(m + 1):
                        change = root[s, a, e] * by_pull[b]
                        by_form[a, b] -= change
                        by_form[b, a] -= change
            for t in range(len(columns)):
                square = total = zero
                for a in range(m + 1):
                    total = zero
                    for b in range(m + 1):
                        total += by_form[a, b] * columns[t, b]
                    square += total * columns[t, a]
                total *= -2 * precisions[t]  # by the residual, whose row of the form came last
                for c in range(beta.shape[1]):
                    by_beta[s, c] += total * rows[i, t, m + c]
                for g in range(groups):
                    by_variance[s, g] -= precision[g] ** 2 * square * members[i, t, g]
            for g in range(groups):
                by_variance[s, g] += precision[g] * by_log * counts[i, g]
    return numbers(by_beta), numbers(by_variance), numbers(by_root)
