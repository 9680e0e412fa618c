"""Bayesian fits: the same prepared models, with draws in place of a maximum."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, Self

import numpy as np
import pandas as pd

from nestwise.arrays import Floats
from nestwise.data.formula.design import Column
from nestwise.data.sample import Sample
from nestwise.engine.numerics.compiled import computing
from nestwise.errors import InputError, count
from nestwise.inference import table
from nestwise.inference.bayes import chains
from nestwise.inference.bayes.diagnostics import diagnose
from nestwise.inference.bayes.prior_text import VariancePrior, normal
from nestwise.inference.bayes.priors import Normals, coefficient_prior, parameter_name, presses
from nestwise.inference.covariance import M
from nestwise.inference.criteria import information_criteria
from nestwise.inference.effects import Predicted
from nestwise.inference.model import Effect
from nestwise.options import at_least
from nestwise.parameters.names import Label, Parameters, Range
from nestwise.results.result import Call, Result

OPTIONS = ("prior", "coefficient_prior", "chains", "draws")
THINNED = 400  # draws behind the random effects
MOST_CHAINS, MOST_DRAWS = 256, 10**7  # in all
FEW_CLUSTERS = 20


@dataclass(frozen=True, eq=False, repr=False)
class BayesFit(Result, Generic[M]):
    """A posterior. Estimates are its medians, errors its SDs, and intervals equal-tailed."""

    model: M
    theta: Floats  # (draws of all chains, coordinates)
    labels: list[Label]
    values: Floats  # (chains, draws, parameters)
    checks: Floats  # (parameters, 3)
    variance_prior: VariancePrior
    coefficient_priors: Normals
    pressed: bool  # whether any variance is often near the prior's upper limit

    @classmethod
    def of(cls, call: Call, data: Any, prepare: Callable[[Any], M]) -> Self:
        options = call.options
        if options.get("survey") or options.get("se", "model") != "model" or isinstance(data, list | tuple):
            raise InputError(
                "method='bayes' takes no survey design, robust errors or imputations: a posterior has no place for "
                "sampling weights. Use maximum likelihood."
            )
        n_chains, draws = options.get("chains", 4), options.get("draws")
        at_least(1, chains=n_chains)
        at_least(20, draws=draws)
        if n_chains > MOST_CHAINS or n_chains * (draws or 1) > MOST_DRAWS:
            raise InputError(f"At most {MOST_CHAINS} chains, and {MOST_DRAWS:,} draws in all, are supported.")
        prior = VariancePrior.parse(options.get("prior") or "half_t")
        given = {name: normal(text) for name, text in options.get("coefficient_prior", {}).items()}
        with computing():
            model: Any = prepare(data)
            problem = model.posterior_problem(prior)
            precision, normals = coefficient_prior(model, problem, given)
            sampler = problem.sampler(precision)
            try:
                for kept in chains.sample(sampler, n_chains, draws, options.get("seed")):
                    theta = problem.coordinates(sampler, kept.reshape(-1, kept.shape[2]))
                    found = model.parameters(theta)
                    pressed = presses(model, problem, theta, found, prior)
                    values = found.values.reshape(*kept.shape[:2], -1)
                    if chains.adequate(checks := diagnose(values)):
                        break
            except chains.BrokenChainError:
                raise InputError(
                    "The sampler broke down: a variance vanished or overflowed. Check that the predictors do not "
                    "determine the outcome, and that no prior is extreme for the variables' units."
                ) from None
            return cls(call, model, theta, found.labels, values, checks, prior, normals, pressed)

    @property
    def sample(self) -> Sample:
        return self.model.sample

    @property
    def _design_columns(self) -> dict[str, Column]:
        return self.model.design_columns

    @property
    def title(self) -> str:
        return self.model.title.replace(self.model.estimator, "Gibbs sampling")

    @property
    def prior(self) -> str:
        return self.variance_prior.text

    @cached_property
    def loglik(self) -> float:
        """At the posterior median of the coordinates."""
        with computing():
            return self.model.loglik_at(np.median(self.theta, axis=0))

    @property
    def n_params(self) -> int:
        return self.theta.shape[1]

    @property
    def criteria(self) -> dict[str, float]:
        return information_criteria(self.loglik, self.n_params, self.n_obs, len(self.sample.levels[-1]))

    @property
    def converged(self) -> bool:
        return chains.adequate(self.checks)

    @property
    def boundary(self) -> bool:
        return False

    @property
    def draws(self) -> pd.DataFrame:
        """A column per parameter, and a row per chain and draw."""
        index = pd.MultiIndex.from_product(map(range, self.values.shape[:2]), names=["chain", "draw"])
        return pd.DataFrame(
            self.values.reshape(len(index), -1), index, list(map(parameter_name, self.labels)), copy=True
        )

    def to_arviz(self) -> dict[str, dict[str, Floats]]:
        """``{"posterior": {parameter: (chains, draws)}}``, for ``az.from_dict(it)``, or ``(**it)`` before ArviZ 1.

        A slash in a name becomes ÷, since ArviZ would take it for a path.
        """
        names = (parameter_name(label).replace("/", "÷") for label in self.labels)
        return {"posterior": {name: self.values[..., c].copy() for c, name in enumerate(names)}}

    @property
    def diagnostics(self) -> pd.DataFrame:
        """Rank-normalised R-hat, and bulk and tail effective sample sizes."""
        index = pd.Index(map(parameter_name, self.labels), name="parameter")
        return pd.DataFrame(self.checks, index, ["r_hat", "ess_bulk", "ess_tail"], copy=True)

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        return table.tidy_draws(self.labels, self.values.reshape(len(self.theta), -1), level)

    def tidy_of(self, function: Callable[[Any, Floats], Parameters], level: float = 0.95) -> pd.DataFrame:
        with computing():
            found = function(self.model, self.theta)
        return table.tidy_draws(found.labels, found.values, level)

    def effects(self, wanted: Effect) -> Predicted:
        theta = self.theta[:: max(1, len(self.theta) // THINNED)]
        batches = np.array_split(theta, min(len(theta), 1 + len(theta) * self.n_obs // 2**22))  # to bound memory
        parts = [self.model.effects(batch, wanted) for batch in batches]
        means = np.concatenate([part.mean for part in parts])  # (draws, units)
        variances = np.concatenate([part.variance for part in parts])
        shared = (means - means.mean(axis=0)) / np.sqrt(len(theta))
        return Predicted(parts[0].level, means.mean(axis=0), np.sqrt(variances.mean(axis=0)), shared)

    def predict(self, data: Any = None, **options: Any) -> Any:
        """Predictions at the posterior median of the parameters."""
        with computing():
            return self._predicted(self.model, np.median(self.theta, axis=0), data, options)

    def simulate(self, seed: int | np.random.Generator | None = None) -> pd.DataFrame:
        """Data from the posterior predictive distribution, for new clusters."""
        rng = np.random.default_rng(seed)
        with computing():
            return self.model.simulate(rng.choice(self.theta), rng)

    def _random_terms(self, group: str | None) -> Sequence[str]:
        return self.model.random_terms(group)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        notes = []
        prior = self.variance_prior
        top = self.sample.levels[-1]
        if not self.converged:
            worst = self.diagnostics["ess_bulk"].fillna(0).idxmin()
            notes.append(
                f"The chains have not converged: R-hat must be under {chains.LARGEST_R_HAT} and both effective sample "
                f"sizes at least {chains.SMALLEST_ESS}. The slowest parameter is {worst}. Ask for more draws."
            )
        if self.pressed:
            notes.append(f"A variance presses against the upper limit of the prior {prior.text}. Raise the limit.")
        if swamped := self._swamped():
            notes.append(
                f"In these units the prior {prior.text} is not vague: it outweighs the data on {swamped[0]}. If that "
                "is not intended, use 'half_t', which adapts to the units."
            )
        if len(top) < FEW_CLUSTERS:
            notes.append(f"With {len(top)} values of {top.name} the prior matters; prior_sensitivity() shows how much.")
        return (
            *notes,
            *self._barely_identified(),
            *self.model.design_notes,
            *self.model.cautions(),
            *self.sample.notes(),
        )

    def _swamped(self) -> list[Label]:
        """The variances for which an inverse gamma prior supplies over half of the sum of squares."""
        from_prior = 2 * self.variance_prior.b
        return [
            label
            for c, label in enumerate(self.labels)
            if label.range is Range.VARIANCE and from_prior > label.units * self.values[..., c].mean() / 2
        ]

    def _barely_identified(self) -> list[str]:
        """Notes on the effects of latent means whose posterior is over half as wide as their default prior."""
        notes = []
        given = self.call.options.get("coefficient_prior", {})
        for c, label in enumerate(self.labels):
            prior = self.coefficient_priors.get(parameter_name(label))
            if (
                prior
                and not {parameter_name(label), label.term} & set(given)
                and self.values[..., c].std() > prior[1] / 2
            ):
                notes.append(
                    f"The data say little about the between and contextual effects of {label.term}, which has too "
                    f"little variance between values of {self.sample.levels[0].name}: they mostly reflect the prior."
                )
        return notes

    @property
    def _objective(self) -> str:
        return "log-likelihood at the posterior median"

    def _facts(self) -> list[tuple[str, str]]:
        adaptive = "half-t(3) on each SD, scaled by the variable's SD"
        variances = adaptive if self.variance_prior.adaptive else f"{self.prior} on each variance"
        normals = [f"normal({mean:.3g}, {sd:.3g}) on {name}" for name, (mean, sd) in self.coefficient_priors.items()]
        n_chains, draws, _ = self.values.shape
        r_hat = self.checks[:, 0].max()
        ess = np.nan_to_num(self.checks[:, 1:]).min()
        checks = f"R-hat at most {r_hat:.3f}; effective draws at least {ess:,.0f}"
        flat = "flat on other coefficients" if normals else "flat on coefficients"
        return [
            ("Priors", "; ".join([variances, *normals, flat])),
            ("Draws", f"{count(n_chains, 'chain')} of {draws:,}, after {chains.WARM_UP} to warm up; {checks}"),
            ("Estimates", "posterior medians, SDs and 95% equal-tailed intervals"),
        ]


def require_bayes(call: Call) -> bool:
    """Whether the call asks for Bayes. Its options without it are refused, since they would do nothing."""
    bayes = call.options.get("method") == "bayes"
    if not bayes and (given := [name for name in OPTIONS if name in call.options]):
        raise InputError(f"{given[0]} applies only with method='bayes'.")
    return bayes
