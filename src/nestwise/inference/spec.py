"""A model as it was asked for, apart from its data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import pandas as pd

from nestwise.data.formula.terms import parse
from nestwise.data.survey.description import Survey
from nestwise.errors import InputError
from nestwise.inference.covariance import Errors
from nestwise.inference.model import Model
from nestwise.options import parameters_of
from nestwise.registry import model_function

BAYES_OPTIONS = ("prior", "coefficient_prior", "chains", "draws")


@dataclass(frozen=True, kw_only=True, eq=False)
class Spec:
    """Its fields are the options of the model's function, which gives their defaults and says what they mean.

    Options that contradict each other are refused when it is made.
    """

    name: ClassVar[str]  # of that function
    result: ClassVar[Any]  # the class of its fits
    model: Any  # a formula, or items
    constraints: list[str] | None
    se: Errors | None
    survey: Survey | None
    seed: int | None

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """From the arguments of the model's function."""
        model = next(iter(parameters_of(model_function(cls.name))))
        return cls(model=arguments[model], **{f.name: arguments[f.name] for f in fields(cls) if f.name != "model"})

    def prepare(self, frame: pd.DataFrame) -> Model:
        """The problem that the model poses on one completed data set."""
        raise NotImplementedError

    @property
    def outcome(self) -> str | None:
        """As the formula has it. Items have none."""
        return parse(self.model).outcome.text if isinstance(self.model, str) else None

    @property
    def function(self) -> Callable[..., Any]:
        return model_function(self.name)

    @property
    def options(self) -> dict[str, Any]:
        """Those that differ from their defaults."""
        _, _, *options = parameters_of(self.function).values()
        values = ((option, getattr(self, option.name)) for option in options)
        return {o.name: value for o, value in values if type(value) is not type(o.default) or value != o.default}

    def __str__(self) -> str:
        options = "".join(f", {name}={_shown(value)}" for name, value in self.options.items())
        return f"nw.{self.name}({self.model!r}, data{options})"


@dataclass(frozen=True, kw_only=True, eq=False)
class BayesSpec(Spec):
    """Of a model that can also be fitted by Gibbs sampling."""

    posterior: ClassVar[Any]  # the class of those fits
    method: str | None
    prior: str
    coefficient_prior: dict[str, str] | None
    chains: int
    draws: int | None

    def __post_init__(self) -> None:
        if not self.bayes and (given := [name for name in self.options if name in BAYES_OPTIONS]):
            raise InputError(f"{given[0]} applies only with method='bayes'.")

    @property
    def bayes(self) -> bool:
        return self.method == "bayes"


def _shown(value: Any) -> str:
    """Starts may be given as a fit or a table, which would fill the page."""
    return f"<{type(value).__name__}>" if hasattr(value, "tidy") or hasattr(value, "iloc") else repr(value)
