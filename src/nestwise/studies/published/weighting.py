"""Tong (2019): scaling sampling weights in a two-level model, under informative selection."""

from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

import nestwise as nw

FORMULA = "y ~ female + ses + pretest + rural + (1 | school)"
FIXED = {"Intercept": 17.43, "female": 0.91, "ses": 1.06, "pretest": 0.92, "rural": 1.04}
WEIGHTS: dict[str, Any] = {"within_weight": "student_weight", "cluster_weight": "school_weight"}
TOTAL_VARIANCE = 60
SIZE_EDGES = np.array([16, 25, 50, 100, 150, 200, 601])
SIZE_SHARES = [0.0569, 0.1149, 0.4353, 0.2548, 0.0859, 0.0522]
CORRELATIONS = [[1, 0.005, 0.07], [0.005, 1, 0.409], [0.07, 0.409, 1]]  # female, ses, pretest


def generate(
    rng: np.random.Generator, *, informative: bool, replacement: bool, icc: float
) -> tuple[pd.DataFrame, nw.Study.Truth]:
    """A simulated two-stage sample, with `school_weight` and `student_weight` (given the school).

    Without `replacement` both stages are Poisson samples, from 7,500 schools. With it, 150 of 75,000
    schools and 3,915 of their students are drawn in proportion to the same probabilities; a school drawn
    twice counts as two. Only sampled schools get students, and only sampled students get covariates.
    """
    stage = partial(_select, rng, informative)
    _, u, school_weight = stage(75_000, -4.12, 150) if replacement else stage(7_500, -4.12, None)
    band = rng.choice(len(SIZE_SHARES), len(u), p=SIZE_SHARES)
    enrolled = np.repeat(np.arange(len(u)), rng.integers(SIZE_EDGES[band], SIZE_EDGES[band + 1]))
    student, e, student_weight = stage(len(enrolled), -1.23, 3_915 if replacement else None)
    school = enrolled[student]

    distinct, row = np.unique(student, return_inverse=True)
    x = {name: values[row] for name, values in _covariates(rng, len(distinct)).items()}
    x["rural"] = (rng.random(len(u)) < 0.22).astype(int)[school]
    between, within = TOTAL_VARIANCE * icc, TOTAL_VARIANCE * (1 - icc)
    y = FIXED["Intercept"] + sum(FIXED[name] * x[name] for name in x)
    data = pd.DataFrame(
        {
            "school": school + 1,
            "student": student + 1,
            "y": y + np.sqrt(between) * u[school] + np.sqrt(within) * e,
            **x,
            "school_weight": school_weight[school],
            "student_weight": student_weight,
        }
    )
    parameter = nw.Study.Parameter
    variances = {parameter("Intercept", "variance", "school"): between, parameter(block="residual"): within}
    return data, nw.Study.Truth({**FIXED, **variances})


def _select(
    rng: np.random.Generator, informative: bool, population: int, logit: float, draws: int | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One stage of sampling: the units drawn, their standardised effects, and their weights."""
    selector = rng.standard_normal(population)
    probability = 1 / (1 + np.exp(-logit - np.sqrt(2) * selector / 2))
    if draws is None:
        drawn = np.flatnonzero(rng.random(population) < probability)
    else:
        drawn = np.sort(rng.choice(population, draws, p=probability / probability.sum()))
    distinct, row = np.unique(drawn, return_inverse=True)
    effect = selector[drawn] if informative else rng.standard_normal(len(distinct))[row]
    return drawn, effect, 1 / probability[drawn]


def _covariates(rng: np.random.Generator, students: int) -> dict[str, np.ndarray]:
    female = (rng.random(students) < 0.49).astype(int)
    independent = np.vstack([(female - 0.49) / np.sqrt(0.49 * 0.51), rng.standard_normal((2, students))])
    _, ses, pretest = np.linalg.cholesky(CORRELATIONS) @ independent
    return {"female": female, "ses": -0.05 + 0.81 * ses, "pretest": 46.92 + 11.5 * pretest}


def unweighted(data: pd.DataFrame) -> Any:
    return nw.lmm(FORMULA, data, method="ml", se="robust")


def weighted(data: pd.DataFrame, scale: Literal["raw", "cluster", "effective"]) -> Any:
    """As published: pseudo-ML with the sandwich."""
    return nw.lmm(FORMULA, data, se="robust", survey=nw.Survey(**WEIGHTS, scale=scale))


def cluster_only(data: pd.DataFrame) -> Any:
    return nw.lmm(FORMULA, data, se="robust", survey=nw.Survey(cluster_weight="school_weight"))


def by_default(data: pd.DataFrame, method: Literal["ml", "pairwise"]) -> Any:
    """With nestwise's own scaling and jackknife."""
    return nw.lmm(FORMULA, data, method=method, survey=nw.Survey(**WEIGHTS))


study = nw.Study(
    generate,
    conditions={
        "informative": [True, False],
        "replacement": [False, True],
        "icc": [0.5, 0.3, 0.2, 0.1, 0.01],
    },
    methods={
        "unweighted": unweighted,
        **{scale: partial(weighted, scale=scale) for scale in ("raw", "cluster", "effective")},
        "pairwise": partial(by_default, method="pairwise"),
        "cluster_only": cluster_only,
        "cluster_jackknife": partial(by_default, method="ml"),
    },
    replications=1000,
    seed=2019,
)
