"""What a model hands to the chains, and how the user's priors apply to it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nestwise.arrays import Floats
from nestwise.errors import InputError
from nestwise.inference import table
from nestwise.inference.bayes import chains
from nestwise.inference.bayes.prior_text import VariancePrior
from nestwise.parameters.names import Parameters, Range
from nestwise.parameters.table import Names
from nestwise.vocabulary import ON_OUTCOME

Normals = dict[str, tuple[float, float]]  # the mean and SD of each named coefficient's prior


class Problem(NamedTuple):
    """What a model hands to the chains. A draw begins with the regression's coefficients."""

    sampler: Callable[[Floats], chains.Chain]  # from the coefficients' prior: precision, then that times the mean
    coordinates: Callable[[Any, Floats], Floats]  # from the sampler and its draws to the model's coordinates
    n_coefficients: int
    defaults: Normals  # they apply unless the user gives another
    unreported: Callable[[Floats], Floats] | None = None  # from coordinates to further variances that have the prior
    entangled: tuple[str, ...] = ()  # terms whose coefficients are not linear in the sampler's, and so take no prior


def _variances(problem: Problem, theta: Floats, found: Parameters) -> Floats:
    """Every variance that has the prior, in the user's units: (batch, variances)."""
    reported = found.values[:, table.within(found.labels, Range.VARIANCE)]
    return np.hstack([reported, problem.unreported(theta)]) if problem.unreported else reported


def presses(model: Any, problem: Problem, theta: Floats, found: Parameters, prior: VariancePrior) -> bool:
    """Whether any variance is often near the prior's upper limit. A limit under what the data show is refused."""
    if not np.isfinite(prior.upper) or (drawn := _variances(problem, theta, found)).max() < prior.upper / 50:
        return False
    best = model.solve(None)[1].theta[None]
    if (largest := np.nanmax(_variances(problem, best, model.parameters(best)))) > prior.upper:
        raise InputError(
            f"The prior {prior.text} rules out a variance of about {largest:.3g}, which these data show. "
            "Raise its limit."
        )
    return bool((drawn > 0.9 * prior.upper).mean(axis=0).max() > 0.01)


def coefficient_prior(model: Any, problem: Problem, given: Normals) -> tuple[Floats, Normals]:
    """The normal priors in the form that the sampler takes, and those that apply, under their full names."""
    p = problem.n_coefficients
    prior = np.zeros((p, p + 1))
    if not (given or problem.defaults):
        return prior, {}
    # Reported coefficients are linear in the sampler's, so their values at zero and the unit vectors tell all.
    sampler = problem.sampler(prior)
    points = np.tile(sampler.start(np.random.default_rng(0)), (p + 1, 1))
    points[:, :p] = np.eye(p + 1, p, -1)
    found = model.parameters(problem.coordinates(sampler, points))
    normals = _named_in_full(given, model.table.names, problem.defaults)
    for label, values in zip(found.labels, found.values.T, strict=True):
        if label.block in ON_OUTCOME and label.name in normals:
            if label.term in problem.entangled:
                raise InputError(
                    f"With latent means, {label.term!r} can take no prior beside a person-level predictor that has "
                    "the same mean in every cluster. Use means='observed', or leave this prior out."
                )
            mean, sd = normals[label.name]
            origin = values[0]
            contrast = (values[1:] - origin) / sd
            prior += np.outer(contrast, np.append(contrast, (mean - origin) / sd))
    return prior, normals


def _named_in_full(given: Normals, names: Names, defaults: Normals) -> Normals:
    """The user's priors, and the defaults that they leave."""
    normals = dict(defaults)
    for name, value in given.items():
        label = names.labels[names.row(name)]
        if label.block not in ON_OUTCOME:
            raise InputError(f"{name!r} is no coefficient. A variance gets its prior from prior=.")
        between = label._replace(block="between").name
        if label.block == "contextual" and between in defaults and between not in given:
            del normals[between]  # both are priors on the slope of one latent mean
        normals[label.name] = value
    return normals
