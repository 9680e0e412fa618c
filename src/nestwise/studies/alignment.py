"""Matching estimated classes to the true ones, and restating estimates in the true labels."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nestwise.arrays import Floats
from nestwise.errors import InputError
from nestwise.studies.records import Key, Rows
from nestwise.studies.rows import wald
from nestwise.vocabulary import KEY


@dataclass(frozen=True)
class Level:
    """The names under which one level's classes appear in `Truth`, in fits and in ``tidy()``."""

    prefix: str
    column: int
    logits: str


LEVELS = (
    Level("", KEY.index("latent_class"), "membership"),
    Level("cluster_", KEY.index("cluster_class"), "cluster_membership"),
)


@dataclass(frozen=True)
class Match:
    """`order` lists the estimated class of each true class; it is None if their numbers differ."""

    order: list[int] | None
    accuracy: float


def paired(true: Any, estimated: Any, what: str) -> Floats:
    """Estimates in the order of the truth: by index if both have one, else by position."""
    indexed = isinstance(true, pd.Series) and isinstance(estimated, pd.Series | pd.DataFrame)
    if indexed and not estimated.index.equals(true.index):
        if not estimated.index.isin(true.index).any():
            raise InputError(f"The true and estimated {what} share no ids. Index both by the data's ids.")
        estimated = estimated.reindex(true.index)
    if len(estimated) != len(true):
        raise InputError(
            f"There are {len(true)} true {what} and {len(estimated)} estimates. Index both by the data's ids."
        )
    return np.asarray(estimated, float)


def match(true: Any, posterior: Any, declared: int) -> Match:
    """The one-to-one labelling that puts the most posterior probability on the true classes.

    `declared` is the highest class that the truth names; a sample can lack it.
    """
    from scipy.optimize import linear_sum_assignment

    probabilities = paired(true, posterior, "classes")
    labels = np.asarray(true)
    if labels.dtype.kind not in "iu" or labels.min() < 1:
        raise InputError("True classes must be whole numbers counted from 1.")
    if probabilities.ndim != 2:
        raise InputError("A posterior needs one column of probabilities per class.")
    used = np.isfinite(probabilities).all(axis=1)
    if not used.any():
        raise InputError("The posterior has no finite row.")
    probabilities = probabilities[used]
    labels = labels[used] - 1
    classes = max(declared, int(labels.max()) + 1)
    estimated = probabilities.shape[1]
    rows, columns = linear_sum_assignment(np.eye(classes)[labels].T @ probabilities, maximize=True)
    true_label = np.full(estimated, -1)
    true_label[columns] = rows
    accuracy = float(np.mean(true_label[probabilities.argmax(axis=1)] == labels))
    return Match((columns + 1).tolist() if classes == estimated else None, accuracy)


def relabel(
    rows: Rows, covariance: Floats | None, level: Level, order: list[int], reference: int
) -> tuple[Rows, Floats | None]:
    """Rows in the true labels with logits against `reference`, and their covariance.

    Without a covariance, a logit that becomes a difference of two estimates has no standard error.
    """
    label = {old: new for new, old in enumerate(order, 1)}
    keys = list(rows)
    values = list(rows.values())
    sums: dict[Key, dict[int, int]] = {}  # each new row, as signs on the positions of old rows
    logits: dict[Key, dict[int, int]] = defaultdict(dict)
    for position, key in enumerate(keys):
        old: Any = key[level.column]
        if old is not None and old not in label:
            raise InputError(f"The estimates name class {old}, but the posterior has 1 to {len(order)}.")
        if old is not None and key[0] == level.logits:
            logits[_in_class(key, level, None)][label[old]] = position
        else:
            sums[_in_class(key, level, label.get(old))] = {position: 1}
    for key, positions in logits.items():
        if len(positions) < len(order) - 1:
            raise InputError(f"The logits of {key[-1]!r} are incomplete. Give every class but the reference.")
        for new in sorted(set(label.values()) - {reference}):
            signs = ((new, 1), (reference, -1))
            sums[_in_class(key, level, new)] = {positions[k]: sign for k, sign in signs if k in positions}

    if covariance is not None:
        contrast = np.zeros((len(sums), len(keys)))
        for row, terms in enumerate(sums.values()):
            contrast[row, list(terms)] = list(terms.values())
        unknown = np.abs(contrast) @ ~np.isfinite(covariance) @ np.abs(contrast).T > 0
        known = np.where(np.isfinite(covariance), covariance, 0)
        covariance = np.where(unknown, np.nan, contrast @ known @ contrast.T)
    variances = np.full(len(sums), np.nan) if covariance is None else np.diag(covariance)
    return {
        key: _combine([(values[position], sign) for position, sign in terms.items()], variance)
        for (key, terms), variance in zip(sums.items(), variances, strict=True)
    }, covariance


def _combine(terms: list[tuple[tuple[float, ...], int]], variance: float) -> tuple[float, ...]:
    if len(terms) > 1:
        difference = sum(row[0] * sign for row, sign in terms)
        return wald(difference, math.sqrt(variance) if variance >= 0 else math.nan)
    (estimate, se, lower, upper, p_value), sign = terms[0]
    return terms[0][0] if sign > 0 else (-estimate, se, -upper, -lower, p_value)


def _in_class(key: Any, level: Level, number: int | None) -> Key:
    return key[: level.column] + (number,) + key[level.column + 1 :]  # noqa: RUF005
