"""Multilevel models: mixed models, latent classes, growth mixtures, survey weights and Bayes."""

from importlib import import_module
from typing import Any

from nestwise.registry import MODELS

__version__ = "0.1.0"

# Each name is imported on first use, so that a command pays only for what it runs.
_HOMES = {
    **{name: f"models.{name}.spec" for name in MODELS},
    "Result": "results.result",
    "Fit": "results.fit",
    "BayesFit": "results.bayes",
    "MixedFit": "models.lmm.result",
    "MixedPosterior": "models.lmm.result",
    "GeneralisedFit": "models.glmm.result",
    "ContextualFit": "models.contextual.result",
    "ContextualPosterior": "models.contextual.result",
    "MixtureFit": "models.mixtures.result",
    "GrowthFit": "models.growth.result",
    "LatentClassFit": "models.lca.result",
    "InputError": "errors",
    "Study": "studies.study",
    "Survey": "data.survey.description",
    "bivariate_residuals": "models.lca.residuals",
    "bootstrap_test": "analysis.bootstrap",
    "choose_classes": "analysis.enumeration",
    "class_outcomes": "analysis.three_step.calls",
    "class_predictors": "analysis.three_step.calls",
    "compare": "analysis.compare",
    "describe": "analysis.describe",
    "power": "studies.power",
    "prior_sensitivity": "analysis.priors",
    "read": "data.files.read",
    "should_weight": "analysis.weighting",
    "side_by_side": "analysis.side_by_side",
    "value_added": "analysis.value_added",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nestwise' has no attribute {name!r}")
    return getattr(import_module(f"nestwise.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
