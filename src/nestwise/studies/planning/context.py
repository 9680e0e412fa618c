"""New outcomes from a contextual model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nestwise.arrays import Bools, Floats, Ints
from nestwise.data.formula.design import Design
from nestwise.data.formula.terms import Formula
from nestwise.data.sample import Sample
from nestwise.inference.anova import cross_products
from nestwise.studies.planning.values import Values

NO_VARIANCE = 1e-24  # a share of the variance that is as good as none


@dataclass(frozen=True, eq=False)
class LatentPredictors:
    """Latent means cannot be resampled, so their variables are drawn: normal at both levels, given the others."""

    regression: Floats  # (context variables, other columns) within clusters
    on_means: Floats  # the same between clusters, on the other columns' means
    centres: Floats  # (other columns, 1) their overall means
    ratios: Floats  # (other columns, 1) of their variance within clusters to that between; 0 for a cluster's own
    between: Floats
    within: Floats

    @classmethod
    def of(cls, own: Floats, others: Floats, at_cluster: Bools, offsets: Ints) -> "LatentPredictors":
        """By least squares at each level, and the ANOVA covariances of the residuals."""
        unit = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
        centres = others.mean(axis=1, keepdims=True)
        spread = cross_products(others, offsets)
        of_means = np.maximum(np.diag(spread.between), NO_VARIANCE * np.diag(spread.within))
        ratios = np.divide(np.diag(spread.within), of_means, out=np.zeros(len(others)), where=~at_cluster)[:, None]
        deviations = (others - _means(others, unit)) * ~at_cluster[:, None]
        regression = np.linalg.lstsq(deviations.T, own.T)[0].T
        means = _shrunken_means(others, unit, centres, ratios)
        left = own - regression @ (others - means)
        on_means = np.linalg.lstsq(means.T, left.T)[0].T
        parts = cross_products(left - on_means @ means, offsets)
        spectrum, vectors = np.linalg.eigh(parts.between)
        return cls(regression, on_means, centres, ratios, (vectors * np.maximum(spectrum, 0)) @ vectors.T, parts.within)

    def draw(self, others: Floats, unit: Ints, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """The variables and their latent means, by row."""
        zero = np.zeros(len(self.within))
        of_others = _shrunken_means(others, unit, self.centres, self.ratios)
        means = self.on_means @ of_others + rng.multivariate_normal(zero, self.between, unit[-1] + 1).T[:, unit]
        deviations = self.regression @ (others - of_others) + rng.multivariate_normal(zero, self.within, len(unit)).T
        return means + deviations, means


def _means(values: Floats, unit: Ints) -> Floats:
    return np.array([np.bincount(unit, row) / np.bincount(unit) for row in values])[:, unit]


def _shrunken_means(values: Floats, unit: Ints, centres: Floats, ratios: Floats) -> Floats:
    """What the observed cluster means suggest for the latent ones, by row."""
    sizes = np.bincount(unit)[unit]
    return centres + (_means(values, unit) - centres) * sizes / (sizes + ratios)


@dataclass(frozen=True, eq=False)
class Context:
    """The outcome of ``contextual``. It is called as the other kinds of outcome are."""

    outcome: str
    fixed: Design
    own: Bools  # which of its columns are context variables
    coefficients: Floats  # a context variable has its within effect
    contextual: Floats
    cluster_sd: float
    residual_sd: float
    latent: LatentPredictors | None

    @classmethod
    def of(cls, formula: Formula, sample: Sample, values: Values, latent: bool) -> "Context":
        fixed, x = Design.learn(formula.fixed, sample.columns)
        level = sample.levels[-1]
        intercept, within, between, contextual = (
            np.array([values.get(block, name, default=np.nan) for name in fixed.names])
            for block in ("fixed", "within", "between", "contextual")
        )
        own = ~np.isnan(contextual)
        at_cluster = np.isnan(within)
        return cls(
            formula.outcome.text,
            fixed,
            own,
            np.where(at_cluster, np.fmax(intercept, between), within),
            contextual[own],
            abs(values.root(level.name, [("Intercept", None)]).item()),
            values.get("residual") ** 0.5,
            LatentPredictors.of(x[own], x[~own], at_cluster[~own], level.offsets) if latent and own.any() else None,
        )

    def __call__(self, sample: Sample, m: Ints, k: Ints, rng: np.random.Generator) -> dict[str, Any]:
        level = sample.levels[-1]
        x = self.fixed.matrix(sample.columns)
        own = self.own
        unit = np.repeat(np.arange(len(level)), level.sizes)
        if self.latent:
            x[own], means = self.latent.draw(x[~own], unit, rng)
        else:
            means = (np.add.reduceat(x[own], level.offsets[:-1], axis=1) / level.sizes)[:, unit]
        noise = rng.normal(0, self.cluster_sd, len(level))[unit] + rng.normal(0, self.residual_sd, len(unit))
        drawn = dict(zip(np.compress(own, self.fixed.names).tolist(), x[own], strict=True))
        return drawn | {self.outcome: self.coefficients @ x + self.contextual @ means + noise}
