"""Yumoto (2011): does ignoring students who do not respond to teaching bias teachers' value added?"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import nestwise as nw

FORMULA = "y ~ time + (time | student) + (time | cluster)"
WAVES = np.arange(3)
PROFILES = {"Intercept": [1.0, 2.5], "time": [0.1, 0.6]}  # the slow class, then the fast
SPLIT_PROFILES = {"Intercept": [1.0, 2.25, 2.75], "time": [0.1, 0.5, 0.7]}  # the fast class in two
STUDENT_COVARIANCE = [[0.2, 0.05], [0.05, 0.05]]
CLUSTER_VARIANCE = 0.133

# By level of the condition, then by type of cluster.
FAST_SHARES = {1: (0.5, 0.75, 1.0), 2: (0.25, 0.5, 0.75), 3: (0.5, 0.5, 0.5), 4: (0.75, 0.75, 0.75)}
FIXED_EFFECTS: dict[int, list[list[float]]] = {
    1: [[-1, -0.5, 0, 0.5, 1]] * 3,
    2: [[-1, -0.5], [0], [0.5, 1]],
    3: [[0.5, 1], [0], [-1, -0.5]],
}
EFFECT_VARIANCES = {4: 0.5, 5: 1.0}
NORMAL_QUINTILES = [-0.8416, -0.2533, 0.2533, 0.8416]


def generate(
    rng: np.random.Generator, *, clusters: int, size: int, mixture: int, effects: int
) -> tuple[pd.DataFrame, nw.Study.Truth]:
    """Simulated `cluster`, `student`, `time` and `y`, a row per wave.

    Class 1 is slow and class 2 fast. Every cluster has exactly its type's share of fast students.
    """
    kind = np.arange(clusters) % 3
    effect, groups = _effects(rng, kind, effects)
    cluster = np.repeat(np.arange(clusters), size)
    students = len(cluster)
    seat = rng.permuted(np.tile(np.arange(size), (clusters, 1)), axis=1).ravel()
    fast = (seat + 0.5 < size * np.take(FAST_SHARES[mixture], kind)[cluster]).astype(int)
    u = rng.normal(0, np.sqrt(CLUSTER_VARIANCE), clusters)
    r0, r1 = np.linalg.cholesky(STUDENT_COVARIANCE) @ rng.standard_normal((2, students))
    intercept = np.take(PROFILES["Intercept"], fast) + u[cluster] + r0
    slope = np.take(PROFILES["time"], fast) + effect[cluster] * fast + r1
    y = intercept[:, None] + np.outer(slope, WAVES) + rng.standard_normal((students, len(WAVES)))
    data = pd.DataFrame(
        {
            "cluster": np.repeat(cluster + 1, len(WAVES)),
            "student": np.repeat(np.arange(students) + 1, len(WAVES)),
            "time": np.tile(WAVES, students),
            "y": y.ravel(),
        }
    )
    return data, nw.Study.Truth(
        _parameters(mixture),
        classes=pd.Series(fast + 1, index=np.arange(students) + 1),
        effects=pd.Series(effect, index=np.arange(clusters) + 1),
        effect_groups=[f"type {k + 1}, {group}" for k, group in zip(kind, groups, strict=True)],
    )


def _effects(rng: np.random.Generator, kind: np.ndarray, effects: int) -> tuple[np.ndarray, list[str]]:
    """Each cluster's effect on the fast class's slope, and the group under which it is reported."""
    if effects in EFFECT_VARIANCES:
        z = rng.standard_normal(len(kind))
        quintiles = np.searchsorted(NORMAL_QUINTILES, z) + 1
        return np.sqrt(EFFECT_VARIANCES[effects]) * z, [f"quintile {q}" for q in quintiles]
    effect = np.empty(len(kind))
    for k, values in enumerate(FIXED_EFFECTS[effects]):
        effect[kind == k] = np.resize(values, np.sum(kind == k))
    return effect, [f"effect {value:g}" for value in effect]


def _parameters(mixture: int) -> dict[Any, float]:
    parameter, fast = nw.Study.Parameter, float(np.mean(FAST_SHARES[mixture]))
    return {
        **{parameter(term, latent_class=k + 1): PROFILES[term][k] for term in PROFILES for k in range(2)},
        parameter(block="share", latent_class=1): 1 - fast,
        parameter(block="share", latent_class=2): fast,
        parameter("Intercept", "variance", "student"): STUDENT_COVARIANCE[0][0],
        parameter("Intercept,time", "variance", "student"): STUDENT_COVARIANCE[0][1],
        parameter("time", "variance", "student"): STUDENT_COVARIANCE[1][1],
        parameter("Intercept", "variance", "cluster"): CLUSTER_VARIANCE,
        parameter(block="residual"): 1.0,
    }


def fit(data: pd.DataFrame, profiles: dict[str, list[float]] | None = None, **options: Any) -> Any:
    """A growth model started from `profiles`, in which the first class does not feel the teacher."""
    if profiles:
        classes = len(profiles["time"])
        reaching = {"Intercept": "shared", "time": list(range(2, classes + 1))}
        options |= {"classes": classes, "starts": [profiles], "cluster_effects": reaching}
    found = nw.growth(FORMULA, data, person="student", **options)
    return nw.Study.Estimates(fit=found, effects=nw.value_added(found, "time")["estimate"])


study = nw.Study(
    generate,
    conditions={
        "clusters": [30, 60, 90],
        "size": [20, 40],
        "mixture": [1, 2, 3, 4],
        "effects": [1, 2, 3, 4, 5],
    },
    methods={
        "one_class": fit,
        "two_classes": partial(fit, profiles=PROFILES, random_membership=None),
        "three_classes": partial(fit, profiles=SPLIT_PROFILES, random_membership=None),
        "random_membership": partial(fit, profiles=PROFILES),
    },
    select=["one_class", "two_classes", "three_classes"],
    replications=100,
    seed=2011,
)
