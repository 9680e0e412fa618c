"""Latent class and latent profile analysis, at one level or two."""

from dataclasses import replace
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
from nestwise.models.lca.model import LatentClassModel
from nestwise.models.lca.two_step import TwoStepModel
from nestwise.models.mixtures.classes import Classes, ClassOptions
from nestwise.models.mixtures.result import MixtureFit
from nestwise.options import checked
from nestwise.results.result import Call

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
    se: Errors | None = None,
    survey: Survey | None = None,
    seed: int | None = None,
) -> MixtureFit[LatentClassModel]:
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
    se
        "model", the "robust" sandwich, or the "jackknife" over the top-level units. By default model-based, and the
        jackknife with a survey or where nothing varies by the clusters named.
    survey
        Weights and design. They make the errors design-based.
    seed
        The seed of the starts. Without one, a fit still repeats.
    """
    arguments = dict(locals())
    options = ClassOptions.of(arguments, clustered=cluster is not None)
    if not 0 < len(items) <= MOST_ITEMS or len(set(items)) < len(items):
        raise InputError(f"Give between 1 and {MOST_ITEMS:,} items, each once.")
    if strangers := set(continuous or ()) - set(items):
        raise InputError(f"continuous names {some(map(repr, strangers))}, which must be among the items too.")
    if both := set(items) & {*options.variables, cluster}:
        raise InputError(f"{some(map(repr, both))} cannot be an item and also a predictor or the cluster.")

    def select(frame: pd.DataFrame, options: ClassOptions) -> Sample:
        groups = [tuple(cluster.split(":"))] if cluster else []
        return Sample.select(frame, options.variables, groups, survey, any_of=items)

    def one_step(frame: pd.DataFrame, options: ClassOptions) -> LatentClassModel:
        sample = select(frame, options)
        weighting = Weighting.of(sample)
        coding, answers = Coding.learn(items, continuous or [], sample.columns)
        normal = coding.continuous if classes > 1 else []
        shape_notes = [note for name in normal for note in require_normal_item(name, sample.columns.numbers(name))]
        structure, people = Classes.prepare(options, weighting, Answers(*answers, coding.sizes))
        measurement = Items.of(classes, people, class_variance == "free")
        engine = Mixture(measurement, structure.membership, people, prior=bool(prior))
        return LatentClassModel(weighting, engine, structure, starts, seed, coding, shape_notes=shape_notes)

    def prepare(frame: pd.DataFrame) -> LatentClassModel:
        predicted = (classes > 1 and options.terms[0][1:]) or (cluster_classes > 1 and options.terms[1][1:])
        if estimator == "one-step" or not predicted:
            return one_step(frame, options)
        first = one_step(frame, replace(options, membership=None, cluster_membership=None))
        return TwoStepModel.after(first, options, select(frame, options))

    return MixtureFit.of(Call.of(lca, arguments), data, prepare)
