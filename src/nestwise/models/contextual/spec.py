"""Contextual effects: does a cluster's average matter beyond a person's own value?"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import pandas as pd

from nestwise.data.formula.expressions import Expression
from nestwise.data.formula.terms import Formula, parse, variables
from nestwise.data.sample import Sample
from nestwise.data.survey.description import Survey
from nestwise.data.survey.weights import Weighting
from nestwise.errors import InputError, unknown
from nestwise.inference.covariance import Errors
from nestwise.models.contextual.joint import Joint
from nestwise.models.contextual.latent_means import LatentModel
from nestwise.models.contextual.observed_means import ObservedModel
from nestwise.models.linear import needed
from nestwise.options import checked
from nestwise.report.summary import Section, Table
from nestwise.results.bayes import BayesFit, require_bayes
from nestwise.results.fit import Fit
from nestwise.results.result import Call, Result

ASSUMPTIONS = {
    "latent": "latent: a cluster's members are taken as a sample, and the mean of all who could belong is the cause",
    "observed": "observed: a cluster's members are taken as the whole group, and their actual mean is the cause",
}
STANDARDISED = (
    "Within and between effects are in the SDs of their own level. A contextual effect is the change, in the "
    "outcome's total SD, for one SD of the predictor between clusters."
)


@dataclass(frozen=True, eq=False, repr=False)
class Contextual(Result):
    """What a contextual result adds, by ML or by Bayes."""

    @property
    def means(self) -> str:
        return self.call.options.get("means", "latent")

    def standardised(self, level: float = 0.95) -> Table:
        """Standardised effects, R² at each level, and the ICCs of the outcome and the contextual predictors."""
        rows = self.tidy_of(lambda model, theta: model.structure(theta).standardised(), level)
        return Table.of(rows[["block", "term", "estimate", "se", "lower", "upper"]], "Standardised effects")

    @cached_property
    def other(self) -> "Contextual":
        """The fit under the other assumption about the cluster means."""
        frames = [estimate.model.sample.frame for estimate in getattr(self, "estimates", ())]
        data = frames if len(frames) > 1 else self.sample.frame
        if self.means == "latent":
            return self.refit(data, means="observed", missing="drop")
        return self.refit(data, means="latent", center="cluster")

    def _facts(self) -> list[tuple[str, str]]:
        if not self.call.options.get("context"):
            return super()._facts()
        return [("Means", ASSUMPTIONS[self.means]), *super()._facts()]

    def _sections(self) -> tuple[Section, ...]:
        scaled = self.standardised()
        sections = list(super()._sections())
        if self.call.options.get("context"):
            last = max(n for n, section in enumerate(sections) if section.title.startswith("Contextual"))
            sections[last + 1 : last + 1] = self._comparison()
        return (*sections, Section("Standardised effects, R² and ICCs", pd.DataFrame(scaled), STANDARDISED))

    def _comparison(self) -> list[Section]:
        """The contextual effects under the other assumption, if the model allows it."""
        try:
            other = self.other
        except InputError:
            return []
        rows = other.tidy().query("block == 'contextual'")[["term", "estimate", "se", "lower", "upper"]]
        remark = f"Means {ASSUMPTIONS[other.means]}."
        if other.n_obs != self.n_obs:
            remark += f" Only the {other.n_obs:,} complete rows are used."
        if rows["estimate"].isna().any():
            remark += " They are not identified: the cluster means differ by no more than chance."
        return [Section(f"Contextual effects with {other.means} means, for comparison", rows, remark)]


@dataclass(frozen=True, eq=False, repr=False)
class ContextualFit(Contextual, Fit[Any]):
    """A contextual model, by maximum likelihood."""


@dataclass(frozen=True, eq=False, repr=False)
class ContextualPosterior(Contextual, BayesFit[Any]):
    """A contextual model, by Gibbs sampling."""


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
    se: Errors | None = None,
    survey: Survey | None = None,
    seed: int | None = None,
) -> Contextual:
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
    se
        "model", the "robust" sandwich, or the "jackknife" over the top-level units. By default model-based, and the
        jackknife with a survey.
    survey
        Weights and design. They make the errors design-based.
    seed
        The seed of the chains. Without one, a fit still repeats.
    """
    call = Call.of(contextual, locals())
    parsed = parse(formula)
    group = tuple(cluster.split(":"))
    bayes = require_bayes(call)
    names = tuple(dict.fromkeys(context or ()))
    fiml = missing == "fiml"
    latent = means == "latent" and bool(names)
    _check(parsed, group, names, latent)
    if fiml and (bayes or (names and not latent)):
        raise InputError(
            "missing='fiml' needs method='ml' and latent means. Otherwise impute, or drop the incomplete rows."
        )
    if latent and center == "grand":
        raise InputError("center='grand' applies only with means='observed'. Leave it out, or use those.")

    def prepare(frame: pd.DataFrame) -> LatentModel | ObservedModel:
        columns = needed(parsed, frame)
        sample = Sample.select(frame, [] if fiml else columns, [group], survey, any_of=columns if fiml else ())
        sample.levels[0].require_two_levels(len(sample.rows), "row")
        for name in names:
            _require_variation_within(sample, name)
        if latent or fiml:
            one_unit = bayes and prior != "half_t"
            return LatentModel(Weighting.of(sample), Joint.prepare(parsed, sample, names, one_unit))
        return ObservedModel.prepare(parsed, Weighting.of(sample), names, center == "grand")

    return (ContextualPosterior if bayes else ContextualFit).of(call, data, prepare)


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
