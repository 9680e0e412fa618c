"""How far a Bayesian answer moves with the prior."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from nestwise.analysis.alternatives import Alternatives
from nestwise.errors import InputError
from nestwise.options import checked
from nestwise.report.summary import Section, Summary
from nestwise.results.bayes import BayesFit
from nestwise.results.result import Result

USUAL = ("half_t", "inverse_gamma(0.001, 0.001)", "inverse_gamma(-1, 0)", "uniform(0, 1000)")


@dataclass(frozen=True, eq=False, repr=False)
class PriorSensitivity(Alternatives):
    """One model under several priors. ``fits`` has each of them, by its prior."""

    fits: dict[str, BayesFit[Any]]
    notes: tuple[str, ...]

    _choice = "prior"

    def summary(self) -> Summary:
        table = self._side_by_side()
        return Summary(
            "Sensitivity to the prior on variances", (), (Section("Posterior medians (SD)", table),), self.notes
        )


@checked
def prior_sensitivity(fit: Result, priors: list[str] | None = None) -> PriorSensitivity:
    """Refit under other priors on the variances, and show the answers side by side.

    Parameters
    ----------
    fit
        A fit with ``method="bayes"``.
    priors
        The priors to try. By default the half-t, the inverse gamma (0.001, 0.001), the flat and the uniform (0, 1000).
    """
    if not isinstance(fit, BayesFit):
        raise InputError("prior_sensitivity() needs a fit with method='bayes'.")
    fits = {fit.prior: fit}
    notes = []
    for prior in priors or USUAL:
        if prior in fits:
            continue
        try:
            fits[prior] = fit.refit(fit.sample.frame, prior=prior)
        except InputError as error:
            if priors:
                raise
            notes.append(str(error))
    if len(fits) > 1:
        notes.insert(0, _largest_shift(fit, fits))
    notes += [f"The chains did not converge under {name}." for name, other in fits.items() if not other.converged]
    return PriorSensitivity(fits, tuple(notes))


def _largest_shift(fit: BayesFit[Any], fits: dict[str, BayesFit[Any]]) -> str:
    own = fit.tidy()
    medians = pd.DataFrame({name: other.tidy()["estimate"] for name, other in fits.items()})
    shifts = medians.sub(own["estimate"], axis=0).abs().div(own["se"], axis=0).stack()
    row, prior = shifts.idxmax()
    return f"The largest shift is {shifts.max():.2f} posterior SDs: {fit.posterior.labels[row]}, under {prior}."
