"""Chang (2016): two-level latent class analysis with covariates at both levels."""

from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

import nestwise as nw

# Each pair is for the logits of classes 1 and 2 against class 3.
INTERCEPTS = np.array([0.061, -0.027])
CLUSTER_CLASS_SHIFTS = np.array([0.75, 0.5])
CLUSTER_VARIANCES = np.array([0.727, 0.435])


def generate(
    rng: np.random.Generator,
    *,
    items: int,
    quality: float,
    clusters: int,
    size: int,
    odds: tuple[float, float],
    cluster_odds: float,
) -> tuple[pd.DataFrame, nw.Study.Truth]:
    """Simulated `cluster`, binary covariates `x` and `w`, and binary items `y1`, `y2`, …"""
    cluster = np.repeat(np.arange(clusters), size)
    w, x = rng.integers(2, size=clusters), rng.integers(2, size=len(cluster))
    first = rng.random(clusters) < cluster_odds**w / (1 + cluster_odds**w)
    u = rng.standard_normal((clusters, 2)) * np.sqrt(CLUSTER_VARIANCES)
    logits = (INTERCEPTS + np.outer(first, CLUSTER_CLASS_SHIFTS) + u)[cluster] + np.outer(x, np.log(odds))
    cumulative = np.exp(logits).cumsum(axis=1)
    draw = rng.random(len(cluster)) * (1 + cumulative[:, 1])
    latent_class = (draw[:, None] >= cumulative).sum(axis=1)

    high = np.array([np.arange(items) < endorsed for endorsed in (items, items // 2, 0)])
    probability = np.where(high, quality, 1 - quality)  # (classes, items)
    answers = (rng.random((items, len(cluster))) < probability.T[:, latent_class]).astype(int)
    data = pd.DataFrame(
        {"cluster": cluster + 1, "x": x, "w": w[cluster], **{f"y{i + 1}": y for i, y in enumerate(answers)}}
    )

    parameter = nw.Study.Parameter
    true = {parameter("x", "membership", latent_class=k + 1): np.log(odds[k]) for k in range(2)}
    true[parameter("w", "cluster_membership", cluster_class=1)] = np.log(cluster_odds)
    for (k, i), p in np.ndenumerate(probability):
        true[parameter(f"y{i + 1}=1", "item", latent_class=k + 1)] = p
        true[parameter(f"y{i + 1}=1", "item_logit", latent_class=k + 1)] = _logit(p)
    return data, nw.Study.Truth(
        true,
        classes=pd.Series(latent_class + 1),
        cluster_classes=pd.Series(np.where(first, 1, 2), index=np.arange(clusters) + 1),
        reference=3,
        cluster_reference=2,
    )


def fit(data: pd.DataFrame, items: int, seed: int, estimator: Literal["one-step", "two-step"]) -> nw.Study.Estimates:
    """The study's model, which leaves out the normal cluster effects on purpose."""
    found = nw.lca(
        [f"y{i + 1}" for i in range(items)],
        data,
        classes=3,
        cluster="cluster",
        cluster_classes=2,
        membership="~ x",
        cluster_membership="~ w",
        estimator=estimator,
        seed=seed,
    )
    return nw.Study.Estimates(item_logits(found.tidy()), fit=found)


def item_logits(tidy: pd.DataFrame) -> pd.DataFrame:
    """Item probabilities on the logit scale. One on the boundary has no logit, and is left missing."""
    rows = tidy[tidy.block == "item"]
    p = rows.estimate.where(rows.se.notna() & (rows.estimate > 0) & (rows.estimate < 1))
    logits = rows[["latent_class", "term"]]
    return logits.assign(block="item_logit", estimate=_logit(p), se=rows.se / (p * (1 - p)))


def _logit(p: Any) -> Any:
    return np.log(p / (1 - p))


study = nw.Study(
    generate,
    conditions={
        "items": [6, 12],
        "quality": [0.6, 0.7, 0.8],
        "clusters": [50, 150],
        "size": [30, 60],
        "odds": [(1, 1), (1.33, 2), (1.5, 3), (1.75, 5)],
        "cluster_odds": [1, 1.33, 1.5, 1.75],
    },
    methods={estimator: partial(fit, estimator=estimator) for estimator in ("one-step", "two-step")},
    replications=100,
    seed=2016,
)
