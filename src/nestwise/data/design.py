"""From terms to design matrices, and to well-conditioned bases for them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nestwise.arrays import Floats
from nestwise.data.expressions import Categories, Expression, short_name
from nestwise.data.formula import Term
from nestwise.data.frame import Columns, plain
from nestwise.errors import InputError, some, subject, unknown

MOST_COLUMNS = 1000
NO_ROW = -2  # a code that no row has; −1 is that of a missing value
ROWS_AT_ONCE = 1 << 16
DEPENDENT = 1e-11  # a column with less of its variance left, given the earlier ones, is their combination


class Coded(NamedTuple):
    """One column of a factor."""

    name: str
    values: Floats  # numbers, or the codes of categories
    code: int | None = None  # the category that the column indicates


@dataclass(frozen=True)
class Design:
    """Terms, with what was learnt from the fitted data: categories, centres, knots."""

    terms: tuple[Term, ...]
    names: tuple[str, ...]
    sources: tuple[Term, ...]  # each column's term
    memory: dict[Any, Any] = field(repr=False)

    @classmethod
    def learn(cls, terms: tuple[Term, ...], columns: Columns, incomplete: bool = False) -> tuple["Design", Floats]:
        """The design, and its matrix (columns, rows). If ``incomplete``, that is NaN where a variable is missing."""
        recipe = Recipe(terms, columns, {}, incomplete)
        return recipe.design, recipe.matrix()

    def matrix(self, columns: Columns, incomplete: bool = False) -> Floats:
        return Recipe(self.terms, columns, self.memory, incomplete).matrix()


class Recipe:
    """Terms evaluated on some rows, and not yet multiplied out."""

    def __init__(
        self, terms: tuple[Term, ...], columns: Columns, memory: dict[Any, Any], incomplete: bool = False
    ) -> None:
        factors = dict.fromkeys(factor for term in terms for factor in term)
        self.n_rows = len(columns)
        self.present = {f: columns.present(f.variables) for f in factors if incomplete}
        values = {
            f: f.evaluate(Columns(columns.frame, columns.rows[self.present[f]]) if incomplete else columns, memory)
            for f in factors
        }
        spanned = {frozenset(term) for term in terms}
        self.parts: list[tuple[Term, tuple[Coded, ...]]] = []  # each column's term, and a column of each factor
        for term in terms:
            # As in R, a factor loses its reference level if the term without it is in the model.
            coded = [_coded(f, values[f], frozenset(term) - {f} in spanned, memory) for f in term]
            if len(term) == 1 and isinstance(values[term[0]], Categories):
                spanned.add(frozenset())
            if len(self.parts) + math.prod(map(len, coded)) > MOST_COLUMNS:
                raise InputError(f"The terms make more than {MOST_COLUMNS:,} columns. Is an id among the predictors?")
            self.parts += [(term, combination) for combination in product(*coded)]
        names = tuple(":".join(part.name for part in combination) or "Intercept" for _, combination in self.parts)
        self.design = Design(terms, names, tuple(term for term, _ in self.parts), memory)

    def __len__(self) -> int:
        return len(self.parts)

    def matrix(self, out: Floats | None = None, order: Sequence[int] | None = None) -> Floats:
        """(columns, rows), written into ``out`` if that is given, with the columns in an ``order``."""
        matrix = np.empty((len(self), self.n_rows)) if out is None else out
        for row, (term, combination) in zip(matrix, (self.parts[c] for c in order or range(len(self))), strict=True):
            row[:] = 1.0
            for factor, part in zip(term, combination, strict=True):
                column = part.values if part.code is None else part.values == part.code
                if factor in self.present:
                    row[self.present[factor]] *= column
                    row[~self.present[factor]] = np.nan
                else:
                    row *= column
        return matrix


def _coded(factor: Expression, values: Any, contrasts: bool, memory: dict[Any, Any]) -> list[Coded]:
    """A factor's columns. With ``contrasts``, its reference category has none."""
    if not isinstance(values, Categories):
        if memory.setdefault(factor, None) is not None:
            raise InputError(f"{factor.text!r} held categories in the fitted data, but holds numbers here.")
        if values.ndim == 1:
            return [Coded(factor.text, values)]
        return [Coded(f"{factor.text}[{number}]", column) for number, column in enumerate(values.T, 1)]
    if memory.get(factor, ()) is None:
        raise InputError(f"{factor.text!r} held numbers in the fitted data, but holds text or categories here.")
    codes, found = pd.factorize(values.values, sort=True)
    present = [plain(level) for level in found]
    if factor not in memory:
        if len(present) < 2:
            raise InputError(f"{factor.text!r} is constant in the rows used. Remove it from the formula.")
        if values.reference is not None and values.reference not in present:
            raise unknown(f"category of {factor.variables[0]} named", values.reference, present)
        memory[factor] = sorted(present, key=lambda level: level != values.reference)
    levels = memory[factor]
    code_of = {level: code for code, level in enumerate(present)}
    if unseen := code_of.keys() - set(levels):
        raise InputError(f"{factor.text!r} has categories that the model was not fitted to: {some(unseen)}.")
    prefix, shown = ("T.", levels[1:]) if contrasts else ("", levels)
    return [Coded(f"{short_name(factor.text)}[{prefix}{level}]", codes, code_of.get(level, NO_ROW)) for level in shown]


def whiten(matrix: Floats, names: tuple[str, ...], where: str = "the formula") -> Floats:
    """Make the columns orthonormal in place, in the mean-square sense, each using only those before it.

    Returns T, for which the new matrix is T' times the old: coefficients γ on it are T γ on the old.
    """
    n = matrix.shape[1]
    transform = np.eye(len(matrix))
    low = matrix.min(axis=1)
    high = matrix.max(axis=1)
    centred = names[:1] == ("Intercept",)
    if centred:
        flat = high - low <= 1e-14 * np.abs(high)
        flat[0] = False
    else:
        flat = (high == 0) & (low == 0)
    if flat.any():
        constant = [names[c] for c in np.flatnonzero(flat)]
        raise InputError(f"{subject(constant)} constant in the rows used. Leave that out of {where}.")
    if centred:
        transform[0, 1:] = -matrix[1:].mean(axis=1)
        matrix[1:] += transform[0, 1:, None]
    gram = matrix @ matrix.T / n
    scale = 1 / np.sqrt(np.diag(gram))
    correlation = gram * scale * scale[:, None]
    inverse = np.eye(len(matrix))
    for c in range(len(matrix)):  # Gram–Schmidt on the cross-products
        inverse[:c, c] = -inverse[:c, :c] @ (correlation[c, :c] @ inverse[:c, :c])
        left = inverse[: c + 1, c] @ correlation[: c + 1, : c + 1] @ inverse[: c + 1, c]
        if not left > DEPENDENT:
            involved = [name for name, share in zip(names, inverse[:, c], strict=True) if abs(share) > 1e-5]
            raise InputError(
                f"The columns {some(map(repr, involved), 12)} are collinear: {names[c]!r} is determined by the "
                f"others. Remove one of them from {where}."
            )
        inverse[:, c] /= np.sqrt(left)
    inverse *= scale[:, None]
    for first in range(0, n, ROWS_AT_ONCE):
        part = matrix[:, first : first + ROWS_AT_ONCE]
        part[:] = inverse.T @ part
    return transform @ inverse
