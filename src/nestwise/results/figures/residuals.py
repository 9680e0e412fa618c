"""Residuals that are standard normal if the model holds, whatever its outcome."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from nestwise.arrays import Floats
from nestwise.models.contextual.spec import Contextual
from nestwise.models.glmm.model import GeneralisedModel
from nestwise.options import checked
from nestwise.report.plots import diagnostics
from nestwise.report.plots.canvas import Plot


def first_data_set(fit: Any) -> tuple[Any, str]:
    """Of a pooled fit, the fit to the data that ``sample`` holds, and a sentence that says so."""
    if len(getattr(fit, "estimates", ())) < 2:
        return fit, ""
    return replace(fit, estimates=fit.estimates[:1]), f"This is the first of {len(fit.estimates)} completed data sets."


@checked
def residuals(fit: Any) -> Plot:
    """Residuals around the predictions that include each unit's own effects."""
    fit, remark = first_data_set(fit)
    model = fit.model
    fitted = fit.predict().to_numpy()[fit.sample.rows]
    if fit.sample.survey and fit.sample.survey.weight_columns:
        remark += " Weights are not used in this figure."
    if isinstance(model, GeneralisedModel):
        y, trials = model.seen.y, model.seen.trials
        scores = quantile_residuals(y, fitted, trials if model.binomial else None)
        labels = f"Fitted {'probability' if model.binomial else 'count'}", "Quantile residual"
        caption = f"Randomised quantile residuals, given each cluster's predicted effects. {remark}"
        return diagnostics.residuals(fitted, scores, labels, caption, y / trials if model.binomial else y)
    observed = fit.sample.columns.numbers(model.outcome) if isinstance(fit, Contextual) else model.outcomes()[0]
    left = observed - fitted
    known = np.isfinite(left)
    caption = "Residuals around predictions that include each unit's own effects, divided by their SD. "
    caption += f"Because those effects are shrunk, a slight upward trend in (a) is to be expected. {remark}"
    return diagnostics.residuals(
        fitted[known], left[known] / left[known].std(), ("Fitted value", "Standardised residual"), caption
    )


def quantile_residuals(y: Floats, mean: Floats, trials: Floats | None) -> Floats:
    """The normal score of a uniform draw between P(Y < y) and P(Y ≤ y), for a binomial or else a Poisson outcome."""
    counts = np.array([y - 1, y]).clip(0)
    below, upto = special.pdtr(counts, mean) if trials is None else special.bdtr(counts, trials.astype(int), mean)
    return special.ndtri(
        np.random.default_rng(0).uniform(np.minimum(below * (y > 0), upto), upto).clip(1e-15, 1 - 1e-15)
    )
