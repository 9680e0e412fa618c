"""Seeded random designs for every model, on simulated data. Many are awkward on purpose."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import nestwise as nw

Generator = np.random.Generator


class Design(NamedTuple):
    function: str
    model: Any
    data: pd.DataFrame
    options: dict[str, Any]

    def fit(self, **changes: Any) -> Any:
        return getattr(nw, self.function)(self.model, self.data, **self.options | changes)


def pick(rng: Generator, *values: Any) -> Any:
    return values[rng.integers(len(values))]


def design(seed: int) -> Design:
    rng = np.random.default_rng(seed)
    found = (_lmm, _growth, _lca, _contextual, _glmm)[seed % 5](rng)
    if found.options.get("method") not in ("bayes", "reml") and rng.random() < 0.2:
        scale = pick(rng, "cluster", "effective", "raw")
        clustered = "school" in str(found.model) or "cluster" in found.options
        weights = {"within_weight": "w1", "cluster_weight": "w2"} if clustered else {"total_weight": "w1"}
        if scale == "effective" and not clustered:
            scale = "cluster"
        found.options["survey"] = nw.Survey(**weights, scale=scale)
    return found._replace(data=found.data.sample(frac=1, random_state=seed))


def _people(rng: Generator, most: int = 900) -> pd.DataFrame:
    """Persons in schools of equal, ragged or wildly unequal size, with predictors and weights."""
    clusters = pick(rng, 4, 10, 25, 60, 150)
    mean = min(pick(rng, 2, 5, 15, 40), most / clusters)
    sizes = pick(rng, np.full(clusters, mean), rng.poisson(mean, clusters), mean * rng.lognormal(-0.5, 1, clusters))
    school = np.repeat(np.arange(clusters), np.maximum(sizes, 1).astype(int))
    n = len(school)
    return pd.DataFrame(
        {
            "school": school,
            "person": np.arange(n),
            "x": rng.normal(size=n) + _effect(rng, school),
            "b": (rng.random(n) < pick(rng, 0.5, 0.5, 0.08)).astype(int),
            "w": rng.normal(size=clusters)[school],
            "w1": rng.lognormal(1, 0.5, n),
            "w2": rng.lognormal(3, 0.8, clusters)[school],
        }
    )


def _effect(rng: Generator, unit: Any, sds: tuple[float, ...] = (0, 0.1, 0.5, 0.5, 2)) -> np.ndarray:
    return pick(rng, *sds) * rng.normal(size=np.max(unit) + 1)[np.asarray(unit)]


def _noise(rng: Generator, n: int) -> np.ndarray:
    return pick(rng, rng.normal(size=n), rng.normal(size=n), rng.standard_t(4, n), rng.exponential(size=n))


def _in_units(rng: Generator, values: Any) -> Any:
    return values * pick(rng, 1, 1, 1, 1e-5, 1e4) + pick(rng, 0, 0, 0, 500)


def _blank(rng: Generator, values: Any) -> pd.Series:
    return pd.Series(np.asarray(values, float)).mask(rng.random(len(values)) < pick(rng, 0, 0, 0.1, 0.4))


def _lmm(rng: Generator) -> Design:
    data = _people(rng, 3000)
    data["room"] = data["school"] * 3 + rng.integers(3, size=len(data))
    y = data["x"] * (0.5 + _effect(rng, data["school"])) + _effect(rng, data["school"]) + _effect(rng, data["room"])
    data["y"] = _blank(rng, _in_units(rng, y + _noise(rng, len(data)) * pick(rng, 1, 1, 0.02)))
    data["x"] = _in_units(rng, data["x"])
    random = pick(rng, "(1 | school)", "(x | school)", "(x || school)", "(x + b | school)", "(x | school) + (1 | room)")
    method = pick(rng, "reml", "ml", "ml", "bayes", "ml" if "room" in random else "pairwise")
    return Design("lmm", f"y ~ x + b + w + {random}", data, {"method": method})


def _glmm(rng: Generator) -> Design:
    data, family = _people(rng, 2000), pick(rng, "binomial", "poisson", "trials")
    eta = (
        pick(rng, 0, -2, 2) + data["x"] * (0.3 + _effect(rng, data["school"], (0, 0.3))) + _effect(rng, data["school"])
    )
    data["n"] = rng.integers(1, 30, len(data)) if family == "trials" else 1
    data["y"] = (
        rng.poisson(np.exp(eta.clip(None, 9)))
        if family == "poisson"
        else rng.binomial(data["n"], 1 / (1 + np.exp(-eta)))
    )
    options = {"trials": "n"} if family == "trials" else {"family": family}
    return Design(
        "glmm", f"y ~ x + b + w + {pick(rng, '(1 | school)', '(x | school)', '(x || school)')}", data, options
    )


def _contextual(rng: Generator) -> Design:
    data = _people(rng, 2000)
    data["z"] = 0.3 * data["x"] + rng.normal(size=len(data)) + _effect(rng, data["school"])
    y = 0.5 * data["x"] + 0.3 * data.groupby("school")["x"].transform("mean") + _effect(rng, data["school"])
    data["y"], data["x"] = (
        _blank(rng, _in_units(rng, y + _noise(rng, len(data)))),
        _blank(rng, _in_units(rng, data["x"])),
    )
    data["w"] = data["w"].mask(data["school"] % pick(rng, 5, 1000) == 4)
    options = pick(rng, {}, {"missing": "fiml"}, {"missing": "fiml"}, {"means": "observed"}, {"method": "bayes"})
    context = pick(rng, ["x"], ["x"], ["x", "z"], [])
    if not context:
        options.pop("means", None)
    return Design("contextual", "y ~ x + z + b + w", data, {"cluster": "school", "context": context, **options})


def _classes(rng: Generator, data: pd.DataFrame) -> tuple[np.ndarray, dict[str, Any]]:
    """True classes, and the options of a model that may well ask for another number of them."""
    logits = [rng.normal(0, 0.7) + _effect(rng, data["school"], (0, 0, 1)) for _ in range(pick(rng, 1, 2, 2, 3, 3))]
    true = (np.array(logits) + rng.gumbel(size=(len(logits), len(data)))).argmax(axis=0)
    options: dict[str, Any] = {"classes": max(1, len(logits) + pick(rng, 0, 0, 0, 1))}
    if options["classes"] > 1:
        options |= pick(rng, {}, {}, {"membership": "~ x + b"})
        clusters = pick(rng, {}, {}, {"cluster_classes": 2}, {"random_membership": "factor"})
        options |= clusters and {"cluster": "school", **clusters}
    return true, options


def _lca(rng: Generator) -> Design:
    data = _people(rng, 1200)
    (true, options), names = _classes(rng, data), [f"i{number}" for number in range(pick(rng, 4, 6, 12))]
    continuous = names[: pick(rng, 0, 0, 2, len(names))]
    for name in names:
        if name in continuous:
            values = _in_units(rng, rng.normal(0, 1.5, 3)[true] + _noise(rng, len(data)))
        else:
            logits = rng.normal(0, pick(rng, 0.7, 1.5, 3), (3, pick(rng, 2, 2, 4)))[true]
            values = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
        data[name] = _blank(rng, values)
    class_variance = pick(rng, "equal", "free")
    estimator = pick(rng, "one-step", "one-step", "two-step")
    if continuous and options["classes"] > 1:
        options["class_variance"] = class_variance
    if "membership" in options:
        options["estimator"] = estimator
    return Design("lca", names, data, options | {"continuous": continuous})


def _growth(rng: Generator) -> Design:
    people, waves = _people(rng, 500), pick(rng, 3, 4, 6)
    true, options = _classes(rng, people)
    data = people.loc[people.index.repeat(waves)].reset_index(drop=True).assign(wave=np.tile(range(waves), len(people)))
    time, k = data["wave"] + pick(rng, 0, 0.4) * rng.normal(size=len(data)), true[data["person"]]
    level = rng.normal(0, 2.5, 3)[k] + _effect(rng, data["person"]) + _effect(rng, data["school"], (0, 0.5))
    slope = rng.normal(0, 0.7, 3)[k] + _effect(rng, data["person"], (0, 0.2)) + _effect(rng, data["school"], (0, 0.2))
    data["y"] = _blank(rng, _in_units(rng, level + slope * time + _noise(rng, len(data))))
    data["t"] = time * pick(rng, 1, 1, 365)
    own = pick(rng, "", " + (1 | person)", " + (t | person)", " + (t | person)")
    shared = pick(rng, "", "", " + (1 | school)", " + (t | school)")
    spreads = pick(
        rng, {}, {}, {"class_covariance": "free"}, {"class_covariance": "scaled"}, {"class_residual": "free"}
    )
    if options["classes"] > 1:
        options |= {"mixture": "~ t"} | (spreads if own or "class_residual" in spreads else {})
    options |= pick(rng, {}, {}, {}, {"residual_by": "wave"})
    return Design("growth", f"y ~ t + b{own}{shared}", data, {"person": "person", **options})
