"""Draws from a model's posterior."""

from dataclasses import dataclass
from typing import Any, Self

from nestwise.arrays import Floats
from nestwise.errors import InputError
from nestwise.inference.bayes import chains
from nestwise.inference.bayes.diagnostics import diagnose
from nestwise.inference.bayes.prior_text import VariancePrior, normal
from nestwise.inference.bayes.priors import Normals, coefficient_prior, presses
from nestwise.inference.spec import BayesSpec
from nestwise.options import at_least
from nestwise.parameters.names import Label

MOST_CHAINS = 256
MOST_DRAWS = 10**7  # in all


@dataclass(frozen=True, eq=False)
class Posterior:
    model: Any
    theta: Floats  # (draws of all chains, coordinates)
    labels: list[Label]
    values: Floats  # (chains, draws, parameters)
    checks: Floats  # (parameters, 3)
    variance_prior: VariancePrior
    coefficient_priors: Normals
    pressed: bool  # whether any variance is often near the prior's upper limit

    @classmethod
    def of(cls, spec: BayesSpec, data: Any) -> Self:
        _require_possible(spec, data)
        prior = VariancePrior.parse(spec.prior or "half_t")
        given = {name: normal(text) for name, text in (spec.coefficient_prior or {}).items()}
        model: Any = spec.prepare(data)
        problem = model.posterior_problem(prior)
        precision, normals = coefficient_prior(model, problem, given)
        sampler = problem.sampler(precision)
        try:
            for kept in chains.sample(sampler, spec.chains, spec.draws, spec.seed):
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
        return cls(model, theta, found.labels, values, checks, prior, normals, pressed)


def _require_possible(spec: BayesSpec, data: Any) -> None:
    if spec.survey or isinstance(data, list | tuple):
        raise InputError(
            "method='bayes' takes no survey design or imputations: a posterior has no place for "
            "sampling weights. Use maximum likelihood."
        )
    if spec.constraints:
        raise InputError(
            "method='bayes' takes no constraints. Use maximum likelihood, or give a narrow coefficient_prior. "
            "fit.derive() does work with Bayes."
        )
    at_least(1, chains=spec.chains)
    at_least(20, draws=spec.draws)
    if spec.chains > MOST_CHAINS or spec.chains * (spec.draws or 1) > MOST_DRAWS:
        raise InputError(f"At most {MOST_CHAINS} chains, and {MOST_DRAWS:,} draws in all, are supported.")
