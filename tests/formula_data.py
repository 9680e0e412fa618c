"""Simulated pupils with predictors of every kind, for the tests of formulas."""

import numpy as np
import pandas as pd


def _pupils(schools=24, size=15):
    rng = np.random.default_rng(3)
    school = np.repeat(np.arange(schools), size)
    rows = len(school)
    a, b = rng.choice(list("pqr"), rows), rng.choice(list("uv"), rows)
    x, z = rng.normal(size=rows), rng.uniform(1, 5, rows)
    flag, coin = rng.random((2, rows)) < 0.5
    effects = rng.normal(0, 0.7, (5, schools))[:, school]
    random = (effects * [np.ones(rows), x, b == "v", flag, a == "q"]).sum(axis=0)
    columns = {
        "school": school,
        "x": x,
        "z": z,
        "w": rng.normal(size=schools)[school],
        "a": a,
        "b": b,
        "c": rng.choice(list("klm"), rows),
        "flag": flag,
        "o": pd.Categorical(rng.choice(["low", "mid", "high"], rows), ["low", "mid", "high"], ordered=True),
        "e": np.where(coin & (a != "p"), "t", "s"),  # never t where a is p
        "n": 1 * (coin & (a != "q")),
        "dose": np.where(a == "p", 0, z),
        "few": np.where(a == "r", coin, rng.integers(0, 4, rows)),
        "inner": np.char.add(a, b),
        "y": 1 + 0.5 * x + 0.3 * z + 0.6 * (a == "q") + random + rng.normal(size=rows),
    }
    return pd.DataFrame(columns)


DATA = _pupils()
