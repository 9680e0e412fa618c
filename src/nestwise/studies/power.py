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

from nestwise.errors import InputError
from nestwise.inference.spec import Spec
from nestwise.models import driver
from nestwise.models.glmm.spec import GlmmSpec
from nestwise.models.lmm.spec import LmmSpec
from nestwise.options import at_least, check_keywords, checked
from nestwise.registry import model_function
from nestwise.results.bayes import BayesFit
from nestwise.results.result import Result
from nestwise.studies.design import data_and_truth
from nestwise.studies.planning.changes import Changes
from nestwise.studies.planning.plan import Plan
from nestwise.studies.planning.population import Population
from nestwise.studies.planning.resampling import Resampler
from nestwise.studies.planning.result import Power
from nestwise.studies.records import Estimates, Key, Parameter, Truth, counterpart, key, name_of, parameter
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
    values: dict[Any, float] | None = None,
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
        What to test: names in tidy(), or terms. By default every coefficient but the intercepts.
    values
        True values of any parameters, by their names in tidy(). They replace a fit's estimates.
    coefficients
        The same, as in {"treated": 0.5}.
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
    options = options or {}
    if misplaced := options.keys() & {"data", "formula", "items"}:
        raise InputError(f"{min(misplaced)!r} is no option. Give power() the model and its data, or an analysis.")
    names = terms if terms is None or isinstance(terms, list) else [terms]
    largest = {name: max(own) for name, own in grid.items()}
    changes = Changes({**(coefficients or {}), **(values or {})}, variances or {})
    plan: Plan | None = None
    if isinstance(model, str):
        pilot = _pilot(data, largest) if callable(data) else None
        plan = Plan.from_formula(_regression(model, options), data, pilot, changes)
    elif data is not None:
        raise InputError("data goes with a formula. A fit or a generating function brings its own.")
    elif isinstance(model, Result):
        plan = Plan.from_fit(model, changes)
    elif not callable(model):
        raise InputError(f"The model is a {type(model).__name__}. Give a fit, a formula or a generating function.")
    elif values or coefficients or variances:
        raise InputError("A generating function sets its own parameters. Leave out values, coefficients and variances.")

    refitted = _refitted(analysis, plan.population.spec if plan else None, options)
    if plan:
        grid = _completed(grid, plan.predictors)
        fixed = plan.fixed_by(refitted.constraints) if refitted and analysis is None else set()
        rows = None if names is None else [row for name in names for row in plan.rows(name)]
        tested = _tested(plan.truth, rows, fixed)
        generate = partial(_from_plan, predictors=plan.predictors, population=plan.population, tested=tested)
    else:
        stated = {key(name): float(value) for name, value in _with_truth(_pilot(model, largest))[1].parameters.items()}
        rows = None if names is None else [row for name in names for row in _stated_rows(name, stated)]
        tested = _tested(stated, rows, set())
        generate = partial(_from_function, function=model, tested=tested)
    method = partial(_refit, spec=refitted, alpha=alpha) if refitted else analysis
    described = str(refitted) if refitted else getattr(analysis, "__name__", "your own function")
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


def _stated_rows(name: Any, stated: Mapping[Key, float]) -> list[Key]:
    """A term stands for all its coefficients in a generating function's truth. A parameter may also have no truth."""
    coefficients = [row for row in stated if row[0] in COEFFICIENTS and row[4] == name]
    return coefficients or [counterpart(key(name), stated) or key(name)]


def _tested(truth: Mapping[Key, float], rows: list[Key] | None, fixed: set[Key]) -> dict[Key, float]:
    if rows is None:
        rows = [row for row in truth if row[0] in COEFFICIENTS and row[4] != "Intercept" and row not in fixed]
    if not rows:
        raise InputError("There is no coefficient to test. Name one in terms, or give the model a predictor.")
    for row in rows:
        if row in fixed:
            raise InputError(f"The constraints fix `{name_of(row)}`, so it has no test. Leave it out of terms.")
        if row[0] in ("variance", "residual") and "," not in (row[4] or ""):
            raise InputError(f"A {row[0]} row has no test in tidy(), so it has no power. Test a coefficient.")
    return {row: truth.get(row, math.nan) for row in rows}


def _regression(formula: str, options: dict[str, Any]) -> Spec:
    """The model that a formula alone stands for."""
    kind = GlmmSpec if "family" in options else LmmSpec
    return kind.of(kind.defaults() | check_keywords(model_function(kind.name), options) | {"formula": formula})


def _refitted(analysis: Any, spec: Spec | None, options: dict[str, Any]) -> Spec | None:
    """The model to fit to each data set, unless the analysis is the user's own function."""
    if callable(analysis):
        return None
    if spec is None and isinstance(analysis, str):
        return _regression(analysis, options)
    if spec is None or not (analysis is None or (isinstance(analysis, str) and isinstance(spec.model, str))):
        raise InputError("Give as analysis a function that fits one data set, or for a regression its formula.")
    return replace(spec, model=analysis or spec.model, **check_keywords(spec.function, options))


def _refit(data: Any, seed: int, spec: Spec, alpha: float) -> Any:
    fit = driver.fit(replace(spec, seed=seed), data)
    return Estimates(fit.tidy(1 - alpha), fit=fit) if isinstance(fit, BayesFit) else fit


def _pilot(function: Callable[..., Any], levels: Mapping[str, int]) -> Any:
    """A first call of the user's function."""
    rng = np.random.default_rng(0)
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
    return replace(truth, parameters={parameter(row): value for row, value in values.items()})
