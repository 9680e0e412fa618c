"""Latent class and latent profile analysis, at one level or two."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import pandas as pd

from nestwise.data.checks.outcome import require_normal_item
from nestwise.data.items import Coding
from nestwise.data.sample import Sample
from nestwise.data.survey.description import Survey
from nestwise.data.survey.weights import Weighting
from nestwise.engine.densities.items.data import Answers
from nestwise.engine.densities.items.density import Items
from nestwise.engine.mixture.likelihood import Mixture
from nestwise.errors import InputError, some
from nestwise.inference.covariance import Errors
from nestwise.inference.spec import Need
from nestwise.models import driver
from nestwise.models.lca.model import LatentClassModel
from nestwise.models.lca.result import LatentClassFit
from nestwise.models.lca.two_step import TwoStepModel
from nestwise.models.mixtures.classes import Classes, ClassOptions
from nestwise.models.mixtures.spec import MixtureSpec, predictors
from nestwise.options import checked

MOST_ITEMS = 10_000


@checked
def lca(
    items: list[str],
    data: Any,
    *,
    classes: int = 1,
    continuous: list[str] | None = None,
    class_variance: Literal["equal", "free"] = "equal",
    cluster: str | None = None,
    cluster_classes: int = 1,
    membership: str | None = None,
    membership_slopes: Literal["shared", "free"] = "shared",
    cluster_membership: str | None = None,
    random_membership: Literal["factor", "full"] | None = None,
    estimator: Literal["one-step", "two-step"] = "one-step",
    starts: int | Any = None,
    prior: Literal["weak"] | None = None,
    constraints: list[str] | None = None,
    se: Errors | None = None,
    survey: Survey | None = None,
    seed: int | None = None,
) -> LatentClassFit:
    """Find latent classes of persons from their items, and classes of their clusters.

    Parameters
    ----------
    items
        The columns that measure the classes. Persons who answered only some of them are kept.
    data
        A pandas or Polars frame with a row per person, or a list of imputed ones.
    classes
        The number of classes of persons.
    continuous
        The items that are normal within a class. The others are categorical.
    class_variance
        Whether a continuous item's variance differs by class.
    cluster
        The column that identifies clusters.
    cluster_classes
        The number of classes of clusters. They differ in their shares of the person classes.
    membership
        Predictors of a person's class, from either level, such as "~ female".
    membership_slopes
        Whether those predictors have the same effect in every cluster class.
    cluster_membership
        Predictors of a cluster's class.
    random_membership
        Normal cluster effects on the class logits: one "factor", or a "full" set of correlated ones.
    estimator
        "two-step" finds the classes without the predictors, and then holds the item parameters fixed. A row
        that lacks a predictor still counts in the first step.
    starts
        How many starts to search from. Or your own: dicts such as {"smokes=1": [0.1, 0.8]}, a Series of classes
        by row, or an earlier fit.
    prior
        "weak" adds one imagined person, which keeps probabilities off 0 and logits finite.
    constraints
        Equations and bounds on the parameters, by their names in tidy(), as in ["`item[a=1] (class 1)` == 0"].
    se
        "model", the "robust" sandwich, or the "jackknife" over the top-level units. By default model-based, and the
        jackknife with a survey or where nothing varies by the clusters named.
    survey
        Weights and design. They make the errors design-based.
    seed
        The seed of the starts. Without one, a fit still repeats.
    """
    return driver.fit(LcaSpec.of(locals()), data)


@dataclass(frozen=True, kw_only=True, eq=False)
class LcaSpec(MixtureSpec):
    name = "lca"
    result = LatentClassFit
    continuous: list[str] | None
    class_variance: str
    estimator: str

    def __post_init__(self) -> None:
        super().__post_init__()
        items = self.model
        if not 0 < len(items) <= MOST_ITEMS or len(set(items)) < len(items):
            raise InputError(f"Give between 1 and {MOST_ITEMS:,} items, each once.")
        if strangers := set(self.continuous or ()) - set(items):
            raise InputError(f"continuous names {some(map(repr, strangers))}, which must be among the items too.")
        if both := set(items) & {*self._options.variables, self.cluster}:
            raise InputError(f"{some(map(repr, both))} cannot be an item and also a predictor or the cluster.")

    @classmethod
    def needs(cls, options: Mapping[str, Any]) -> Iterator[Need]:
        yield from super().needs(options)
        yield Need(("class_variance",), "two or more classes", options["classes"] > 1)
        yield Need(("class_variance",), "continuous items", options["continuous"])
        yield Need(("estimator",), "predictors in membership or cluster_membership", predictors(options))

    @cached_property
    def _options(self) -> ClassOptions:
        return ClassOptions.of(self, clustered=self.cluster is not None)

    def prepare(self, frame: pd.DataFrame) -> LatentClassModel:
        options = self._options
        if self.estimator == "one-step":
            return self._one_step(self._sample(frame, self.class_variables), options)
        first = self._one_step(self._sample(frame, []), replace(options, membership=None, cluster_membership=None))
        return TwoStepModel.after(first, options, self._sample(frame, self.class_variables))

    def _sample(self, frame: pd.DataFrame, complete: list[str]) -> Sample:
        groups = [tuple(self.cluster.split(":"))] if self.cluster else []
        return Sample.select(frame, complete, groups, self.survey, any_of=self.model)

    def _one_step(self, sample: Sample, options: ClassOptions) -> LatentClassModel:
        weighting = Weighting.of(sample)
        coding, answers = Coding.learn(self.model, self.continuous or [], sample.columns)
        normal = coding.continuous if self.classes > 1 else []
        shape_notes = [note for name in normal for note in require_normal_item(name, sample.columns.numbers(name))]
        structure, people = Classes.prepare(options, weighting, Answers(*answers, coding.sizes))
        measurement = Items.of(self.classes, people, self.class_variance == "free")
        engine = Mixture(measurement, structure.membership, people, prior=bool(self.prior))
        return LatentClassModel(weighting, engine, structure, self.starts, self.seed, coding, shape_notes=shape_notes)
