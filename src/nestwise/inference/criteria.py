"""Information criteria and entropy."""

import math

import numpy as np
from scipy import special

from nestwise.arrays import Floats

INFORMATION_CRITERIA = ("aic", "aic3", "aicc", "caic", "bic", "bic_clusters", "sabic")


def information_criteria(loglik: float, n_params: int, n: int, clusters: int) -> dict[str, float]:
    deviance, spare = -2 * loglik, n - n_params - 1
    penalties = {
        "aic": 2,
        "aic3": 3,
        "aicc": 2 * n / spare if spare > 0 else math.inf,
        "caic": math.log(n) + 1,
        "bic": math.log(n),
        "bic_clusters": math.log(clusters),
        "sabic": math.log((n + 2) / 24),
    }
    return {name: deviance + penalty * n_params for name, penalty in penalties.items()}


def entropy(posterior: Floats, weights: Floats) -> float:
    """Relative entropy of a posterior (classes, units): 1 when every unit's class is certain."""
    if len(posterior) == 1:
        return 1.0
    return float(1 - np.average(special.entr(posterior).sum(axis=0), weights=weights) / math.log(len(posterior)))
