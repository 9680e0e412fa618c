"""Power by simulation, over the number and size of clusters."""

import math
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from inspect import signature
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import nestwise as nw
from nestwise.errors import InputError, unknown
from nestwise.options import at_least, checked
from nestwise.results.result import Result
from nestwise.studies.design import data_and_truth
from nestwise.studies.planning.plan import Call, Plan, Population, analysis_of
from nestwise.studies.planning.resampling import Resampler
from nestwise.studies.planning.result import Power
from nestwise.studies.planning.values import Values
from nestwise.studies.records import Key, Parameter, Truth, key
from nestwise.studies.study import Study
from nestwise.vocabulary import COEFFICIENTS


@checked
def power(
    model: Any,
    data: Any = None,
    *,
    clusters: int | list[int] | None = None,
    size: int | list[int] | None = None,
    terms: str | Parameter | list[Any] | None = None,
    coefficients: dict[Any, float] | None = None,
    variances: dict[str, float | dict[str, float]] | None = None,
    analysis: Any = None,
    options: dict[str, Any] | None = None,
    alpha: float = 0.05,
    replications: int = 1000,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | None = None,
    out: str | Path | None = None,
) -> Power:
    """Estimate power by simulation, for every combination of a number and a size of clusters.

    Parameters
    ----------
    model
        What the data come from: a fit, a formula, or a function of (rng, clusters, size) that returns data,
        or data and their truth as in a study.
    data
        With a formula, its predictors and ids: a frame to resample, or a function of (rng, clusters, size).
    clusters
        The numbers of top-level clusters. By default, as many as the data have.
    size
        The numbers of members in a cluster: its persons, or in three levels its middle units. By default each
        keeps its own. In a model without clusters, the numbers of persons.
    terms
        What to test: terms, or `Study.Parameter` rows. By default every coefficient but the intercepts.
    coefficients
        True values by term or `Study.Parameter`. They replace a fit's estimates.
    variances
        True variances, as in {"school": 0.2, "residual": 0.8} or {"school": {"Intercept": 0.2, "x": 0.05}}.
    analysis
        A formula, or a study's method, to use on each data set in place of the model itself.
    options
        Further options of the model function, such as {"se": "robust"}. A "family" makes a formula a glmm.
    alpha
        The level of the two-sided tests.
    replications
        Data sets per design.
    seed
        It fixes every random draw.
    workers
        Local processes; by default, one per core.
    scheduler
        The address of a Dask scheduler, whose workers then do the fitting.
    out
        A folder that keeps the results, so that a later call can resume or add replications.
    """
    if not 0 < alpha < 1:
        raise InputError(f"alpha must lie between 0 and 1, as in 0.05, not {alpha}.")
    grid = {name: _levels(name, given) for name, given in (("clusters", clusters), ("size", size)) if given is not None}
    options, names = options or {}, None if terms is None else terms if isinstance(terms, list) else [terms]
    pilot = partial(_call, rng=np.random.default_rng(0), levels={name: max(own) for name, own in grid.items()})
    change = partial(Values.changed, coefficients=coefficients or {}, variances=variances or {})
    plan: Plan | None = None
    if isinstance(model, str):
        plan = Plan.from_formula(model, data, pilot, options, change)
    elif data is not None:
        raise InputError("data goes with a formula. A fit or a generating function brings its own.")
    elif isinstance(model, Result):
        plan = Plan.from_fit(model, change)
    elif not callable(model):
        raise InputError(f"The model is a {type(model).__name__}. Give a fit, a formula or a generating function.")
    elif coefficients or variances:
        raise InputError("A generating function sets its own parameters. Leave out coefficients and variances.")

    if plan:
        grid = _completed(grid, plan.predictors)
        tested = _tested(plan.values, names)
        generate = partial(_from_plan, predictors=plan.predictors, population=plan.population, tested=tested)
    else:
        stated = {key(name): float(value) for name, value in _with_truth(pilot(model))[1].parameters.items()}
        tested = _tested(Values({key(name): math.nan for name in names or ()} | stated), names)
        generate = partial(_from_function, function=model, tested=tested)
    method, described = _analysis(analysis, plan.call if plan else None, options, alpha)
    study = Study(generate, conditions=grid, methods={"analysis": method}, replications=replications, seed=seed)
    study.simulate(**study.conditions[0])  # a fault in the generator is better raised than counted
    facts = [("Analysis", described), ("Test", f"two-sided, at {alpha:g}"), ("Seed", str(seed))]
    with nullcontext(out) if out else TemporaryDirectory(prefix="nestwise-power-") as folder:
        results = study.run(folder, workers=workers, scheduler=scheduler)
        return Power.of(study, results, tested, alpha, facts, plan.notes if plan else ())


def _levels(name: str, given: int | list[int]) -> list[int]:
    levels = given if isinstance(given, list) else [given]
    at_least(2 if name == "clusters" else 1, **{name: min(levels, default=None)})
    if not levels:
        raise InputError(f"{name} is empty. Give at least one number.")
    return levels


def _completed(grid: dict[str, list[int]], predictors: Any) -> dict[str, list[int]]:
    """The grid, with the data's own number of independent units where it gives none."""
    if not isinstance(predictors, Resampler):
        return grid
    if predictors.clustered:
        return {"clusters": [len(predictors.members) - 1]} | grid
    if "clusters" in grid:
        raise InputError("The model has no clusters. Give the numbers of persons as size.")
    return {"size": [len(predictors.rows) - 1]} | grid


def _tested(values: Values, names: list[Any] | None) -> dict[Key, float]:
    rows = [row for row in values.table if row[0] in COEFFICIENTS and row[4] != "Intercept"]
    rows = rows if names is None else [row for name in names for row in values.named(name)]
    if not rows:
        raise InputError("There is no coefficient to test. Name one in terms, or give the model a predictor.")
    if untestable := [row[0] for row in rows if row[0] in ("variance", "residual") and "," not in (row[4] or "")]:
        raise InputError(f"A {untestable[0]} row has no test in tidy(), so it has no power. Test a coefficient.")
    return {row: values.table[row] for row in rows}


def _analysis(
    analysis: Any, call: Call | None, options: dict[str, Any], alpha: float
) -> tuple[Callable[..., Any], str]:
    """The study's method, and its description."""
    if callable(analysis):
        return analysis, getattr(analysis, "__name__", "your own function")
    if isinstance(analysis, str) and (call is None or isinstance(call.model, str)):
        call = replace(call, model=analysis) if call else Call(nw.glmm if "family" in options else nw.lmm, analysis, {})
    elif analysis is not None or call is None:
        raise InputError("Give as analysis a function that fits one data set, or for a regression its formula.")
    known = list(signature(call.function).parameters)[2:]
    for name in options.keys() - set(known):
        raise unknown(f"option of {call.function.__name__}() named", name, known)
    call = replace(call, options={**call.options, **options})
    return analysis_of(call, alpha), str(call)


def _call(function: Callable[..., Any], rng: np.random.Generator, levels: Mapping[str, int]) -> Any:
    try:
        signature(function).bind(rng, **levels)
    except TypeError as error:
        raise InputError(
            f"The generating function cannot be called: {error}. It is given rng, then by name whichever of clusters "
            "and size you gave to power()."
        ) from None
    if not levels:
        raise InputError("Give the designs to compare, as in clusters=[20, 40], size=25.")
    return function(rng, **levels)


def _with_truth(generated: Any) -> tuple[Any, Truth]:
    return data_and_truth(generated) if isinstance(generated, tuple) else (generated, Truth())


def _from_plan(
    rng: np.random.Generator, predictors: Any, population: Population, tested: dict[Key, float], **levels: int
) -> tuple[Any, Truth]:
    data, truth = population.complete(predictors(rng, **levels), rng)
    return data, _stating(truth, tested)


def _from_function(
    rng: np.random.Generator, function: Any, tested: dict[Key, float], **levels: int
) -> tuple[Any, Truth]:
    data, truth = _with_truth(function(rng, **levels))
    own = {key(name): value for name, value in truth.parameters.items()}
    return data, _stating(truth, {row: own.get(row, math.nan) for row in tested})


def _stating(truth: Truth, values: Mapping[Key, float]) -> Truth:
    return replace(truth, parameters={Parameter(row[4], *row[:4]): value for row, value in values.items()})
