"""From a fit or a formula to the generator and the analysis of a power study."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

import nestwise as nw
from nestwise.data.formula.design import Design
from nestwise.data.formula.terms import Formula, Group, parse
from nestwise.data.sample import Sample
from nestwise.errors import InputError
from nestwise.models.contextual.result import Contextual
from nestwise.models.glmm.spec import GeneralisedFit
from nestwise.models.lca.model import LatentClassModel
from nestwise.models.mixtures.result import MixtureFit
from nestwise.results.result import Result
from nestwise.studies.planning.context import Context
from nestwise.studies.planning.membership import Membership
from nestwise.studies.planning.outcomes import Answers, Regression, random_designs
from nestwise.studies.planning.resampling import Resampler
from nestwise.studies.planning.values import Row, Values
from nestwise.studies.records import Estimates, Truth
from nestwise.studies.rows import read_rows

Change = Callable[[Values], Values]


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any]
    model: Any
    options: Mapping[str, Any]

    def __str__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self.options.items())
        return f"nw.{self.function.__name__}({self.model!r}, data{options})"


@dataclass(frozen=True, eq=False)
class Population:
    """Everything that a data set is drawn from, apart from its predictors."""

    needed: list[str]
    groups: list[Group]
    repeated: bool
    membership: Membership | None
    outcomes: Regression | Answers | Context

    def complete(self, predictors: Any, rng: np.random.Generator) -> tuple[pd.DataFrame, Truth]:
        """The predictors with outcomes, and the true classes."""
        sample = Sample.select(predictors, self.needed, self.groups, any_of=self._items, repeated=self.repeated)
        m = k = np.zeros(sample.n_persons, int)
        truth = Truth()
        if classes := self.membership:
            of_clusters, m, k = classes.draw(sample, rng)
            if classes.shape[1] > 1:
                ids = sample.persons.ids if sample.persons else None
                truth = replace(truth, classes=pd.Series(k + 1, ids), reference=classes.reference)
            if classes.shape[0] > 1:
                of_clusters = pd.Series(of_clusters + 1, sample.levels[-1].ids)
                truth = replace(truth, cluster_classes=of_clusters, cluster_reference=classes.cluster_reference)
        frame = predictors if isinstance(predictors, pd.DataFrame) else sample.frame
        drawn = self.outcomes(sample, m, k, rng)
        return frame.take(sample.rows).reset_index(drop=True).assign(**drawn).infer_objects(), truth

    @property
    def _items(self) -> list[str]:
        own = self.outcomes
        return [*own.categorical, *own.continuous] if isinstance(own, Answers) else []


@dataclass(frozen=True, eq=False)
class Plan:
    predictors: Callable[..., Any]  # of a generator, the number of clusters and their size
    population: Population
    values: Values
    call: Call
    notes: tuple[str, ...] = ()

    @classmethod
    def from_fit(cls, fit: Result, change: Change) -> "Plan":
        mixture = fit.model if isinstance(fit, MixtureFit) else None
        if isinstance(fit, MixtureFit):  # rows then name their classes by number
            names, cluster_names = ([str(k + 1) for k in range(len(fit.labels(top)))] for top in (False, True))
            fit = fit.relabel(names=names, cluster_names=cluster_names)
        values = change(Values({row: estimate for row, (estimate, *_) in read_rows(fit.tidy()).items()}))
        call, notes = _plain_call(Call(fit.spec.function, fit.spec.model, fit.spec.options))
        sample = fit.sample
        membership = Membership.of(mixture.classes, values) if mixture else None
        shape = membership.shape if membership else (1, 1)
        groups = [level.group for level in sample.levels]
        outcomes: Regression | Answers | Context
        if isinstance(mixture, LatentClassModel):
            needed = [name for name in sample.variables if name not in call.model]
            outcomes = Answers.of(mixture.coding, values, shape[1])
        else:
            formula = parse(call.model)
            stale = {formula.outcome.text, *formula.outcome.variables} - set(formula.predictors)
            needed = [name for name in sample.variables if name not in stale]
            if isinstance(fit, Contextual):
                sample = Sample.select(sample.frame.take(sample.rows), needed, groups, call.options.get("survey"))
                outcomes = Context.of(formula, sample, values, fit.means == "latent")
                if "missing" in call.options:
                    notes.append("The simulated data are complete: no values are missing.")
            else:
                family = {"family": "binomial"} if isinstance(fit, GeneralisedFit) else {}
                outcomes = Regression.of(formula, sample, values, family | dict(call.options), shape)
        if not fit.converged:
            notes.append("The fit did not converge, so its estimates are a poor basis for planning.")
        population = Population(needed, groups, sample.repeated, membership, outcomes)
        return cls(Resampler.of(sample), population, values, call, tuple(notes))

    @classmethod
    def from_formula(
        cls, text: str, data: Any, pilot: Callable[[Any], Any], options: Mapping[str, Any], change: Change
    ) -> "Plan":
        """``data`` is a frame of predictors or a function that draws one, which ``pilot`` calls."""
        formula = parse(text)
        if data is None:
            raise InputError(
                "A formula needs its predictors and ids in data: a frame to resample, however small, or a function "
                "of (rng, clusters, size) that returns one."
            )
        needed = [*formula.predictors, *(options[name] for name in ("trials", "offset") if options.get(name))]
        sample = Sample.select(pilot(data) if callable(data) else data, needed, formula.groups)
        values = change(Values(_blank(formula, sample, residual="family" not in options)))
        outcomes = Regression.of(formula, sample, values, options, shape=(1, 1))
        population = Population(needed, formula.groups, repeated=False, membership=None, outcomes=outcomes)
        call = Call(nw.glmm if "family" in options else nw.lmm, text, {})
        return cls(data if callable(data) else Resampler.of(sample), population, values, call)


def analysis_of(call: Call, alpha: float) -> Callable[..., Any]:
    """The call as a study's method."""
    return partial(_refit, function=call.function, model=call.model, options=dict(call.options), alpha=alpha)


def _refit(
    data: Any, seed: int, function: Callable[..., Any], model: Any, options: dict[str, Any], alpha: float
) -> Any:
    fit = function(model, data, **options | {"seed": seed})
    return Estimates(fit.tidy(1 - alpha), fit=fit) if options.get("method") == "bayes" else fit


def _plain_call(call: Call) -> tuple[Call, list[str]]:
    """Without what belongs to the fitted data alone, and notes on the difference."""
    options = {name: value for name, value in call.options.items() if name not in ("wide", "seed")}
    notes = []
    if not isinstance(options.get("starts", 0), int):
        del options["starts"]
    if survey := options.get("survey"):
        kept = ("within_weight", "total_weight", "cluster_weight", "scale")
        options["survey"] = nw.Survey(**{name: getattr(survey, name) for name in kept})
        notes.append(
            "Weights are resampled with their rows, and are unrelated to the new outcomes. Strata, sampling units, "
            "replicate weights and imputation are not simulated."
        )
    return replace(call, options=options), notes


def _blank(formula: Formula, sample: Sample, residual: bool) -> dict[Row, float]:
    """A formula's parameters. The intercept and covariances are 0 unless given; the others must be given."""
    names = Design.learn(formula.fixed, sample.columns)[0].names
    table = {Row("fixed", term=name): 0.0 if name == "Intercept" else np.nan for name in names}
    for group, designs in random_designs(formula, sample).items():
        for design in designs:
            table |= {Row("variance", group, term=name): np.nan for name in design.names}
            pairs = combinations(design.names, 2)
            table |= {Row("variance", group, term=f"{a},{b}"): 0.0 for a, b in pairs}
    if residual:
        table[Row("residual")] = np.nan
    return table
