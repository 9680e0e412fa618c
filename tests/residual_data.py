"""Simulated repeated measures with structured residuals, and their covariance matrices written out in full."""

from itertools import combinations

import numpy as np
import pandas as pd


def visits(persons=60, seed=0, rho=0.5, times=4, missing=0.15, classes=0.0, slopes=0.6):
    """Shuffled rows of persons in sites. ``wave`` is regular, ``age`` is not, and the SD differs by ``arm``."""
    rng = np.random.default_rng(seed)
    person = np.repeat(np.arange(persons), times)
    wave = np.tile(np.arange(times), persons)
    site = person // 5
    lags = np.abs(np.subtract.outer(np.arange(times), np.arange(times)))
    noise = (rng.normal(size=(persons, times)) @ np.linalg.cholesky(rho**lags).T).ravel()
    x = rng.normal(size=len(person))
    kind = (rng.random(persons) < 0.4)[person]
    own, level, slope = rng.normal(size=(3, persons))
    effects = own[person] + 1.5 * level[site] + slopes * slope[site] * wave
    columns = {
        "id": person,
        "site": site,
        "wave": wave,
        "age": wave + rng.uniform(-0.35, 0.35, len(person)),
        "arm": np.where(person % 2, "drug", "placebo"),
        "x": x,
        "kind": kind,
        "y": 1 + 0.5 * wave + 0.4 * x + effects + noise * (1 + 0.6 * (person % 2)) + classes * kind * (1 + wave / 3),
        "row_w": rng.integers(1, 4, len(person)),
        "id_w": rng.integers(1, 4, persons)[person],
        "site_w": rng.integers(1, 4, persons)[site],
    }
    return pd.DataFrame(columns).sample(frac=1 - missing, random_state=seed)


def residual_covariance(frame, values, options, suffix=""):
    """R, from parameters by their names in tidy(). ``suffix`` names the class of the variances."""
    by = options.get("residual_by")
    sd = np.sqrt([values[f"residual[{own}]{suffix}"] for own in frame[by]] if by else values["residual" + suffix])
    correlation = np.eye(len(frame))
    if kind := options.get("residual_correlation"):
        time = frame[options["time"]].to_numpy()
        if kind == "ar1":
            correlation = values["residual_correlation[rho]"] ** np.abs(time - time[:, None])
        else:
            correlation = np.ones((len(frame),) * 2)
            for a, b in combinations(np.unique(time), 2):
                pair = np.outer(time == a, time == b)
                correlation[pair | pair.T] = values[f"residual_correlation[{a},{b}]"]
    return correlation * same(frame, "id") * np.outer(sd, sd)


def same(frame, name):
    ids = frame[name].to_numpy()
    return ids == ids[:, None]


def column(frame, term):
    return np.ones(len(frame)) if term == "Intercept" else frame[term].to_numpy(float)


def effects_covariance(frame, values):
    """The sum of Z G Z' over the levels."""
    total = np.zeros((len(frame),) * 2)
    for name, value in values.items():
        if name.startswith("variance["):
            group, terms = name[len("variance[") : -1].split(": ")
            first, *_, second = terms.split(",") * 2
            product = np.outer(column(frame, first), column(frame, second))
            total += value * same(frame, group) * (product if first == second else product + product.T)
    return total


def estimates(fit):
    table = fit.tidy()
    return dict(zip(table["name"], table["estimate"], strict=True))
