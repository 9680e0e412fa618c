"""Gibbs sampling for the nested linear model, from its cross-products.

All fixed and random effects are drawn in one block, by the same elimination that gives the likelihood.
The fixed effects are simply a further level with one unit. Every level's arrays lie end to end in flat
buffers, so that one compiled kernel serves any depth of nesting.
"""

from dataclasses import dataclass
from itertools import accumulate, groupby
from math import sqrt
from typing import NamedTuple

import numpy as np

from nestwise.arrays import Floats, Ints
from nestwise.engine.gibbs.conditionals import UPPER, cross, draw_covariance, draw_effects, eliminate, expand, invert
from nestwise.engine.linear.hierarchy import Hierarchy
from nestwise.engine.linear.nested import Nested
from nestwise.engine.numerics.compiled import kernel, subkernel
from nestwise.engine.numerics.simd.lanes import lanes_like, view
from nestwise.engine.numerics.simd.vectors import Lanes

# A level's row of Plan.levels: its effects per unit; its columns, which are its own, those of every level above, and
# y; its units; and where its cross-products and its effects start in their buffers.
EFFECTS, COLUMNS, UNITS, ROWS_AT, EFFECTS_AT = range(5)
# A block's row of Plan.blocks: its level, its first effect there, its order, and where its covariance lies in a draw.
LEVEL, FIRST, SIZE, AT = range(4)

START_VARIANCE = 0.3  # of a chain's first effects, relative to the residuals': a common size
START_SCATTER = 0.8  # the SD of the log of a chain's first variances, so that chains begin several times apart


class Plan(NamedTuple):
    """What a chain never changes."""

    levels: Ints  # (levels + 1, 5) as named above
    blocks: Ints  # (blocks of correlated effects, 4) likewise
    runs: Ints  # each level's units by their ancestor at each higher level, end to end
    runs_at: Ints  # (levels + 1, levels + 1) where the runs of each pair of levels start
    prior: Floats  # of every covariance matrix, and of σ²
    coefficients: Floats  # (p, p + 1) the prior precision of β, and that times its mean
    rows: float


@dataclass(frozen=True)
class Sampler:
    """A draw is [β, σ², each block's covariance matrix]. ``products`` ends with y'y."""

    plan: Plan
    products: Floats

    @classmethod
    def of(cls, engine: Nested, prior: Floats, coefficients: Floats) -> "Sampler":
        top = engine.products[-1][0]
        products = [*(product[0] for product in engine.products[:-1]), top[:-1]]  # each (effects, columns, units)
        data = engine.data
        plan = Plan(_levels(products), _blocks(data), *_runs(data), prior, coefficients, float(engine.dof[0]))
        return cls(plan, np.concatenate([*(product.ravel() for product in products), top[-1, -1]]))

    @property
    def cost(self) -> int:
        """Roughly the multiplications in one sweep."""
        return len(self.products) * int(self.plan.levels[0, COLUMNS])

    def start(self, rng: np.random.Generator) -> Floats:
        """Variances scattered widely, so that chains which agree have had to travel."""
        plan = self.plan
        variances = [np.ones(1)]
        for level, first, size, _ in plan.blocks:
            q, d, n, at, _ = plan.levels[level]
            products = self.products[at : at + q * d * n].reshape(q, d, n)
            squares = products.sum(axis=2).diagonal()[first : first + size]
            variances.append(np.diag(START_VARIANCE * plan.rows / squares).ravel())
        return np.concatenate([np.zeros(len(plan.coefficients)), *scattered(rng, variances, plan.prior)])

    def run(self, rng: np.random.Generator, state: Floats, draws: int) -> Floats:
        """Advance ``state`` (any, chains), and return it after each sweep."""
        chains = state.shape[1]
        out = np.empty((draws, *state.shape))
        _run(rng, self.plan, for_each(self.products, chains), state, out, (0,) * chains)
        return out

    def covariances(self, draws: Floats) -> list[Floats]:
        """Each level's covariance matrix in each draw."""
        found = [np.zeros((len(draws), q, q)) for q in self.plan.levels[:-1, EFFECTS]]
        for level, first, size, at in self.plan.blocks:
            own = slice(first, first + size)
            found[level][:, own, own] = draws[:, at : at + size**2].reshape(-1, size, size)
        return found


def scattered(rng: np.random.Generator, variances: list[Floats], prior: Floats) -> list[Floats]:
    """Each matrix times a random factor, kept well inside the prior's limit."""
    return [np.minimum(part * np.exp(rng.normal(0, START_SCATTER)), prior[UPPER] / 2) for part in variances]


def for_each(values: Floats, chains: int) -> Floats:
    """A copy for each chain, along a new last axis."""
    return np.repeat(values[..., None], chains, axis=-1)


def _levels(products: list[Floats]) -> Ints:
    shapes = np.array([product.shape for product in products])
    lengths = np.column_stack([shapes.prod(axis=1), shapes[:, EFFECTS] * shapes[:, UNITS]])
    return np.column_stack([shapes, np.cumsum(lengths, axis=0) - lengths])


def _blocks(data: Hierarchy) -> Ints:
    blocks = []
    at = data.n_fixed + 1
    for level, factor in enumerate(data.factors):
        for block, members in groupby(factor.blocks):
            size = len(list(members))
            blocks.append((level, factor.blocks.index(block), size, at))
            at += size**2
    return np.array(blocks)


def _runs(data: Hierarchy) -> tuple[Ints, Ints]:
    n_levels = len(data.factors)
    runs: list[Ints] = []
    runs_at = np.zeros((n_levels + 1, n_levels + 1), int)
    for level in range(n_levels):
        descendants = accumulate(data.families[level:], lambda lower, upper: lower[upper])
        for above, offsets in enumerate(descendants, level + 1):
            runs_at[level, above] = sum(map(len, runs))
            runs.append(offsets)
    return np.concatenate(runs), runs_at


@subkernel
def level_rows(buffer: Lanes, levels: Ints, level: int) -> Lanes:
    """A view of one level's cross-products: (effects, columns, units)."""
    shape = levels[level, EFFECTS], levels[level, COLUMNS], levels[level, UNITS]
    return view(buffer, levels[level, ROWS_AT], shape)


@subkernel
def _level_effects(buffer: Lanes, levels: Ints, level: int) -> Lanes:
    """A view of one level's effects: (effects, units)."""
    return view(buffer, levels[level, EFFECTS_AT], (levels[level, EFFECTS], levels[level, UNITS]))


@subkernel
def _ancestry(plan: Plan, level: int, above: int) -> tuple[Ints, int]:
    """The runs of a level's units by their ancestor ``above``, and where that one's columns begin among its own."""
    return plan.runs[plan.runs_at[level, above] :], plan.levels[level, COLUMNS] - plan.levels[above, COLUMNS]


@subkernel
def _less_ancestors(out: Lanes, rows: Lanes, effects: Lanes, plan: Plan, level: int) -> None:
    """Set ``out`` to the rows' y column, less their other columns times the effects of every level above."""
    levels = plan.levels
    for k in range(len(out)):
        for i in range(out.shape[1]):
            out[k, i] = rows[k, rows.shape[1] - 1, i]
    for above in range(level + 1, len(levels)):
        theirs = _level_effects(effects, levels, above)
        runs, column = _ancestry(plan, level, above)
        for unit in range(theirs.shape[1]):
            for k in range(len(out)):
                for x in range(len(theirs)):
                    for i in range(np.uint64(runs[unit]), np.uint64(runs[unit + 1])):
                        out[k, i] -= rows[k, column + x, i] * theirs[x, unit]


@subkernel
def _draw_all_effects(rng: np.random.Generator, plan: Plan, products: Lanes, state: Lanes, effects: Lanes) -> None:
    """Fill ``effects``, given the variances: integrate the levels out going up, and draw them coming down."""
    levels = plan.levels
    p = len(plan.coefficients)
    work = products.copy()
    for level in range(len(levels) - 1):
        rows = level_rows(work, levels, level)
        for block in plan.blocks:
            if block[LEVEL] == level:
                precision = invert(view(state, block[AT], (block[SIZE], block[SIZE])))[0]
                eliminate(rows, precision, block[FIRST], state[p])
        for above in range(level + 1, len(levels)):
            theirs = level_rows(work, levels, above)
            runs, column = _ancestry(plan, level, above)
            for unit in range(theirs.shape[2]):
                for x in range(len(theirs)):
                    for y in range(x, theirs.shape[1]):
                        total = 0.0
                        for k in range(len(rows)):
                            for i in range(np.uint64(runs[unit]), np.uint64(runs[unit + 1])):
                                total += rows[k, column + x, i] * rows[k, column + y, i]
                        theirs[x, y, unit] -= total
    rows = level_rows(work, levels, len(levels) - 1)
    for x in range(p):
        for y in range(p + 1):
            rows[x, y, 0] += state[p] * plan.coefficients[x, y]
    eliminate(rows, np.zeros((p, p), rows.dtype), 0, state[p])
    for level in range(len(levels) - 1, -1, -1):
        rows = level_rows(work, levels, level)
        own = _level_effects(effects, levels, level)
        _less_ancestors(own, rows, effects, plan, level)
        draw_effects(rng, rows, own, sqrt(state[p]))


@subkernel
def _against_residuals(plan: Plan, products: Lanes, effects: Lanes, slopes: Lanes) -> Lanes:
    """Fill ``slopes`` with Z'e for every unit of every level, and return e'e."""
    levels = plan.levels
    squares = products[-1]
    for level in range(len(levels) - 1, -1, -1):
        rows = level_rows(products, levels, level)
        own = _level_effects(effects, levels, level)
        out = _level_effects(slopes, levels, level)
        _less_ancestors(out, rows, effects, plan, level)
        for k in range(len(own)):
            for i in range(own.shape[1]):
                squares -= own[k, i] * rows[k, rows.shape[1] - 1, i]
            for x in range(len(own)):
                for i in range(own.shape[1]):
                    out[k, i] -= rows[k, x, i] * own[x, i]
        for above in range(level + 1, len(levels)):
            theirs = _level_effects(slopes, levels, above)
            runs, column = _ancestry(plan, level, above)
            for unit in range(theirs.shape[1]):
                for x in range(len(theirs)):
                    total = 0.0
                    for k in range(len(own)):
                        for i in range(np.uint64(runs[unit]), np.uint64(runs[unit + 1])):
                            total += rows[k, column + x, i] * own[k, i]
                    theirs[x, unit] -= total
    for i in range(len(effects)):
        squares -= effects[i] * slopes[i]
    return squares


@subkernel
def sweep(rng: np.random.Generator, plan: Plan, products: Lanes, state: Lanes) -> None:
    """Update ``state``: all effects, then σ², then each block's covariance matrix."""
    levels = plan.levels
    p = len(plan.coefficients)
    size = levels[-1, EFFECTS_AT] + p
    effects = np.empty(size, state.dtype)
    slopes = np.empty(size, state.dtype)
    _draw_all_effects(rng, plan, products, state, effects)
    for x in range(p):
        state[x] = effects[len(effects) - p + x]
    for level in range(len(levels) - 1):
        squares = np.empty((1, 1), state.dtype)
        squares[0, 0] = _against_residuals(plan, products, effects, slopes)
        if level == 0:
            draw_covariance(rng, view(state, p, (1, 1)), squares, plan.rows, plan.prior)
        own = _level_effects(effects, levels, level)
        slope = _level_effects(slopes, levels, level)
        for block in plan.blocks:
            if block[LEVEL] == level:
                covariance = view(state, block[AT], (block[SIZE], block[SIZE]))
                part = own[block[FIRST] : block[FIRST] + block[SIZE]]
                draw_covariance(rng, covariance, cross(part, part), float(own.shape[1]), plan.prior)
                rows = level_rows(products, levels, level)
                expand(rng, own, slope, rows, sqrt(state[p]), covariance, block[FIRST], plan.prior)


@kernel
def _run(
    rng: np.random.Generator, plan: Plan, products: Floats, state: Floats, out: Floats, chains: tuple[int, ...]
) -> None:
    current = lanes_like(state, chains)
    draws = lanes_like(out, chains)
    for draw in range(len(draws)):
        sweep(rng, plan, lanes_like(products, chains), current)
        for x in range(len(current)):
            draws[draw, x] = current[x]
