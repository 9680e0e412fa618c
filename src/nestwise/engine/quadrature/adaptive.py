"""Adaptive quadrature over a cluster's standard normal effects v.

Nodes are laid anew at every point, except for lattices while derivatives are taken by differences.

Most clusters get a Gauss–Hermite grid around the posterior's mode.
One whose posterior is skewed, flat-topped or has several modes gets an even lattice instead, grown
outward from every mode for as long as there is mass. The integrand is a sum of normal densities, one for
each way to assign the classes, and a lattice finer than their SD integrates them all, wherever they lie.
"""

from dataclasses import dataclass, replace
from functools import cache
from math import log
from typing import NamedTuple

import numpy as np

from nestwise.arrays import Bools, Floats, Ints
from nestwise.engine.numerics.compiled import kernel, subkernel
from nestwise.engine.numerics.simd.lanes import lanes, numbers
from nestwise.engine.numerics.simd.vectors import WIDTH, across, filled, lane
from nestwise.engine.quadrature.integrand import CLUSTERS, MIXTURE, NODES, ROWS, gather, scatter
from nestwise.engine.quadrature.modes import peaks
from nestwise.engine.quadrature.nodes import MOST_NODES, Sums, add_lattice, add_nodes, lattice_table

ORDERS = (3, 5, 7, 9, 13)  # nodes per dimension, at the first levels of refinement
SPACINGS = (1.15, 0.8, 0.55, 0.35, 0.2, 0.1)  # of the lattice in SDs, at the further ones
# A factor on the class logits is where posteriors are most skewed. It is refined faster, and the others more slowly.
LONG_ORDERS = ((3, 5), (5, 9), (6, 15), (7, 23), (8, 35))
LONG_SPACINGS = ((1.15, 1.05), (1.1, 0.65), (1.0, 0.4), (0.75, 0.25), (0.5, 0.15), (0.3, 0.08))
SKIP = -1  # the level of a cluster that is left out
LATTICE = len(ORDERS)
MOST_DIMENSIONS = 5
LONG = 256  # a cluster with so many rows deals them out over the lanes
MODE_TOLERANCE = 0.05  # the squared distance from a mode, in SDs, at which its search ends
COARSE_MODE_TOLERANCE = 0.5  # under the coarsest rule, which only guides the starts
UPKEEP = 16  # what gathering a cluster and finding its mode cost, in nodes


@dataclass(frozen=True)
class Rule:
    """How finely each cluster is integrated."""

    fineness: Ints  # (clusters,) positions in ORDERS and then SPACINGS
    long: bool  # whether the last dimension is a factor on the class logits
    irregular: Bools | bool = False  # the clusters that no Gauss–Hermite grid comes close to
    enough: Ints | None = None  # lower levels, at which each cluster is right but their errors would add up
    thorough: bool = False  # whether further modes are looked for even where no lattice needs them
    anchors: int = 0  # if not 0, so many first members of a batch lay the lattices, and the others use theirs in turn

    def part(self, clusters: slice) -> "Rule":
        return replace(self, fineness=self.fineness[clusters])


class Integrals(NamedTuple):
    values: Floats  # (batch, clusters)
    slopes: Floats  # (batch, classes, monomials, rows) derivatives of the values by the coefficients, if asked for
    moments: Floats  # (batch, clusters, 1 + D, 1 + D) posterior moments of (1, v)
    stray: Floats  # (batch, clusters) roughly how much mass lies at further modes, where they were looked for


def greatest_fineness(dimensions: int, long: bool) -> int:
    return LATTICE - 1 + int(((9 / _spacings(dimensions, long)).prod(axis=1) <= MOST_NODES / 2).sum())


@cache
def _spacings(dimensions: int, long: bool) -> Floats:
    """(levels, dimensions)."""
    pairs = np.array(LONG_SPACINGS if long else np.transpose([SPACINGS, SPACINGS]))
    return pairs.repeat([dimensions - 1, 1], axis=1)


@cache
def monomials(quadratic: int, linear: int = 0) -> Ints:
    """Each monomial as two positions in (1, v): all of degree ≤ 2 in the first effects, then the rest.

    The last holds the last effect.
    """
    pairs = [(a, b) for a in range(quadratic + 1) for b in range(a, quadratic + 1)]
    return np.array(pairs + [(0, quadratic + 1 + b) for b in range(linear)])


@cache
def grid(*orders: int) -> tuple[Floats, Floats]:
    """Nodes (n, dimensions) and weights for a standard normal, without the corners that weigh nothing."""
    nodes, weights, lightest = np.empty((1, 0)), np.ones(1), 1.0
    for order in orders:
        points, own = np.polynomial.hermite_e.hermegauss(order)
        nodes = np.column_stack([nodes.repeat(order, axis=0), np.tile(points, len(nodes))])
        weights, lightest = np.outer(weights, own / own.sum()).ravel(), min(lightest, own.min() / own.sum())
    kept = weights >= lightest * 1e-3
    return nodes[kept], weights[kept] / weights[kept].sum()


def orders(dimensions: int, level: int, long: bool) -> tuple[int, ...]:
    """The nodes along each dimension. The last may be ``long``."""
    others, last = LONG_ORDERS[level] if long else (ORDERS[level], ORDERS[level])
    return (others,) * (dimensions - 1) + (last,)


@cache
def _tables(dimensions: int, finest: int, long: bool) -> tuple[Floats, Ints, Ints]:
    """The tables of nodes up to a level, end to end; where each starts; and how many nodes each has."""
    tables, counts = [], []
    for level in range(finest + 1):
        nodes, weights = grid(*orders(dimensions, level, long))
        spare = np.tile([-np.inf, *[0.0] * dimensions], (WIDTH, 1))
        tables.append(np.vstack([np.column_stack([np.log(weights) + (nodes**2).sum(axis=1) / 2, nodes]), spare]))
        counts.append(len(nodes))
    return np.vstack(tables), np.cumsum([0, *map(len, tables)]), np.array(counts)


def integrate(
    coefficients: Floats, pairs: Ints, weights: Floats, runs: Ints, blend: Floats, rule: Rule, how: int, slopes: bool
) -> Integrals:
    """Each cluster's log integral.

    ``coefficients`` is (batch, classes, monomials, rows). A cluster owns one stretch of rows in each
    row of ``runs`` (sets, clusters + 1). The search for a mode begins where the classes' terms, mixed
    in the proportions ``blend`` (batch, classes), peak. ``how`` says how a row's terms combine.
    """
    size, shape = int(pairs[-1, 1]), (len(coefficients), runs.shape[1] - 1)
    by_coefficients = (np.empty if how == MIXTURE else np.zeros)(coefficients[: shape[0] * slopes].shape)
    out = Integrals(np.zeros(shape), by_coefficients, np.empty((*shape, size + 1, size + 1)), np.zeros(shape))
    seeds = _seeds(blend, pairs) if how == MIXTURE else np.zeros((len(blend), 1, size))  # log-concave: one will do
    finest = int(rule.fineness.max(initial=0, where=rule.fineness < LATTICE))
    tables = *_tables(size, finest, rule.long), _spacings(size, rule.long)
    order = np.lexsort((runs[0, :-1] - runs[0, 1:], rule.fineness))[(rule.fineness == SKIP).sum() :]
    settings = rule.fineness, rule.thorough, rule.anchors, how
    _integrate(coefficients, pairs, weights, runs, seeds, order, *settings, *tables, *out)
    return out


def _seeds(blend: Floats, pairs: Ints) -> Floats:
    """Where to look for modes: the usual mix of classes, each class alone, and half-way between.

    Effects on the class logits do not show in a blend, so all seeds but the first are pushed along those.
    """
    (batch, k), size = blend.shape, pairs.max()
    seeds, linear = np.zeros((batch, 1 + 2 * k, k + size)), size - pairs[:, 0].max()
    seeds[:, 0, :k], seeds[:, 1 : k + 1, :k], seeds[:, k + 1 :, :k] = blend, np.eye(k), (blend[:, None] + np.eye(k)) / 2
    if linear:
        rows = np.arange(2 * k)
        seeds[:, 1 + rows, -1 - rows // 2 % linear] = (-1.0) ** rows * (1.2 - 0.8 * (rows >= k))
    return seeds


@subkernel
def _next_block(
    done: int, batch: int, order: Ints, levels: Ints, runs: Ints, nodes: int, members: Ints, clusters: Ints
) -> tuple[int, int]:
    """Give each lane a member of the batch and a cluster. Returns how many differ, and what is dealt out.

    Clusters come in ``order`` of their level and their falling size. One whose ``nodes`` are given as 0 is taken alone.
    """
    first, count, rows = order[done // batch], 0, 0
    while count < min(WIDTH, batch * len(order) - done):
        j = order[(done + count) // batch]
        if levels[j] != levels[first]:
            break
        members[count], clusters[count] = (done + count) % batch, j
        count, rows = count + 1, rows + runs[0, j + 1] - runs[0, j] + 2
    longest, dealt = runs[0, first + 1] - runs[0, first] + 2, CLUSTERS
    if longest > LONG:
        count, dealt = 1, ROWS
    elif not nodes or rows * (nodes / WIDTH + UPKEEP) < longest * (nodes + UPKEEP):
        count, dealt = 1, NODES
    for spare in range(count, WIDTH):
        members[spare], clusters[spare] = members[0], first
    return count, dealt


@kernel
def _integrate(
    coefficients: Floats,
    pairs: Ints,
    weights: Floats,
    runs: Ints,
    seeds: Floats,
    order: Ints,
    levels: Ints,
    thorough: bool,
    anchors: int,
    how: int,
    tables: Floats,
    bounds: Ints,
    counts: Ints,
    spacings: Floats,
    values: Floats,
    slopes: Floats,
    moments: Floats,
    stray: Floats,
) -> None:
    batch, dims, done = len(coefficients), tables.shape[1] - 1, 0
    members, clusters, ends = np.empty(WIDTH, np.intp), np.empty(WIDTH, np.intp), np.zeros((2 * seeds.shape[1], dims))
    table = tables
    laid = [(lanes(np.empty((0, WIDTH))), lanes(np.empty((0, 0, WIDTH))), filled(0.0), tables)] * anchors
    while done < batch * len(order):
        level = levels[order[done // batch]]
        survey = level >= LATTICE or (thorough and seeds.shape[1] > 1)
        count, dealt = _next_block(done, batch, order, levels, runs, 0 if survey else counts[level], members, clusters)
        integrand = gather(coefficients, weights, runs, members, clusters, dealt, pairs, how)
        frozen = level >= LATTICE and 0 < anchors <= members[0]
        if frozen:
            mode, frame, top, table = laid[members[0] % anchors]
            found = 0.0
        else:
            tolerance = MODE_TOLERANCE if level else COARSE_MODE_TOLERANCE
            mode, frame, top, found = peaks(integrand, seeds, members, survey, tolerance, level >= LATTICE, ends)
        own, wanted = np.zeros((dims + 1, dims + 1), mode.dtype), len(integrand.rest) if len(slopes) else 0
        sums = Sums(mode, frame, top, own, np.zeros((wanted, len(pairs)), mode.dtype))
        if level >= LATTICE and not frozen:
            points = add_lattice(integrand, ends, spacings[level - LATTICE], sums)
            if anchors:
                laid[members[0]] = mode, frame, top, lattice_table(points, spacings[level - LATTICE])
        else:
            table = table if frozen else tables[bounds[level] : bounds[level + 1]]
            add_nodes(integrand, table, len(table) - WIDTH, sums, tables[:0])
        for a in range(dims + 1 if dealt == NODES else 0):
            for b in range(a + 1):
                own[a, b] = across(own[a, b])
        if len(slopes):
            scatter(integrand, sums.slopes, own, slopes)
        total, each = own[0, 0], numbers(own)
        for a in range(dims):
            total /= frame[a, a]
        total = top + log(total)
        for position in range(count):
            s, j, inverse = members[position], clusters[position], 1 / each[0, 0, position]
            values[s, j], stray[s, j] = lane(total, position), found
            for a in range(dims + 1):
                for b in range(a + 1):
                    moments[s, j, a, b] = moments[s, j, b, a] = each[a, b, position] * inverse
        done += count
