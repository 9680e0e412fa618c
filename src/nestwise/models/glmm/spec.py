"""Two-level logistic and Poisson models."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import special

from nestwise.arrays import Floats
from nestwise.data.formula.expressions import Expression
from nestwise.data.formula.terms import parse
from nestwise.data.frame import Columns
from nestwise.data.sample import Sample
from nestwise.data.survey.description import Survey
from nestwise.data.survey.weights import Weighting
from nestwise.engine.densities.families import Outcomes
from nestwise.engine.mixture.generalised import Generalised
from nestwise.engine.quadrature.integrand import BINOMIAL, POISSON
from nestwise.errors import InputError, some
from nestwise.inference.covariance import Errors
from nestwise.inference.spec import Spec
from nestwise.models import driver
from nestwise.models.glmm.model import GeneralisedModel, own_weights
from nestwise.models.glmm.result import GeneralisedFit
from nestwise.models.integration import require_few_effects
from nestwise.models.linear import Linear, needed, outcome_of
from nestwise.options import checked

MOST_EVENTS, MOST_TRIALS = 10**8, 2 * 10**9  # in one cluster
WIDEST_OFFSET = 30
CODINGS = ([0, 1], [1, 2], [-1, 1])  # the pairs of numbers that pass for a binary outcome
EVENTS = {"yes", "y", "true", "pass", "passed", "success", "present", "positive", "correct"}


@checked
def glmm(
    formula: str,
    data: Any,
    *,
    family: Literal["binomial", "poisson"] = "binomial",
    trials: str | None = None,
    offset: str | None = None,
    constraints: list[str] | None = None,
    se: Errors | None = None,
    survey: Survey | None = None,
    seed: int | None = None,
) -> GeneralisedFit:
    """Fit a two-level logistic or Poisson model, by adaptive quadrature.

    Parameters
    ----------
    formula
        The model in lme4's notation, with one grouping, such as "passed ~ ses + (1 | school)".
    data
        A pandas or Polars frame, or a list of imputed ones.
    family
        "binomial" for 0/1, yes/no or successes out of trials; "poisson" for counts.
    trials
        The column with the number of trials, if the outcome counts successes.
    offset
        A column that is added to the linear predictor, such as the log of the exposure.
    constraints
        Equations and bounds on the parameters, by their names in tidy(), as in ["x == z", "w >= 0"].
    se
        "model", the "robust" sandwich, or the "jackknife" over the top-level units. By default model-based, and the
        jackknife with a survey.
    survey
        Weights and design. They make the errors design-based.
    seed
        The seed of anything random. Without one, a fit still repeats.
    """
    return driver.fit(GlmmSpec.of(locals()), data)


@dataclass(frozen=True, kw_only=True, eq=False)
class GlmmSpec(Spec):
    name = "glmm"
    result = GeneralisedFit
    family: str
    trials: str | None
    offset: str | None

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(parse(self.model).groups) != 1:
            raise InputError("glmm fits two-level models: give exactly one grouping, as in 'y ~ x + (1 | school)'.")
        if self.trials and self.family != "binomial":
            raise InputError("trials is for family='binomial'. Give a count's log exposure as offset.")

    def placeholder(self, rows: int, rng: np.random.Generator) -> Floats:
        return rng.permutation(rows) % 2.0

    def prepare(self, frame: pd.DataFrame) -> GeneralisedModel:
        formula = parse(self.model)
        binomial = self.family == "binomial"
        columns = [*needed(formula, frame), *filter(None, (self.trials, self.offset))]
        sample = Sample.select(frame, columns, formula.groups, self.survey)
        weighting = Weighting.of(sample)
        y, n, categories = _response(outcome_of(formula, frame), sample.columns, binomial, self.trials)
        linear = Linear.prepare(formula, sample, y=y)
        linear.require_units(singletons=binomial and n.max() == 1)
        offsets = _offsets(self.offset, sample.columns) if self.offset else np.zeros_like(y)
        _require_moderate(weighting, y, n)
        seen = Outcomes(linear.x, linear.z(0), offsets, y, n, _log_constant(y, n, binomial))
        (part,) = linear.random
        require_few_effects(part.factor.order)
        weights = own_weights(weighting)
        family = BINOMIAL if binomial else POISSON
        likelihood = Generalised.of(seen, sample.top_rows, weights, family, part.factor, linear.hierarchy)
        return GeneralisedModel(weighting, likelihood, linear, binomial, categories, self.trials, self.offset)


def _response(
    outcome: Expression, columns: Columns, binomial: bool, trials: str | None
) -> tuple[Floats, Floats, pd.Index | None]:
    """Each row's events and trials, and the two categories of a binary outcome."""
    n = _counts(Expression.column(trials), columns) if trials else np.ones(len(columns))
    y, categories = _binary(outcome, columns) if binomial and not trials else (_counts(outcome, columns), None)
    if binomial and (faulty := (y > n) | (n == 0)).any():
        raise InputError(
            f"{trials!r} is zero or less than {outcome.text!r} in {columns.where(faulty)}. Correct or drop them."
        )
    if not y.any() or (binomial and (y == n).all()):
        raise InputError(
            f"The outcome {outcome.text!r} is constant in the rows used: there are no events, or only events."
        )
    return y, n, categories


def _offsets(name: str, columns: Columns) -> Floats:
    values = columns.numbers(name)
    if np.ptp(values) > WIDEST_OFFSET:
        raise InputError(
            f"The offset {name!r} runs from {values.min():g} to {values.max():g}, which is far too wide for a "
            "logarithm. An offset is added to the log rate or the logit: give the log of the exposure."
        )
    return values


def _require_moderate(weighting: Weighting, y: Floats, n: Floats) -> None:
    """In a cluster with more, rounding would swamp what the data say about the variation between clusters."""
    level = weighting.sample.levels[0]
    for noun, values, most in (("events", y, MOST_EVENTS), ("trials", n, MOST_TRIALS)):
        if (largest := np.add.reduceat(values * weighting.tiers[0][0], level.offsets[:-1]).max()) > most:
            raise InputError(
                f"One {level.name} has {largest:,.0f} {noun}, and the limit is {most:,}. With so many, each row's "
                "log rate or logit is known almost exactly: compute it, and model it with lmm."
            )


def _log_constant(y: Floats, n: Floats, binomial: bool) -> Floats:
    """The part of each row's log probability that no parameter touches."""
    ways = special.gammaln(n + 1) - special.gammaln(n - y + 1) if binomial else 0
    return ways - special.gammaln(y + 1)


def _counts(expression: Expression, columns: Columns) -> Floats:
    values = expression.numbers(columns)
    if (faulty := (values < 0) | (values % 1 != 0)).any():
        raise InputError(
            f"{expression.text!r} must hold counts (0, 1, 2, …), but is {some(np.unique(values[faulty]))} in "
            f"{columns.where(faulty)}. For a rate, give the count and an offset; for a proportion, successes "
            "and trials."
        )
    return values


def _binary(outcome: Expression, columns: Columns) -> tuple[Floats, pd.Index]:
    """The event is 1 of 0 and 1, True, or what reads or is labelled like yes; otherwise the later of the two values."""
    if outcome.is_column:
        codes, values = columns.categories(outcome.text)
    else:
        codes, values = pd.factorize(pd.Index(outcome.numbers(columns)), sort=True)
    two_numbers = len(values) == 2 and values.dtype.kind in "iuf"
    if len(values) > 2 or (two_numbers and list(values) not in CODINGS):
        raise InputError(
            f"A binary outcome holds 0 and 1, or two labels, but {outcome.text!r} holds {some(values)}. For successes "
            "out of several trials give trials=; for counts use family='poisson'."
        )
    labels = columns.frame.attrs.get("value_labels", {}).get(outcome.text, {})
    if str(labels.get(values[0], values[0])).lower() in EVENTS and values[0] != 0:
        codes = 1 - codes
        values = values[::-1]
    return codes.astype(float), values
