"""One fit against its truth."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nestwise.errors import InputError
from nestwise.studies.alignment import LEVELS, match, paired, relabel
from nestwise.studies.measures import quintile_kappa
from nestwise.studies.records import Estimates, Key, Outcome, Rows, Scores, Task, Truth, counterpart, key
from nestwise.studies.rows import read_rows, rows_of_fit

ENTROPIES = ("entropy", "cluster_entropy")  # among a fit's criteria, but lower is not better


def score(task: Task, method: str, returned: Any, truth: Truth, seconds: float, warning: str) -> Outcome:
    """Align what a method returned with the truth, and keep what the measures need."""
    found = _estimates(returned)
    true = {key(name): float(value) for name, value in truth.parameters.items()}
    rows, scores = _aligned(found, truth, true)
    if found.effects is not None and truth.effects is not None:
        scores |= _effect_scores(truth, found.effects)
    scores |= {(str(name), ""): float(value) for name, value in found.scores.items()}
    status = "not_converged" if not found.converged else "boundary" if found.boundary else "ok"
    notes = [] if status == "ok" else getattr(found.fit, "notes", [])
    return Outcome(
        task,
        method,
        status,
        seconds,
        " ".join([*map(str, notes), warning]).strip(),
        _beside_truth(rows, true),
        scores,
        {str(name): float(value) for name, value in found.criteria.items() if value is not None},
    )


def _beside_truth(rows: Rows, true: Mapping[Key, float]) -> Rows:
    """A parameter that only one side gives by its name is kept under the other's columns."""
    kept = {}
    for name, value in true.items():
        if row := counterpart(name, rows):
            kept[row if name[0] == "fixed" else name] = (value, *rows[row])
    return kept


def _estimates(returned: Any) -> Estimates:
    if returned is None:
        raise InputError("The method returned nothing. Return a fit or its estimates.")
    if not isinstance(returned, Estimates):
        returned = Estimates(fit=returned) if hasattr(type(returned), "tidy") else Estimates(returned)
    fit = returned.fit
    if fit is None:
        return returned
    criteria = dict(getattr(fit, "criteria", None) or {})
    entropies = {name: criteria.pop(name) for name in ENTROPIES if name in criteria}
    return replace(
        returned,
        criteria={**criteria, **returned.criteria},
        scores={**entropies, **returned.scores},
        converged=returned.converged and getattr(fit, "converged", True),
        boundary=returned.boundary or getattr(fit, "boundary", False),
    )


def _aligned(found: Estimates, truth: Truth, true: Mapping[Any, float]) -> tuple[Rows, Scores]:
    """All estimates in the true labels, and the accuracy of modal assignment at each level."""
    fit = found.fit
    rows = read_rows(found.parameters)
    covariance = None if found.covariance is None else np.asarray(found.covariance, float)
    if covariance is not None and covariance.shape != (len(rows), len(rows)):
        raise InputError(f"The covariance is {covariance.shape}. Give a row and a column per parameter.")
    scores: Scores = {}
    labels: dict[str, Any] = {}
    unmatched = []
    for level in LEVELS:
        classes = getattr(truth, f"{level.prefix}classes")
        if classes is None:
            continue
        posterior = getattr(found, f"{level.prefix}posterior")
        if posterior is None and hasattr(fit, f"{level.prefix}posterior"):
            posterior = getattr(fit, f"{level.prefix}posterior")()
        if posterior is None:
            unmatched.append(level)
            continue
        reference = getattr(truth, f"{level.prefix}reference")
        matched = match(classes, posterior, max([reference, *(name[level.column] or 0 for name in true)]))
        scores[f"{level.prefix}accuracy", ""] = matched.accuracy
        if matched.order is None:
            unmatched.append(level)
        else:
            labels |= {f"{level.prefix}order": matched.order, f"{level.prefix}reference": reference}
            rows, covariance = relabel(rows, covariance, level, matched.order, reference)
    if fit is not None:
        rows = rows_of_fit(fit.relabel(**labels) if labels else fit) | rows
    for level in unmatched:  # these classes are not the true ones, whatever their numbers
        rows = {name: row for name, row in rows.items() if name[level.column] is None}
    return rows, scores


def _effect_scores(truth: Truth, effects: Any) -> Scores:
    estimated = paired(truth.effects, effects, "effects")
    true = np.asarray(truth.effects, float)
    used = np.isfinite(estimated)
    if not used.any():
        return {}
    error = (estimated - true)[used]
    scores = {
        ("kappa", ""): quintile_kappa(true[used], estimated[used]),
        ("effect_bias", ""): float(error.mean()),
        ("effect_mse", ""): float(np.mean(error**2)),
    }
    if truth.effect_groups is not None:
        names, codes = np.unique(np.asarray(truth.effect_groups, str)[used], return_inverse=True)
        for measure, values in (("effect_bias", error), ("effect_mse", error**2)):
            means = np.bincount(codes, values) / np.bincount(codes)
            scores |= {(measure, str(name)): float(mean) for name, mean in zip(names, means, strict=True)}
    return scores
