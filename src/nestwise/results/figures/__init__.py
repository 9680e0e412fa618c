"""A result's figures. These modules gather the numbers, and ``report.plots`` draws them."""

from collections.abc import Callable
from typing import Any

from nestwise.errors import InputError
from nestwise.models.contextual import figures as slopes
from nestwise.models.growth import figures as trajectories
from nestwise.models.growth.model import GrowthModel
from nestwise.models.lca.model import LatentClassModel
from nestwise.models.mixtures import figures as classes
from nestwise.report.plots.canvas import Plot
from nestwise.results.bayes import BayesFit
from nestwise.results.figures import chains, effects, residuals
from nestwise.results.result import Result


def kinds(result: Any) -> dict[str, Callable[..., Plot]]:
    """The figures that a result has, the main one first."""
    blocks = set(result.tidy()["block"])
    has_items, has_curves = isinstance(result.model, LatentClassModel), isinstance(result.model, GrowthModel)
    random = bool(effects.random_terms(result))
    sampled = isinstance(result, BayesFit)
    predictors = not effects.coefficient_rows(result.tidy(), intercept=False).empty
    offered: dict[Callable[..., Plot], bool] = {
        classes.profiles: has_items,
        trajectories.trajectories: has_curves and bool(trajectories.time_candidates(result)),
        slopes.slopes: "contextual" in blocks,
        classes.shares: "share_within" in blocks,
        effects.coefficients: predictors or ("fixed" in blocks and not random),
        effects.value_added: random,
        effects.random_effects: random,
        residuals.residuals: not has_items,
        chains.trace: sampled,
        chains.autocorrelation: sampled,
        chains.density: sampled,
    }
    return {draw.__name__: draw for draw, available in offered.items() if available}


def figure(result: Result, kind: str | None = None, **options: Any) -> Plot:
    available = kinds(result)
    if kind is not None and (not isinstance(kind, str) or kind not in available):
        raise InputError(f"This fit has no plot of the kind {kind!r}. It has: {', '.join(available)}.")
    return available[kind or next(iter(available))](result, **options)
