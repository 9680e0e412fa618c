"""Why an interaction may have more columns than the data can tell apart, without any fault in the formula."""

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import combinations, islice, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nestwise.data.formula.expressions import Expression
from nestwise.data.formula.factors import Evaluated
from nestwise.data.formula.terms import Term
from nestwise.data.frame import plain
from nestwise.errors import some

Effect = frozenset[Expression]  # a term in which all categories are contrasted
CELLS_NAMED = 5


class Gaps(NamedTuple):
    """The cells of an interaction that cannot determine their coefficients."""

    columns: int  # the most that this can cost
    cause: str


class Overlap(NamedTuple):
    """What a term holds of lower terms, since some of its factors keep all their categories."""

    possible: int  # the columns of all those lower terms
    certain: int  # of those that earlier terms hold too, as the cells of a:b sum to the intercept


def overlaps(
    terms: tuple[Term, ...], contrasts: list[set[Expression]], factors: Mapping[Expression, Evaluated]
) -> Iterator[Overlap]:
    def size(effects: set[Effect]) -> int:
        return sum(_width(factors[factor] for factor in effect) for effect in effects)

    seen: set[Effect] = set()
    for term, reduced in zip(terms, contrasts, strict=True):
        whole = [factor for factor in term if factors[factor].codes and factor not in reduced]
        lower = {frozenset(term) - set(less) for n in range(len(whole)) for less in combinations(whole, n + 1)}
        yield Overlap(size(lower), size(lower & seen))
        seen |= {*lower, frozenset(term)}


def gaps(term: list[Evaluated]) -> Gaps:
    """Cells with no row, and those with too few values of a number for its slope. Two-valued numbers make cells too."""
    categories = {own: _categories(own) for own in term}
    discrete = [own for own in term if categories[own]]
    numeric = [own for own in term if not categories[own]]
    if not discrete:
        return Gaps(0, "")
    rows = pd.DataFrame({n: own.values.reshape(len(own.values), -1)[:, 0] for n, own in enumerate(discrete + numeric)})
    distinct = rows.dropna().groupby(list(range(len(discrete))), as_index=False).nunique().to_numpy()
    filled = {tuple(row[: len(discrete)]): row[len(discrete) :] for row in distinct}

    def named(cell: tuple[float, ...]) -> str:
        parts = (f"{own.factor.short_text} = {categories[own][code]}" for own, code in zip(discrete, cell, strict=True))
        return " and ".join(parts)

    causes = []
    n_faulty = math.prod(len(categories[own]) for own in discrete) - len(filled)
    if n_faulty:
        empty = (cell for cell in product(*(categories[own] for own in discrete)) if cell not in filled)
        causes.append(f"no row has {_either(map(named, empty))}")
    for position, own in enumerate(numeric):
        if thin := [cell for cell, counts in filled.items() if counts[position] <= _width([own])]:
            n_faulty += len(thin)
            causes.append(f"{some(own.factor.variables)} takes too few values where {_either(map(named, thin))}")
    return Gaps(n_faulty * _width(numeric), ", and ".join(causes))


def _categories(own: Evaluated) -> dict[float, Any]:
    """By their codes. Empty for numbers, unless they take two values."""
    if own.codes:
        return {code: level for level, code in own.codes.items()}
    values = np.unique(own.values[~np.isnan(own.values)])
    return {value: plain(value) for value in values} if len(values) == 2 and own.values.ndim == 1 else {}


def _width(factors: Iterable[Evaluated]) -> int:
    """The columns of an interaction in which all categories are contrasted."""
    return math.prod(len(own.columns(contrasts=True)) for own in factors)


def _either(cells: Iterator[str]) -> str:
    shown = list(islice(cells, CELLS_NAMED + 1))
    return ", or ".join(shown[:CELLS_NAMED] + ["…"] * (len(shown) > CELLS_NAMED))
