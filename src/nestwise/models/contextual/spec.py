"""Contextual effects: does a cluster's average matter beyond a person's own value?"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, overload

import pandas as pd

from nestwise.data.formula.expressions import Expression
from nestwise.data.formula.terms import Formula, averaging_ids, parse, variables
from nestwise.data.sample import Sample
from nestwise.data.survey.description import Survey
from nestwise.data.survey.weights import Weighting
from nestwise.errors import InputError, unknown
from nestwise.inference.covariance import Errors
from nestwise.inference.spec import BayesSpec, Need
from nestwise.models import driver
from nestwise.models.contextual.joint import Joint
from nestwise.models.contextual.latent_means import LatentModel
from nestwise.models.contextual.observed_means import ObservedModel
from nestwise.models.contextual.result import ContextualFit, ContextualPosterior
from nestwise.models.linear import needed
from nestwise.options import checked


@overload
def contextual(
    formula: str,
    data: Any,
    *,
    cluster: str,
    context: list[str] | None = ...,
    means: Literal["latent", "observed"] = ...,
    center: Literal["cluster", "grand"] = ...,
    method: Literal["ml"] = ...,
    missing: Literal["drop", "fiml"] = ...,
    constraints: list[str] | None = ...,
    se: Errors | None = ...,
    survey: Survey | None = ...,
    seed: int | None = ...,
) -> ContextualFit: ...
@overload
def contextual(
    formula: str,
    data: Any,
    *,
    cluster: str,
    context: list[str] | None = ...,
    means: Literal["latent", "observed"] = ...,
    center: Literal["cluster", "grand"] = ...,
    method: Literal["bayes"],
    prior: str = ...,
    coefficient_prior: dict[str, str] | None = ...,
    chains: int = ...,
    draws: int | None = ...,
    seed: int | None = ...,
) -> ContextualPosterior: ...
@checked
def contextual(
    formula: str,
    data: Any,
    *,
    cluster: str,
    context: list[str] | None = None,
    means: Literal["latent", "observed"] = "latent",
    center: Literal["cluster", "grand"] = "cluster",
    method: Literal["ml", "bayes"] = "ml",
    missing: Literal["drop", "fiml"] = "drop",
    prior: str = "half_t",
    coefficient_prior: dict[str, str] | None = None,
    chains: int = 4,
    draws: int | None = None,
    constraints: list[str] | None = None,
    se: Errors | None = None,
    survey: Survey | None = None,
    seed: int | None = None,
) -> ContextualFit | ContextualPosterior:
    """Estimate within, between and contextual effects.

    Parameters
    ----------
    formula
        The outcome and its predictors of either level, such as "math ~ ses + catholic". A random intercept is implied.
    data
        A pandas or Polars frame, or a list of imputed ones.
    cluster
        The column that identifies clusters.
    context
        The predictors whose cluster means may have an effect of their own.
    means
        "latent" if a cluster's members are a sample from it, and "observed" if they are the whole group.
    center
        With observed means, where persons' values are centred. Only the intercept depends on it.
    method
        Maximum likelihood, or Gibbs sampling, which is steadier when the cluster means are unreliable.
    missing
        "fiml" keeps incomplete rows, by modelling the incomplete predictors with the outcome.
    prior
        For Bayes, the prior on variances: "half_t", "inverse_gamma(a, b)" or "uniform(0, u)".
    coefficient_prior
        For Bayes, normal priors on coefficients, as in {"between[ses]": "normal(0, 5)"}.
    chains
        For Bayes, the number of chains.
    draws
        For Bayes, the draws kept from each chain. By default, as many as the diagnostics need.
    constraints
        Equations and bounds on the parameters, by their names in tidy(), as in ["`contextual[ses]` == 0"].
    se
        "model", the "robust" sandwich, or the "jackknife" over the top-level units. By default model-based, and the
        jackknife with a survey.
    survey
        Weights and design. They make the errors design-based.
    seed
        The seed of the chains. Without one, a fit still repeats.
    """
    return driver.fit(ContextualSpec.of(locals()), data)


@dataclass(frozen=True, kw_only=True, eq=False)
class ContextualSpec(BayesSpec):
    name = "contextual"
    result = ContextualFit
    posterior = ContextualPosterior
    cluster: str
    context: list[str] | None
    means: str
    center: str
    missing: str

    def __post_init__(self) -> None:
        super().__post_init__()
        _check(parse(self.model), self._group, self._context, self._latent)
        if self.missing == "fiml" and (self.bayes or (self.context and not self._latent)):
            raise InputError(
                "missing='fiml' needs method='ml' and latent means. Otherwise impute, or drop the incomplete rows."
            )

    @classmethod
    def needs(cls, options: Mapping[str, Any]) -> Iterator[Need]:
        yield from super().needs(options)
        yield Need(("means", "center"), "predictors named in context", options["context"])
        yield Need(("center",), "means='observed'", options["means"] == "observed")

    @property
    def _group(self) -> tuple[str, ...]:
        return tuple(self.cluster.split(":"))

    @property
    def _context(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.context or ()))

    @property
    def _latent(self) -> bool:
        return self.means == "latent" and bool(self.context)

    def prepare(self, frame: pd.DataFrame) -> LatentModel | ObservedModel:
        formula = parse(self.model)
        fiml = self.missing == "fiml"
        columns = needed(formula, frame)
        required = averaging_ids(formula.fixed) if fiml else columns
        optional = [name for name in columns if name not in required]
        sample = Sample.select(frame, required, [self._group], self.survey, any_of=optional)
        sample.levels[0].require_two_levels(len(sample.rows), "row")
        for name in self._context:
            _require_variation_within(sample, name)
        if self._latent or fiml:
            one_unit = self.bayes and self.prior != "half_t"
            return LatentModel(Weighting.of(sample), Joint.prepare(formula, sample, self._context, one_unit))
        return ObservedModel.prepare(formula, Weighting.of(sample), self._context, self.center == "grand")


def _require_variation_within(sample: Sample, name: str) -> None:
    level = sample.levels[0]
    values = sample.columns.values(name)
    if isinstance(values, pd.Series):
        sample.columns.refuse_stray_text(name, values)
        raise InputError(
            f"{name!r} holds categories, so it has no cluster mean. For the effect of a category's share, put a "
            "column of 0 and 1 in the formula and in context."
        )
    if pd.isna(values).all():
        raise InputError(f"{name!r} is missing in every row. Remove it from the formula and from context.")
    if level.is_constant(values):
        raise InputError(
            f"{name!r} does not vary within any {level.name}, so it can only be a cluster-level predictor. "
            "Remove it from context."
        )


def _check(formula: Formula, group: tuple[str, ...], context: tuple[str, ...], latent: bool) -> None:
    if any(part.terms != ((),) or part.group != group for part in formula.random) or () not in formula.fixed:
        raise InputError(
            "A contextual model has an intercept, which varies by cluster, and no other random term. "
            "For random slopes, use lmm."
        )
    for name in context:
        own = (Expression.column(name),)
        if own not in formula.fixed:
            plain = [term[0].text for term in formula.fixed if len(term) == 1 and term[0].is_column]
            raise unknown("plain predictor in the formula for context to name", name, plain)
        if latent and name in variables(tuple(term for term in formula.fixed if term != own)):
            raise InputError(
                f"With latent means, {name!r} cannot also be in an interaction or a function. Use means='observed'."
            )
