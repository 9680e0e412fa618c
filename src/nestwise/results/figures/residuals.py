"""The residuals of a normal outcome."""

from dataclasses import replace
from typing import Any

import numpy as np

from nestwise.options import checked
from nestwise.report.plots import diagnostics
from nestwise.report.plots.canvas import Plot


def first_data_set(fit: Any) -> tuple[Any, str]:
    """Of a pooled fit, the fit to the data that ``sample`` holds, and a sentence that says so."""
    if len(getattr(fit, "estimates", ())) < 2:
        return fit, ""
    return replace(fit, estimates=fit.estimates[:1]), f"This is the first of {len(fit.estimates)} completed data sets."


def unweighted(fit: Any) -> str:
    return " Weights are not used in this figure." if fit.sample.survey and fit.sample.survey.weight_columns else ""


@checked
def residuals(fit: Any) -> Plot:
    """Residuals around the predictions that include each unit's own effects."""
    fit, remark = first_data_set(fit)
    fitted = fit.predict().to_numpy()[fit.sample.rows]
    remark += unweighted(fit)
    observed = fit.model.outcomes()[0]
    left = observed - fitted
    known = np.isfinite(left)
    caption = "Residuals around predictions that include each unit's own effects, divided by their SD. "
    caption += f"Because those effects are shrunk, a slight upward trend in (a) is to be expected. {remark}"
    return diagnostics.residuals(
        fitted[known], left[known] / left[known].std(), ("Fitted value", "Standardised residual"), caption
    )
