"""The figures of a Bayesian fit's draws."""

from typing import Any

from nestwise.options import checked, require_known
from nestwise.report.naming import parameter_names
from nestwise.report.plots import chains
from nestwise.report.plots.canvas import Plot, shown_of

MOST_PARAMETERS = 12


@checked
def trace(fit: Any, *, parameters: list[str] | None = None) -> Plot:
    return chains.trace(*_draws(fit, parameters))


@checked
def autocorrelation(fit: Any, *, parameters: list[str] | None = None) -> Plot:
    return chains.autocorrelation(*_draws(fit, parameters))


@checked
def density(fit: Any, *, parameters: list[str] | None = None) -> Plot:
    return chains.density(*_draws(fit, parameters))


def _draws(fit: Any, parameters: list[str] | None) -> tuple[chains.Draws, dict[str, str], str]:
    """The chosen columns of ``fit.draws``; by default all, or those that mix worst if there are many."""
    draws, checks = fit.draws, fit.diagnostics
    require_known("parameter", parameters or (), draws)
    worst = checks["ess_bulk"].sort_values().index[:MOST_PARAMETERS]
    names = parameters or [name for name in draws if name in worst]
    omitted = "" if parameters else shown_of(len(names), draws.shape[1], "parameters")
    titles = dict(zip(draws, parameter_names(fit.tidy(), fit.wording), strict=True))
    if len(set(titles.values())) < len(titles):  # two variables have the same label
        titles = {name: name for name in draws}
    if omitted:
        omitted += " They have the smallest effective sample sizes."
    by_chain = {titles[name]: draws[name].unstack("draw").to_numpy() for name in names}
    remarks = {
        titles[name]: f"R-hat {checks.at[name, 'r_hat']:.3f}, ESS {checks.at[name, 'ess_bulk']:,.0f}" for name in names
    }
    return by_chain, remarks, omitted
