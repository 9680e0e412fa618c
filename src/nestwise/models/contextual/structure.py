"""Within, between and contextual effects, reported in one way however the cluster means are treated."""

from dataclasses import dataclass

import numpy as np

from nestwise.arrays import Bools, Floats
from nestwise.data.sample import Sample
from nestwise.data.survey.weights import Weighting
from nestwise.errors import InputError
from nestwise.parameters.names import Label, Parameters, Range

CONTEXT, PERSON, CLUSTER = "context", "person", "cluster"  # the roles of a predictor
BLOCKS = {CONTEXT: ("within", "between", "contextual"), PERSON: ("within",), CLUSTER: ("between",)}


@dataclass(frozen=True)
class Slope:
    """One predictor. Every array runs over a batch of parameters."""

    name: str
    role: str
    within: Floats
    between: Floats
    variances: Floats  # (batch or 1, 2) within and between clusters

    @property
    def effects(self) -> dict[str, Floats]:
        """Those that its role gives it, by block."""
        effects = {"within": self.within, "between": self.between, "contextual": self.between - self.within}
        return {block: effects[block] for block in BLOCKS[self.role]}


@dataclass(frozen=True)
class Structure:
    """The outcome's regression at both levels."""

    sample: Sample
    outcome: str
    intercept: Floats
    slopes: list[Slope]
    residuals: Floats  # (batch, 2) variances within and between clusters, given the predictors
    variances: Floats  # the same, in all

    def coefficients(self) -> Parameters:
        found = Parameters()
        found.add("fixed", self.intercept, term="Intercept")
        for block in BLOCKS[CONTEXT]:
            for slope in self.slopes:
                if block in BLOCKS[slope.role]:
                    found.add(block, slope.effects[block], term=slope.name, derived=block == "contextual")
        return found

    @np.errstate(divide="ignore", invalid="ignore")  # an outcome without variance between clusters has no SD there
    def standardised(self) -> Parameters:
        """Slopes in the SDs of their own level. The contextual effect is in the outcome's total SD."""
        found = Parameters()
        within, between = self.variances.T
        between_or_blank = np.where(between > 0, between, np.nan)
        of_outcome = {"within": within, "between": between_or_blank, "contextual": within + between}
        for slope in self.slopes:
            for block, values in slope.effects.items():
                of_predictor = slope.variances[:, 0 if block == "within" else 1]
                found.add(block, values * np.sqrt(of_predictor / of_outcome[block]), term=slope.name)
        r2 = np.clip(1 - self.residuals / self.variances, 0, 1)
        for name, values in zip(("within", "between"), r2.T, strict=True):
            found.add("r2", values, term=name, range=Range.PROPORTION)
        contextual = {slope.name: slope.variances for slope in self.slopes if slope.role == CONTEXT}
        for name, variances in ({self.outcome: self.variances} | contextual).items():
            icc = np.broadcast_to(variances[:, 1] / variances.sum(axis=1), within.shape)
            found.add("icc", icc, term=name, range=Range.PROPORTION)
        return found


def reconcile(labels: list[Label], values: Floats, given: Bools) -> Floats:
    """Keep between = within + contextual. The between effect gives way first, and the within effect last."""
    values = values.copy()
    rows = {(label.block, label.term): row for row, label in enumerate(labels)}
    for term in (label.term for label in labels if label.block == "contextual"):
        within, between, contextual = (rows[block, term] for block in BLOCKS[CONTEXT])
        if not given[between]:
            values[between] = values[within] + values[contextual]
        elif not given[contextual]:
            values[contextual] = values[between] - values[within]
        elif not given[within]:
            values[within] = values[between] - values[contextual]
        else:
            raise InputError(f"Give at most two of the within, between and contextual effects of {term}.")
    return values


def role_of(name: str, context: tuple[str, ...], at_cluster: bool) -> str:
    if name in context:
        return CONTEXT
    return CLUSTER if at_cluster else PERSON


def cluster_means(values: Floats, weighting: Weighting) -> Floats:
    """Of each row of values, weighted: (rows of values, clusters)."""
    weights, first = weighting.tiers[0][0], weighting.sample.levels[0].offsets[:-1]
    return np.add.reduceat(values * weights, first, axis=1) / np.add.reduceat(weights, first)


def level_covariances(x: Floats, weighting: Weighting) -> Floats:
    """The covariance of complete predictors (columns, rows) within and between clusters: (2, columns, columns).

    The sampling error of the means is taken out of the between part, so a variance there can be negative.
    """
    level = weighting.sample.levels[0]
    of_rows, of_clusters = (tier[0] for tier in weighting.tiers)
    totals = np.add.reduceat(of_rows, level.offsets[:-1])
    # Raw weights count as so many persons, as they do in the likelihood. Scaled ones leave an effective size.
    sizes = totals if weighting.scaling == "raw" else totals**2 / np.add.reduceat(of_rows**2, level.offsets[:-1])
    means = cluster_means(x, weighting)
    deviations = x - np.repeat(means, level.sizes, axis=1)
    squares = (deviations * of_rows * np.repeat(of_clusters, level.sizes)) @ deviations.T
    within = squares / max(of_clusters @ (totals * np.maximum(1 - 1 / sizes, 0)), 1)
    of_means = np.cov(means, aweights=of_clusters, bias=True).reshape(squares.shape)
    return np.array([within, of_means - within * np.average(1 / sizes, weights=of_clusters)])


def explained(coefficients: Floats, covariances: Floats) -> Floats:
    """The variance at both levels of each combination (..., columns) of the predictors: (..., 2)."""
    return np.stack([((coefficients @ level) * coefficients).sum(axis=-1) for level in covariances], axis=-1)
