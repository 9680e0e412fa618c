"""Several fits of the same data in one table."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from nestwise.arrays import Floats
from nestwise.errors import InputError
from nestwise.inference.ratio import likelihood_ratio, nested
from nestwise.models.glmm.model import GeneralisedModel
from nestwise.report.summary import Table
from nestwise.results.fit import Fit
from nestwise.results.result import Result


def compare(*fits: Any, **named: Any) -> Table:
    """Every criterion of every fit, with likelihood-ratio tests where they are valid.

    Each fit is tested against the largest of the others that is nested in it. Under weights or robust
    errors the test is the scaled one. Give fits as keywords to name them.
    """
    every = {str(number): fit for number, fit in enumerate(fits, 1)} | named
    if not every or not all(isinstance(fit, Result) for fit in every.values()):
        raise InputError("compare() takes fits, as in nw.compare(first, second).")
    require_comparable(list(every.values()))
    rows = {}
    notes = [f"{name}: {fit.spec}" for name, fit in every.items()]
    for name, fit in every.items():
        rows[name] = {"n_params": fit.n_params, "loglik": fit.loglik, **fit.criteria}
        rows[name] |= dict.fromkeys(("against", "test")) | dict.fromkeys(("chi2", "df", "p_value"), np.nan)
        smaller = [key for key, other in every.items() if other.n_params < fit.n_params]
        reasons = {key: _no_test(every[key], fit) for key in smaller}
        if testable := [key for key in smaller if not reasons[key]]:
            key = max(testable, key=lambda key: every[key].n_params)
            rows[name] |= {"against": key, **likelihood_ratio(every[key].estimates[0], fit.estimates[0])}
        elif smaller:
            notes.append(f"No test of {name} against {smaller[-1]}: {reasons[smaller[-1]]}")
        if not fit.converged:
            notes.append(f"{name} did not converge.")
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")
    tests = ["against", "chi2", "df", "p_value", "test"]
    table = table[[*table.columns.drop(tests), *tests]]
    if "bic" in table:
        notes.append(f"Smaller criteria are better. BIC prefers model {table['bic'].idxmin()}.")
    return Table.of(table, "Model comparison", notes)


def require_comparable(fits: Sequence[Any]) -> None:
    """Refuse likelihoods that are not of the same data, under the same weights, by the same estimator."""
    for other in fits[1:]:
        _require_same_estimator(fits[0], other)
        _require_same_data(fits[0], other)
        if other.model.kind == "reml" and not _same_fixed_effects(fits[0].model, other.model):
            _refuse("REML and different fixed effects", "Refit them with method='ml'.")


def _require_same_estimator(first: Result, other: Result) -> None:
    a, b = _estimator(first), _estimator(other)
    if a != b:
        _refuse(f"different estimators ({a}; {b})", "Refit them with the same one.")


def _require_same_data(first: Any, other: Any) -> None:
    aligned = _one_frame(first, other)
    order_a, order_b = np.argsort(first.sample.rows), np.argsort(other.sample.rows)
    same_rows = np.array_equal(first.sample.rows[order_a], other.sample.rows[order_b])
    if first.n_obs != other.n_obs or (aligned and not same_rows):
        counts = f"{first.n_obs:,} and {other.n_obs:,}"
        _refuse(f"different rows ({counts})", "Drop the rows that are incomplete for either, and refit both.")

    a, b = first.model.outcomes()[:, order_a], other.model.outcomes()[:, order_b]  # (variables, rows)
    with_trials = any(isinstance(fit.model, GeneralisedModel) for fit in (first, other))  # which are no variable
    if a.shape != b.shape and not with_trials:
        _refuse("different modelled variables", "Use the same items. Latent means and FIML also model the predictors.")
    if first.model.n_discrete != other.model.n_discrete:
        _refuse("a density in one and a probability in the other", "Compare fits of one kind.")
    if not _alike(a, b, aligned):
        _refuse("different outcomes, or the outcome on different scales", "Model the same values in both.")
    if not _alike(np.vstack([_weights(first)[order_a], a]), np.vstack([_weights(other)[order_b], b]), aligned):
        _refuse("different weights", "Use the same survey design in both; should_weight() compares weightings.")


def _refuse(difference: str, remedy: str) -> NoReturn:
    raise InputError(f"These fits' likelihoods cannot be compared: they have {difference}. {remedy}")


def _estimator(fit: Result) -> str:
    if not isinstance(fit, Fit):
        return "Bayes"
    parts = [fit.model.estimator]
    if fit.spec.options.get("estimator") == "two-step":
        parts.append("two-step")
    if fit.spec.options.get("prior"):
        parts.append("weak prior")
    if len(fit.estimates) > 1:
        parts.append(f"{len(fit.estimates)} imputations")
    return ", ".join(parts)


def _one_frame(first: Result, other: Result) -> bool:
    """Whether both were given the same rows in the same order, as far as their columns tell."""
    a, b = first.sample.frame, other.sample.frame
    shared = [name for name in a if name in b]
    return len(a) == len(b) and a.index.equals(b.index) and a[shared].equals(b[shared])


def _alike(a: Floats, b: Floats, aligned: bool) -> bool:
    """Whether variables (any, rows) have the same values: row by row, or else in some order of the rows."""
    if not aligned:
        a, b = np.sort(a), np.sort(b)
    return np.allclose(a, b, rtol=1e-12, atol=1e-7 * np.nanstd(a, axis=1, keepdims=True) + 1e-12, equal_nan=True)


def _weights(fit: Any) -> Any:
    return fit.model.weighting.of_rows * fit.model.weighting.multiplier


def _same_fixed_effects(a: Any, b: Any) -> bool:
    volumes = [np.linalg.slogdet(model.linear.transform)[1] for model in (a, b)]
    return set(a.linear.fixed.sources) == set(b.linear.fixed.sources) and bool(abs(volumes[0] - volumes[1]) < 1e-6)


def _no_test(small: Any, large: Any) -> str:
    """Why the likelihood-ratio test is not valid; empty if it is."""
    options = large.spec.options
    if not isinstance(large, Fit) or options.get("prior") or options.get("estimator") == "two-step":
        return "the estimates do not maximise the likelihood."
    if len(large.estimates) > 1:
        return "these log-likelihoods are means over imputations. Use fit.wald()."
    if small.spec.function is not large.spec.function:
        return "they are different kinds of model."
    if any(small.spec.options.get(name, 1) != options.get(name, 1) for name in ("classes", "cluster_classes")):
        return "χ² does not hold between numbers of classes. Use the criteria, or bootstrap_test()."
    if not nested(small.estimates[0], large.estimates[0]):
        return "neither is a regular special case of the other."
    return "" if small.converged and large.converged else "one did not converge."
