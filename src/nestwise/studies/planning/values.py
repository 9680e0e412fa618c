"""The true parameters of a planned study, under the names that ``tidy()`` gives them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from nestwise.arrays import Floats
from nestwise.errors import InputError, some, unknown
from nestwise.parameters.names import Label
from nestwise.studies.records import key
from nestwise.vocabulary import COEFFICIENTS

VARIANCES = ("variance", "residual")


class Row(NamedTuple):
    """What names a row of ``tidy()``."""

    block: str
    group: str | None = None
    latent_class: int | None = None
    cluster_class: int | None = None
    term: str | None = None


class Values:
    def __init__(self, table: Mapping[Any, float]) -> None:
        self.table = {Row(*row): value for row, value in table.items()}

    def get(
        self,
        block: str,
        term: str | None = None,
        group: str | None = None,
        k: int | None = None,
        m: int | None = None,
        default: float = 0.0,
    ) -> float:
        """A parameter in class ``k`` and cluster class ``m``, whether or not they share it with others."""
        for own in ((k, m), (k, None), (None, m), (None, None)):
            if (row := Row(block, group, *own, term)) in self.table:
                return self.table[row]
        return default

    def named(self, name: Any) -> list[Row]:
        """The rows that a `Parameter` stands for, or a coefficient's term."""
        if isinstance(name, str):
            coefficients = [row for row in self.table if row.block in COEFFICIENTS]
            if found := [row for row in coefficients if row.term == name]:
                return found
            raise unknown("coefficient", name, [row.term for row in coefficients])
        if key(name) not in self.table:
            raise InputError(
                f"The model has no row {name!r}. Name it by the columns of tidy(), with classes by number."
            )
        return [Row(*key(name))]

    def changed(self, coefficients: Mapping[Any, float], variances: Mapping[str, Any]) -> "Values":
        """With the user's values in place. None may be left unknown."""
        changes: dict[Row, Any] = {}
        for name, value in coefficients.items():
            if len(rows := self.named(name)) > 1:
                raise InputError(
                    f"{name!r} can mean {_listed(rows)}. Choose with nw.Study.Parameter(term, block, latent_class=)."
                )
            changes[rows[0]] = value
        for group, given in variances.items():
            by_term = given if isinstance(given, Mapping) else {None: given}
            for term, value in by_term.items():
                changes |= dict.fromkeys(self._variances(group, term), value)
        for row, value in changes.items():
            if not (isinstance(value, Real) and math.isfinite(value)):
                raise InputError(f"The value of {_listed([row])} is {value!r}. Give a finite number.")
            if self._derived(row):
                raise InputError(f"The model derives {_listed([row])} from its logits. Change those.")
        table = self.table | {row: float(value) for row, value in changes.items()} | self._contextual(changes)
        if blank := [row for row, value in table.items() if math.isnan(value) and not self._derived(row)]:
            raise InputError(f"There is no value for {_listed(blank)}. Give each in coefficients or variances.")
        if negative := [
            row for row, value in table.items() if value < 0 and row.block in ("residual", "item_variance")
        ]:
            raise InputError(f"A variance cannot be negative. Correct {_listed(negative)}.")
        return Values(table)

    def root(self, group: str, effects: Sequence[tuple[str, int | None]], k: int | None = None) -> Floats:
        """A root of the covariance matrix, in class ``k``, of effects given by term and their own class."""
        names = [term if own is None else f"{term}[{own}]" for term, own in effects]
        matrix = np.diag([self.get("variance", term, group, own or k) for term, own in effects])
        for a, b in combinations(range(len(names)), 2):
            matrix[a, b] = matrix[b, a] = self.get("variance", f"{names[a]},{names[b]}", group, k)
        sd = np.sqrt(np.abs(matrix.diagonal()))
        scale = np.where(sd > 0, sd, np.sqrt(np.abs(matrix).max(initial=0)) or 1)
        spectrum, vectors = np.linalg.eigh(matrix / np.outer(scale, scale))
        if spectrum.min(initial=0) < -1e-6:
            raise InputError(
                f"The variances of {group} are not possible: one is negative, or the covariances imply correlations "
                "beyond ±1. Correct them in variances, where a covariance is named as in 'Intercept,x'."
            )
        return sd[:, None] * vectors * np.sqrt(np.maximum(spectrum, 0))

    def reach(self, group: str, terms: Sequence[str], classes: int) -> Floats:
        """What a cluster's standard normal draws add to each term in each class: (classes, terms, draws)."""
        numbers = range(1, classes + 1)
        effects = []
        loadings = []
        for position, term in enumerate(terms):
            separate: list[int | None] = [k for k in numbers if Row("variance", group, k, term=term) in self.table]
            felt = np.array([self.get("loading", term, group, k, default=np.nan) for k in numbers])
            for own in separate or [None]:
                column = np.array(numbers) == own if own else np.nan_to_num(felt, nan=np.isnan(felt).all())
                effects.append((term, own))
                loadings.append(np.outer(column, np.arange(len(terms)) == position))
        return np.stack(loadings, axis=2) @ self.root(group, effects)

    def _variances(self, group: str, term: str | None) -> list[Row]:
        """The rows of a variance, in every class that has one. A level's own is that of its intercept."""
        own = [
            row
            for row in self.table
            if (row.block, row.group) in (("variance", group), (group, None)) and row.block in VARIANCES
        ]
        if not own:
            raise unknown(
                "variance of", group, [row.group or row.block for row in self.table if row.block in VARIANCES]
            )
        wanted = term or ("Intercept" if own[0].group else None)
        if found := [row for row in own if wanted in (None, row.term)]:
            return found
        raise unknown(f"variance or covariance of {group} named", wanted, [row.term for row in own])

    def _derived(self, row: Row) -> bool:
        blocks = {own.block for own in self.table}
        sources = {
            "share": {"membership", "share_within"},
            "share_within": {"membership"},
            "cluster_share": {"cluster_membership"},
        }
        return bool(blocks & sources.get(row.block, set()))

    def _contextual(self, changes: Mapping[Row, float]) -> dict[Row, float]:
        """Keep between = within + contextual, by moving between unless that was given."""
        table = self.table | dict(changes)
        found = {}
        for row in table:
            if row.block != "contextual":
                continue
            within, between = row._replace(block="within"), row._replace(block="between")
            if between not in changes:
                found[between] = table[within] + table[row]
            elif row not in changes:
                found[row] = table[between] - table[within]
            elif within not in changes:
                found[within] = table[between] - table[row]
            else:
                raise InputError(f"Give at most two of the within, between and contextual effects of {row.term}.")
        return found


def distribution(probabilities: Floats, what: str) -> Floats:
    """Probabilities along the last axis, checked."""
    total = probabilities.sum(axis=-1, keepdims=True)
    if (probabilities < 0).any() or (np.abs(total - 1) > 1e-3).any():
        raise InputError(f"The {what} must be at least 0 and sum to 1. If you change one, change the others too.")
    return probabilities / total


def _listed(rows: Iterable[Row]) -> str:
    return some((Label(*row) for row in rows), 8).replace(", the", "; the")
