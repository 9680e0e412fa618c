"""Several models in one table, as journals print them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nestwise.analysis.compare import require_comparable
from nestwise.errors import InputError
from nestwise.options import at_least, check_options
from nestwise.report.document import standalone
from nestwise.report.estimates import TITLES, Wording, informative_rows
from nestwise.report.journal import Cell, Journal, Row
from nestwise.report.naming import KEYS, parameter_names, variable_name
from nestwise.report.save import csv_text, save_tables, write_atomically
from nestwise.report.summary import Printable, number
from nestwise.results.fit import Fit
from nestwise.results.page import inputs
from nestwise.results.result import Result

NUMBERS = ["estimate", "se", "lower", "upper", "p_value"]
ENTROPIES = {"entropy": "Entropy", "cluster_entropy": "Entropy of cluster classes"}
CRITERIA = {"aic": "AIC", "bic": "BIC"} | ENTROPIES
STARS = (0.05, 0.01, 0.001)


@dataclass(frozen=True, eq=False, repr=False)
class SideBySide(Printable):
    """``estimates`` has each model's tidy rows, and ``statistics`` each model's sizes and fit, by name."""

    estimates: pd.DataFrame
    statistics: dict[str, dict[str, float]]
    notes: tuple[str, ...]
    sources: tuple[str, ...]
    intervals: bool
    stars: bool
    digits: int

    def summary(self) -> Journal:
        parts: dict[str, list[Row]] = {}
        for section, name, models in self._parameters():
            cells = [self._cell(models[model]) if model in models else ("", "") for model in self.statistics]
            parts.setdefault(section, []).append((name, cells))
        parts[""] = [
            (name, [(_statistic(name, own.get(name)), "") for own in self.statistics.values()])
            for name in self._statistic_names()
        ]
        return Journal(
            "Models side by side", notes=self.notes, models=tuple(self.statistics), parts=tuple(parts.items())
        )

    def text(self) -> str:
        return self.summary().text()

    def html(self) -> str:
        """A fragment, to put in a page."""
        return self.summary().html()

    def latex(self) -> str:
        """A table environment, which needs the booktabs package."""
        return self.summary().latex()

    def csv(self) -> str:
        return csv_text(self.to_frame())

    def to_frame(self) -> pd.DataFrame:
        """The unrounded numbers: a row per line of the table, and five columns per model."""
        rows = [
            {"section": section, "parameter": name}
            | {f"{model} {column}": getattr(row, column) for model, row in models.items() for column in NUMBERS}
            for section, name, models in self._parameters()
        ]
        rows += [
            {"section": "Sample and fit", "parameter": name}
            | {f"{model} estimate": own[name] for model, own in self.statistics.items() if name in own}
            for name in self._statistic_names()
        ]
        columns = [f"{model} {column}" for model in self.statistics for column in NUMBERS]
        return pd.DataFrame(rows, columns=["section", "parameter", *columns])

    def save(self, path: str | Path) -> None:
        """Write the table in the format that the name ends in: .txt, .html, .tex or .csv."""
        suffix = Path(path).suffix.lower()
        if suffix == ".csv":
            save_tables({"models": self.to_frame()}, path, protect=self.sources)
        elif suffix == ".html":
            write_atomically(path, standalone(self.summary()), protect=self.sources)
        elif suffix in (".txt", ".tex"):
            write_atomically(path, self.latex() if suffix == ".tex" else self.text() + "\n", protect=self.sources)
        else:
            raise InputError(f"Cannot save the table as {str(path)!r}. End the name in .txt, .html, .tex or .csv.")

    def _parameters(self) -> list[tuple[str, str, dict[str, Any]]]:
        """Each parameter's section and name, and its row in each model that has it."""
        found: dict[tuple[str, ...], tuple[str, str, dict[str, Any]]] = {}
        for row in self.estimates.itertuples():
            key = tuple("" if pd.isna(part) else str(part) for part in (getattr(row, name) for name in KEYS))
            _, _, models = found.setdefault(key, (str(row.section), str(row.name), {}))
            models[str(row.model)] = row
        return list(found.values())

    def _statistic_names(self) -> list[str]:
        last = ["Parameters", "Log-likelihood", *CRITERIA.values()]
        names = dict.fromkeys(name for own in self.statistics.values() for name in own)
        return [name for name in names if name not in last] + [name for name in last if name in names]

    def _cell(self, row: Any) -> Cell:
        def shown(value: float) -> str:
            vanishes = not row.se >= 0.5 * 10.0**-self.digits
            return number(value, max(self.digits, 2), row.se) if vanishes else number(value, self.digits, 1.0)

        beside = "*" * sum(row.p_value < limit for limit in STARS) if self.stars else ""
        if np.isfinite(row.se):
            beside += f"[{shown(row.lower)}, {shown(row.upper)}]" if self.intervals else f"({shown(row.se)})"
        return shown(row.estimate) or "n/a", beside


def side_by_side(
    *fits: Any, intervals: bool = False, level: float = 0.95, stars: bool = False, digits: int = 3, **named: Any
) -> SideBySide:
    """Estimates, sample sizes and fit of several models in one table. Give fits as keywords to name them.

    Parameters
    ----------
    intervals
        Show intervals instead of standard errors.
    level
        The level of the intervals.
    stars
        Mark p-values under .05, .01 and .001.
    digits
        The number of decimals. An estimate whose error would round to zero gets more.
    """
    check_options(side_by_side, {"intervals": intervals, "level": level, "stars": stars, "digits": digits})
    at_least(0, digits=digits)
    every = {f"Model {position}": fit for position, fit in enumerate(fits, 1)} | named
    if not every or not all(isinstance(fit, Result) for fit in every.values()):
        raise InputError("side_by_side() takes fits, as in nw.side_by_side(first, second).")
    if len(every) < len(fits) + len(named):
        raise InputError("Two models have the same name. Unnamed ones are called Model 1, Model 2 and so on.")
    rows = pd.concat([_rows(fit, level).assign(model=name) for name, fit in every.items()], ignore_index=True)
    reading = f"{level * 100:g}% intervals are in brackets." if intervals else "Standard errors are in parentheses."
    if stars:
        reading += " * p < .05, ** p < .01, *** p < .001."
    notes = (reading, *(_described(name, fit) for name, fit in every.items()), *_cautions(list(every.values())))
    sources = tuple(inputs(list(every.values())))
    statistics = {name: _statistics(fit) for name, fit in every.items()}
    rows = rows.sort_values(["place", "last"], kind="stable").drop(columns=["place", "last"])
    return SideBySide(rows, statistics, notes, sources, intervals, stars, digits)


def _rows(fit: Result, level: float) -> pd.DataFrame:
    wording = fit.wording
    tidy = informative_rows(fit.tidy(level), wording)
    blocks = tidy["block"].replace("residual", "variance")
    return tidy.astype({"latent_class": object, "cluster_class": object}).assign(
        name=parameter_names(tidy, wording, nouns=False),
        section=[TITLES[block] for block in blocks],
        place=[list(TITLES).index(block) for block in blocks],
        last=tidy["block"] == "residual",
    )


def _statistics(fit: Result) -> dict[str, float]:
    sizes = {"Observations": fit.n_obs} | {f"Units of {level.name}": len(level) for level in fit.sample.groupings}
    criteria = {label: fit.criteria.get(name, np.nan) for name, label in CRITERIA.items()}
    found = sizes | {"Parameters": fit.n_params, "Log-likelihood": fit.loglik} | criteria
    return {name: value for name, value in found.items() if np.isfinite(value)}


def _statistic(name: str, value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,}" if isinstance(value, int) else f"{value:,.{3 if name in ENTROPIES.values() else 1}f}"


def _described(name: str, fit: Result) -> str:
    text = f"{name}: {fit.title}."
    if outcome := fit.spec.outcome:
        text += f" Outcome: {variable_name(outcome, Wording.of(fit.sample.frame))}."
    if not isinstance(fit, Fit):
        text += " Estimates are posterior medians and errors posterior SDs; the log-likelihood is that at the medians."
    elif fit.estimates[0].design_based:
        text += f" Errors: {fit.estimates[0].describe_errors()}."
    for block in fit.tidy().query("block in ['membership', 'cluster_membership']")["block"].unique():
        text += f" {fit._remarks()[block]}"
    return text if fit.converged else f"{text} It did NOT CONVERGE."


def _cautions(fits: list[Result]) -> list[str]:
    likelihoods = [fit for fit in fits if isinstance(fit, Fit)]
    try:
        if likelihoods:
            require_comparable(likelihoods)
    except InputError as error:
        return [str(error)]
    return []
