"""The contextual model with observed cluster means: a mixed model with those means as predictors."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from nestwise.arrays import Bools, Floats
from nestwise.data.formula.expressions import ByCluster, Expression
from nestwise.data.formula.terms import Formula, RandomTerm
from nestwise.data.survey.weights import Weighting
from nestwise.engine.optimise.optimum import Optimum
from nestwise.models.contextual.structure import (
    CONTEXT,
    Slope,
    Structure,
    explained,
    level_covariances,
    reconcile,
    role_of,
)
from nestwise.models.linear import Linear
from nestwise.models.lmm.model import LinearMixedModel
from nestwise.parameters.blocks import (
    Block,
    Coefficients,
)
from nestwise.parameters.names import Parameters


@dataclass(frozen=True, eq=False)
class ObservedModel(LinearMixedModel):
    """The fixed effects end with the means, whose coefficients are the contextual effects."""

    context: tuple[str, ...] = field(kw_only=True)
    grand: bool = field(kw_only=True)  # whether persons' values are centred at the grand mean, or their cluster's

    @classmethod
    def prepare(cls, formula: Formula, weighting: Weighting, context: tuple[str, ...], grand: bool) -> "ObservedModel":
        sample = weighting.sample
        if weighting.ignored:
            sample = replace(sample, columns=sample.columns.averaged())
        group = sample.levels[0].group
        means = [(Expression.column(ByCluster("mean", Expression.column(name), group)),) for name in context]
        formula = replace(formula, fixed=(*formula.fixed, *means), random=(RandomTerm(((),), group, True),))
        linear = Linear.prepare(formula, sample)
        linear.require_variation()
        return cls(weighting, linear, context=context, grand=grand)

    def redesigned(self) -> "ObservedModel":
        """The means are taken anew, under the present weights."""
        formula = self.linear.formula
        own = replace(formula, fixed=formula.fixed[: len(formula.fixed) - len(self.context)])
        model = self.prepare(own, self.weighting, self.context, self.grand)
        return model.constrained(self.restriction.constraints if self.restriction else None)

    @property
    def description(self) -> str:
        return "contextual model with observed means" if self.context else "random-intercept model"

    @property
    def outcome(self) -> str:
        return self.linear.formula.outcome.text

    @cached_property
    def _predictors(self) -> dict[str, tuple[str, float]]:
        """The role and the overall mean of each column that the user's formula makes, but for the intercept."""
        design, level = self.linear.fixed, self.sample.levels[0]
        weights = self.weighting.overall(self.weighting.tiers)[0]
        columns = list(zip(design.names, design.matrix(self.sample.columns), strict=True))
        found = {}
        for name, column in columns[1 : len(columns) - len(self.context)]:
            role = role_of(name, self.context, at_cluster=level.is_constant(column))
            found[name] = role, float(np.average(column, weights=weights))
        return found

    @cached_property
    def _covariances(self) -> Floats:
        return level_covariances(self.linear.x, self.weighting)

    def structure(self, theta: Floats) -> Structure:
        linear = self.linear
        names = self.linear.fixed.names
        gamma = theta[:, : self.p]
        beta = dict(zip(names, linear.coefficients(gamma).T, strict=True))
        variances = np.maximum(explained(np.linalg.inv(linear.transform).T, self._covariances), 0)  # (columns, 2)
        mean_of = dict(zip(self.context, names[len(names) - len(self.context) :], strict=True))
        slopes = []
        intercept = beta["Intercept"]
        for name, (role, mean) in self._predictors.items():
            between = beta[name] + beta[mean_of[name]] if role == CONTEXT else beta[name]
            slopes.append(Slope(name, role, beta[name], between, variances[[names.index(name)]]))
            if role == CONTEXT and self.grand:
                intercept = intercept + beta[name] * mean
        between, within = (block.to_values(theta) for block in self.variance_blocks())
        residuals = np.hstack([within, between])
        total = np.maximum(residuals + explained(linear.origin + linear.unit * gamma, self._covariances), 0)
        return Structure(self.sample, self.outcome, intercept, slopes, residuals, total)

    def standardised(self, theta: Floats) -> Parameters:
        return self.structure(theta).standardised()

    def blocks(self) -> list[Block]:
        """Every effect is linear in the coefficients, so unit steps reveal it."""
        found = self.structure(np.eye(self.p + 1, self.n_coordinates, -1)).coefficients()
        at_zero, *stepped = found.values
        return [Coefficients(found.labels, np.arange(self.p), at_zero, stepped - at_zero), *self.variance_blocks()]

    def reconciled(self, values: Floats, given: Bools, start: Floats) -> Floats:
        return reconcile(self.table.labels, values, given)

    def model_df(self, optimum: Optimum, size: int) -> Floats:
        return np.append(self.contrast_df(optimum, np.eye(size)[:-2]), [np.inf, np.inf])
