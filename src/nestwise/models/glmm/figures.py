"""Residuals of a discrete outcome, made to be standard normal if the model holds."""

from typing import Any

import numpy as np
from scipy import special

from nestwise.arrays import Floats
from nestwise.options import checked
from nestwise.report.plots import diagnostics
from nestwise.report.plots.canvas import Plot
from nestwise.results.figures.residuals import first_data_set, unweighted


@checked
def residuals(fit: Any) -> Plot:
    """Residuals around the predictions that include each cluster's own effects."""
    fit, remark = first_data_set(fit)
    model = fit.model
    fitted = fit.predict().to_numpy()[fit.sample.rows]
    y = model.seen.y
    trials = model.seen.trials
    scores = quantile_residuals(y, fitted, trials if model.binomial else None)
    labels = f"Fitted {'probability' if model.binomial else 'count'}", "Quantile residual"
    caption = f"Randomised quantile residuals, given each cluster's predicted effects. {remark}{unweighted(fit)}"
    return diagnostics.residuals(fitted, scores, labels, caption, y / trials if model.binomial else y)


def quantile_residuals(y: Floats, mean: Floats, trials: Floats | None) -> Floats:
    """The normal score of a uniform draw between P(Y < y) and P(Y ≤ y), for a binomial or else a Poisson outcome."""
    counts = np.array([y - 1, y]).clip(0)
    below, upto = special.pdtr(counts, mean) if trials is None else special.bdtr(counts, trials.astype(int), mean)
    return special.ndtri(
        np.random.default_rng(0).uniform(np.minimum(below * (y > 0), upto), upto).clip(1e-15, 1 - 1e-15)
    )
