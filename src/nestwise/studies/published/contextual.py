"""Chiou (2016): how the ICCs of predictor and outcome affect estimates of the contextual effect."""

from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

import nestwise as nw

WITHIN, BETWEEN = 0.5, 0.75


def generate(
    rng: np.random.Generator, *, icc_x: float, icc_y: float, clusters: int, size: int
) -> tuple[pd.DataFrame, nw.Study.Truth]:
    """Simulated `cluster`, `x` and `y`. Within variances are 1; `icc_y` is that of the residuals."""
    cluster = np.repeat(np.arange(clusters), size)
    variance = icc_y / (1 - icc_y)
    x_between = rng.normal(0, np.sqrt(icc_x / (1 - icc_x)), clusters)
    u = rng.normal(0, np.sqrt(variance), clusters)
    x_within, e = rng.standard_normal((2, len(cluster)))
    data = pd.DataFrame(
        {
            "cluster": cluster + 1,
            "x": x_between[cluster] + x_within,
            "y": (BETWEEN * x_between + u)[cluster] + WITHIN * x_within + e,
        }
    )
    parameter = nw.Study.Parameter
    return data, nw.Study.Truth(
        {
            parameter("x", "within"): WITHIN,
            parameter("x", "between"): BETWEEN,
            parameter("x", "contextual"): BETWEEN - WITHIN,
            parameter("Intercept", "variance", "cluster"): variance,
            parameter(block="residual"): 1.0,
        }
    )


def fit(data: pd.DataFrame, seed: int, means: Literal["latent", "observed"] = "latent", **options: Any) -> Any:
    return nw.contextual("y ~ x", data, cluster="cluster", context=["x"], means=means, seed=seed, **options)


study = nw.Study(
    generate,
    conditions={"icc_x": [0.1, 0.5], "icc_y": [0.1, 0.5], "clusters": [10, 30, 100], "size": [10, 30, 100]},
    methods={
        "ml": partial(fit, method="ml"),
        "bayes_inverse_gamma": partial(fit, method="bayes", prior="inverse_gamma(0.001, 0.001)"),
        "bayes_flat": partial(fit, method="bayes", prior="inverse_gamma(-1, 0)"),
        "bayes_uniform": partial(fit, method="bayes", prior="uniform(0, 1000)"),
        "bayes_default": partial(fit, method="bayes"),
        "ml_observed": partial(fit, method="ml", means="observed"),
    },
    replications=1000,
    seed=2016,
)
