"""What every result offers, however it was estimated."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from nestwise.arrays import Floats
from nestwise.data.formula.design import Column
from nestwise.data.frame import column_names
from nestwise.data.sample import Sample
from nestwise.data.wide import lengthen
from nestwise.engine.numerics.compiled import computing
from nestwise.inference.effects import Predicted
from nestwise.inference.model import Effect
from nestwise.options import check_options, parameters_of, require_known
from nestwise.parameters.names import Parameters
from nestwise.report.estimates import Part, Wording, sections
from nestwise.report.summary import Printable, Section, Summary, number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHOWN_ITEMS = 30


@dataclass(frozen=True)
class Call:
    """How a model was asked for, apart from its data."""

    function: Callable[..., Any]
    model: Any
    options: Mapping[str, Any]  # those that differ from their defaults

    @classmethod
    def of(cls, function: Callable[..., Any], arguments: Mapping[str, Any]) -> "Call":
        model, _, *options = parameters_of(function).values()
        changed = [
            o.name for o in options if type(arguments[o.name]) is not type(o.default) or arguments[o.name] != o.default
        ]
        return cls(function, arguments[model.name], {name: arguments[name] for name in changed})

    def __str__(self) -> str:
        options = "".join(f", {name}={_shown(value)}" for name, value in self.options.items())
        return f"nw.{self.function.__name__}({self.model!r}, data{options})"


def _shown(value: Any) -> str:
    return f"<{type(value).__name__}>" if isinstance(value, Result | pd.Series | pd.DataFrame) else repr(value)


@dataclass(frozen=True, eq=False, repr=False)
class Result(Printable):
    call: Call

    @property
    def sample(self) -> Sample:
        raise NotImplementedError

    @property
    def title(self) -> str:
        raise NotImplementedError

    @property
    def loglik(self) -> float:
        """The log-likelihood, with all constants."""
        raise NotImplementedError

    @property
    def n_params(self) -> int:
        """The number of free parameters."""
        raise NotImplementedError

    @property
    def converged(self) -> bool:
        """Whether a maximum was verified or, for Bayes, the chains passed their diagnostics."""
        raise NotImplementedError

    @property
    def notes(self) -> tuple[str, ...]:
        """What a careful analyst should know about this fit."""
        raise NotImplementedError

    @property
    def criteria(self) -> dict[str, float]:
        """Information criteria, where they apply, and the entropy of a mixture."""
        return {}

    @property
    def n_obs(self) -> int:
        """The number of rows used."""
        return len(self.sample.rows)

    @property
    def wording(self) -> Wording:
        """The data's labels, with the variables and categories behind each term."""
        parts = {
            name: [Part(piece.name, piece.subject, piece.category) for piece in column.pieces]
            for name, column in self._design_columns.items()
        }
        return Wording.of(self.sample.frame, parts)

    @property
    def _design_columns(self) -> Mapping[str, Column]:
        raise NotImplementedError

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """One row per parameter, with an interval at the given level."""
        raise NotImplementedError

    def tidy_of(self, function: Callable[[Any, Floats], Parameters], level: float = 0.95) -> pd.DataFrame:
        """As ``tidy``, for other functions of the prepared model and a batch of its coordinates."""
        raise NotImplementedError

    def effects(self, wanted: Effect) -> Predicted:
        """The posterior of one random term in every unit of a level."""
        raise NotImplementedError

    def random_effects(self, group: str | None = None) -> pd.DataFrame:
        """Each unit's predicted effects, by default at the top level. A term's error is in ``<term>_se``."""
        columns: dict[str, Floats] = {}
        with computing():
            for term in self._random_terms(group) or ["Intercept"]:
                found = self.effects(Effect(term, group))
                columns |= {term: found.mean, f"{term}_se": found.se}
        return found.level.table(columns)

    def refit(self, data: Any, **changes: Any) -> Any:
        """The same call on other data, or with some options changed."""
        options = {**self.call.options, **changes}
        columns = set(getattr(data, "columns", ()))
        # Simulated data are already long, and already complete.
        if set(options.get("wide") or ()) <= columns:
            options.pop("wide", None)
        if (survey := options.get("survey")) and not survey.completing <= columns:
            options["survey"] = survey.completed()
        return self.call.function(self.call.model, data, **options)

    def long(self, data: Any, keep: Sequence[str] = ()) -> Any:
        """Data with a row per measurement. Wide data, like those of a fit with ``wide``, are reshaped."""
        wide = self.call.options.get("wide")
        if not wide or data is None or wide.keys() & set(column_names(data)):
            return data
        return lengthen(data, wide, self.sample.levels[0].group[-1], keep=[*self.sample.variables, *keep])

    def _predicted(self, model: Any, theta: Floats, data: Any, options: dict[str, Any]) -> Any:
        known = list(signature(model.predict).parameters)[2:]
        require_known("option of predict() named", options, known)
        return model.predict(theta, self.long(data), **check_options(type(model).predict, options))

    def plot(self, kind: str | None = None, **options: Any) -> "Figure":
        """A matplotlib figure: the model's main one, or one of ``kind``. An unknown kind lists those there are."""
        from nestwise.results.figures import figure

        return figure(self, kind, **options)

    def report(self, path: str | Path | None = None, *, also: Sequence[Printable] = ()) -> str:
        """One self-contained HTML page, which is also written to ``path``. ``also`` adds further results to it."""
        from nestwise.results.page import page

        return page(self, path, also)

    def _random_terms(self, group: str | None) -> Sequence[str]:
        raise NotImplementedError

    @property
    def _objective(self) -> str:
        """What ``loglik`` is."""
        raise NotImplementedError

    def _facts(self) -> list[tuple[str, str]]:
        return []

    def _remarks(self) -> dict[str, str]:
        """How to read the table of each block."""
        return {}

    def _ratios(self) -> dict[str, str]:
        """The blocks whose estimates are logs of ratios, and what the ratios are called."""
        return {}

    def _sections(self) -> tuple[Section, ...]:
        return sections(self.tidy(), self.wording, self._remarks(), self._ratios())

    def _outcome_labels(self) -> list[tuple[str, str]]:
        """The labels of the other variables are in the tables."""
        left = self.call.model.partition("~")[0] if isinstance(self.call.model, str) else ""
        label = Wording.of(self.sample.frame).variables.get(left.strip())
        return [("Outcome", label)] if label else []

    def summary(self) -> Summary:
        model = self.call.model
        if isinstance(model, str):
            named = "Formula", model
        else:
            named = "Items", ", ".join(model if len(model) <= SHOWN_ITEMS else [*model[:SHOWN_ITEMS], "…"])
        shown = [f"{name.upper()} {number(self.criteria[name], 1)}" for name in ("aic", "bic") if name in self.criteria]
        fit = ", ".join([f"{self._objective} {number(self.loglik)}", f"{self.n_params:,} parameters", *shown])
        if not self.converged:
            fit += "; NOT CONVERGED"
        facts = [named, *self._outcome_labels(), *self.sample.facts(), *self._facts(), ("Fit", fit)]
        return Summary(self.title, tuple(facts), self._sections(), self.notes)
