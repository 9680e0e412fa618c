"""The seam between the models and everything that is done with them.

A model supplies its maximum with the information there, each top-level cluster's scores, a warm refit
under other weights, and its parameters as functions of the optimiser's coordinates. Errors, survey
designs, pooling, tests and value added are written against this alone.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from nestwise.arrays import Floats
from nestwise.data.formula.design import Column, Design
from nestwise.data.groupings import Level
from nestwise.data.sample import Sample
from nestwise.data.survey.weights import Tiers, Weighting
from nestwise.engine.optimise.optimum import Optimum
from nestwise.errors import InputError
from nestwise.parameters.names import Parameters

Kind = Literal["ml", "reml", "pseudo", "pairwise"]
ESTIMATORS = {
    "ml": "maximum likelihood",
    "reml": "REML",
    "pseudo": "pseudo-maximum likelihood",
    "pairwise": "pairwise likelihood",
}


class Effect(NamedTuple):
    """Which of the units' effects is wanted."""

    term: str
    group: str | None = None  # by default the top level
    latent_class: Any = None
    at: Mapping[str, Any] | None = None  # values of the predictors, the others at their means; None for all at zero
    total: bool = False  # whether the effects of the units above are added


class Effects(NamedTuple):
    """The posterior of one random term in every unit of a level, at a batch of parameters."""

    level: Level
    mean: Floats  # (batch, units)
    variance: Floats
    remark: str = ""


def require_no_class(latent_class: Any) -> None:
    if latent_class is not None:
        raise InputError("latent_class applies only to the clusters' effects in a growth mixture. Leave it out.")


@dataclass(frozen=True, eq=False)
class Model:
    """A prepared problem: parsed, checked and in arrays."""

    weighting: Weighting

    @property
    def sample(self) -> Sample:
        return self.weighting.sample

    @property
    def kind(self) -> Kind:
        return "pseudo" if self.sample.survey else "ml"

    @property
    def estimator(self) -> str:
        return ESTIMATORS[self.kind]

    @property
    def description(self) -> str:
        """Such as ``linear mixed model``."""
        raise NotImplementedError

    @property
    def ignores_clusters(self) -> bool:
        """Whether the sample has clusters that the likelihood takes no account of."""
        return False

    def constrained(self, constraints: Sequence[str] | None) -> Self:
        assert not constraints
        return self

    def solve(self, like: tuple[Self, Optimum] | None) -> tuple[Self, Optimum]:
        """The maximum, and the model as it was fitted. ``like`` is a fit to another imputation."""
        raise NotImplementedError

    def scores(self, optimum: Optimum) -> Floats:
        """The weighted estimating functions: (top-level units, free coordinates)."""
        raise NotImplementedError

    def refit(self, optimum: Optimum, tiers: Tiers) -> Floats:
        """The maximum under each of a batch of weights; NaN where none is found."""
        raise NotImplementedError

    def reweighted(self, weighting: Weighting) -> Self:
        """The same problem, in the same coordinates, under other weights."""
        return replace(self, weighting=weighting)

    def parameters(self, theta: Floats) -> Parameters:
        raise NotImplementedError

    def outcomes(self) -> Floats:
        """The modelled values (variables, rows). Likelihoods are comparable only if these agree."""
        raise NotImplementedError

    @property
    def n_discrete(self) -> int:
        """How many of the modelled variables have probabilities, and not densities."""
        return 0

    def predict(self, theta: Floats, data: Any) -> pd.Series | pd.DataFrame:
        """For new data, or for the fitted rows if there are none. A model may add options, by keyword."""
        raise NotImplementedError

    def simulate(self, theta: Floats, rng: np.random.Generator) -> pd.DataFrame:
        raise NotImplementedError

    def loglik(self, optimum: Optimum) -> float:
        """With all constants, in the user's units, under the weights as scaled."""
        raise NotImplementedError

    def loglik_at(self, theta: Floats) -> float:
        """The same at any point. Only models with a sampler need it."""
        raise NotImplementedError

    @property
    def objective_scale(self) -> float:
        """The objective that the information belongs to is ``loglik`` times this."""
        return 1.0

    def n_params(self, optimum: Optimum) -> int:
        return int(optimum.free.sum())

    def model_root(self, optimum: Optimum) -> Floats:
        """F with F F' the model-based covariance of the coordinates."""
        return optimum.spectrum.root

    def model_df(self, optimum: Optimum, size: int) -> Floats:
        """The model-based degrees of freedom of each parameter; infinite for a z test."""
        return np.full(size, np.inf)

    def contrast_df(self, optimum: Optimum, weights: Floats) -> Floats:
        """The same for sums of the coefficients, with ``weights`` (sums, parameters)."""
        return np.full(len(weights), np.inf)

    @property
    def designs(self) -> tuple[Design, ...]:
        """Of all its formulas."""
        return ()

    @cached_property
    def design_columns(self) -> dict[str, Column]:
        """The term, variables and categories behind each name that a formula gave to a parameter."""
        return {column.name: column for design in self.designs for column in design.columns}

    @property
    def design_notes(self) -> list[str]:
        return list(dict.fromkeys(note for design in self.designs for note in design.notes))

    @property
    def df_method(self) -> str:
        """Whose degrees of freedom ``model_df`` gives."""
        return "Satterthwaite's"

    def restrictions(self) -> tuple[Any, ...]:
        """What two models must share for one to be a regular special case of the other."""
        return ()

    def freedoms(self) -> set[Any]:
        """What the model allows, beyond what the labels of its parameters show."""
        return set()

    def mean_design(self) -> Floats | None:
        """A basis of the fixed effects (columns, rows), if the model has a single one."""
        return None

    def random_terms(self, group: str | None) -> tuple[str, ...]:
        return ()

    def random_designs(self, wanted: Effect) -> Sequence[Design]:
        """Those of the terms that add up to an effect."""
        return ()

    def effects(self, theta: Floats, wanted: Effect) -> Effects:
        raise InputError("This model has no random effects on its outcome.")

    def facts(self, optimum: Optimum) -> list[tuple[str, str]]:
        return []

    def sentences(self) -> list[str]:
        """For the methods paragraph: how the maximum was found."""
        return ["The likelihood has a closed form, so no numerical integration was needed."]

    def cautions(self) -> list[str]:
        """Notes that hold however the model is estimated."""
        return []

    def notes(self, optimum: Optimum) -> list[str]:
        return []
